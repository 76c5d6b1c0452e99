"""Limits how many imports run at once. They take slots in the order in which they asked."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

import sqlalchemy as sa

from hery_pipelines.database.caller_transaction import callers_connection
from hery_pipelines.database.connection import brief_transaction, transaction, with_retry
from hery_pipelines.database.errors import is_transient
from hery_pipelines.errors import DatabaseUnavailableError, HeryError
from hery_pipelines.ledger import transitions
from hery_pipelines.ledger.lease import Holder, holders, replace_holder
from hery_pipelines.ledger.locks import lock_queue
from hery_pipelines.ledger.tables import IMPORTS
from hery_pipelines.settings import load_settings

SlotKind = Literal["import", "dry_run"]
"""Each kind has `IMPORT_CONCURRENCY` slots. An undo counts as an import."""
SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 2.0
"""The seconds between two looks at the queue. On PostgreSQL each costs the server a new connection."""
OUTAGE_SECONDS = 60


def slot_kind(dry_run: object) -> SlotKind:
    return "dry_run" if dry_run else "import"


@contextmanager
def slot(engine: sa.Engine, import_id: str, kind: SlotKind, while_waiting: Callable[[], object]) -> Iterator[None]:
    """Waits for a slot and holds it. The engine is that of the import's lease, with which the slot is lost."""
    if callers_connection(engine):  # It may hold locks for which the import in the slot is waiting.
        yield
        return
    ticket, ahead = with_retry(engine, partial(_join_queue, import_id, kind), writing=True)
    try:
        _wait(engine, kind, ticket, ahead, while_waiting)
        yield
    finally:
        with suppress(HeryError, sa.exc.DBAPIError), transaction(engine, writing=True) as connection:
            transitions.record_ticket(connection, import_id, None, None)


def _join_queue(import_id: str, kind: SlotKind, connection: sa.Connection) -> tuple[int, list[Holder]]:
    lock_queue(connection)
    ticket = (connection.scalar(sa.select(sa.func.max(IMPORTS.c.slot_ticket)).filter_by(slot_kind=kind)) or 0) + 1
    transitions.record_ticket(connection, import_id, kind, ticket)
    return ticket, _ahead(connection, kind, ticket)


def _ahead(connection: sa.Connection, kind: SlotKind, ticket: int) -> list[Holder]:
    return holders(connection, IMPORTS.c.slot_kind == kind, IMPORTS.c.slot_ticket < ticket)


def _wait(
    engine: sa.Engine, kind: SlotKind, ticket: int, ahead: list[Holder], while_waiting: Callable[[], object]
) -> None:
    limit = load_settings().import_concurrency
    last_reply = started = time.monotonic()
    while len(ahead) >= limit:
        try:
            with brief_transaction(engine) as connection:
                ahead = _ahead(connection, kind, ticket)
            ahead, last_reply = _without_dead(engine, ahead), time.monotonic()
        except (sa.exc.DBAPIError, DatabaseUnavailableError) as error:
            if not is_transient(error) or time.monotonic() - last_reply > OUTAGE_SECONDS:
                raise
        if (position := len(ahead) - limit + 1) > 0:
            pause = min(SHORTEST_PAUSE + (time.monotonic() - started) / 4, position * LONGEST_PAUSE / 4, LONGEST_PAUSE)
            time.sleep(pause * random.uniform(0.5, 1))  # Random, so that waiting imports do not look together.
            while_waiting()  # After the pause, so that the next look closes the connection that this may open.


def _without_dead(engine: sa.Engine, ahead: list[Holder]) -> list[Holder]:
    """Revokes the leases of the dead, so that one that was only silent cannot go on beside its successor."""
    alive = []
    for each in ahead:
        if is_alive := each.is_alive():
            alive.append(each)
        elif is_alive is False:
            with_retry(engine, partial(replace_holder, import_id=each.import_id, old=each.token), writing=True)
    return alive
