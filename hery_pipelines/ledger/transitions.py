"""The state changes of an import's entry in the ledger."""

from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.database.connection import with_retry
from hery_pipelines.errors import LeaseLostError
from hery_pipelines.ledger.entries import Findings, LedgerEntry, UndoRun, UndoStatus, utc_now
from hery_pipelines.ledger.lease import own_token
from hery_pipelines.ledger.tables import BATCHES, IMPORTS, encode_document
from hery_pipelines.outcome import UNFINISHED, Outcome, Stage
from hery_pipelines.settings import load_settings

_NO_RESULT = {"outcome": None, "finished_at": None, "unannounced": False, "answer_due": False}
_NOT_POSTED = {"notify_failures": None, "notify_after": None}
_NOT_STARTED = {**_NO_RESULT, "status": "queued", "stage": None, "done": 0, "cancel_requested": False}


def mark_waiting(engine: sa.Engine, import_id: str, run_id: str | None) -> None:
    """Records that a process has started the import, and is waiting for a slot."""
    _commit(engine, import_id, **_NO_RESULT, status="queued", stage="waiting", run_id=run_id)


def record_ticket(connection: sa.Connection, import_id: str, kind: str | None, ticket: int | None) -> None:
    """Records a place in the queue for a slot, or with None gives it up."""
    _set(connection, import_id, slot_kind=kind, slot_ticket=ticket)


def mark_running(engine: sa.Engine, import_id: str) -> None:
    _commit(engine, import_id, status="running")


def record_progress(connection: sa.Connection, import_id: str, stage: Stage, done: int, total: int | None) -> None:
    _set(connection, import_id, stage=stage, done=done, total=total)


def record_findings(engine: sa.Engine, import_id: str, findings: Findings, total: int) -> None:
    """Records what reading the file showed, so that an interrupted import can report it."""
    _commit(engine, import_id, findings=findings, total=total)


def mark_finished(engine: sa.Engine, entry: LedgerEntry, outcome: Outcome, findings: Findings) -> None:
    """Records an outcome of any status, and which notifications of it are due."""
    unannounced = load_settings().notify_url is not None and not entry.preview
    due = {"unannounced": unannounced, "answer_due": entry.request.dropped_in is not None, "cancel_requested": False}
    result = {"status": outcome.status, "outcome": outcome, "total": outcome.total, "findings": findings}
    asset_due = None if outcome.dry_run else "import"
    _commit(engine, entry.id, **due, **_NOT_POSTED, **result, asset_due=asset_due, finished_at=utc_now())


def mark_notified(engine: sa.Engine, import_id: str) -> None:
    """Records that `import.done` has been delivered."""
    _commit(engine, import_id, unannounced=False)


def postpone_notification(engine: sa.Engine, import_id: str, failures: int, pause: timedelta) -> None:
    _commit(engine, import_id, notify_failures=failures, notify_after=utc_now() + pause)


def mark_table_changed(connection: sa.Connection, import_id: str) -> None:
    """Records that an undo has changed rows, which Dagster has yet to be told."""
    _set(connection, import_id, asset_due="undo")


def mark_asset_reported(engine: sa.Engine, entry: LedgerEntry) -> None:
    """Records that Dagster has been told, unless the import has ended again or been undone meanwhile."""
    statement = IMPORTS.update().filter_by(id=entry.id, asset_due=entry.asset_due, finished_at=entry.finished_at)
    with_retry(engine, lambda connection: connection.execute(statement.values(asset_due=None)), writing=True)


def mark_result_written(engine: sa.Engine, import_id: str) -> None:
    """Records that the result of a dropped file is in the drop folder."""
    _commit(engine, import_id, answer_due=False)


def queue_undo(engine: sa.Engine, import_id: str, run: UndoRun) -> None:
    """Queues an undo for the sensor to launch, unless one is under way."""
    statement = IMPORTS.update().filter_by(id=import_id, undo_status=None)
    statement = statement.values(undo_status="queued", undo_run=encode_document(run))
    with_retry(engine, lambda connection: connection.execute(statement), writing=True)


def record_undo(engine: sa.Engine, import_id: str, status: UndoStatus | None, run: UndoRun) -> None:
    """Records how far an undo has come. With no status, it has ended."""
    _commit(engine, import_id, undo_status=status, undo_run=run)


def mark_undone(engine: sa.Engine, outcome: Outcome) -> None:
    _commit(engine, outcome.id, status="undone", outcome=outcome.model_copy(update={"status": "undone"}))


def mark_pruned(connection: sa.Connection, entries: Sequence[tuple[LedgerEntry, Outcome | None]]) -> None:
    """Deletes the imports' batches, findings and edited cells, and keeps the given outcomes in place of their own."""
    rows = []
    for entry, outcome in entries:
        options = entry.request.options.model_copy(update={"cell_edits": None})
        request = encode_document(entry.request.model_copy(update={"options": options}))
        rows.append({"pruned_id": entry.id, "request": request, "outcome": outcome and encode_document(outcome)})
    connection.execute(BATCHES.delete().where(BATCHES.c.import_id.in_([entry.id for entry, _ in entries])))
    statement = IMPORTS.update().filter_by(id=sa.bindparam("pruned_id"))
    connection.execute(statement.values(pruned=True, unannounced=False, findings=None), rows)


def request_cancel(engine: sa.Engine, import_id: str) -> bool:
    """Asks an import to stop. Returns False if it has already ended."""
    unfinished = IMPORTS.c.status.in_(UNFINISHED)
    statement = IMPORTS.update().filter_by(id=import_id).where(unfinished).values(cancel_requested=True)
    return bool(with_retry(engine, lambda connection: connection.execute(statement).rowcount, writing=True))


def is_cancel_requested(connection: sa.Connection, import_id: str) -> bool:
    return bool(connection.scalar(sa.select(IMPORTS.c.cancel_requested).filter_by(id=import_id)))


def requeue(engine: sa.Engine, entry: LedgerEntry) -> None:
    """Puts an import at the back of the queue, under a new run key. Its committed batches stay."""
    request = entry.request.model_copy(update={"for_queue": True})
    position = {"queued_at": utc_now(), "requeues": entry.requeues + 1}
    _commit(engine, entry.id, **_NOT_STARTED, **position, request=request, run_id=None)


def await_run_again(engine: sa.Engine, entry: LedgerEntry) -> None:
    """Lets an import that was stopped while it waited for a slot keep its place in the queue, and its run."""
    _commit(engine, entry.id, **_NOT_STARTED)


def _commit(engine: sa.Engine, import_id: str, **values: object) -> None:
    with_retry(engine, lambda connection: _set(connection, import_id, **values), writing=True)


def _set(connection: sa.Connection, import_id: str, **values: object) -> None:
    encoded = {name: encode_document(each) if isinstance(each, BaseModel) else each for name, each in values.items()}
    statement, token = IMPORTS.update().filter_by(id=import_id).values(encoded), own_token(connection)
    if not connection.execute(statement.filter_by(holder=token) if token else statement).rowcount and token:
        raise LeaseLostError
