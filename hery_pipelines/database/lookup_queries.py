"""Reads the names and ids of a lookup's table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.reflection import ReflectedTable
from hery_pipelines.database.scope import in_scope
from hery_pipelines.database.select import Key, fetch, scan
from hery_pipelines.mapping.model import Link


class LookupQueries:
    """Every method gives pairs of an id and a name, from the scope alone."""

    def __init__(self, link: Link, live: ReflectedTable, scope: Mapping[str, Any]) -> None:
        self._id, self._name = link.referred, link.target
        name = sa.func.rtrim(self._name, type_=self._name.type) if live.pads(self._name) else self._name
        self._query = sa.select(self._id.label("id"), name.label("name")).where(*in_scope(self._id.table, scope))
        self._counts_up = self._id.table.autoincrement_column is self._id

    def named(self, connection: sa.Connection, names: Iterable[Any]) -> list[Key]:
        return fetch(connection, self._query, [self._name], zip(names))

    def with_ids(self, connection: sa.Connection, ids: Iterable[Any]) -> list[Key]:
        return fetch(connection, self._query, [self._id], zip(ids))

    def everything(self, connection: sa.Connection) -> Iterator[Sequence[Sequence[Any]]]:
        """Piece by piece. No database folds case and Unicode as another does, so loose matching reads them all."""
        return scan(connection, self._query)

    def mark(self, connection: sa.Connection) -> Any:
        """A value that changes when a record is added."""
        measure = sa.func.max(self._id) if self._counts_up else sa.func.count(self._id)
        return connection.scalar(self._query.with_only_columns(measure))

    def added_since(self, connection: sa.Connection, mark: Any) -> Iterator[Sequence[Sequence[Any]]]:
        """Those records, and perhaps older ones."""
        if self._counts_up and mark is not None:
            return scan(connection, self._query.where(self._id > mark))
        return iter(()) if self.mark(connection) == mark else self.everything(connection)
