"""Changes stored rows: many in one statement on PostgreSQL where that does the same, else one statement for each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from hery_pipelines.codecs.mismatches import travels_as_text
from hery_pipelines.codecs.select import type_of_column
from hery_pipelines.database.connection import has_copy
from hery_pipelines.database.constraint_errors import SkippedRowError
from hery_pipelines.database.defaults import is_clock, plain_default
from hery_pipelines.database.dialects.postgresql.text_format import bound_array, in_session_zone, is_json, needs_cast
from hery_pipelines.database.reflection import ReflectedTable
from hery_pipelines.database.select import Key
from hery_pipelines.mapping.model import Column, is_nullable

Changes = Iterable[tuple[Key, Mapping[Column, Any]]]
"""Each row's identity, and the columns that it sets."""


class Statement(NamedTuple):
    update: sa.Update
    rows: int
    """The fewest that it may say it has written."""
    parameter_sets: list[dict[str, Any]] | None = None
    """Without these it is whole, and none of the application's code has yet to run for it."""

    def send(self, connection: sa.Connection) -> None:
        count = connection.execute(self.update, self.parameter_sets).rowcount
        if connection.dialect.supports_sane_multi_rowcount and -1 < count < self.rows:
            raise SkippedRowError


class Updater:
    """The model's `onupdate` fills its own columns."""

    def __init__(self, table: sa.Table, identity: Sequence[Column], live: ReflectedTable) -> None:
        self._table, self._identity, self._live = table, identity, live
        self._stamps = [column for column in table.columns if column.onupdate is not None]

    def update(self, connection: sa.Connection, changes: Changes) -> None:
        for columns, rows in self._grouped(changes).items():
            build = self._for_all if self._suits_arrays(connection, columns) else self._for_each
            build(connection, columns, rows).send(connection)

    def as_whole_statements(self, connection: sa.Connection, changes: Changes) -> list[Statement] | None:
        """What `update` would send, with each `onupdate` already called. None if that cannot be done beforehand."""
        groups = self._grouped(changes)
        if not all(self._suits_arrays(connection, columns) for columns in groups):
            return None
        statements = [self._for_all(connection, columns, rows) for columns, rows in groups.items()]
        return None if any(each.parameter_sets for each in statements) else statements

    def _grouped(self, changes: Changes) -> dict[tuple[Column, ...], list[Key]]:
        """By the columns that they set. Each row holds its identity and then its values."""
        groups: dict[tuple[Column, ...], list[Key]] = {}
        for identity, values in changes:
            groups.setdefault(tuple(values), []).append((*identity, *values.values()))
        if not self._stamps:
            groups.pop((), None)  # Only a list has changed.
        return groups

    def _for_each(self, _: sa.Connection, columns: Sequence[Column], rows: list[Key]) -> Statement:
        names = [f"hery_row_{n}" for n in range(len(self._identity))]
        parameter_sets = [
            dict(zip(names, row, strict=False))
            | {column.key: _sql_null(column, value) for column, value in zip(columns, row[len(names) :], strict=True)}
            for row in rows
        ]
        update = self._table.update().where(*map(_equals, self._identity, names))
        return Statement(update, len(rows) if self._live.counts_writes else 0, parameter_sets)

    def _makers(self, columns: Sequence[Column]) -> dict[Column, Callable[[], Any] | None]:
        """For each `onupdate` that may differ from row to row. None where it is SQL, or needs the row."""
        left = (each for each in self._stamps if each not in set(columns) and not is_clock(each, each.onupdate))
        return {each: plain_default(each.onupdate) for each in left}

    def _suits_arrays(self, connection: sa.Connection, columns: Sequence[Column]) -> bool:
        makers = self._makers(columns)
        if not has_copy(connection) or None in makers.values() or not self._table.primary_key:
            return False
        # One statement takes its rows in any order, and may let two swap values that an undo could not swap back.
        if any(column.name in self._live.exclusive for column in columns):
            return False
        return all(
            travels_as_text(column, self._live.type_of(column)) and type_of_column(column.type).kind != "json"
            for column in (*self._identity, *columns, *makers)
        )

    def _for_all(self, connection: sa.Connection, columns: Sequence[Column], rows: list[Key]) -> Statement:
        made = {column: [make() for _ in rows] for column, make in self._makers(columns).items() if make}
        if any(needs_cast(column, values) for column, values in made.items()):
            stamped = [(*row, *stamps) for row, *stamps in zip(rows, *made.values(), strict=True)]
            return self._for_each(connection, [*columns, *made], stamped)
        sent, size = [*self._identity, *columns, *made], len(self._identity)
        arrays = [
            bound_array(column, in_session_zone(connection, self._live.type_of(column), values), connection.dialect)
            for column, values in zip(sent, [*zip(*rows, strict=True), *made.values()], strict=True)
        ]
        given = sa.func.unnest(*arrays).table_valued(*(f"value_{n}" for n in range(len(sent)))).render_derived()
        pairs = list(zip(sent, given.c, strict=True))
        this_row = [column == value for column, value in pairs[:size]]
        return Statement(self._table.update().where(*this_row).values(dict(pairs[size:])), len(rows))


def _equals(column: Column, parameter: str) -> sa.ColumnElement[bool]:
    value = sa.bindparam(parameter, type_=column.type)
    return column.is_not_distinct_from(value) if is_nullable(column) else column == value


def _sql_null(column: Column, value: Any) -> Any:
    """An empty cell is SQL's NULL, where a JSON column would make JSON's null of None."""
    return sa.null() if value is None and is_json(column) else value
