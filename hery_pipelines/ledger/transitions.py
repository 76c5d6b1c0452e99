"""An import's turn, as the ledger records it: its place in line, a request to cancel, and a return to the queue."""

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.ledger.entries import LedgerEntry, update_entry, utc_now
from hery_pipelines.ledger.tables import IMPORTS
from hery_pipelines.outcome import UNFINISHED

_NOT_BEGUN = {
    "status": "queued",
    "done": 0,
    **dict.fromkeys(("stage", "outcome", "finished_at")),
    **dict.fromkeys(("cancel_requested", "unannounced", "answer_due"), False),
}


def _count(engine: sa.Engine, *conditions: sa.ColumnElement[bool]) -> int:
    query = sa.select(sa.func.count()).select_from(IMPORTS).where(*conditions)
    return with_retry(engine, lambda connection: connection.execute(query).scalar_one())


def place_in_line(engine: sa.Engine, entry: LedgerEntry) -> int:
    """1 for the import that starts next."""
    ahead = IMPORTS.c.status == "queued", IMPORTS.c.preview == sa.false(), IMPORTS.c.queued_at < entry.queued_at
    return _count(engine, *ahead) + 1


def count_running(engine: sa.Engine) -> int:
    return _count(engine, IMPORTS.c.status == "running")


def request_cancel(engine: sa.Engine, import_id: str) -> bool:
    """False if the import has ended."""
    ask = IMPORTS.update().filter_by(id=import_id).where(IMPORTS.c.status.in_(UNFINISHED)).values(cancel_requested=True)
    return bool(with_retry(engine, lambda connection: connection.execute(ask).rowcount, writing=True))


def is_cancel_requested(connection: sa.Connection, import_id: str) -> bool:
    return bool(connection.scalar(sa.select(IMPORTS.c.cancel_requested).filter_by(id=import_id)))


def requeue(engine: sa.Engine, entry: LedgerEntry) -> None:
    """Puts an import at the back of the line, under a new run key. Its committed batches stay."""
    request = entry.request.model_copy(update={"for_queue": True})
    turn = {"queued_at": utc_now(), "requeues": entry.requeues + 1, "run_id": None}
    update_entry(engine, entry.id, request=request, **turn, **_NOT_BEGUN)


def await_run_again(engine: sa.Engine, entry: LedgerEntry) -> None:
    """Lets an import that was stopped while it waited for a slot keep its turn and its run."""
    update_entry(engine, entry.id, **_NOT_BEGUN)
