"""Reads a resource's stored rows, and reads and changes their many-to-many links."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from hery_pipelines.codecs.loading import selectable, value_loader
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.connection import transaction
from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.database.insert import Inserter
from hery_pipelines.database.orm import read_attributes
from hery_pipelines.database.preflight import own_table
from hery_pipelines.database.select import by_keys, fetch, scan
from hery_pipelines.mapping.fields import Association, Link, stored_value
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.scope import in_scope, scope_columns
from hery_pipelines.sql_types import Column, Expression, Key, Values

DELETED = "\0deleted"
"""Among stored values, the name for a deleted row's marks. The other rows have None there."""


_OWNER = "\0owner"


class StoredChild(NamedTuple):
    identity: Key
    key: Key
    values: dict[str, Any]


def live_children(children: Iterable[StoredChild]) -> list[StoredChild]:
    return [each for each in children if not each.values.get(DELETED)]


@dataclass
class ExistingColumns:
    """Stored rows, column by column. A lookup's value is an id, a list's a set of ids, and children are a list."""

    identities: list[Key]
    keys: list[Key]
    values: dict[str, Sequence[Any]]

    @classmethod
    def of(cls, children: Sequence[StoredChild], names: Iterable[str]) -> Self:
        values = {
            name: [each.values[name] for each in children] for name in (children[0].values if children else names)
        }
        return cls([each.identity for each in children], [each.key for each in children], dict(values))

    def deleted_indexes(self) -> set[int]:
        return {index for index, marks in enumerate(self.values.get(DELETED, ())) if marks}


