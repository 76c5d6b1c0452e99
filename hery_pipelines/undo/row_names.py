"""Names the rows that an undo leaves by their keys, which people know, and not by their database ids."""

from collections.abc import Sequence

import sqlalchemy as sa

from hery_pipelines.codecs.cells import value_text
from hery_pipelines.database.export_queries import readable, resource_query
from hery_pipelines.database.raw.rows import RawTable
from hery_pipelines.sql_types import Key, Select
from hery_pipelines.undo.context import UndoContext


def stored_keys(context: UndoContext, connection: sa.Connection, ids: Sequence[Key]) -> dict[Key, str]:
    """Returns the keys of the resource's rows as an export shows them, with names in place of ids."""
    if not context.mapping.key:
        return {}
    query = resource_query(context.mapping, context.mapping.key, context.scope, None, with_deleted=True)
    return _names(connection, context.raw.own, query, ids)


def parent_names(context: UndoContext, connection: sa.Connection, field: str, ids: Sequence[Key]) -> dict[Key, str]:
    link = context.mapping.file_fields[field].link
    assert link is not None
    return _names(
        connection, context.raw.parents[field], sa.select(link.target.label(None)).where(*link.model.conditions), ids
    )


def _names(connection: sa.Connection, raw: RawTable, query: Select, ids: Sequence[Key]) -> dict[Key, str]:
    return {
        each: ", ".join(map(value_text, row))
        for each, row in raw.with_raw_ids(connection, readable(query), ids).items()
    }
