"""An import's turn, as the ledger records it: its place in line, a request to cancel, and a return to the queue."""

import sqlalchemy as sa

from hery_pipelines.database import ledger
from hery_pipelines.database.connection import persistently
from hery_pipelines.database.ledger import Entry
from hery_pipelines.database.ledger_tables import imports
from hery_pipelines.outcome import UNFINISHED

_NOT_BEGUN = {
    "status": "queued",
    "done": 0,
    **dict.fromkeys(("stage", "outcome", "finished_at")),
    **dict.fromkeys(("cancel_requested", "unannounced", "answer_due"), False),
}


def _count(engine: sa.Engine, *conditions: sa.ColumnElement[bool]) -> int:
    query = sa.select(sa.func.count()).select_from(imports).where(*conditions)
    return persistently(engine, lambda connection: connection.execute(query).scalar_one())


def place_in_line(engine: sa.Engine, entry: Entry) -> int:
    """1 for the import that starts next."""
    ahead = imports.c.status == "queued", imports.c.preview == sa.false(), imports.c.queued_at < entry.queued_at
    return _count(engine, *ahead) + 1


def count_running(engine: sa.Engine) -> int:
    return _count(engine, imports.c.status == "running")


def request_cancel(engine: sa.Engine, import_id: str) -> bool:
    """False if the import has ended."""
    ask = imports.update().filter_by(id=import_id).where(imports.c.status.in_(UNFINISHED)).values(cancel_requested=True)
    return bool(persistently(engine, lambda connection: connection.execute(ask).rowcount, writing=True))


def is_cancel_requested(connection: sa.Connection, import_id: str) -> bool:
    return bool(connection.scalar(sa.select(imports.c.cancel_requested).filter_by(id=import_id)))


def requeue(engine: sa.Engine, entry: Entry) -> None:
    """Puts an import at the back of the line, under a new run key. Its committed batches stay."""
    request = entry.request.model_copy(update={"for_queue": True})
    turn = {"queued_at": ledger.now(), "requeues": entry.requeues + 1, "run_id": None}
    ledger.update(engine, entry.id, request=request, **turn, **_NOT_BEGUN)


def await_run_again(engine: sa.Engine, entry: Entry) -> None:
    """Lets an import that was stopped while it waited for a slot keep its turn and its run."""
    ledger.update(engine, entry.id, **_NOT_BEGUN)
