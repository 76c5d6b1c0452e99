"""Engines and transactions, and what to do when the database is not there."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import sqlalchemy as sa
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential, wait_random

from hery_pipelines.database.dialects import mysql, sqlite
from hery_pipelines.database.dialects.postgresql.session_settings import pin_settings
from hery_pipelines.errors import DatabaseUnavailableError, OptionsError
from hery_pipelines.settings import load_settings

T = TypeVar("T")

URL_VARIABLE = "HERY_DATABASE_URL"

COPY_DRIVER = "psycopg"
"""With any other, PostgreSQL too takes the portable path."""
ATTEMPTS = 8
"""With the pauses between them, these outlast half a minute without the database."""
CONNECT_SECONDS = 10
BUSY_SECONDS = 30
KEEPALIVES = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
"""A server that vanishes sends no reset. Left to itself, the system would wait two hours for its answer."""

_PASSING_STATES = ("08", "40001", "40P01", "53300", "55P03", "57P0")
_PASSING_MYSQL_CODES = (1205, 1213, 2002, 2003, 2006, 2013)


def make_engine(url: str | None, variable: str = URL_VARIABLE) -> sa.Engine:
    """An engine for `url`, or without one for the embedded database in `HERY_HOME`."""
    if url is None:
        home = load_settings().home
        home.mkdir(parents=True, exist_ok=True)
        engine = make_engine(sa.URL.create("sqlite", database=str(home / "app.db")).render_as_string())
        # So that a long export and an import do not lock each other out.
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute("pragma journal_mode = wal"))
        return engine
    try:
        parsed = sa.make_url(url)
        if parsed.drivername in ("postgres", "postgresql"):
            parsed = parsed.set(drivername="postgresql+psycopg")
        if parsed.get_dialect().is_async:
            plain = parsed.get_backend_name()
            raise OptionsError(
                f"{variable} names an async driver, and imports need a plain one. Begin it with {plain}://."
            )
        timeouts = {
            "sqlite": {"timeout": BUSY_SECONDS},
            "postgresql": {"connect_timeout": CONNECT_SECONDS, **KEEPALIVES},
        }
        arguments = {k: v for k, v in timeouts.get(parsed.get_backend_name(), {}).items() if k not in parsed.query}
        return sa.create_engine(parsed, connect_args=arguments, pool_pre_ping=True, hide_parameters=True)
    except ImportError as error:
        raise OptionsError(f"The driver for {variable} is not installed. Install {error.name}.") from None
    except (sa.exc.ArgumentError, ValueError):
        # The library's own message may quote the password.
        raise OptionsError(
            f"{variable} is not a database URL. Write it as postgresql://user:password@host/name."
        ) from None


def connect(engine: sa.Engine, variable: str = URL_VARIABLE) -> sa.Connection:
    try:
        return engine.connect()
    except sa.exc.DBAPIError as error:
        raise DatabaseUnavailableError(
            f"The database {shown_url(engine)} cannot be reached: {first_line(error)}. "
            f"Check that it is running, and that its URL ({variable}) is right."
        ) from error


def shown_url(engine: sa.Engine) -> str:
    """Without the password, which may also stand in the query."""
    return engine.url.set(query={}).render_as_string(hide_password=True)


def first_line(error: BaseException) -> str:
    """A driver's message without the statement, its parameters or the row that PostgreSQL adds as detail."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")


def describe_database_error(error: sa.exc.DBAPIError) -> str:
    return f"The database said: {first_line(error)}."


def has_copy(connection: sa.Connection | sa.Engine) -> bool:
    return connection.dialect.name == "postgresql" and connection.dialect.driver == COPY_DRIVER


@contextmanager
def transaction(engine: sa.Engine, writing: bool = False) -> Iterator[sa.Connection]:
    """A real transaction, even on an engine that the application has set to commit each statement."""
    with connect(engine) as connection, ExitStack() as stack:
        if connection.dialect.name != "sqlite":
            connection.execution_options(isolation_level="READ COMMITTED")
            if writing and connection.dialect.name in mysql.NAMES:
                stack.enter_context(mysql.strictly(connection))
        if connection.dialect.name == "sqlite" and writing:
            stack.enter_context(sqlite.enforcing_foreign_keys(connection))
            stack.enter_context(sqlite.explicit_transaction(connection, "immediate"))
        else:
            stack.enter_context(connection.begin())
        pin_settings(connection)
        yield connection


def prefer_indexes(connection: sa.Connection) -> None:
    """For this transaction. A table that is being filled looks small to PostgreSQL, which would then scan it."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("select set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)")


def sql_state(error: sa.exc.DBAPIError) -> str:
    return str(getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None) or "")


def error_number(error: sa.exc.DBAPIError) -> object:
    return next(iter(getattr(error.orig, "args", ())), None)


def is_transient(error: BaseException) -> bool:
    """Whether the same work may well succeed in a moment: a lost connection, a deadlock, a busy file."""
    if isinstance(error, DatabaseUnavailableError):
        return isinstance(error.__cause__, sa.exc.DBAPIError)
    if not isinstance(error, sa.exc.DBAPIError):
        return False
    return (
        error.connection_invalidated
        or sql_state(error).startswith(_PASSING_STATES)
        or error_number(error) in _PASSING_MYSQL_CODES
        or getattr(error.orig, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    )


def is_out_of_connections(error: DatabaseUnavailableError) -> bool:
    """Whether the server is there, but has no connection to spare. At that point it gives no code, only words."""
    return bool(re.search("too many (clients|connections)|connection slots", str(error.__cause__), re.IGNORECASE))


def _is_out_of_space(error: sa.exc.DBAPIError) -> bool:
    sqlite_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    return sql_state(error) == "53100" or sqlite_code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def with_retry(engine: sa.Engine, work: Callable[[sa.Connection], T], writing: bool = False) -> T:
    """Does `work` in a transaction, again if the cause of a failure is passing. A lost commit may have landed.

    Raises `DatabaseUnavailableError` if the cause does not pass, or if the database's disk is full.
    """

    def attempt() -> T:
        with transaction(engine, writing) as connection:
            return work(connection)

    pauses = wait_exponential(multiplier=0.25) + wait_random(0, 0.2)  # Or a crowd would come back as one.
    retrying = Retrying(
        retry=retry_if_exception(is_transient), stop=stop_after_attempt(ATTEMPTS), wait=pauses, reraise=True
    )
    try:
        return retrying(attempt)
    except sa.exc.DBAPIError as error:
        if not (is_transient(error) or _is_out_of_space(error)):
            raise
        remedy = (
            "Check that it is running, and that nothing keeps it locked" if is_transient(error) else "Check its disk"
        )
        raise DatabaseUnavailableError(f"The database cannot be used: {first_line(error)}. {remedy}.") from error


def qualified_name(connection: sa.Connection, table: sa.Table) -> str:
    """The table's name for hand-written SQL, after the engine's `schema_translate_map`."""
    preparer, schema = connection.dialect.identifier_preparer, connection.schema_for_object(table)
    return unescape_percent(
        (preparer.quote_schema(schema) + "." if schema else "") + preparer.quote(table.name), connection
    )


def unescape_percent(quoted: str, connection: sa.Connection) -> str:
    """Undoes the doubling of percent signs, which SQLAlchemy does for drivers that mark parameters with them."""
    return quoted.replace("%%", "%") if "format" in connection.dialect.paramstyle else quoted