class ExistingRows:
    """Queries a resource's stored rows within one scope."""

    def __init__(
        self,
        mapping: TableMapping,
        reflected: Mapping[sa.Table, ReflectedTable],
        scope: Mapping[str, Any],
        only_keys: bool = False,
    ) -> None:
        self._mapping, self._live, self._scope = mapping, (live := own_table(mapping, reflected)), scope
        self._reflected, self._only_keys = reflected, only_keys
        fields = mapping.key if only_keys else mapping.stored_fields
        selected = [each for each in fields if each.column is not None or each.held_by]
        self._field_columns = {each.name: stored_value(each, scope) for each in selected}
        owners = [*(association.owner_referred for _, association in mapping.lists), *mapping.owner_columns]
        self._children = children = mapping.children
        if children:
            self.children = ExistingRows(children.mapping, reflected, scope)
            owners.append(children.owner_referred)
        # Where the index leaves no room for a new row, a key also finds a deleted one, which is then restored.
        restores = mapping.soft_delete if live.is_unique(mapping.scoped_key) else None
        self._marks = list(restores.columns.values()) if restores else []
        self._columns = list(dict.fromkeys([*self._field_columns.values(), *mapping.identity, *owners, *self._marks]))
        conditions = mapping.model.rows_in(scope) if restores else mapping.live_rows_in(scope)
        self._query = sa.select(*map(selectable, self._columns)).where(*conditions)
        codecs = {self._field_columns[each.name]: each.codec for each in selected if not each.link}
        padded = {column for column in mapping.key_columns if live.column(column).pads}
        loaders = ((c, value_loader(c, codecs.get(c), c in padded)) for c in self._columns)
        self._loaders = {column: load for column, load in loaders if load}

    def by_key(self, connection: sa.Connection, keys: Iterable[Key]) -> ExistingColumns:
        return self._to_columns(connection, fetch(connection, self._query, self._mapping.key_columns, keys))

    def by_identity(self, connection: sa.Connection, identities: Iterable[Key], lock: bool = False) -> ExistingColumns:
        """Reads rows by identity. With `lock`, row security hides the rows that this role may see but not change."""
        query = self._query.with_for_update(key_share=True) if lock else self._query
        return self._to_columns(connection, fetch(connection, query, self._mapping.identity, identities))

    def of_owners(self, connection: sa.Connection, owners: Sequence[Any]) -> list[list[StoredChild]]:
        """Reads each parent's children, in the order of their identities."""
        columns = list(self._mapping.owner_columns)
        query, normalise = self._query.order_by(*self._mapping.identity), self._live.normaliser(columns)
        stored = self._to_columns(connection, fetch(connection, query, columns, set(zip(owners)) - {(None,)}))
        found: dict[Key, list[StoredChild]] = {}
        for index, owner in enumerate(stored.values[_OWNER]):
            values = {name: column[index] for name, column in stored.values.items()}
            found.setdefault(normalise([owner]), []).append(
                StoredChild(stored.identities[index], stored.keys[index], values)
            )
        return [found.get(normalise([owner]), []) for owner in owners]

    def all_keys(self, connection: sa.Connection) -> Generator[list[tuple[Key, Key]], None, None]:
        """Yields the identity and the key of every row in the scope, in chunks."""
        identity, key = self._mapping.identity, self._mapping.key_columns
        columns = list(dict.fromkeys([*identity, *key]))
        query = sa.select(*map(selectable, columns)).where(*self._mapping.live_rows_in(self._scope))
        with closing(scan(connection, query.order_by(*identity))) as pieces:
            for values in (self._transpose(columns, rows) for rows in pieces):
                yield list(zip(_tuples(values, identity), _tuples(values, key), strict=True))

    def keys_where(self, connection: sa.Connection, condition: Expression) -> Iterator[list[Key]]:
        """Yields the keys of the rows in the scope that meet a condition, in chunks."""
        columns = self._mapping.key_columns
        query = sa.select(*map(selectable, columns)).where(condition, *self._mapping.live_rows_in(self._scope))
        return (_tuples(self._transpose(list(columns), rows), columns) for rows in scan(connection, query))

    def is_empty(self, connection: sa.Connection) -> bool:
        return connection.execute(self._query.with_only_columns(*self._mapping.identity).limit(1)).first() is None

    def _transpose(
        self, columns: Sequence[Expression], rows: Sequence[Sequence[Any]]
    ) -> dict[Expression, Sequence[Any]]:
        values: dict[Expression, Sequence[Any]] = dict.fromkeys(columns, ())
        values.update(zip(columns, zip(*rows, strict=True), strict=False))
        for column in self._loaders.keys() & values.keys():
            values[column] = [None if value is None else self._loaders[column](value) for value in values[column]]
        return values

    def _to_columns(self, connection: sa.Connection, rows: list[Key]) -> ExistingColumns:
        columns = self._transpose(self._columns, rows)
        values = {name: columns[column] for name, column in self._field_columns.items()}
        identities = _tuples(columns, self._mapping.identity)
        keys = _tuples(columns, self._mapping.key_columns)
        if self._only_keys:
            return ExistingColumns(identities, keys, values)
        for field, link in self._mapping.links:
            if association := link.association:
                values[field.name] = self._items(connection, link, association, columns[association.owner_referred])
        if self._children:
            values[self._children.name] = self.children.of_owners(connection, columns[self._children.owner_referred])
        for column in self._mapping.owner_columns:
            values[_OWNER] = columns[column]
        if self._marks:
            values[DELETED] = [marks if any(marks) else None for marks in _tuples(columns, self._marks)]
        if properties := self._mapping.attribute_fields:
            read = read_attributes(connection, self._mapping, identities, [each.attribute for each in properties])
            for each, read_values in zip(properties, read, strict=True):
                values[each.name] = [None if isinstance(value, Exception) else value for value in read_values]
        return ExistingColumns(identities, keys, values)

    def _items(
        self, connection: sa.Connection, link: Link, association: Association, owners: Sequence[Any]
    ) -> list[frozenset[Any]]:
        """Returns the ids in each owner's list. Items that an export omits are left out, so no import removes them."""
        has_name = link.target.is_not(None)
        usable = link.records.restrict(link.target.table, self._scope, usable=True)
        named = sa.and_(link.referred == association.item, has_name, *usable)
        query = sa.select(association.owner, association.item).join_from(association.table, link.target.table, named)
        query = query.where(*in_scope(association.table, self._scope))
        normalise = self._live.normaliser([association.owner_referred])
        items: dict[Key, list[Any]] = {}
        for owner, item in fetch(connection, query, [association.owner], zip(owners)):
            items.setdefault(normalise([owner]), []).append(item)
        return [frozenset(items.get(normalise([owner]), ())) for owner in owners]

    def values_of(self, connection: sa.Connection, column: Column, identities: Sequence[Key]) -> list[Any]:
        """Returns each row's value in any one column."""
        identity = self._mapping.identity
        for index, part in enumerate(identity):
            if part is column:
                return [each[index] for each in identities]
        query = sa.select(selectable(column).label(None), *identity).where(*self._mapping.model.conditions)
        rows = fetch(connection, query, identity, identities)
        normalise = self._live.normaliser(identity)
        found = {normalise(row[1:]): row[0] for row in rows}
        return list(map(found.get, map(normalise, identities)))

    def relink(self, connection: sa.Connection, association: Association, added: list[Key], removed: list[Key]) -> None:
        """Adds and removes many-to-many links. Each link is a pair of an owner and an item."""
        table, owner, item = association.table, association.owner, association.item
        delete = table.delete().where(*in_scope(table, self._scope))
        conditions = by_keys(connection, [owner, item], removed, are_links=True)
        if sum(connection.execute(delete.where(each), keys).rowcount for each, keys in conditions) < len(removed):
            raise SkippedRowError
        if added:
            values: Values = {
                column: [value] * len(added) for column, value in scope_columns(table, self._scope).items()
            }
            values |= dict(zip((owner, item), zip(*added, strict=True), strict=True))
            Inserter(table, [owner, item], self._reflected[table], {}).insert(connection, values, len(added))


def _tuples(values: Mapping[Expression, Sequence[Any]], columns: Sequence[Column]) -> list[Key]:
    return list(zip(*(values[column] for column in columns), strict=True))


def count_rows(engine: sa.Engine, mapping: TableMapping, scope: Mapping[str, Any]) -> int | None:
    """Counts the rows in the scope. Returns None if the table cannot be read, for example if it does not exist."""
    query = sa.select(sa.func.count()).select_from(mapping.model.source).where(*mapping.live_rows_in(scope))
    try:
        with transaction(engine) as connection:
            return connection.execute(query).scalar_one()
    except sa.exc.DBAPIError:
        return None
