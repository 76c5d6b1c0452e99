"""Lets a batch wait for rows that the application has locked, without holding any lock of its own meanwhile."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import sqlalchemy as sa

from hery_pipelines.database.connection import LOCK_SECONDS, prepare_to_write
from hery_pipelines.database.constraint_errors import GIVES_UP, gives_up_locked_rows, isolate_bad_rows
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.errors import LockedRowError, is_lock_timeout
from hery_pipelines.errors import DatabaseUnavailableError

T = TypeVar("T")
PATIENCE_SECONDS = 60.0
PAUSE_SECONDS = 0.5
TURN_SECONDS = 10.0
"""How long a batch waits for another import's before it says so. It then waits on, however long that takes."""
LAST_WAIT_SECONDS = 0.02
"""How long the last attempt waits for each locked row. It has to find them one by one."""


class _StillLockedError(Exception):
    pass


class _NoTurnError(Exception):
    pass


class LockWait:
    """The attempts at one batch. Within `run`, each transaction does its writing inside `writing`."""

    def __init__(self, engine: sa.Engine, while_waiting: Callable[[], object], rejects_rows: bool = True) -> None:
        self._engine, self._while_waiting, self._rejects_rows = engine, while_waiting, rejects_rows
        self._is_last = False

    def run(self, attempt: Callable[[], T]) -> T:
        """Repeats an attempt that meets a locked row. After a minute, the last one leaves such rows out."""
        deadline = None
        while True:
            try:
                return attempt()
            except _NoTurnError:
                deadline = None
            except _StillLockedError:
                if self._is_last:
                    raise DatabaseUnavailableError(
                        "Another transaction has kept rows or a table locked for a minute. Try again once it has ended."
                    ) from None
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            self._while_waiting()
            time.sleep(PAUSE_SECONDS)
            self._is_last = time.monotonic() > deadline

    @contextmanager
    def taking_turns(self, connection: sa.Connection) -> Iterator[None]:
        """Surrounds the wait for the lock that imports into one table take in turn."""
        dialect_of(connection).limit_lock_waits(connection, TURN_SECONDS)
        with _on_lock_timeout(_NoTurnError):
            yield

    @contextmanager
    def writing(self, connection: sa.Connection) -> Iterator[None]:
        gives_up, info = self._is_last and self._rejects_rows, connection.info
        prepare_to_write(connection, self._engine, LAST_WAIT_SECONDS if gives_up else LOCK_SECONDS)
        info[GIVES_UP] = gives_up
        try:
            with _on_lock_timeout(_StillLockedError):
                yield
        finally:
            info.pop(GIVES_UP, None)


@contextmanager
def _on_lock_timeout(replacement: type[Exception]) -> Iterator[None]:
    """Keeps a lock timeout from being retried at once, as other transient errors are."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        if is_lock_timeout(error):
            raise replacement from None
        raise


def locked_among(connection: sa.Connection, items: Sequence[T], lock: Callable[[Sequence[T]], object]) -> list[T]:
    """In a batch's last attempt, returns the items whose rows `lock` cannot lock. Before that it returns none."""
    pieces = isolate_bad_rows(connection, items, lock) if gives_up_locked_rows(connection) else ()
    return [piece[0] for piece, result in pieces if isinstance(result, LockedRowError)]
