"""Enums and literals."""

import enum
import re
import unicodedata
from functools import cached_property
from typing import Any

from hery_pipelines.codecs.base import CellError, Locale, ValueType
from hery_pipelines.codecs.cells import ZERO_WIDTH, to_cell
from hery_pipelines.codecs.types.text import read_text
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.messages import listed
from hery_pipelines.remedies import Remedy

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d])[ -]+(?=\w)|(?<=\d)[ -]+(?=[^\W\d])")
"""Not a hyphen between digits or at an end, which tells 1-2 from 12 and A- from A."""


class Choice(ValueType):
    """Parses one of a fixed set of values. Without an exact match, it accepts a similar value or member's name."""

    kind, compatible_kinds, exports_as_text = "choice", ("text", "integer", "boolean", "decimal", "float"), True

    @cached_property
    def by_text(self) -> dict[str, Any]:
        return {cell_text(to_cell(choice)): choice for choice in self.choices}

    @cached_property
    def _by_normalized_text(self) -> dict[str, list[Any]]:
        by_value: dict[str, list[Any]] = {}
        by_name: dict[str, list[Any]] = {}
        for text, choice in self.by_text.items():
            for key in _normalize(text):
                by_value.setdefault(key, []).append(choice)
            if isinstance(choice, enum.Enum):
                for key in _normalize(choice.name):
                    by_name.setdefault(key, []).append(choice)
        return by_name | by_value

    def parse(self, cell: Cell, locale: Locale) -> Any:
        if (text := read_text(cell)) in self.by_text:
            return self.by_text[text]
        matches: list[Any] = next(filter(None, map(self._by_normalized_text.get, _normalize(text))), [])
        if len(matches) != 1:
            raise CellError(f"is not one of the choices. Use {listed(list(self.by_text), 'or')}.", Remedy.MAP_VALUE)
        return matches[0]

    def coerce(self, value: Any, locale: Locale) -> Any:
        return self.choices[self.choices.index(value)] if value in self.choices else super().coerce(value, locale)

    def to_schema(self, value: Any) -> Any:
        return value if value in self.choices else self.by_text.get(cell_text(to_cell(value)), to_cell(value))


def _normalize(text: str) -> tuple[str, str]:
    """Returns two keys: one that ignores case and kinds of space, and one that also ignores what is between words."""
    key = " ".join(unicodedata.normalize("NFKC", text.translate(ZERO_WIDTH)).replace("_", " ").casefold().split())
    return key, "\0" + _BETWEEN_WORDS.sub("", key)
