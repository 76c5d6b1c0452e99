"""Inserts rows by PostgreSQL's COPY."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from hery_pipelines.codecs.loading import bind_values
from hery_pipelines.codecs.packed import pack_column
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects.postgresql import text_format
from hery_pipelines.database.dialects.postgresql.sequences import next_ids
from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.database.names import qualified_name, unescape_percent
from hery_pipelines.mapping.columns import has_insert_default
from hery_pipelines.sql_types import Column, Key, Values


@dataclass
class Copy:
    """A COPY that is ready to be sent. Sending it runs none of the application's code."""

    statement: str
    rows: str | list[Key]
    """The rows, as one text if every column could be packed."""
    identities: list[Key]

    @cached_property
    def _lines(self) -> list[str]:
        assert isinstance(self.rows, str)
        return self.rows.split("\n")

    def part(self, start: int, stop: int) -> "Copy":
        if stop - start == len(self.identities):
            return self
        rows = "\n".join(self._lines[start:stop]) + "\n" if isinstance(self.rows, str) else self.rows[start:stop]
        return Copy(self.statement, rows, self.identities[start:stop])

    def send(self, connection: sa.Connection) -> list[Key]:
        with text_format.driver_cursor(connection) as cursor:
            with cursor.copy(self.statement) as copy:
                if isinstance(self.rows, str):
                    copy.write(self.rows)
                else:
                    for row in self.rows:
                        copy.write_row(row)
            if cursor.rowcount != len(self.identities):
                raise SkippedRowError
        return self.identities


@dataclass
class CopyPlanner:
    """Decides whether COPY can insert rows into a table, and prepares them for it."""

    table: sa.Table
    identity: Sequence[Column]
    live: ReflectedTable

    def suits(self, given: Set[Column]) -> bool:
        """Whether COPY does the same as an INSERT of these columns.

        COPY applies no default of the model and returns no ids. Only the time and a sequence can be read in advance.
        """
        table, live, serial = self.table, self.live, self.table.autoincrement_column
        absent = [c for c in table.columns if c not in given and not text_format.is_current_time(c, c.default)]
        unknown = {c for c in absent if c.default is not None or (c in set(self.identity) and has_insert_default(c))}
        as_text = (text_format.can_send_as_text(column, live.column(column)) for column in given)
        if not live.takes_copy or unknown - {serial} or not all(as_text):
            return False
        if serial is not None and serial not in given:
            return live.sequence is not None and live.sequence.is_default
        return bool(given)

    def prepare(self, connection: sa.Connection, values: Values, size: int) -> Copy:
        """Takes ids from the sequence, reads the current time and runs the columns' own conversions."""
        table, live, serial = self.table, self.live, self.table.autoincrement_column
        if serial is not None and serial not in values and serial in set(self.identity) and live.sequence:
            values[serial] = next_ids(connection, live.sequence, size)
        for column in table.columns:
            if column not in values and text_format.is_current_time(column, column.default):
                values[column] = [connection.scalar(sa.select(sa.cast(sa.func.now(), column.type)))] * size
        columns = [
            bind_values(column, text_format.in_session_zone(connection, live.column(column), cells), connection.dialect)
            for column, cells in values.items()
        ]
        identities = list(zip(*(values.get(column, [None] * size) for column in self.identity), strict=True))
        packed = [each for column in columns if (each := pack_column(column))]
        names = ", ".join(connection.dialect.identifier_preparer.quote(column.name) for column in values)
        statement = f"copy {qualified_name(connection, table)} ({unescape_percent(names, connection)}) from stdin"
        if len(packed) == len(columns):
            return Copy(statement + " (null '')", text_format.copy_text(packed), identities)
        return Copy(statement, list(zip(*columns, strict=True)), identities)
