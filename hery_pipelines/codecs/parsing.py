"""Turns a column of cells into values of its field's type. The type decides, never the cell's look."""

import csv
import enum
import json
import math
import re
import unicodedata
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, time
from functools import partial
from typing import Any, cast

from hery_pipelines.codecs import fast_parse, numeric, temporal
from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.packed import PackedCells, PackedColumn
from hery_pipelines.codecs.select import Kind, ValueType
from hery_pipelines.formats.base import BadCell, Cell, PaddedNumber
from hery_pipelines.formats.cell_text import UNSTORABLE, cell_text
from hery_pipelines.messages import listed

CellReader = Callable[[Cell], Any]
CellErrors = dict[int, CellError]

SAMPLED_CHARACTERS = 500
JSON_DEPTH = 100

# Excel saves TRUE and FALSE to CSV in its own language.
_TRUE = ("true", "t", "yes", "y", "1", "on", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar", "ja", "oui")
_FALSE = ("false", "f", "no", "n", "0", "off", "falsch", "faux", "falso", "onwaar", "nein", "nee", "non")
_BOOLEANS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_UUID = re.compile(r"(?:urn:uuid:)?\{?[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?")


class ColumnReader:
    """Reads trimmed cells. An empty cell, and one with a problem, gives None."""

    def __init__(
        self,
        value_type: ValueType,
        calendar: temporal.Calendar | None = None,
        mark: numeric.DecimalMark | None = None,
        separator: str | None = None,
    ) -> None:
        calendar, mark = calendar or temporal.Calendar(), mark or numeric.DecimalMark()
        read = cell_reader(value_type, calendar, mark)
        self._read: CellReader = partial(_read_list, read, separator) if separator else read
        self._kind: Kind = "json" if separator else value_type.kind
        self._spellings = [] if separator else fast_parse.spellings(value_type, calendar, mark)
        self._own_spelling = None if separator else fast_parse.own_spelling(value_type, mark)

    def read_as_written(self, cells: PackedCells) -> PackedColumn | None:
        """The column with its text kept, if each cell is spelled just as its value spells itself."""
        if self._kind == "text":
            return cells.read_as(str)
        if self._own_spelling is None or self._own_spelling.find_other("\0" + cells.joined):
            return None
        column = cells.read_as(self._own_spelling.kind)
        try:
            return column if column.filled else None
        except ValueError:  # Such as 30 February.
            return None

    def read(self, cells: Sequence[Cell]) -> tuple[list[Any], CellErrors]:
        texts = cast("Sequence[str]", cells)
        try:
            joined = "\0" + "\0".join(texts)
        except TypeError:
            return self._read_typed(cells)
        if self._kind == "text":
            return [text or None for text in texts], {}
        if self._kind == "json":  # Equal cells may not share a value that can be changed.
            return self.read_each(cells)
        if self._spellings:
            start = joined[:SAMPLED_CHARACTERS]
            usual = min(self._spellings, key=lambda spelling: len(spelling.others(start)))
            with suppress(ValueError):  # Such as 30 February.
                return self._read_texts(texts, {"", *usual.others(joined)}, usual.convert)
        return self._read_texts(texts, set(texts), str)

    def _read_texts(
        self, texts: Sequence[str], unusual: set[str], convert: Callable[[str], Any]
    ) -> tuple[list[Any], CellErrors]:
        """Reads each unusual text once and in full, and converts the rest."""
        distinct = list(unusual)
        values, problems = self.read_each(distinct)
        value_of = dict(zip(distinct, values, strict=True))
        problem_of = {distinct[position]: problem for position, problem in problems.items()}
        found = {n: problem_of[text] for n, text in enumerate(texts) if text in problem_of} if problems else {}
        return [value_of[text] if text in value_of else convert(text) for text in texts], found

    def _read_typed(self, cells: Sequence[Cell]) -> tuple[list[Any], CellErrors]:
        filled = [cell for cell in cells if cell != ""]
        kind, *others = set(map(type, filled))
        if not others and (convert := fast_parse.FROM_SHEET.get((self._kind, kind))):
            with suppress(ValueError):
                values = iter(convert(filled))
                return [None if cell == "" else next(values) for cell in cells], {}
        return self.read_each(cells)

    def read_each(self, cells: Sequence[Cell]) -> tuple[list[Any], CellErrors]:
        """Cell by cell, with no short cut."""
        values: list[Any] = [None] * len(cells)
        problems: CellErrors = {}
        for position, cell in enumerate(cells):
            if isinstance(cell, BadCell):
                problems[position] = CellError(cell.reason)
            elif cell != "":
                try:
                    values[position] = self._read(cell)
                except CellError as problem:
                    problems[position] = problem.with_traceback(None)
        return values, problems


def cell_reader(value_type: ValueType, calendar: temporal.Calendar, mark: numeric.DecimalMark) -> CellReader:
    readers: dict[Kind, CellReader] = {
        "any": lambda cell: cell,
        "text": read_text,
        "integer": partial(numeric.read_integer, known=mark),
        "decimal": partial(numeric.read_decimal, known=mark),
        "float": partial(numeric.read_float, known=mark),
        "boolean": _read_boolean,
        "date": partial(temporal.read_date, known=calendar),
        "datetime": partial(temporal.read_datetime, known=calendar, aware=value_type.aware),
        "time": partial(temporal.read_time, known=calendar, aware=value_type.aware),
        "duration": temporal.read_duration,
        "uuid": _read_uuid,
        "choice": _Choices(value_type.choices).read,
        "json": _read_json,
        "binary": _read_binary,
    }
    return readers[value_type.kind]


def read_text(cell: Cell) -> str:
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float):
        number = numeric.sheet_number(cell)
        return cell.text if isinstance(cell, PaddedNumber) else format(number, "f")
    if isinstance(cell, datetime) and cell.timetz() == time():
        return cell.date().isoformat()
    return cell_text(cell)


