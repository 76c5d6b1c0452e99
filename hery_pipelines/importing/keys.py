"""Makes each row's key from its values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hery_pipelines.codecs.cells import value_text
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.importing.batch import Batch, positions_of
from hery_pipelines.mapping.columns import has_insert_default, is_nullable
from hery_pipelines.mapping.fields import LinkedField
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
