"""The interface of a dialect."""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn

from hery_pipelines.codecs.rules import TypeRules
from hery_pipelines.codecs.traits import holds_integers
from hery_pipelines.database.catalog import Reference, ReflectedTable
from hery_pipelines.sql_types import Expression, Key
from hery_pipelines.storage.chunking import chunks

ALTERNATIVES = 100

Condition = tuple[sa.ColumnElement[bool], dict[str, Any]]
"""A condition, and the values of its parameters."""
GuardedDelete = Callable[[sa.Connection, Callable[[], int]], object]
"""Calls a function that deletes rows and returns their count. Raises `CascadeError` if that reached other rows."""


class Dialect:
    """Everything that differs between databases. This base class is portable, and serves any other database."""

    rules_class: ClassVar[type[TypeRules]] = TypeRules
    source_module: ClassVar[str] = ""
    """The module of `sqlalchemy.dialects` with this database's types, if its name differs from the dialect's."""
    max_listed_keys: ClassVar[int] = 1000
    """The most keys in one IN list. The default is Oracle's limit; SQL Server's is about twice that."""
    has_advisory_locks: ClassVar[bool] = False
    clock: ClassVar[sa.ColumnElement[float] | None] = None
    """The server's time in seconds, by which processes on different machines can tell that one has gone silent."""
    has_sequences: ClassVar[bool] = False
    """Whether an auto-increment column shows a default in the catalog, which also describes its sequence."""
    can_query_while_streaming: ClassVar[bool] = False
    """Whether a streamed result survives another query on its connection."""
    defers_foreign_keys: ClassVar[bool] = False
    """Whether a deferred foreign key can fail a commit in spite of `check_constraints_now`."""
    may_reuse_ids: ClassVar[bool] = False
    creating_tables_commits: ClassVar[bool] = False
    counts_all_deletions: ClassVar[bool] = False
    """Whether a DELETE's row count includes rows deleted through a view, or by a cascade from another of its rows."""
    overriding_identity: ClassVar[str] = ""
    """The clause by which an INSERT gives a value to a column that is GENERATED ALWAYS."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self.sqlalchemy, self.rules = dialect, self.rules_class(dialect)

    @property
    def has_copy(self) -> bool:
        """Whether the fast paths of `dialects.postgresql` can be used."""
        return False

    # Connections and transactions

    @classmethod
    def connect_args(cls) -> dict[str, Any]:
        """Returns the default connection arguments of an engine that this package creates."""
        return {}

    def transaction(self, connection: sa.Connection, writing: bool) -> AbstractContextManager[object]:
        return self.begin(connection.execution_options(isolation_level="READ COMMITTED"))

    def snapshot(self, connection: sa.Connection) -> AbstractContextManager[object]:
        return self.begin(connection)

    def begin(self, connection: sa.Connection) -> AbstractContextManager[object]:
        return connection.begin()

    def savepoint(self, connection: sa.Connection) -> AbstractContextManager[object]:
        """Stands in for a transaction inside the caller's own, and leaves that one's settings as they were."""
        return connection.begin_nested()

    def commits_each_statement(self, connection: sa.Connection) -> bool:
        return getattr(connection.connection.dbapi_connection, "autocommit", False) is True

    def recoverable(self, connection: sa.Connection) -> AbstractContextManager[object]:
        """Wraps a query whose failure must not abort the rest of the transaction."""
        return nullcontext()

    def prefer_indexes(self, connection: sa.Connection) -> None:
        """Keeps this transaction from scanning a table that looks small because it is being filled."""

    def check_constraints_now(self, connection: sa.Connection) -> None:
        """Makes deferred constraints fail at their statement, where they can be traced to a row."""

    def limit_lock_waits(self, connection: sa.Connection, seconds: float) -> None:
        """Makes this transaction's statements fail with a lock timeout if they wait longer for a row."""

    def limit_idling(self, connection: sa.Connection, seconds: int) -> None:
        """Has the server end this transaction if the client is silent for longer."""

    def count_broken_references(self, connection: sa.Connection) -> int:
        """Counts the rows that a deferred foreign key would refuse at the commit."""
        return 0

    def session_zone(self, connection: sa.Connection) -> str | None:
        """Returns the time zone in which raw values give their times, if they depend on one."""
        return None

    def read_journal_as_written(self, connection: sa.Connection, zone: str | None, was_pinned: bool) -> None:
        """Gives this transaction the settings under which a journal's raw values were read."""

    # The ledger

    def creation_lock(self, connection: sa.Connection, name: str) -> AbstractContextManager[object]:
        """Keeps other processes from creating the ledger's tables while this one does."""
        return nullcontext()

    def has_default_grants(self, connection: sa.Connection, table: sa.Table) -> bool:
        """Whether the table may still have its default privileges, and this role may revoke them."""
        return False

    def revoke_default_grants(self, connection: sa.Connection, table: sa.Table, just_created: bool) -> None:
        """Revokes a table's privileges from the roles that got them only by default."""

    # The catalog

    def describe(self, connection: sa.Connection, table: sa.Table, live: ReflectedTable) -> ReflectedTable:
        """Adds the facts that SQLAlchemy's reflection leaves out."""
        return live

    def place_of(self, connection: sa.Connection, table: sa.Table) -> tuple[object, ...]:
        """Returns what tells a table from one of the same name in another database or schema."""
        url = connection.engine.url
        return url.host, url.port, connection.schema_for_object(table) or url.database

    def hazards(self, connection: sa.Connection, tables: Iterable[sa.Table], rows_are_distinct: bool) -> Iterator[str]:
        """Yields each reason why an import could not safely write to these tables."""
        yield from ()

    def references_to(self, connection: sa.Connection, table: sa.Table) -> Iterator[tuple[Reference, bool]]:
        """Yields the database's own foreign keys to the table, each with whether row security may hide its rows."""
        schema = connection.schema_for_object(table)
        for (_, name), keys in sa.inspect(connection).get_multi_foreign_keys(schema).items():
            for key in keys:
                if key["referred_table"].lower() == table.name.lower():
                    referred = key["referred_columns"] or [column.name for column in table.primary_key]
                    yield Reference(schema, name, tuple(key["constrained_columns"]), tuple(referred)), False

    def unique_index_sql(self, connection: sa.Connection, table: sa.Table) -> Iterable[str]:
        """Returns the definitions of the table's unique indexes, if they may hold expressions."""
        return ()

    def may_read(self, connection: sa.Connection, reference: Reference) -> bool:
        return True

    def cascade_guard(self, connection: sa.Connection, table: sa.Table, searched: Collection[str]) -> GuardedDelete:
        """Watches deletions from a table. `searched` names the tables in which a query finds every reference."""
        return lambda _, delete: delete()

    def reuses_ids(self, connection: sa.Connection, table: str, schema: str | None, column: str) -> bool:
        """Whether a new row may get, in this column, the id of a deleted one."""
        return False

    # Finding rows by key

    def has_unusual_text(self, column: Expression, or_capitals: bool, live: ReflectedTable) -> Expression:
        """Returns a condition that is true at least for each text that is not ASCII, or has capitals if asked."""
        return sa.true()

    def is_unprintable(self, column: Expression) -> Expression:
        """Returns a condition that is true at least for each text with anything other than printable ASCII."""
        return sa.true()

    def ascii_lower(self, column: Expression) -> Expression:
        return sa.func.lower(column)

    def stored_forms(
        self, connection: sa.Connection, columns: Sequence[Expression], keys: list[Key]
    ) -> tuple[Sequence[Expression], list[Key]]:
        """Returns the keys in each form in which the database may hold them, and the columns to compare them with."""
        return columns, keys

    def key_conditions(self, columns: Sequence[Expression], keys: list[Key]) -> Iterator[Condition]:
        """Yields conditions that together match the keys, none of which holds a None."""
        if not columns:
            yield sa.true(), {}
        elif len(columns) == 1 and _is_consecutive(columns[0], values := [key[0] for key in keys]):
            condition = columns[0].between(sa.bindparam("first"), sa.bindparam("last"))
            yield condition, {"first": values[0], "last": values[-1]}
        else:
            yield from self.key_list_conditions(columns, keys)

    def key_list_conditions(self, columns: Sequence[Expression], keys: list[Key]) -> Iterator[Condition]:
        if len(columns) == 1:
            condition = columns[0].in_(sa.bindparam("keys", expanding=True, type_=columns[0].type))
            for chunk in chunks(keys, self.max_listed_keys):
                yield condition, {"keys": [key[0] for key in chunk]}
            return
        # SQLite uses no index for a list of tuples. Each chunk is padded, so that one statement serves all.
        size = min(ALTERNATIVES, len(keys))
        binds = [[sa.bindparam(f"key_{row}_{n}", type_=c.type) for n, c in enumerate(columns)] for row in range(size)]
        alternatives = sa.or_(*(sa.and_(*map(operator.eq, columns, row)) for row in binds))
        names = [bind.key for row in binds for bind in row]
        for chunk in chunks(keys, size):
            parts = [part for key in chunk + chunk[-1:] * (size - len(chunk)) for part in key]
            yield alternatives, dict(zip(names, parts, strict=True))

    def link_conditions(self, columns: Sequence[Expression], keys: list[Key]) -> Iterator[Condition]:
        """Does as `key_conditions` for a table of links, which may have no index, and so is scanned for each one."""
        for chunk in chunks(keys, self.max_listed_keys):
            owners = list({key[0] for key in chunk})
            yield columns[0].in_(owners) & sa.tuple_(*columns).in_(chunk), {}

    # Raw values, of which an undo journal is made

    def raw_value(self, column: Expression, live: ReflectedColumn) -> Expression:
        """Selects a column's value in a form that JSON can carry and the database takes back unchanged."""
        return sa.type_coerce(column, sa.types.NullType())

    def size_of(self, column: Expression, live: ReflectedColumn) -> Expression:
        """Selects about how many bytes a value takes once it is read."""
        return sa.literal(0)

    def row_digest(self, columns: Sequence[tuple[Expression, ReflectedColumn]]) -> Expression | None:
        """Selects a number that changes when one of the columns does. Returns None if the database cannot."""
        return None

    def unused_ids(
        self, connection: sa.Connection, live: ReflectedTable, column: Expression, count: int, above: int
    ) -> list[int]:
        """Returns new ids for the auto-increment column. The list is empty if only an INSERT can generate them."""
        highest = max(above, connection.scalar(sa.select(sa.func.max(column))) or 0)
        return list(range(highest + 1, highest + 1 + count))


def _is_consecutive(column: Expression, values: list[Any]) -> bool:
    """Whether the values are consecutive whole numbers, as the ids of a batch of new rows are."""
    if not values or type(values[0]) is not int or not (_is_untyped(column) or holds_integers(column)):
        return False
    return values == list(range(values[0], values[0] + len(values)))


def _is_untyped(column: Expression) -> bool:
    return isinstance(column.type, sa.types.NullType)
