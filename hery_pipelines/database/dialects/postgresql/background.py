"""Runs statements on another thread while the import's own thread prepares the next batch."""

import contextvars
import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from hery_pipelines.database.dialects.postgresql.dialect import PostgreSQL

T = TypeVar("T")

GRACE_SECONDS = 0.2

log = logging.getLogger("hery_pipelines")


class BackgroundTransaction(Generic[T]):
    """Runs one transaction in the background. If it fails, the caller does the work again in the usual way.

    `prepare` runs on the calling thread, where the application's own code belongs. What it returns runs on another
    thread, and is then committed.
    """

    def __init__(
        self,
        transaction: AbstractContextManager[sa.Connection],
        prepare: Callable[[sa.Connection], Callable[[], T]],
    ) -> None:
        self._result: T | None = None
        # Not the thread's own state: after an interrupted `join`, Python 3.11 takes a running thread for ended.
        self._ended = threading.Event()
        self._lock = threading.Lock()
        try:
            with ExitStack() as opened:
                connection = opened.enter_context(transaction)
                PostgreSQL(connection.dialect).prefer_indexes(connection)
                work = prepare(connection)
                self._busy_driver: Any = connection.connection.dbapi_connection
                arguments = self._run, opened.pop_all(), work
                threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True).start()
        except Exception as error:
            _log_failure(error)
            self._ended.set()

    def _run(self, opened: ExitStack, work: Callable[[], T]) -> None:
        try:
            with opened:
                try:
                    result = work()
                finally:
                    # Once the connection is back in the pool, a cancellation would hit somebody else's statement.
                    with self._lock:
                        self._busy_driver = None
            self._result = result
        except Exception as error:
            _log_failure(error)
        finally:
            self._ended.set()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def result(self) -> T | None:
        """Waits for the result. Returns None after a failure, though a commit that lost its reply may have worked."""
        self._ended.wait()
        return self._result

    def cancel(self) -> None:
        """Waits for the transaction to end, and cancels any statement that runs past the grace period."""
        while not self._ended.wait(GRACE_SECONDS):
            with self._lock, suppress(Exception):
                if self._busy_driver is not None:
                    self._busy_driver.cancel_safe()


def _log_failure(error: Exception) -> None:
    # Its text may quote a cell.
    cause = type(getattr(error, "orig", error)).__name__
    log.debug("Work that was begun ahead of its turn is given up: %s.", cause)
