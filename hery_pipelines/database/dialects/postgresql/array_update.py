"""Updates many rows in one statement, from arrays of their values."""

from collections.abc import Sequence

import sqlalchemy as sa

from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects.postgresql import text_format
from hery_pipelines.mapping.columns import plain_default
from hery_pipelines.sql_types import Column, Key


def array_update(
    connection: sa.Connection, table: sa.Table, live: ReflectedTable, columns: Sequence[Column], rows: list[Key]
) -> sa.Update | None:
    """Builds one UPDATE for all rows, or returns None if it cannot. Each row is its primary key, then its values."""
    on_update = (each for each in table.columns if each.onupdate is not None and each not in set(columns))
    factories = {c: plain_default(c.onupdate) for c in on_update if not text_format.is_current_time(c, c.onupdate)}
    sent, size = [*table.primary_key, *columns, *factories], len(table.primary_key)
    # One statement takes its rows in any order, and may let two swap values that an undo could not swap back.
    if not size or None in factories.values() or any(column.name in live.exclusive for column in columns):
        return None
    if not all(text_format.can_send_as_text(each, live.column(each)) for each in sent):
        return None
    if any(type_of_column(each.type).kind == "json" for each in sent):
        return None
    generated = {column: [make() for _ in rows] for column, make in factories.items() if make}
    if any(text_format.needs_cast(column, values) for column, values in generated.items()):
        return None
    arrays = []
    for column, values in zip(sent, [*zip(*rows, strict=True), *generated.values()], strict=True):
        local_values = text_format.in_session_zone(connection, live.column(column), values)
        arrays.append(text_format.bound_array(column, local_values, connection.dialect))
    given = sa.func.unnest(*arrays).table_valued(*(f"value_{n}" for n in range(len(sent)))).render_derived()
    pairs = list(zip(sent, given.c, strict=True))
    return table.update().where(*(column == value for column, value in pairs[:size])).values(dict(pairs[size:]))
