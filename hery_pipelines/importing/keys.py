"""Makes each row's key from its values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from hery_pipelines.codecs.cells import usual_spelling, value_text
from hery_pipelines.codecs.packed import PackedColumn
from hery_pipelines.codecs.traits import holds_text
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.reflection import is_caseless
from hery_pipelines.importing.batch import Batch, positions_of
from hery_pipelines.mapping.columns import has_insert_default, is_nullable
from hery_pipelines.mapping.fields import LinkedField, StoredField
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.sql_types import Key


class Unwritten(NamedTuple):
    """Stands in a key for the id of a record that is not written yet."""

    name: str


def key_text(key: Key) -> str:
    """Returns a text that is equal for equal keys."""
    return repr([part if isinstance(part, Unwritten | None) else value_text(part if part != 0 else 0) for part in key])


def keys_of(
    mapping: TableMapping, batch: Batch, ids_of: Callable[[LinkedField, Sequence[Any]], list[Any]] | None = None
) -> list[Key | None]:
    """Returns each row's key, or None if the key is invalid or is left for the database to fill."""
    if not mapping.key:
        return [None] * len(batch)
    parts = []
    for field in mapping.key:
        values = batch.values[field.name]
        parts.append(ids_of(field, values) if ids_of and isinstance(field, LinkedField) else values)
    keys: list[Key | None] = list(zip(*parts, strict=True))
    names = {field.name for field in mapping.key}
    for position, faults in batch.faults.items():
        if any(fault.field in names for fault in faults):
            keys[position] = None
    for column, values in zip(mapping.key_columns, parts, strict=True):
        for position in positions_of(None, values):
            if not is_nullable(column) or all(part[position] is None for part in parts):
                keys[position] = None
    for position in batch.broken:
        keys[position] = None
    return keys


def may_be_blank(mapping: TableMapping) -> bool:
    """Whether a row with an empty key is a new one, whose key the database makes."""
    return any(has_insert_default(each, mapping.defaults) and not is_nullable(each) for each in mapping.key_columns)


def key_is_guarded(mapping: TableMapping, live: ReflectedTable) -> bool:
    """Whether the database refuses a second row with the same key. A unique index allows repeated nulls."""
    has_null_part = len(mapping.key) > 1 and any(is_nullable(column) for column in mapping.key_columns)
    return live.is_unique(mapping.scoped_key) and not has_null_part


@dataclass(frozen=True)
class KeySpelling:
    """Gives one spelling to keys that differ only in unseen characters, spaces, Unicode form or perhaps case."""

    parts: Mapping[int, tuple[StoredField, bool]]
    """The text fields of the key by their indexes in it, each with whether its case is ignored."""

    @classmethod
    def read(cls, mapping: TableMapping, connection: sa.Connection) -> Self:
        texts = {n: each for n, each in enumerate(mapping.key) if not each.link and holds_text(each.value_column)}
        return cls(
            {
                n: (each, each.codec.ignores_case or is_caseless(connection, each.value_column))
                for n, each in texts.items()
            }
        )

    def usual(self, key: Key) -> Key:
        return tuple(usual_spelling(part, self.parts[n][1]) if n in self.parts else part for n, part in enumerate(key))

    def is_usual(self, batch: Batch) -> bool:
        """Whether it is plain at a glance that every key of the batch has its usual spelling."""
        for field, ignores_case in self.parts.values():
            column = batch.values.packed(field.name)
            text = column.joined if isinstance(column, PackedColumn) else "".join(map(str, filter(None, column)))
            if usual_spelling(text, ignores_case) != text:
                return False
        return True

    def usual_keys(self, batch: Batch, keys: Sequence[Key | None]) -> Sequence[Key | None]:
        return keys if self.is_usual(batch) else [key and self.usual(key) for key in keys]
