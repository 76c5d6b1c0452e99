"""Writes two batches at once on PostgreSQL, and commits them in order.

The younger batch never commits before the older one. So wherever the two conflict, the younger is rolled back, and
both end just as they would have one after the other.
"""

import threading
from collections.abc import Callable
from typing import Self

import sqlalchemy as sa

from hery_pipelines.database.connection import transaction
from hery_pipelines.database.constraint_errors import check_constraints_at_once
from hery_pipelines.database.dialects.postgresql.background import BackgroundTransaction
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import Run
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.write.batch_writer import BatchWriter
from hery_pipelines.importing.write.transaction import Committer, deferred_interrupts
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.locks import try_to_lock_tables

PATIENCE_SECONDS = 1.0
"""How long a written batch waits for its turn. What it waits for may be waiting for its rows, unseen by PostgreSQL."""


class _OutOfTurn(Exception):
    pass


class _PendingBatch:
    """A batch that is being written, on the slot's connection or on one from the pool."""

    def __init__(self, run: Run, batch: Batch, plan: Plan, number: int, on_slot: bool) -> None:
        self._run, self.batch, self.plan, self._number, self.on_slot = run, batch, plan, number, on_slot
        self._decided, self._may_commit = threading.Event(), False
        self.errand = BackgroundTransaction(
            run.slot.transaction() if on_slot else transaction(run.engine), self._prepare
        )

    def _prepare(self, connection: sa.Connection) -> Callable[[], bool]:
        send = BatchWriter(self._run, connection, self.batch, self.plan).make_ready()

        def write() -> bool:
            check_constraints_at_once(connection)
            record, journal = send()
            checkpoints.add_batch(connection, self._run.id, self._number, record, journal.to_json())
            has_turn = self._decided.wait(PATIENCE_SECONDS) and self._may_commit
            # Another import that holds the lock may be waiting for these very rows.
            if not (has_turn and try_to_lock_tables(connection, self._run.declaration)):
                raise _OutOfTurn
            checkpoints.check_batches_kept(connection, self._run.id, self._number - 1)
            return True

        return write

    def give_turn(self) -> None:
        self._may_commit = True
        self._decided.set()

    def cancel(self) -> None:
        self._decided.set()
        self.errand.cancel()


class PipelinedWriter:
    def __init__(self, run: Run, committer: Committer) -> None:
        self._run, self._committer = run, committer
        self._flights: list[_PendingBatch] = []
        self._pause, self._next_pause = 0, 1
        """In batches. A file whose batches keep failing is not written twice over."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for flight in reversed(self._flights):
            flight.cancel()

    def write(self, batch: Batch, plan: Plan) -> None:
        """The batch is committed by the time that the next call, or `finish`, returns."""
        older = self._flights[0] if self._flights else None
        if older:
            older.give_turn()
        self._pause -= 1
        if self._pause < 0 and self._run.works_ahead and BatchWriter.can_make_ready(self._run, batch, plan):
            number = self._committer.next_number + len(self._flights)
            with deferred_interrupts():
                self._flights.append(
                    _PendingBatch(self._run, batch, plan, number, on_slot=not (older and older.on_slot))
                )
        if older:
            self._land()
        if not self._flights:
            self._committer.write(batch, plan)

    def finish(self) -> None:
        if self._flights:
            self._flights[0].give_turn()
            self._land()

    def _land(self) -> None:
        older = self._flights[0]
        with deferred_interrupts():
            committed = older.errand.result()
        if committed:
            self._flights.remove(older)
            self._next_pause = 1
            # The ledger's line on progress needs a connection, and there is never a third.
            self._committer.count(older.plan, in_ledger=all(flight.on_slot for flight in self._flights))
            return
        while self._flights:
            self._flights.pop().cancel()
        self._pause, self._next_pause = self._next_pause, self._next_pause * 2
        self._committer.write(older.batch, older.plan)
