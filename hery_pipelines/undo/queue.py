"""Queues an undo, and records its progress and its end, so that any process can show them."""

import time
import uuid
from contextlib import suppress
from functools import partial
from typing import Self

import sqlalchemy as sa

from hery_pipelines.errors import DeclarationError, HeryError, OptionsError
from hery_pipelines.importing.progress import RECORD_PROGRESS_SECONDS
from hery_pipelines.ledger import transitions
from hery_pipelines.ledger.entries import LedgerEntry, UndoRun, get_entry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.lease import lease, may_be_running
from hery_pipelines.outcome import UNFINISHED
from hery_pipelines.runs.api import outcome_of

BROKE_OFF = "The undo broke off."


def check_can_undo(engine: sa.Engine, entry: LedgerEntry) -> None:
    check_not_pruned(entry)
    if outcome_of(engine, entry).status in UNFINISHED:
        raise OptionsError(f'The import "{entry.id}" is still queued or running. Wait for it, or cancel it.')


def check_not_pruned(entry: LedgerEntry) -> None:
    if entry.pruned:
        raise OptionsError(f'The import "{entry.id}" was pruned, so it can no longer be undone.')


def _new_run(requested_by: str | None = None) -> UndoRun:
    return UndoRun(key=f"undo-{uuid.uuid4().hex}", requested_by=requested_by)


def queue_undo(engine: sa.Engine, entry: LedgerEntry, requested_by: str | None) -> None:
    """Queues an undo for the sensor `hery_uploads`. Asking twice undoes once."""
    check_can_undo(engine, entry)
    transitions.queue_undo(engine, entry.id, _new_run(requested_by))


def end_unless_running(engine: sa.Engine, entry: LedgerEntry, cause: str | None) -> bool:
    """Ends the entry's undo if no process is running it. Without a cause, it was cancelled before it began."""
    if not ImportFolder(entry.id).is_reachable or may_be_running(engine, entry.id):
        return False
    with lease(engine, entry.id) as leased:
        current = leased and get_entry(engine, entry.id)
        if not (current and current.undo_status and current.undo_run and entry.undo_run):
            return False
        if is_same := current.undo_run.key == entry.undo_run.key:
            transitions.record_undo(engine, entry.id, None, current.undo_run.model_copy(update={"error": cause}))
        return is_same


class UndoProgress:
    """Keeps the ledger up to date while an undo runs. The caller holds the import's lease."""

    def __init__(self, engine: sa.Engine, import_id: str, queued: UndoRun | None) -> None:
        self._record = partial(transitions.record_undo, engine, import_id)
        self._run, self._recorded_at = queued or _new_run(), 0.0

    def __enter__(self) -> Self:
        self._record("waiting", self._run)
        return self

    def report(self, done: int, total: int) -> None:
        if time.monotonic() - self._recorded_at > RECORD_PROGRESS_SECONDS:
            self._run.done, self._run.total, self._recorded_at = done, total, time.monotonic()
            self._record("running", self._run)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            self._run.error = f"{BROKE_OFF} {error}" if isinstance(error, DeclarationError) else BROKE_OFF
        with suppress(HeryError, sa.exc.DBAPIError):  # Whoever next looks finds that nobody holds the import.
            self._record(None, self._run)
