"""Inserts rows by PostgreSQL's COPY."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import sqlalchemy as sa

from hery_pipelines.codecs.column_types import processed
from hery_pipelines.codecs.packed import pack_column
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects.postgresql.sequences import draw_ids
from hery_pipelines.database.dialects.postgresql.text_format import (
    copy_text,
    driver_cursor,
    in_session_zone,
    is_clock,
    travels_as_text,
)
from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.database.names import qualified_name, unescape_percent
from hery_pipelines.mapping.columns import has_insert_default
from hery_pipelines.sql_types import Column, Key, Values


@dataclass
class Copy:
    """Rows that are ready to be sent: none of the application's code has yet to run for them."""

    statement: str
    rows: str | list[Key]
    """As one text, if every column is plain."""
    identities: list[Key]

    def send(self, connection: sa.Connection) -> list[Key]:
        with driver_cursor(connection) as cursor:
            with cursor.copy(self.statement) as copy:
                if isinstance(self.rows, str):
                    copy.write(self.rows)
                else:
                    for row in self.rows:
                        copy.write_row(row)
            if cursor.rowcount != len(self.identities):
                raise SkippedRowError
        return self.identities


def suits_copy(table: sa.Table, identity: Sequence[Column], live: ReflectedTable, given: Set[Column]) -> bool:
    """Whether COPY does what an INSERT of these columns would.

    It works out no default of the model's, and returns no ids. Only a clock and a sequence can be asked beforehand.
    """
    absent = [column for column in table.columns if column not in given and not is_clock(column, column.default)]
    serial = table.autoincrement_column
    unknown = {c for c in absent if c.default is not None or (c in set(identity) and has_insert_default(c))}
    if not live.takes_copy or unknown - {serial} or not all(travels_as_text(c, live.column(c)) for c in given):
        return False
    if serial is not None and serial not in given:
        return live.sequence is not None and live.sequence.is_default
    return bool(given)


def prepare_copy(
    connection: sa.Connection,
    table: sa.Table,
    identity: Sequence[Column],
    live: ReflectedTable,
    values: Values,
    size: int,
) -> Copy:
    """Draws the ids, reads the clock and runs the columns' own conversions."""
    serial = table.autoincrement_column
    if serial is not None and serial not in values and live.sequence:
        values[serial] = draw_ids(connection, live.sequence, size)
    for column in table.columns:
        if column not in values and is_clock(column, column.default):
            values[column] = [connection.scalar(sa.select(sa.cast(sa.func.now(), column.type)))] * size
    columns = [
        processed(column, in_session_zone(connection, live.column(column), cells), connection.dialect)
        for column, cells in values.items()
    ]
    identities = list(zip(*(values.get(column, [None] * size) for column in identity), strict=True))
    packed = [each for column in columns if (each := pack_column(column))]
    names = ", ".join(connection.dialect.identifier_preparer.quote(column.name) for column in values)
    statement = f"copy {qualified_name(connection, table)} ({unescape_percent(names, connection)}) from stdin"
    if len(packed) == len(columns):
        return Copy(statement + " (null '')", copy_text(packed), identities)
    return Copy(statement, list(zip(*columns, strict=True)), identities)
