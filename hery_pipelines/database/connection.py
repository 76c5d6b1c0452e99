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


def prepare_to_write(connection: sa.Connection, engine: sa.Engine) -> None:
    """Sets up a transaction that writes a batch. In the caller's own, deferred constraints wait for its commit."""
    dialect_of(connection).prefer_indexes(connection)
    if not callers_connection(engine):
        dialect_of(connection).check_constraints_now(connection)
