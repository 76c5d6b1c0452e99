"""A resource's stored rows: reading them by key, and changing them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.connection import has_copy
from hery_pipelines.database.defaults import plain_default
from hery_pipelines.database.live import LiveTable
from hery_pipelines.database.selecting import Key, fetch, scan, scoped, within
from hery_pipelines.database.wire import bound_array
from hery_pipelines.fields import Association, Binding, Column
from hery_pipelines.kinds import converts_values, type_of_column, undecorated


@dataclass
class StoredColumns:
    """Rows, column by column. A lookup's value is its id, and a list's the set of its ids."""

    identities: list[Key]
    keys: list[Key]
    values: dict[str, Sequence[Any]]

    def row(self, index: int) -> dict[str, Any]:
        return {name: column[index] for name, column in self.values.items()}


class StoredRows:
    def __init__(self, binding: Binding, live: LiveTable, scope: Mapping[str, Any]) -> None:
        self._binding, self._scope = binding, scope
        self._plain = {each.name: each.column for each in binding.stored_fields if each.column is not None}
        owners = [association.owner_referred for _, association in binding.lists]
        self._columns = list(dict.fromkeys([*self._plain.values(), *binding.identity, *owners]))
        self._query = sa.select(*self._columns).where(*within(binding.table, scope))
        self._mends = {column: mend for column in self._columns if (mend := _mend_for(column, live, binding))}

    def by_key(self, connection: sa.Connection, keys: Iterable[Key]) -> StoredColumns:
        return self._shape(connection, fetch(connection, self._query, self._binding.key_columns, keys))

    def lock(self, connection: sa.Connection, identities: Iterable[Key]) -> StoredColumns:
        query = self._query.with_for_update(key_share=True)
        return self._shape(connection, fetch(connection, query, self._binding.identity, identities))

    def all_keys(self, connection: sa.Connection) -> Iterator[list[tuple[Key, Key]]]:
        """The identity and the key of every row in the scope, piece by piece."""
        identity, key = self._binding.identity, self._binding.key_columns
        columns = list(dict.fromkeys([*identity, *key]))
        for rows in scan(connection, self._query.with_only_columns(*columns).order_by(*identity)):
            values = self._transpose(columns, rows)
            yield list(zip(_tuples(values, identity), _tuples(values, key), strict=True))

    def _transpose(self, columns: list[Column], rows: Sequence[Sequence[Any]]) -> dict[Column, Sequence[Any]]:
        values: dict[Column, Sequence[Any]] = dict.fromkeys(columns, ())
        values.update(zip(columns, zip(*rows, strict=True), strict=False))
        for column in self._mends.keys() & values.keys():
            values[column] = [None if value is None else self._mends[column](value) for value in values[column]]
        return values

    def _shape(self, connection: sa.Connection, rows: list[Key]) -> StoredColumns:
        columns = self._transpose(self._columns, rows)
        values = {name: columns[column] for name, column in self._plain.items()}
        for field, association in self._binding.lists:
            items = self._items(connection, association, columns[association.owner_referred])
            values[field.name] = [frozenset(items.get(owner, ())) for owner in columns[association.owner_referred]]
        return StoredColumns(
            _tuples(columns, self._binding.identity), _tuples(columns, self._binding.key_columns), values
        )

    def _items(
        self, connection: sa.Connection, association: Association, owners: Sequence[Any]
    ) -> dict[Any, list[Any]]:
        query = sa.select(association.owner, association.item).where(*within(association.table, self._scope))
        items: dict[Any, list[Any]] = {}
        for owner, item in fetch(connection, query, [association.owner], zip(owners)):
            items.setdefault(owner, []).append(item)
        return items

    def update(self, connection: sa.Connection, rows: Iterable[tuple[Key, Mapping[Column, Any]]]) -> None:
        """Sets the given columns of each row; the model's `onupdate` fills its own."""
        for columns, group in self._grouped(rows).items():
            if self._suits_arrays(connection, columns):
                connection.execute(self._from_arrays(columns, group, connection.dialect))
            else:
                self._update_each(connection, columns, group)

    def as_statements(
        self, connection: sa.Connection, rows: Iterable[tuple[Key, Mapping[Column, Any]]]
    ) -> list[sa.Update] | None:
        """What `update` would execute, with each `onupdate` already called. None if that cannot be done beforehand."""
        groups = self._grouped(rows)
        if not all(self._suits_arrays(connection, columns) for columns in groups):
            return None
        return [self._from_arrays(columns, group, connection.dialect) for columns, group in groups.items()]

    def _grouped(self, rows: Iterable[tuple[Key, Mapping[Column, Any]]]) -> dict[tuple[Column, ...], list[Key]]:
        """By the columns that they set. Each row holds its identity and then its values."""
        groups: dict[tuple[Column, ...], list[Key]] = {}
        for identity, values in rows:
            groups.setdefault(tuple(values), []).append((*identity, *values.values()))
        if all(column.onupdate is None for column in self._binding.table.columns):
            groups.pop((), None)  # Only a list has changed.
        return groups

    def _update_each(self, connection: sa.Connection, columns: Sequence[Column], rows: list[Key]) -> None:
        names = [f"hery_row_{n}" for n in range(len(self._binding.identity))]
        parameter_sets = [
            dict(zip(names, row, strict=False))
            | {column.key: sql_null(column, value) for column, value in zip(columns, row[len(names) :], strict=True)}
            for row in rows
        ]
        this_row = map(_equals, self._binding.identity, names)
        connection.execute(self._binding.table.update().where(*this_row), parameter_sets)

    def _makers(self, columns: Sequence[Column]) -> dict[Column, Callable[[], Any] | None]:
        # SQLAlchemy would call a function once for the statement, where each row is to get a value of its own.
        called = [each for each in self._binding.table.columns if each.onupdate and each.onupdate.is_callable]
        return {each: plain_default(each.onupdate) for each in called if each not in set(columns)}

    def _suits_arrays(self, connection: sa.Connection, columns: Sequence[Column]) -> bool:
        """Whether one statement, from arrays, does the same as a statement for each row."""
        makers = self._makers(columns)
        if not has_copy(connection) or None in makers.values() or not self._binding.table.primary_key:
            return False
        sent = [*self._binding.identity, *columns, *makers]
        return not any(type_of_column(column.type).kind in ("any", "json") for column in sent)

    def _from_arrays(self, columns: Sequence[Column], rows: list[Key], dialect: sa.Dialect) -> sa.Update:
        table, identity, makers = self._binding.table, self._binding.identity, self._makers(columns)
        sent = [*identity, *columns, *makers]
        arrays = [*zip(*rows, strict=True), *([make() for _ in rows] for make in makers.values() if make)]
        binds = [bound_array(column, array, dialect) for column, array in zip(sent, arrays, strict=True)]
        given = sa.func.unnest(*binds).table_valued(*(f"value_{n}" for n in range(len(sent)))).render_derived()
        pairs = list(zip(sent, given.c, strict=True))
        this_row = [column == value for column, value in pairs[: len(identity)]]
        return table.update().where(*this_row).values(dict(pairs[len(identity) :]))

    def values_of(self, connection: sa.Connection, column: Column, identities: Sequence[Key]) -> list[Any]:
        """What each of the rows holds in a column that others refer to."""
        identity = self._binding.identity
        for place, part in enumerate(identity):
            if part is column:
                return [each[place] for each in identities]
        rows = fetch(connection, sa.select(column.label(None), *identity), identity, identities)
        found = {row[1:]: row[0] for row in rows}
        return list(map(found.get, identities))

    def relink(self, connection: sa.Connection, association: Association, added: list[Key], removed: list[Key]) -> None:
        """Each pair is an owner and an item."""
        table, owner, item = association.table, association.owner, association.item
        if removed:
            pair = (owner == sa.bindparam("hery_owner"), item == sa.bindparam("hery_item"))
            statement = table.delete().where(*pair, *within(table, self._scope))
            connection.execute(statement, [{"hery_owner": one, "hery_item": other} for one, other in removed])
        if added:
            scope = {column.key: value for column, value in scoped(table, self._scope).items()}
            connection.execute(table.insert(), [{owner.key: one, item.key: other, **scope} for one, other in added])