def _read_boolean(cell: Cell) -> bool:
    value = _BOOLEANS.get(cell_text(cell).lower())
    if value is None:
        raise CellError("is neither yes nor no. Write true or false, yes or no, or 1 or 0.")
    return value


def _read_uuid(cell: Cell) -> uuid.UUID:
    if not (isinstance(cell, str) and _UUID.fullmatch(cell.lower())):
        raise CellError("is not a UUID. Write 32 hexadecimal digits, as in 123e4567-e89b-12d3-a456-426614174000.")
    return uuid.UUID(cell.lower())


def _read_binary(cell: Cell) -> bytes:
    if isinstance(cell, str) and cell.startswith("\\x"):
        with suppress(ValueError):
            return bytes.fromhex(cell[2:])
    raise CellError("is not binary data. Write \\x and then hexadecimal digits.")


class _Choices:
    """Takes a choice's value; or else, if only one fits, its value or its name in any case."""

    def __init__(self, choices: Sequence[Any]) -> None:
        self._exact = {cell_text(to_cell(choice)): choice for choice in choices}
        self._by_value: dict[str, list[Any]] = {}
        self._by_name: dict[str, list[Any]] = {}
        for text, choice in self._exact.items():
            self._by_value.setdefault(self._loose(text), []).append(choice)
            if isinstance(choice, enum.Enum):
                self._by_name.setdefault(self._loose(choice.name), []).append(choice)

    @staticmethod
    def _loose(text: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", text).replace("_", " ").casefold().split())

    def read(self, cell: Cell) -> Any:
        text = read_text(cell)
        if text in self._exact:
            return self._exact[text]
        fitting = self._by_value.get(self._loose(text)) or self._by_name.get(self._loose(text), [])
        if len(fitting) != 1:
            raise CellError(f"is not one of the choices. Use {listed(list(self._exact), 'or')}.")
        return fitting[0]


def _significant(number: str) -> str:
    return number.lower().partition("e")[0].replace(".", "").strip("-0")


def _json_number(text: str) -> float:
    number, digits = float(text), _significant(text)
    kept = _significant(repr(number)), _significant(f"{number:.{min(max(len(digits), 1), 17) - 1}e}")
    if not math.isfinite(number) or digits not in kept:
        raise CellError("holds a number that JSON cannot keep exactly. Put that number in quotes.")
    return number


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise CellError("has one name twice in an object. Remove one of the two.")
    return members


def _read_json(cell: Cell) -> Any:
    text = cell_text(cell) if isinstance(cell, bool) else read_text(cell)
    try:
        value = json.loads(text, parse_float=_json_number, parse_constant=_json_number, object_pairs_hook=_json_object)
    except (ValueError, RecursionError):
        raise CellError('is not JSON. Write it as ["a", "b"] or {"name": "value"}, with double quotes.') from None
    if "\\u" in text or text.count("[") + text.count("{") > JSON_DEPTH:
        _check_storable(value, JSON_DEPTH)
    return value


def _check_storable(value: Any, depth: int) -> None:
    if isinstance(value, str) and UNSTORABLE.search(value):
        raise CellError("holds a character that cannot be stored, such as \\u0000. Remove it.")
    if isinstance(value, list | dict):
        if not depth:
            raise CellError(f"has lists or objects more than {JSON_DEPTH} deep. Flatten it.")
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_storable(each, depth - 1)


def _read_list(read_item: CellReader, separator: str, cell: Cell) -> list[Any]:
    if not isinstance(cell, str):
        return [read_item(cell)]
    try:
        # A line break separates items too: that is how people list them in one cell.
        lines = csv.reader(
            re.findall(r"[^\n]*\n?", cell), delimiter=separator.replace("\n", "\0"), skipinitialspace=True, strict=True
        )
        items = [item.strip() for line in lines for item in line]
    except csv.Error:
        raise CellError('has a quotation mark (") that is not closed at the end of its item.') from None
    return [read_item(item) for item in dict.fromkeys(items) if item]
