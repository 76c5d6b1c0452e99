"""Reads the names and ids of a lookup's table."""

import hashlib
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from typing import Any, Self

import sqlalchemy as sa

from hery_pipelines.codecs.cells import value_text
from hery_pipelines.codecs.loading import Rows, selectable, value_loader
from hery_pipelines.codecs.traits import is_read_as_stored
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.select import fetch, scan
from hery_pipelines.mapping.fields import Link, LinkedField
from hery_pipelines.mapping.scope import Scope, scope_columns
from hery_pipelines.sql_types import Key, Select


class PlacedName(str):
    """A name with the values of its lookup's `within` columns, as one text by which the two can be matched."""

    name: Any
    within: Key

    @classmethod
    def of(cls, name: Any, within: Key) -> Self:
        place = hashlib.blake2b(
            ascii([each if each is None else value_text(each) for each in within]).encode(), digest_size=12
        )
        placed = cls(f"{place.hexdigest()} {value_text(name)}")
        placed.name, placed.within = name, within
        return placed


class LookupQueries:
    """Reads pairs of an id and a name from a lookup's table, within the scope."""

    def __init__(self, field: LinkedField, live: ReflectedTable, scope: Mapping[str, Any]) -> None:
        self._id, self._name = field.link.referred, field.link.target
        self._load = value_loader(self._name, field.codec, strip_padding=live.column(self._name).pads)
        self._within = list(field.link.within.values())
        columns = [selectable(each).label(None) for each in (self._id, self._name, *self._within)]
        self._query = sa.select(*columns).where(*field.link.records.usable(scope))
        self._visible = sa.select(*columns).where(*field.link.records.in_scope(scope))
        self._identity, self._blocking = field.link.identity, None
        is_unique = live.is_unique([self._name, *self._within, *scope_columns(self._name.table, scope)])
        if field.link.create and field.link.records.soft_delete and is_unique:
            self._blocking = sa.select(*columns).where(*field.link.records.usable_or_deleted(scope))
        self._auto_increments = self._id.table.autoincrement_column is self._id

    def named(self, connection: sa.Connection, names: Iterable[Any]) -> Rows:
        return self._named(connection, self._query, names)

    def with_ids(self, connection: sa.Connection, ids: Iterable[Any]) -> Rows:
        """Reads the records that stored rows refer to, even if a cell may no longer name them."""
        return self._loaded(fetch(connection, self._visible, [self._id], zip(ids)))

    def with_identities(self, connection: sa.Connection, identities: Iterable[Key]) -> Rows:
        return self._loaded(fetch(connection, self._query, self._identity, identities))

    def blocking(self, connection: sa.Connection, names: Iterable[Any]) -> Rows:
        """Reads the records, deleted ones too, beside which a unique index allows no new one of these names."""
        return [] if self._blocking is None else self._named(connection, self._blocking, names)

    def _named(self, connection: sa.Connection, query: Select, names: Iterable[Any]) -> Rows:
        keys = [(each.name, *each.within) for each in names] if self._within else zip(names)
        return self._loaded(fetch(connection, query, [self._name, *self._within], keys))

    def read_all(self, connection: sa.Connection) -> Generator[Rows, None, None]:
        """Reads all records in chunks. Loose matching needs that, since databases normalise text differently."""
        with closing(scan(connection, self._query)) as chunks:
            yield from map(self._loaded, chunks)

    def read_if_few(self, connection: sa.Connection, most: int) -> Rows | None:
        """Reads all records, unless there are more than so many, or they have to be asked for by name."""
        if self._blocking is not None or self._within:
            return None
        rows = list(chain.from_iterable(scan(connection, self._query.limit(most + 1))))
        return self._loaded(rows) if len(rows) <= most else None

    def resembling(self, connection: sa.Connection, folded: Collection[str]) -> Iterator[Rows]:
        """Reads at least the records whose names fold to one of these few. The database leaves out most others."""
        if self._within or not is_read_as_stored(self._name):
            return self.read_all(connection)
        dialect = dialect_of(connection)
        wanted = [each.replace(" ", "") for each in folded if each.isascii()]
        is_wanted = sa.func.replace(dialect.ascii_lower(self._name), " ", "", type_=sa.Text).in_(wanted)
        return map(self._loaded, scan(connection, self._query.where(is_wanted | dialect.is_unprintable(self._name))))

    def watermark(self, connection: sa.Connection) -> Any:
        """Returns a value that changes when a record is added."""
        measure = sa.func.max(self._id) if self._auto_increments else sa.func.count(self._id)
        return connection.scalar(self._query.with_only_columns(measure))

    def added_since(self, connection: sa.Connection, mark: Any) -> Iterator[Rows] | None:
        """Reads the records that were added since the mark. Returns None if some were, and no id tells which."""
        if self._auto_increments and mark is not None:
            return map(self._loaded, scan(connection, self._query.where(self._id > mark)))
        return iter(()) if self.watermark(connection) == mark else None

    def _loaded(self, rows: Rows) -> Rows:
        if self._load:
            rows = [(each, self._load(name), *within) for each, name, *within in rows]
        if self._within:
            rows = [
                (each, None if name is None else PlacedName.of(name, tuple(within))) for each, name, *within in rows
            ]
        return rows


def names_containing(connection: sa.Connection, link: Link, scope: Scope, text: str, limit: int) -> list[str]:
    """Returns the first names that a cell may give, and that contain this text."""
    contains = sa.func.lower(sa.cast(link.target, sa.Text)).contains(text.lower(), autoescape=True)
    query = sa.select(link.target).where(contains, *link.records.usable(scope)).distinct().order_by(link.target)
    return list(map(value_text, connection.scalars(query.limit(limit))))
