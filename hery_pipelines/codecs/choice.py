"""Enums and literals."""

import enum
import unicodedata
from functools import cached_property
from typing import Any

from hery_pipelines.codecs.base import CellError, Locale, ValueType
from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.text import read_text
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.messages import listed


class Choice(ValueType):
    """Parses one of a fixed set of values. Without an exact match, a value or name in any case will do if unique."""

    kind, compatible_kinds, exports_as_text = "choice", ("text", "integer", "boolean", "decimal", "float"), True

    @cached_property
    def by_text(self) -> dict[str, Any]:
        return {cell_text(to_cell(choice)): choice for choice in self.choices}

    @cached_property
    def _by_normalized_text(self) -> dict[str, list[Any]]:
        by_value: dict[str, list[Any]] = {}
        by_name: dict[str, list[Any]] = {}
        for text, choice in self.by_text.items():
            by_value.setdefault(_normalize(text), []).append(choice)
            if isinstance(choice, enum.Enum):
                by_name.setdefault(_normalize(choice.name), []).append(choice)
        return by_name | by_value

    def parse(self, cell: Cell, locale: Locale) -> Any:
        if (text := read_text(cell)) in self.by_text:
            return self.by_text[text]
        if len(matches := self._by_normalized_text.get(_normalize(text), [])) != 1:
            raise CellError(f"is not one of the choices. Use {listed(list(self.by_text), 'or')}.")
        return matches[0]

    def coerce(self, value: Any, locale: Locale) -> Any:
        return self.choices[self.choices.index(value)] if value in self.choices else super().coerce(value, locale)

    def to_schema(self, value: Any) -> Any:
        return value if value in self.choices else self.by_text.get(cell_text(to_cell(value)), to_cell(value))


def _normalize(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("_", " ").casefold().split())
