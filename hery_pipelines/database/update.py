"""Changes stored rows: many in one statement on PostgreSQL where that does the same, else one statement for each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.traits import is_json
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.postgresql.array_update import array_update
from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.mapping.columns import is_nullable
from hery_pipelines.sql_types import Column, Key

RowChanges = Iterable[tuple[Key, Mapping[Column, Any]]]
"""Each row's identity, and the columns that it sets."""


class Updater:
    """Changes stored rows. The model's `onupdate` fills its own columns."""

    def __init__(self, table: sa.Table, identity: Sequence[Column], live: ReflectedTable) -> None:
        self._table, self._identity, self._live = table, identity, live

    def update(self, connection: sa.Connection, changes: RowChanges) -> None:
        """Applies the changes. Raises `SkippedRowError` if the database silently skipped a row."""
        for columns, rows in self._grouped(changes).items():
            if (statement := self._bulk_update(connection, columns, rows)) is not None:
                count = connection.execute(statement).rowcount
            else:
                count = self._update_each(connection, columns, rows)
            is_counted = connection.dialect.supports_sane_multi_rowcount and self._live.counts_writes
            missed = is_counted and -1 < count < len(rows)
            # A trigger may skip an update just because it would change nothing.
            if missed and not (len(rows) == 1 and self._has_values(connection, columns, rows[0])):
                raise SkippedRowError

    def bulk_statements(self, connection: sa.Connection, changes: RowChanges) -> list[tuple[sa.Update, int]] | None:
        """Returns the bulk statements that `update` would send, each with its row count.

        Every `onupdate` has been called by then. Returns None if some rows need a statement each.
        """
        groups = self._grouped(changes).items()
        statements = [(self._bulk_update(connection, columns, rows), len(rows)) for columns, rows in groups]
        found = [(statement, count) for statement, count in statements if statement is not None]
        return found if len(found) == len(groups) else None

    def _grouped(self, changes: RowChanges) -> dict[tuple[Column, ...], list[Key]]:
        """Groups the rows by the columns that they set. Each holds its identity and then its values."""
        groups: dict[tuple[Column, ...], list[Key]] = {}
        for identity, values in changes:
            groups.setdefault(tuple(values), []).append((*identity, *values.values()))
        if all(column.onupdate is None for column in self._table.columns):
            groups.pop((), None)  # Only a list has changed.
        return groups

    def _bulk_update(self, connection: sa.Connection, columns: Sequence[Column], rows: list[Key]) -> sa.Update | None:
        if not dialect_of(connection).has_copy:
            return None
        return array_update(connection, self._table, self._live, columns, rows)

    def _update_each(self, connection: sa.Connection, columns: Sequence[Column], rows: list[Key]) -> int:
        names = [f"hery_row_{n}" for n in range(len(self._identity))]
        parameter_sets = [
            dict(zip(names, row, strict=False))
            | {column.key: _sql_null(column, value) for column, value in zip(columns, row[len(names) :], strict=True)}
            for row in rows
        ]
        statement = self._table.update().where(*map(_equals, self._identity, names))
        return connection.execute(statement, parameter_sets).rowcount

    def _has_values(self, connection: sa.Connection, columns: Sequence[Column], row: Key) -> bool:
        """Whether the stored row has these values already."""
        if any(map(is_json, columns)):  # Not every database can compare those.
            return False
        equal = (
            column.is_not_distinct_from(sa.bindparam(None, value, type_=column.type))
            for column, value in zip([*self._identity, *columns], row, strict=True)
        )
        return bool(connection.scalar(sa.select(sa.exists().where(*equal))))


def _equals(column: Column, parameter: str) -> sa.ColumnElement[bool]:
    value = sa.bindparam(parameter, type_=column.type)
    return column.is_not_distinct_from(value) if is_nullable(column) else column == value


def _sql_null(column: Column, value: Any) -> Any:
    """Returns SQL's NULL for an empty JSON cell, since SQLAlchemy would store None as JSON's null."""
    return sa.null() if value is None and is_json(column) else value
