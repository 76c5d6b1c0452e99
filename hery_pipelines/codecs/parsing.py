"""Parses whole columns of cells. The field's type decides how, never the cell's appearance."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, cast

from hery_pipelines.codecs.base import CellError, CellErrors, Locale, ValueType
from hery_pipelines.codecs.lists import split_list
from hery_pipelines.codecs.packed import PackedCells, PackedColumn
from hery_pipelines.codecs.types.json import Json
from hery_pipelines.codecs.types.text import Text
from hery_pipelines.formats.base import BadCell, Cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.remedies import Remedy

SAMPLED_CHARACTERS = 500
_LIKE_NULL = re.compile(r"#?n/?a|n\.a\.|null|none|nil|\\n|--+|[?/\u2014]", re.IGNORECASE)


@cache
def non_matching(pattern: str) -> re.Pattern[str]:
    """Compiles a search for the cells that are neither empty nor match the pattern. Each cell must follow a NUL."""
    return re.compile(rf"\0(?!(?:{pattern})(?![^\0]))([^\0]+)")


class ColumnParser:
    """Parses a column of trimmed cells. An empty cell, and one with an error, gives None."""

    def __init__(self, value_type: ValueType, locale: Locale, separator: str | None = None) -> None:
        """With a `separator`, each cell is a list of such values."""
        parse = partial(value_type.parse, locale=locale)
        self._parse: Callable[[Cell], Any] = partial(_parse_list, parse, separator) if separator else parse
        self._type = Json() if separator else value_type
        self._fast = [(non_matching(pattern).findall, convert) for pattern, convert in self._type.fast_parsers(locale)]
        self._packed_pattern = self._type.packed_pattern(locale)
        self._rounds = locale.places is not None
        if self._rounds:
            self._fast, self._packed_pattern = [], None

    def parse(self, cells: Sequence[Cell]) -> tuple[list[Any], CellErrors]:
        texts = cast("Sequence[str]", cells)
        try:
            joined = "\0" + "\0".join(texts)
        except TypeError:
            return self._parse_typed(cells)
        if isinstance(self._type, Text):
            return [text or None for text in texts], {}
        if isinstance(self._type, Json):  # Equal cells may not share a value that can be changed.
            return self.parse_each(cells)
        if self._fast:
            find_others, convert = min(self._fast, key=lambda each: len(each[0](joined[:SAMPLED_CHARACTERS])))
            with suppress(ValueError):
                return self._parse_texts(texts, {"", *find_others(joined)}, convert)
        return self._parse_texts(texts, set(texts), str)

    def parse_each(self, cells: Sequence[Cell]) -> tuple[list[Any], CellErrors]:
        """Parses cell by cell, without any fast path."""
        values: list[Any] = [None] * len(cells)
        errors: CellErrors = {}
        for position, cell in enumerate(cells):
            if isinstance(cell, BadCell):
                errors[position] = _with_null_remedy(cell, CellError(cell.reason))
            elif cell != "":
                try:
                    values[position] = self._parse(cell)
                except CellError as error:
                    errors[position] = _with_null_remedy(cell, error.with_traceback(None))
        return values, errors

    def parse_packed(self, cells: PackedCells) -> PackedColumn | None:
        """Parses a column without unpacking it. Returns None unless each cell is already in its value's packed form."""
        if isinstance(self._type, Text):
            return cells.read_as(str)
        pattern = self._packed_pattern
        if not (pattern and self._type.native) or non_matching(pattern).search("\0" + cells.joined):
            return None
        column = cells.read_as(self._type.native)
        with suppress(ValueError):  # Such as 30 February.
            return column if column.filled else None
        return None

    def _parse_texts(
        self, texts: Sequence[str], unusual: set[str], convert: Callable[[str], Any]
    ) -> tuple[list[Any], CellErrors]:
        """Parses each unusual text once and in full, and converts the rest."""
        distinct = list(unusual)
        values, errors = self.parse_each(distinct)
        value_of = dict(zip(distinct, values, strict=True))
        error_of = {distinct[position]: error for position, error in errors.items()}
        found = {n: error_of[text] for n, text in enumerate(texts) if text in error_of} if errors else {}
        return [value_of[text] if text in value_of else convert(text) for text in texts], found

    def _parse_typed(self, cells: Sequence[Cell]) -> tuple[list[Any], CellErrors]:
        filled = [cell for cell in cells if cell != ""]
        if len(set(map(type, filled))) == 1 and not self._rounds:
            with suppress(ValueError):
                values = iter(self._type.parse_sheet_column(filled))
                return [None if cell == "" else next(values) for cell in cells], {}
        return self.parse_each(cells)


def _with_null_remedy(cell: Cell, error: CellError) -> CellError:
    is_like_null = not error.remedy and _LIKE_NULL.fullmatch(cell_text(cell))
    return CellError(error.cause, Remedy.SET_NULL_VALUES) if is_like_null else error


def _parse_list(parse_item: Callable[[Cell], Any], separator: str, cell: Cell) -> list[Any]:
    return list(map(parse_item, dict.fromkeys(split_list(cell, separator))))
