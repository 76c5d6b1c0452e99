"""Finds the rows that are stored exactly as a file has them, by comparing them as text.

Most rows of a repeated import are unchanged, and PostgreSQL returns a batch's text many times faster than its values.
Equal text proves equal values. Unequal text, such as 1.5 and 1.50, proves nothing, so those rows are compared in full.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from operator import ne
from typing import NamedTuple

import sqlalchemy as sa

from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.decorated import converts_values
from hery_pipelines.codecs.loading import bind_values
from hery_pipelines.codecs.packed import pack_column
from hery_pipelines.database.dialects.postgresql.text_format import array_text, as_array_of
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.sql_types import Column, Expression, Values

_SEPARATOR = "\x1f"
_EMPTY_STRING = "\x1e"
"""Replaces an empty string, because the empty text stands for NULL."""


class StoredTexts(NamedTuple):
    numbers: str | None
    columns: list[str]
    """For each column, the stored rows' cells in one text."""

    def positions(self, size: int) -> list[int]:
        """Returns the positions in the batch of the keys that are stored."""
        if self.numbers == _all_numbers(size):
            return list(range(size))
        return list(map(int, self.numbers.split(_SEPARATOR))) if self.numbers else []


@lru_cache(1)
def _all_numbers(size: int) -> str:
    return _SEPARATOR.join(map(str, range(size)))


class TextDiffer:
    """Compares a batch with the stored rows. The key must be unique, and among the file's `columns`."""

    def __init__(self, mapping: TableMapping, in_scope: Sequence[Expression], columns: Sequence[Column]) -> None:
        self._key, self._columns = mapping.key_columns, columns
        self.key_fields = {column: each.name for column, each in zip(self._key, mapping.key, strict=True)}
        names = [f"key_{n}" for n in range(len(self._key))]
        arrays = map(as_array_of, self._key, map(sa.bindparam, names))
        keys = sa.func.unnest(*arrays).table_valued(*names, with_ordinality="number").render_derived()
        this_key = [column == keys.c[name] for column, name in zip(self._key, names, strict=True)]
        # The limit keeps the planner to one index lookup for each key, whatever the table's statistics say.
        row = sa.select(*map(_as_text, columns)).where(*this_key, *in_scope).limit(1).lateral()
        joined = (sa.func.string_agg(cell, _SEPARATOR) for cell in (sa.cast(keys.c.number - 1, sa.Text), *row.c))
        self._query = sa.select(*joined).select_from(keys.join(row, sa.true()))

    @staticmethod
    def supports(mapping: TableMapping, columns: Sequence[Column]) -> bool:
        plain = all(type_of_column(column.type).kind not in ("any", "json") for column in columns)
        return plain and not any(converts_values(column.type) for column in mapping.key_columns)

    def prepare_read(self, connection: sa.Connection, values: Values) -> Callable[[], StoredTexts | None]:
        """Returns a function that reads the stored rows with these keys. It runs none of the application's code."""
        arrays = {
            f"key_{n}": array_text(bind_values(column, values[column], connection.dialect))
            for n, column in enumerate(self._key)
        }

        def read() -> StoredTexts | None:
            if None in arrays.values():
                return None
            numbers, *columns = connection.execute(self._query, arrays).one()
            return StoredTexts(numbers, columns)

        return read

    def unequal(
        self, positions: list[int], stored: list[str], values: Values, dialect: sa.Dialect
    ) -> dict[Column, list[int]] | None:
        """Returns, by column, the positions whose stored text differs from the file's, or None if it cannot tell."""
        found: dict[Column, list[int]] = {column: [] for column in self._columns}
        in_order = positions == list(range(len(values[self._key[0]])))
        for column, stored_text in zip(self._columns, stored, strict=True):
            packed = pack_column(bind_values(column, values[column], dialect))
            if packed is None or _SEPARATOR in packed.joined or _EMPTY_STRING in packed.joined:
                return None
            packed = packed if in_order else packed.take(positions)
            if packed.joined.replace("\0", _SEPARATOR) != stored_text:
                if len(texts := stored_text.split(_SEPARATOR)) != len(positions):
                    return None  # A stored value holds the separator.
                found[column] = list(compress(positions, map(ne, packed.texts, texts)))
        return found


def _as_text(column: Column) -> Expression:
    kind = type_of_column(column.type).kind
    text: Expression = sa.func.concat(column) if kind == "boolean" else sa.cast(column, sa.Text)  # `t`, not `true`.
    if kind in ("text", "choice"):
        text = sa.case((text == "", _EMPTY_STRING), else_=text)
    return sa.func.coalesce(text, "").label(None)
