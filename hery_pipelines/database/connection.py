"""Opens connections and transactions, and retries work whose failure is transient."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import sqlalchemy as sa
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential, wait_random

from hery_pipelines.database.caller_transaction import callers_connection
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.errors import first_line, is_out_of_space, is_transient
from hery_pipelines.errors import DatabaseUnavailableError

T = TypeVar("T")

URL_VARIABLE = "HERY_DATABASE_URL"

LOCK_SECONDS = 0.5
"""How long a batch holds its own rows while it waits for one that the application has locked."""
ATTEMPTS = 8
"""Enough attempts, with the pauses between them, to survive an outage of half a minute."""


def connect(engine: sa.Engine, variable: str = URL_VARIABLE) -> sa.Connection:
    try:
        return engine.connect()
    except sa.exc.DBAPIError as error:
        raise DatabaseUnavailableError(
            f"The database {redacted_url(engine)} cannot be reached: {first_line(error)}. "
            f"Check that it is running, and that its URL ({variable}) is right."
        ) from error
    except sa.exc.TimeoutError as error:
        raise DatabaseUnavailableError(
            "Every connection of the engine's pool is in use. Try again later, or give the engine a larger pool_size."
        ) from error


def connect_apart(engine: sa.Engine) -> sa.Connection:
    """Opens a connection that takes no place in the pool, and that is really closed when it is closed."""
    connection = connect(engine)
    connection.execution_options(isolation_level="READ COMMITTED")
    connection.detach()
    return connection


@contextmanager
def brief_transaction(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Opens a transaction that leaves no connection open on a server, which may have few for many waiting imports."""
    if (dialect := dialect_of(engine)).clock is None:
        with transaction(engine) as connection:
            yield connection
    else:
        with connect_apart(engine) as connection, dialect.begin(connection):
            yield connection


class SecondConnection:
    """The connection on which an import reads ahead, or writes a batch beside another. It is opened on first use."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._connection: sa.Connection | None = None
        self.is_usable = dialect_of(engine).has_copy and not callers_connection(engine)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        if self._connection is None or self._connection.invalidated:
            self.close()
            self._connection = connect_apart(self._engine)
        with dialect_of(self._engine).begin(self._connection):
            yield self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def redacted_url(engine: sa.Engine) -> str:
    """Returns the URL for messages: without the password, and without the query, which may also hold it."""
    return engine.url.set(query={}).render_as_string(hide_password=True)


@contextmanager
def transaction(engine: sa.Engine, writing: bool = False) -> Iterator[sa.Connection]:
    """Opens a real transaction, even on an engine that the application has set to commit each statement."""
    if connection := callers_connection(engine):
        with dialect_of(connection).savepoint(connection):
            yield connection
    else:
        with connect(engine) as connection, dialect_of(connection).transaction(connection, writing):
            yield connection


@contextmanager
def snapshot(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Opens a transaction in which every query sees the same state of the database."""
    if callers_connection(engine):  # Its isolation is the caller's to choose.
        with transaction(engine) as connection:
            yield connection
    else:
        with connect(engine) as connection, dialect_of(connection).snapshot(connection):
            yield connection


def with_retry(engine: sa.Engine, work: Callable[[sa.Connection], T], writing: bool = False) -> T:
    """Runs `work` in a transaction, and retries after a transient error.

    `work` may run again after a commit that succeeded but whose reply was lost. Raises `DatabaseUnavailableError` if
    the error persists, or if the database's disk is full.
    """

    def attempt() -> T:
        with transaction(engine, writing) as connection:
            return work(connection)

    wait = wait_exponential(multiplier=0.25) + wait_random(0, 0.2)  # Random, so that clients do not retry together.
    stop = stop_after_attempt(1 if callers_connection(engine) else ATTEMPTS)
    try:
        return Retrying(retry=retry_if_exception(is_transient), stop=stop, wait=wait, reraise=True)(attempt)
    except sa.exc.DBAPIError as error:
        if not (is_transient(error) or is_out_of_space(error)):
            raise
        what = "that it is running, and that nothing keeps it locked" if is_transient(error) else "its disk"
        raise DatabaseUnavailableError(f"The database cannot be used: {first_line(error)}. Check {what}.") from error


def prepare_to_write(connection: sa.Connection, engine: sa.Engine, lock_seconds: float = LOCK_SECONDS) -> None:
    """Sets up a transaction that writes a batch. In the caller's own, deferred constraints wait for its commit."""
    dialect_of(connection).prefer_indexes(connection)
    dialect_of(connection).limit_lock_waits(connection, lock_seconds)
    if not callers_connection(engine):
        dialect_of(connection).check_constraints_now(connection)
