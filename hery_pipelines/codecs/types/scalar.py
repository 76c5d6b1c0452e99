"""Booleans, UUIDs and bytes."""

import re
import uuid
from collections.abc import Sequence
from contextlib import suppress

from hery_pipelines.codecs.base import CellError, Locale, ValueType
from hery_pipelines.codecs.cells import usual_spelling
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.remedies import Remedy

# Yes and no, and the words in which Excel saves TRUE and FALSE to CSV. CLDR has neither.
_TICKS = {"x", "checked", "✓", "✔"}
_TRUE = """true t yes y 1 on wahr vrai verdadero vero verdadeiro waar prawda pravda sant sand sann tosi igaz истина
    ja oui si sí sì sim tak ano áno da igen kyllä evet да так ναι"""
_FALSE = """false f no n 0 off unchecked falsch faux falso onwaar fałsz nepravda falskt falsk usann epätosi hamis ложь
    nein nee non não nao nie ne nej nei nu nem ei hayır нет не ні όχι"""
_BOOLEANS = dict.fromkeys([*_TRUE.split(), *_TICKS], True) | dict.fromkeys(_FALSE.split(), False)
_WORD = "word"
"""Stands among a column's signs for any cell that is no tick."""
_UUID = re.compile(r"(?:urn:uuid:)?\{?[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?")


class Boolean(ValueType):
    kind, native, compatible_kinds = "boolean", bool, ("integer", "text", "choice")

    def parse(self, cell: Cell, locale: Locale) -> bool:
        word = usual_spelling(cell_text(float(cell) if isinstance(cell, float) else cell), ignores_case=True)
        if word not in _BOOLEANS:
            raise CellError("is neither yes nor no. Write true or false, yes or no, or 1 or 0.", Remedy.MAP_VALUE)
        if word == "x" and locale.signs & {"✓", "✔"}:
            raise CellError("could be yes, or beside ticks a no.", Remedy.MAP_VALUE, "ambiguous_value")
        return _BOOLEANS[word]

    def signs_in(self, cells: Sequence[Cell], joined: str) -> set[str]:
        words = {cell_text(cell).lower() for cell in set(cells)} - {""}
        return {word if word in _TICKS else _WORD for word in words}

    def empty_value(self, locale: Locale) -> bool | None:
        return False if locale.signs and _WORD not in locale.signs else None


class Uuid(ValueType):
    kind, native, compatible_kinds, exports_as_text = "uuid", uuid.UUID, ("text", "choice"), True

    def parse(self, cell: Cell, locale: Locale) -> uuid.UUID:
        if not (isinstance(cell, str) and _UUID.fullmatch(cell.lower())):
            raise CellError("is not a UUID. Write 32 hexadecimal digits, as in 123e4567-e89b-12d3-a456-426614174000.")
        return uuid.UUID(cell.lower())


class Binary(ValueType):
    kind, native, compatible_kinds, exports_as_text = "binary", bytes, ("text",), True

    def parse(self, cell: Cell, locale: Locale) -> bytes:
        if isinstance(cell, str) and cell.startswith("\\x"):
            with suppress(ValueError):
                return bytes.fromhex(cell[2:])
        raise CellError("is not binary data. Write \\x and then hexadecimal digits.")
