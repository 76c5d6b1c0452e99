"""Applies a model's version counter and soft deletion to an undo, which otherwise bypasses the model."""

from collections.abc import Sequence

import sqlalchemy as sa

from hery_pipelines.codecs.loading import bind_values, selectable
from hery_pipelines.database.raw.rows import RawRow
from hery_pipelines.database.select import fetch
from hery_pipelines.sql_types import Key
from hery_pipelines.undo.context import UndoContext


def next_versions(context: UndoContext, connection: sa.Connection, ids: Sequence[Key]) -> dict[Key, RawRow]:
    """Returns each row's next version, so that a session which loaded the row before the undo sees that it is stale."""
    raw, mapper = context.raw.own, context.mapping.model.mapper
    assert raw.version is not None and mapper is not None and callable(mapper.version_id_generator)
    stored = raw.with_raw_ids(connection, sa.select(raw.version.label(None)), ids)
    versions = [mapper.version_id_generator(version) for (version,) in stored.values()]
    values = bind_values(raw.version, versions, connection.dialect)
    return {each: {raw.version.name: value} for each, value in zip(stored, values, strict=True)}


def with_live_twins(context: UndoContext, connection: sa.Connection, ids: Sequence[Key]) -> set[Key]:
    """Returns the deleted rows whose key is also that of a row which is not deleted."""
    mapping = context.mapping
    query = sa.select(*(selectable(each).label(None) for each in mapping.key_columns))
    keys = context.raw.own.with_raw_ids(connection, query.where(*mapping.model.conditions), ids)
    live = set(fetch(connection, query.where(*mapping.live_rows_in(context.scope)), mapping.key_columns, keys.values()))
    return {each for each, key in keys.items() if key in live}
