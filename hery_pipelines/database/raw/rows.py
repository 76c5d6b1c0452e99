"""Reads and writes rows for the undo journal, bypassing the model's types and defaults.

A raw value is what JSON can carry and the database takes back unchanged: on PostgreSQL, the value's text.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.loading import selectable
from hery_pipelines.codecs.traits import holds_integers
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.database.names import qualified_name, untyped
from hery_pipelines.database.select import WHOLE_ROWS, by_keys, fetch
from hery_pipelines.mapping.columns import is_nullable
from hery_pipelines.sql_types import Column, Expression, Key, Select
from hery_pipelines.storage.chunking import chunks

RawRow = dict[str, Any]
Lists = dict[str, list[RawRow]]
"""The rows that belong to one row, by the name of their table in `OwnedRows`."""


class RawTable:
    """Reads and writes one table's raw values. Rows are identified by the raw values of `identity`."""

    def __init__(
        self,
        connection: sa.Connection,
        table: sa.Table,
        identity: Sequence[Column],
        live: ReflectedTable,
        version: Column | None = None,
    ) -> None:
        self.version = version
        """The ORM's version counter, which an undo moves on and does not restore."""
        self.table, self.identity, self.live = table, identity, live
        self.clause = untyped(table.name, connection.schema_for_object(table), live.columns)
        self.id_columns = [self.clause.c[column.name] for column in identity]
        self._dialect, self._integer_ids = dialect_of(connection), all(map(holds_integers, identity))

    @property
    def has_row_security(self) -> bool:
        return self.live.row_security

    @property
    def writable_columns(self) -> list[str]:
        return [name for name, column in self.live.columns.items() if "computed" not in column]

    @property
    def onupdate_columns(self) -> list[str]:
        """The columns that the model sets on every update."""
        return [column.name for column in self.table.columns if column.onupdate is not None]

    @property
    def watched_columns(self) -> list[str]:
        """The columns in which a change counts as an edit."""
        stamped = {
            c.name for c in self.table.columns if c.onupdate is not None or c.server_onupdate or c is self.version
        }
        return [name for name in self.writable_columns if name not in stamped]

    def raw(self, column: Expression, name: str) -> Expression:
        """Selects the raw value of this table's column `name`. `column` may belong to an alias of the table."""
        return self._dialect.raw_value(column, self.live.columns[name]).label(None)

    def raw_ids(self, source: sa.FromClause | None = None) -> list[Expression]:
        columns = (self.clause if source is None else source).c
        return [self.raw(columns[column.name], column.name) for column in self.identity]

    def to_raw(self, connection: sa.Connection, identities: Sequence[Key]) -> list[Key | None]:
        """Converts identities to their raw values. A row that is not found gives None."""
        if self._integer_ids:
            return list(identities)
        normalise = self.live.normaliser(self.identity)
        pairs = self._typed_and_raw_ids(connection, list(self.identity), identities)
        found = {normalise(typed): raw for typed, raw in pairs}
        return list(map(found.get, map(normalise, identities)))

    def to_typed(self, connection: sa.Connection, ids: Sequence[Key]) -> list[Key]:
        """Converts raw ids to the model's types. Rows that no longer exist may be left out."""
        if self._integer_ids:
            return list(ids)
        untyped_columns = [sa.type_coerce(column, sa.types.NullType()) for column in self.identity]
        return [typed for typed, _ in self._typed_and_raw_ids(connection, untyped_columns, ids)]

    def _typed_and_raw_ids(
        self, connection: sa.Connection, by: Sequence[Expression], keys: Sequence[Key]
    ) -> list[tuple[Key, Key]]:
        query = sa.select(*map(selectable, self.identity), *(self.raw(column, column.name) for column in self.identity))
        return [(row[: len(by)], row[len(by) :]) for row in fetch(connection, query, by, keys)]

    def with_raw_ids(self, connection: sa.Connection, query: Select, ids: Sequence[Key]) -> dict[Key, Key]:
        """Returns the row that a query on the declared table gives for each raw id."""
        size = len(self.identity)
        by = [sa.type_coerce(column, sa.types.NullType()) for column in self.identity]
        query = query.add_columns(*(self.raw(column, column.name) for column in self.identity))
        return {row[-size:]: row[:-size] for row in fetch(connection, query, by, ids)}

    def read(
        self, connection: sa.Connection, ids: Iterable[Key], names: Sequence[str], lock: bool = False
    ) -> dict[Key, Key]:
        return self._select(connection, ids, [self.raw(self.clause.c[name], name) for name in names], lock)

    def digests(
        self,
        connection: sa.Connection,
        ids: Iterable[Key],
        names: Sequence[str],
        lock: bool = False,
        replace: Callable[[str, Any], Any] | None = None,
    ) -> dict[Key, int]:
        """Returns, for each row, a number that changes when one of these columns does.

        `replace` gives a column's value to use in place of the stored one. It has no effect on PostgreSQL.
        """
        digest = self._dialect.row_digest([(self.clause.c[name], self.live.columns[name]) for name in names])
        if digest is None:
            pieces = (self.read(connection, piece, names, lock).items() for piece in chunks(ids, WHOLE_ROWS))
            rows = chain.from_iterable(pieces)
            return {each: _digest(tuple(map(replace, names, values)) if replace else values) for each, values in rows}
        if lock or not self._integer_ids or len(self.identity) > 1 or is_nullable(self.identity[0]):
            return {each: values[0] for each, values in self._select(connection, ids, [digest], lock).items()}
        # As two texts, which are read many times as fast as a row for each.
        query = sa.select(*(sa.func.string_agg(sa.cast(each, sa.Text), " ") for each in (self.id_columns[0], digest)))
        found: dict[Key, int] = {}
        for texts in fetch(connection, query, self.id_columns, ids):
            numbers, digests = (map(int, (text or "").split()) for text in texts)
            found.update(zip(zip(numbers), digests, strict=True))
        return found

    def digest_sums(
        self, connection: sa.Connection, by: Sequence[str], keys: Iterable[Key], names: Sequence[str]
    ) -> dict[Key, int] | None:
        """Adds up the digests of the rows that have each raw key in `by`. Returns None if the database cannot."""
        digest = self._dialect.row_digest([(self.clause.c[name], self.live.columns[name]) for name in names])
        if digest is None:
            return None
        columns = [self.clause.c[name] for name in by]
        query = sa.select(*map(self.raw, columns, by), sa.cast(sa.func.sum(digest), sa.Text)).group_by(*columns)
        return {row[:-1]: int(row[-1]) for row in fetch(connection, query, columns, keys)}

    def _select(
        self, connection: sa.Connection, ids: Iterable[Key], values: Sequence[Expression], lock: bool
    ) -> dict[Key, Key]:
        query, size = sa.select(*self.raw_ids(), *values), len(self.identity)
        rows = fetch(connection, query.with_for_update() if lock else query, self.id_columns, ids)
        return {row[:size]: row[size:] for row in rows}

    def read_where(self, connection: sa.Connection, by: Sequence[str], keys: Iterable[Key]) -> list[dict[str, Any]]:
        """Returns the whole rows whose columns `by` have one of these raw keys."""
        names = self.writable_columns
        query = sa.select(*(self.raw(self.clause.c[name], name) for name in names))
        rows = fetch(connection, query, [self.clause.c[name] for name in by], keys)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def update(self, connection: sa.Connection, rows: Sequence[tuple[Key, Mapping[str, Any]]]) -> None:
        """Updates rows. Raises `SkippedRowError` if the database silently left a row with other values."""
        missed = False
        groups: dict[tuple[tuple[str, ...], tuple[bool, ...]], list[dict[str, Any]]] = {}
        for each, values in rows:
            parameters = {f"value_{n}": value for n, value in enumerate([*values.values(), *each])}
            groups.setdefault((tuple(values), tuple(part is None for part in each)), []).append(parameters)
        for (names, nulls), parameter_sets in groups.items():
            binds = [sa.bindparam(f"value_{n}", type_=sa.types.NullType()) for n in range(len(names) + len(nulls))]
            parts = zip(self.id_columns, binds[len(names) :], nulls, strict=True)
            this_row = [column.is_(None) if null else column == bind for column, bind, null in parts]
            if names:
                statement = self.clause.update().where(*this_row).values(dict(zip(names, binds, strict=False)))
                missed |= connection.execute(statement, parameter_sets).rowcount < len(parameter_sets)
        # A trigger may skip an update just because it would change nothing.
        for each, values in rows if missed else ():
            if self.read(connection, [each], list(values)).get(each) != tuple(values.values()):
                raise SkippedRowError

    def insert(self, connection: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
        if not rows:
            return
        names = [name for name in rows[0] if name in self.live.columns]
        quote = connection.dialect.identifier_preparer.quote
        start = f"insert into {qualified_name(connection, self.table)} ({', '.join(map(quote, names))})"
        placeholders = ", ".join(f":value_{n}" for n in range(len(names)))
        # A text clause would escape a name's percent sign again, and read its colon as a parameter.
        start = start.replace("%%", "%").replace(":", "\\:")
        statement = sa.text(f"{start} {self._dialect.overriding_identity} values ({placeholders})")
        parameter_sets = [{f"value_{n}": row[name] for n, name in enumerate(names)} for row in rows]
        if -1 < connection.execute(statement, parameter_sets).rowcount < len(rows) and self.live.counts_writes:
            raise SkippedRowError

    def delete(self, connection: sa.Connection, ids: Sequence[Key], are_links: bool = False) -> int:
        """Deletes and counts rows. Raises `SkippedRowError` if a policy or a trigger silently kept one."""
        conditions, delete = by_keys(connection, self.id_columns, ids, are_links), self.clause.delete()
        count = sum(connection.execute(delete.where(each), values).rowcount for each, values in conditions)
        if count < len(set(ids)) and (self._dialect.counts_all_deletions or self.read(connection, ids, [])):
            raise SkippedRowError
        return count

    def unused_ids(self, connection: sa.Connection, count: int, above: int) -> list[int]:
        return self._dialect.unused_ids(connection, self.live, self.id_columns[0], count, above)


def _digest(values: Key) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(values).encode(), digest_size=8).digest(), signed=True)