def _equals(column: Column, parameter: str) -> sa.ColumnElement[bool]:
    value = sa.bindparam(parameter, type_=column.type)
    return column.is_not_distinct_from(value) if column.nullable else column == value


def sql_null(column: Column, value: Any) -> Any:
    """An empty cell is SQL's NULL, where a JSON column would make JSON's null of None."""
    return sa.null() if value is None and is_json(column) else value


def is_json(column: Column) -> bool:
    return isinstance(undecorated(column.type), sa.JSON) and not converts_values(column.type)


def _tuples(values: Mapping[Column, Sequence[Any]], columns: Sequence[Column]) -> list[Key]:
    return list(zip(*(values[column] for column in columns), strict=True))


def _mend_for(column: Column, live: LiveTable, binding: Binding) -> Callable[[Any], Any] | None:
    """What makes a value that was read equal to the one that was written, where the database changes its form."""
    if type_of_column(column.type).aware:
        return _in_utc
    if isinstance(live.type_of(column), sa.CHAR) and column in set(binding.key_columns):
        return lambda value: value.rstrip(" ") if type(value) is str else value
    return None


def _in_utc(value: datetime | time) -> datetime | time:
    if value.tzinfo is None:
        return value.replace(tzinfo=UTC)
    # Python holds a time in a zone's repeated hour unequal to every time in another zone.
    return value.astimezone(UTC) if isinstance(value, datetime) else value
