"""Gives SQLite real transactions and foreign keys, whichever transaction mode the application's engine uses."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa


@contextmanager
def enforcing_foreign_keys(connection: sa.Connection) -> Iterator[None]:
    """Surrounds a transaction that writes. The pool gets the connection back as it was."""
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
def explicit_transaction(connection: sa.Connection, mode: str) -> Iterator[None]:
    """Left to itself, the driver begins no transaction before a savepoint or a read."""
    driver: Any = connection.connection.driver_connection
    # With autocommit=True, the driver's own commit and rollback do nothing.
    ends_none = getattr(driver, "autocommit", None) is True
    try:
        with connection.begin():
            if not driver.in_transaction:
                connection.exec_driver_sql(f"begin {mode}")
            yield
            if ends_none:
                connection.exec_driver_sql("commit")
    finally:
        if ends_none and not connection.invalidated:
            _roll_back(driver)


def _roll_back(driver: sqlite3.Connection) -> None:
    if driver.in_transaction:
        driver.execute("rollback")


def reuses_ids(connection: sa.Connection, table: str, schema: str | None, column: str) -> bool:
    """Whether a new row may get the id of a deleted one, as it does unless the table says AUTOINCREMENT."""
    if connection.dialect.name != "sqlite":
        return False
    catalog = sa.table("sqlite_master", sa.column("name"), sa.column("sql"), schema=schema)
    definition = connection.scalar(sa.select(catalog.c.sql).where(catalog.c.name.collate("nocase") == table))
    if definition is None or "AUTOINCREMENT" in definition.upper():
        return False
    keys = [each for each in sa.inspect(connection).get_columns(table, schema) if each.get("primary_key")]
    return [(each["name"], type(each["type"])) for each in keys] == [(column, sa.INTEGER)]
