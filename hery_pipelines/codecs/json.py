"""JSON documents: lists, dictionaries and nested models."""

import copy
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hery_pipelines.codecs.base import CellError, Locale, ValueType
from hery_pipelines.codecs.cells import json_text
from hery_pipelines.codecs.documents import to_document
from hery_pipelines.codecs.text import read_text
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import UNSTORABLE, cell_text

MAX_DEPTH = 100


class Json(ValueType):
    kind, exports_as_text = "json", True

    def parse(self, cell: Cell, locale: Locale) -> Any:
        text = cell_text(cell) if isinstance(cell, bool) else read_text(cell)
        try:
            value = json.loads(text, parse_float=_exact_float, parse_constant=_exact_float, object_pairs_hook=_to_dict)
        except (ValueError, RecursionError):
            raise CellError('is not JSON. Write it as ["a", "b"] or {"name": "value"}, with double quotes.') from None
        if "\\u" in text or text.count("[") + text.count("{") > MAX_DEPTH:
            _check_storable(value, MAX_DEPTH)
        return value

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
            return self.parse(value, Locale()) if isinstance(value, str) else value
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
