"""Makes PostgreSQL read and write values alike, whatever the server, the database or the role has set."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import repeat
from typing import Any

import sqlalchemy as sa

TEXT_FORMATS = {"extra_float_digits": "3", "datestyle": "ISO", "intervalstyle": "postgres", "bytea_output": "hex"}
"""The settings that change how a value is written as text."""
_SYNTAX = {"standard_conforming_strings": "on", "array_nulls": "on", "quote_all_identifiers": "off"}
_TIMEOUTS = {"idle_in_transaction_session_timeout": "1h"}
"""A transaction is idle while the application's code works on a batch, or while a slow client reads an export."""


def pin_settings(connection: sa.Connection) -> None:
    """Fixes the formats until the transaction ends. The time zone stays, since the application's defaults use it."""
    # psycopg2 does not notice that its connection's encoding has changed.
    encoding = {"client_encoding": "UTF8"} if connection.dialect.driver == "psycopg" else {}
    settings = TEXT_FORMATS | _SYNTAX | _TIMEOUTS | encoding
    calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
    connection.exec_driver_sql("select " + ", ".join(calls))


@contextmanager
def restoring_settings(connection: sa.Connection) -> Iterator[None]:
    """Puts back the settings that an import changes. After an error, rolling back the savepoint does that."""
    names = [*TEXT_FORMATS, *_SYNTAX, *_TIMEOUTS, "client_encoding", "timezone", "enable_seqscan", "jit"]
    names += ["lock_timeout", "statement_timeout"]
    values = connection.execute(sa.select(*map(sa.func.current_setting, names))).one()
    yield
    connection.execute(sa.select(*map(sa.func.set_config, names, values, repeat(True))))


@contextmanager
def without_prepared_statements(connection: sa.Connection) -> Iterator[None]:
    """Keeps psycopg from preparing statements. Behind a pooler, the next transaction may be on another session."""
    driver: Any = connection.connection.dbapi_connection
    if (threshold := getattr(driver, "prepare_threshold", None)) is not None:
        driver.prepare_threshold = None
    try:
        yield
    finally:
        if threshold is not None:
            driver.prepare_threshold = threshold


def use_server_text_formats(connection: sa.Connection) -> None:
    """Goes back to the server's own text formats until the transaction ends."""
    connection.exec_driver_sql("select " + ", ".join(f"set_config('{name}', null, true)" for name in TEXT_FORMATS))


def narrow_encoding(connection: sa.Connection) -> str | None:
    """Returns Python's name for the database's encoding, if that cannot hold every character."""
    if (name := reported_setting(connection, "server_encoding")) not in ("UTF8", "SQL_ASCII"):
        with suppress(LookupError):
            return codecs.lookup(re.sub("^WIN", "cp", name).replace("KOI8", "koi8-")).name
    return None


def reported_setting(connection: sa.Connection, name: str) -> str:
    """Returns a setting that PostgreSQL reports to the driver on its own. With psycopg that needs no query."""
    driver: Any = connection.connection.dbapi_connection
    if connection.dialect.driver.startswith("psycopg"):
        return str(driver.info.parameter_status(name))
    return str(connection.scalar(sa.select(sa.func.current_setting(name))))
