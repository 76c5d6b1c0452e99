"""Booleans, UUIDs and bytes."""

import re
import uuid
from contextlib import suppress

from hery_pipelines.codecs.base import CellError, Locale, ValueType
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import cell_text

# Excel saves TRUE and FALSE to CSV in its own language.
_TRUE = ("true", "t", "yes", "y", "1", "on", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar", "ja", "oui")
_FALSE = ("false", "f", "no", "n", "0", "off", "falsch", "faux", "falso", "onwaar", "nein", "nee", "non")
_BOOLEANS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_UUID = re.compile(r"(?:urn:uuid:)?\{?[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?")


class Boolean(ValueType):
    kind, native, compatible_kinds = "boolean", bool, ("integer", "text", "choice")

    def parse(self, cell: Cell, locale: Locale) -> bool:
        value = _BOOLEANS.get(cell_text(cell).lower())
        if value is None:
            raise CellError("is neither yes nor no. Write true or false, yes or no, or 1 or 0.")
        return value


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
