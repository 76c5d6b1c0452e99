"""JSON documents: lists, dictionaries and nested models."""

import copy
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hery_pipelines.codecs.base import CellError, Locale, ValueType
from hery_pipelines.codecs.cells import json_text
from hery_pipelines.codecs.documents import to_document
from hery_pipelines.codecs.lists import check_separators, split_list
from hery_pipelines.codecs.types.text import joined_by, read_text
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import UNSTORABLE, cell_text

MAX_DEPTH = 100
_MARK_OR_SEPARATOR = {True: re.compile("[0-9],[0-9]{3}(?![0-9])"), False: re.compile("[0-9],[0-9]")}
"""Matches a comma that may be part of a number, by whether the numbers are whole."""


@dataclass(frozen=True)
class Json(ValueType):
    kind, exports_as_text = "json", True
    item_type: ValueType | None = None
    """The type of a plain list's items. Such a list may also be written with commas."""

    def parse(self, cell: Cell, locale: Locale) -> Any:
        text = cell_text(cell) if isinstance(cell, bool) else read_text(cell)
        if self.item_type and not (text.startswith(("[", "{")) or text == "null"):
            return self._parse_plain_list(self.item_type, cell if isinstance(cell, float) else text, locale)
        try:
            value = json.loads(text, parse_float=_exact_float, parse_constant=_exact_float, object_pairs_hook=_to_dict)
        except (ValueError, RecursionError):
            raise CellError('is not JSON. Write it as ["a", "b"] or {"name": "value"}, with double quotes.') from None
        if "\\u" in text or text.count("[") + text.count("{") > MAX_DEPTH:
            _check_storable(value, MAX_DEPTH)
        return value

    @staticmethod
    def _parse_plain_list(item_type: ValueType, cell: Cell, locale: Locale) -> list[Any]:
        items = split_list(cell, ",")
        if isinstance(cell, str):
            has_numbers = item_type.locale_option == "decimal_mark"
            if has_numbers and _MARK_OR_SEPARATOR[item_type.kind == "integer"].search(cell):
                raise CellError("could be one number or several.", "Put a space after each comma.", "ambiguous_value")
            for item in items:
                check_separators(cell_text(item), cell, ",")
        return [item_type.parse(item, locale) for item in items]

    def join(self, parts: Sequence[Cell]) -> Cell:
        return joined_by("\n", parts) if self.item_type else super().join(parts)

    def coerce(self, value: Any, locale: Locale) -> Any:
        return to_document(value)

    def identity(self, values: Sequence[Any]) -> list[Any]:
        return [json_text(value, sort_keys=True) for value in values]  # In Python, True equals 1.

    def to_schema(self, value: Any) -> Any:
        return copy.deepcopy(value)  # A validator may change it in place.

    def to_cell(self, value: Any) -> Cell:
        return json_text(value)

    def are_cells(self, classes: set[type]) -> bool:
        return False


class JsonInText(Json):
    """A document in a text column. A `str` is the stored text, which need not be JSON at all."""

    def identity(self, values: Sequence[Any]) -> list[Any]:
        return super().identity(list(map(self.to_schema, values)))

    def to_schema(self, value: Any) -> Any:
        with suppress(CellError):
            return Json().parse(value, Locale()) if isinstance(value, str) else value
        return value

    def to_cell(self, value: Any) -> Cell:
        return value if isinstance(value, str) else json_text(value)


def _significant_digits(number: str) -> str:
    return number.lower().partition("e")[0].replace(".", "").strip("-0")


def _exact_float(text: str) -> float:
    number, digits = float(text), _significant_digits(text)
    kept = _significant_digits(repr(number)), _significant_digits(f"{number:.{min(max(len(digits), 1), 17) - 1}e}")
    if not math.isfinite(number) or digits not in kept:
        raise CellError("holds a number that JSON cannot keep exactly. Put that number in quotes.")
    return number


def _to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise CellError("has one name twice in an object. Remove one of the two.")
    return members


def _check_storable(value: Any, depth: int) -> None:
    if isinstance(value, str) and UNSTORABLE.search(value):
        raise CellError("holds a character that cannot be stored, such as \\u0000. Remove it.")
    if isinstance(value, list | dict):
        if not depth:
            raise CellError(f"has lists or objects more than {MAX_DEPTH} deep. Flatten it.")
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_storable(each, depth - 1)
