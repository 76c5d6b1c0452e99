"""The slots that limit how many imports run at once, and the lock that lets one at a time write to a table."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa
from filelock import BaseFileLock, FileLock, Timeout

from hery_pipelines.database.caller_transaction import callers_connection
from hery_pipelines.database.connection import connect
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.postgresql.locks import lock_for_import, try_to_lock_slot, unlock_slots
from hery_pipelines.database.errors import is_transient
from hery_pipelines.errors import DatabaseUnavailableError
from hery_pipelines.ledger.tables import BATCHES, VERSIONS
from hery_pipelines.resource import Importable, Resource, mapping_of
from hery_pipelines.settings import load_settings

SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 2.0
"""The seconds between two attempts to get a slot. On PostgreSQL each attempt costs the server a new connection."""
OUTAGE_SECONDS = 60


class ConcurrencySlot:
    """One of `IMPORT_CONCURRENCY` slots. It is released when its process ends.

    On PostgreSQL it is an advisory lock, which holds across machines; elsewhere, a locked file in `HERY_HOME`.
    """

    def __init__(self, engine: sa.Engine) -> None:
        self._engine, self._settings = engine, load_settings()
        self._connection: sa.Connection | None = None
        self._file: BaseFileLock | None = None
        self._in_transaction = False

    def acquire(self, while_waiting: Callable[[], None]) -> None:
        if callers_connection(self._engine):  # It may hold locks for which the import in the slot is waiting.
            return
        try_one = self._try_advisory_lock if dialect_of(self._engine).has_advisory_locks else self._try_file
        last_reply = started = time.monotonic()
        while True:
            try:
                if try_one():
                    return
                last_reply = time.monotonic()
            except (sa.exc.DBAPIError, DatabaseUnavailableError) as error:
                if not is_transient(error) or time.monotonic() - last_reply > OUTAGE_SECONDS:
                    raise
            pause = min(SHORTEST_PAUSE + (time.monotonic() - started) / 4, LONGEST_PAUSE)
            time.sleep(pause * random.uniform(0.5, 1))  # Random, so that waiting imports do not retry together.
            while_waiting()  # After the pause, so that the next try closes the connection that this may open.

    @property
    def has_connection(self) -> bool:
        return self._connection is not None and not self._connection.invalidated

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Opens a transaction on the connection that holds the slot, which would otherwise be idle."""
        # SQLAlchemy would replace a lost connection in silence, with one that holds no lock.
        if self._connection is None or self._connection.invalidated:
            raise DatabaseUnavailableError("The connection that held this import's slot was lost.")
        self._in_transaction = True
        try:
            with dialect_of(self._engine).begin(self._connection):
                yield self._connection
        finally:
            self._in_transaction = False

    def reacquire_if_lost(self, while_waiting: Callable[[], None]) -> None:
        """Takes a slot again if this one was lost with its connection."""
        if self._connection is not None and not self._in_transaction:
            try:
                with self.transaction() as connection:
                    connection.exec_driver_sql("select 1")
            except (sa.exc.DBAPIError, DatabaseUnavailableError):
                self.release()
                self.acquire(while_waiting)

    def release(self) -> None:
        if self._connection is not None:
            # Closing frees it too, but only once the server has noticed.
            with suppress(sa.exc.SQLAlchemyError, DatabaseUnavailableError), self.transaction() as connection:
                unlock_slots(connection)
            self._connection.close()
        if self._file is not None:
            self._file.release()
        self._connection = self._file = None

    def _try_file(self) -> bool:
        folder = self._settings.home / "locks"
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(self._settings.import_concurrency):
            lock = FileLock(folder / f"slot-{number}")
            with suppress(Timeout):
                lock.acquire(blocking=False)
                self._file = lock
                return True
        return False

    def _try_advisory_lock(self) -> bool:
        connection = connect(self._engine)
        try:
            connection.execution_options(isolation_level="READ COMMITTED")
            # The pool must never hand the lock on, nor keep a connection open for an import that only waits.
            connection.detach()
            for number in range(self._settings.import_concurrency):
                if try_to_lock_slot(connection, number):
                    connection.commit()
                    self._connection = connection
                    return True
            return False
        finally:
            if self._connection is None:
                connection.close()


def lock_tables(connection: sa.Connection, declaration: Resource | Importable, wait: bool = True) -> bool:
    """Keeps other imports from its tables until the transaction ends. Returns False if it would have had to wait.

    It also waits for a commit that is still in progress, from a killed process or over a lost connection.
    """
    if dialect_of(connection).has_advisory_locks:
        tables = mapping_of(declaration).written_tables if isinstance(declaration, Resource) else [BATCHES]
        return lock_for_import(connection, tables, wait)
    connection.execute(VERSIONS.update().values(version=VERSIONS.c.version))
    return True
