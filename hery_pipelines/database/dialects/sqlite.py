"""SQLite, with real transactions and foreign keys whichever transaction mode the application's engine uses."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.decorated import undecorated
from hery_pipelines.codecs.limits import Check, digits_check, float_cast_check
from hery_pipelines.codecs.loading import bind_values
from hery_pipelines.codecs.rules import NUMBERS, TypeRules
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects.base import Dialect
from hery_pipelines.sql_types import Expression, Key

BUSY_SECONDS = 30
DEFAULT_PLACES = 10
"""How many decimal places SQLAlchemy reads from a Numeric that has no scale."""


class SQLiteRules(TypeRules):
    """The type rules of SQLite, where every number is a 64-bit integer or a double, and times are text."""

    altering: ClassVar = {"text": NUMBERS}

    def integer_bits(self, column_type: sa.Integer) -> int:
        # SQLite calls every integer column INTEGER, whatever it holds.
        return 64 if type(column_type) is sa.INTEGER else super().integer_bits(column_type)

    def decimal_checks(self, precision: int | None, places: int | None) -> list[Check]:
        if places is None:
            return [float_cast_check, digits_check(None, DEFAULT_PLACES)]
        return [digits_check(precision, places), float_cast_check]

    def is_single_float(self, column_type: TypeEngine[Any] | None) -> bool:
        return False


class SQLite(Dialect):
    rules_class, max_listed_keys = SQLiteRules, 5000
    can_query_while_streaming = defers_foreign_keys = may_reuse_ids = True

    @classmethod
    def connect_args(cls) -> dict[str, Any]:
        return {"timeout": BUSY_SECONDS}

    @contextmanager
    def transaction(self, connection: sa.Connection, writing: bool) -> Iterator[None]:
        if writing:
            with _enforcing_foreign_keys(connection), _explicit_transaction(connection, "immediate"):
                yield
        else:
            with connection.begin():
                yield

    def snapshot(self, connection: sa.Connection) -> AbstractContextManager[object]:
        return _explicit_transaction(connection, "deferred")

    def savepoint(self, connection: sa.Connection) -> AbstractContextManager[object]:
        driver: Any = connection.connection.driver_connection
        if not driver.in_transaction:  # Or releasing the savepoint would commit.
            connection.exec_driver_sql("begin")
        return connection.begin_nested()

    def commits_each_statement(self, connection: sa.Connection) -> bool:
        driver: Any = connection.connection.driver_connection
        begins_none = driver.isolation_level is None or super().commits_each_statement(connection)
        return begins_none and not driver.in_transaction

    def count_broken_references(self, connection: sa.Connection) -> int:
        return len(connection.exec_driver_sql("pragma foreign_key_check").all())

    def describe(self, connection: sa.Connection, table: sa.Table, live: ReflectedTable) -> ReflectedTable:
        views = sa.inspect(connection).get_view_names(connection.schema_for_object(table))
        return replace(live, counts_writes=table.name not in views)

    def place_of(self, connection: sa.Connection, table: sa.Table) -> tuple[object, ...]:
        files = {name: file for _, name, file in connection.exec_driver_sql("pragma database_list")}
        return (files.get(connection.schema_for_object(table) or "main"),)

    def unique_index_sql(self, connection: sa.Connection, table: sa.Table) -> Iterable[str]:
        catalog = sa.table(
            "sqlite_master", sa.column("tbl_name"), sa.column("sql"), schema=connection.schema_for_object(table)
        )
        is_own = catalog.c.tbl_name.collate("nocase") == table.name
        is_unique = catalog.c.sql.like("create unique %")
        return connection.scalars(sa.select(catalog.c.sql).where(is_own, is_unique)).all()

    def has_unusual_text(self, column: Expression, or_capitals: bool, live: ReflectedTable) -> Expression:
        return sa.func.glob("*[^ -@[-~]*" if or_capitals else "*[^ -~]*", column) == 1

    def is_unprintable(self, column: Expression) -> Expression:
        return sa.func.glob("*[^ -~]*", column) == 1

    def reuses_ids(self, connection: sa.Connection, table: str, schema: str | None, column: str) -> bool:
        catalog = sa.table("sqlite_master", sa.column("name"), sa.column("sql"), schema=schema)
        definition = connection.scalar(sa.select(catalog.c.sql).where(catalog.c.name.collate("nocase") == table))
        if definition is None or "AUTOINCREMENT" in definition.upper():
            return False
        keys = [each for each in sa.inspect(connection).get_columns(table, schema) if each.get("primary_key")]
        return [(each["name"], type(each["type"])) for each in keys] == [(column, sa.INTEGER)]

    def size_of(self, column: Expression, live: ReflectedColumn) -> Expression:
        return sa.func.length(column)

    def stored_forms(
        self, connection: sa.Connection, columns: Sequence[Expression], keys: list[Key]
    ) -> tuple[Sequence[Expression], list[Key]]:
        # SQLite compares times as text, and its own functions write fewer places of a second than SQLAlchemy does.
        columns = list(columns)
        for index, column in enumerate(columns):
            if isinstance(undecorated(column.type), sa.DateTime | sa.Time):
                texts = bind_values(column, [key[index] for key in keys], self.sqlalchemy)
                keys = [
                    (*key[:index], form, *key[index + 1 :])
                    for key, text in zip(keys, texts, strict=True)
                    for form in _time_forms(text)
                ]
                columns[index] = sa.type_coerce(column, sa.types.NullType())
        return columns, keys


def _time_forms(text: Any) -> set[Any]:
    if not isinstance(text, str):
        return {text}
    shorter = {text, text.removesuffix(".000000"), re.sub(r"(\.[0-9]{3})000$", r"\1", text)}
    return shorter | {each.replace(" ", "T") for each in shorter}


@contextmanager
def _enforcing_foreign_keys(connection: sa.Connection) -> Iterator[None]:
    """Turns foreign keys on around a write transaction, and restores the connection's state afterwards."""
    driver: Any = connection.connection.driver_connection
    # With autocommit=False a transaction is always open, and inside one the pragma does nothing.
    always_open = driver.in_transaction
    if always_open:
        driver.execute("commit")
    was_on = driver.execute("pragma foreign_keys").fetchone()[0]
    driver.execute("pragma foreign_keys = on")
    try:
        yield
    finally:
        if not connection.invalidated:
            _roll_back(driver)  # A commit that fails leaves the transaction open.
            driver.execute(f"pragma foreign_keys = {was_on}")
            if always_open:
                driver.execute("begin")


@contextmanager
def _explicit_transaction(connection: sa.Connection, mode: str) -> Iterator[None]:
    """Begins a transaction explicitly, since the driver begins none before a savepoint or a read."""
    driver: Any = connection.connection.driver_connection
    # With autocommit=True, the driver's own commit and rollback do nothing.
    is_autocommit = getattr(driver, "autocommit", None) is True
    try:
        with connection.begin():
            if not driver.in_transaction:
                connection.exec_driver_sql(f"begin {mode}")
            yield
            if is_autocommit:
                connection.exec_driver_sql("commit")
    finally:
        if is_autocommit and not connection.invalidated:
            _roll_back(driver)


def _roll_back(driver: sqlite3.Connection) -> None:
    if driver.in_transaction:
        driver.execute("rollback")
