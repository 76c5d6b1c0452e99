"""Reports an import's progress to the ledger and to its caller."""

import time
from contextlib import suppress

import sqlalchemy as sa

from hery_pipelines.database.connection import transaction
from hery_pipelines.errors import DatabaseUnavailableError
from hery_pipelines.ledger import transitions
from hery_pipelines.outcome import OnProgress, Progress, Stage

RECORD_PROGRESS_SECONDS = 0.5


class CancelRequested(Exception):
    """Raised when the ledger shows a request to cancel the import."""


class ProgressReporter:
    """Reports progress between batches, and raises `CancelRequested` if the import is to stop."""

    def __init__(self, engine: sa.Engine, import_id: str, on_progress: OnProgress) -> None:
        self._engine, self._id, self._on_progress = engine, import_id, on_progress
        self._total: int | None = None
        self._last_stage: Stage | None = None
        self._last_time = 0.0

    def __call__(self, stage: Stage, done: int, total: int | None = None, in_ledger: bool = True) -> None:
        """Reports that `done` rows have passed the stage. A `total` applies to later reports too."""
        self._total = self._total if total is None else total
        if in_ledger and (stage != self._last_stage or time.monotonic() - self._last_time > RECORD_PROGRESS_SECONDS):
            self._record(stage, done)
        self._on_progress(Progress(self._id, stage, done, self._total))

    def _record(self, stage: Stage, done: int) -> None:
        still_waiting, cancelled = stage == self._last_stage == "waiting", False
        # One lost report does no harm, and the next real work retries the connection.
        with (
            suppress(sa.exc.DBAPIError, DatabaseUnavailableError),
            transaction(self._engine, writing=not still_waiting) as connection,
        ):
            if not still_waiting:
                transitions.record_progress(connection, self._id, stage, done, self._total)
            cancelled = stage != "report" and transitions.is_cancel_requested(connection, self._id)
        self._last_stage, self._last_time = stage, time.monotonic()
        if cancelled:
            raise CancelRequested
