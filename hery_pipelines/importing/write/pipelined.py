"""Writes two batches at once on PostgreSQL, and commits them in order.

Batch n+1 commits only after batch n. Wherever the two conflict, the later one is rolled back, so both end just as
they would have one after the other.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Self

import sqlalchemy as sa

from hery_pipelines.database.connection import prepare_to_write, transaction
from hery_pipelines.database.dialects.postgresql.background import BackgroundTransaction
from hery_pipelines.database.preflight import own_table
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import StageContext, TargetTables
from hery_pipelines.importing.keys import key_is_guarded
from hery_pipelines.importing.later_imports import LaterImports
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.write.batch_writer import BatchWriter, write_batch
from hery_pipelines.importing.write.parents import are_all_found
from hery_pipelines.importing.write.rows import RowWriter
from hery_pipelines.importing.write.transaction import Committer
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.lease import check_lease
from hery_pipelines.ledger.locks import lock_tables

TURN_WAIT_SECONDS = 1.0
"""How long a written batch waits to commit. The one before may wait for its rows: a deadlock PostgreSQL cannot see."""

NewWriter = Callable[[Batch, Plan, sa.Connection], BatchWriter]


class _OutOfTurnError(Exception):
    pass


class _PendingBatch:
    """A batch that is being written, on the import's second connection or on one from the pool."""

    def __init__(
        self, context: StageContext, new_writer: NewWriter, batch: Batch, plan: Plan, number: int, on_second: bool
    ) -> None:
        self._context, self._new_writer, self._number = context, new_writer, number
        self.batch, self.plan, self.on_second = batch, plan, on_second
        self._decided, self._may_commit = threading.Event(), False
        opened = context.second_connection.transaction() if on_second else transaction(context.engine)
        self.transaction = BackgroundTransaction(opened, self._prepare)

    def _prepare(self, connection: sa.Connection) -> Callable[[], bool]:
        context, writer = self._context, self._new_writer(self.batch, self.plan, connection)
        send = writer.prepare()

        def write() -> bool:
            prepare_to_write(connection, context.engine)
            checkpoints.add_batch(connection, context.id, self._number, *send())
            has_turn = self._decided.wait(TURN_WAIT_SECONDS) and self._may_commit
            # Another import that holds the lock may be waiting for these very rows.
            if not (has_turn and lock_tables(connection, context.declaration, wait=False)):
                raise _OutOfTurnError
            writer.confirm_refusals()
            checkpoints.check_batches_kept(connection, context.id, self._number - 1)
            check_lease(connection, context.id)
            return True

        return write

    def give_turn(self) -> None:
        self._may_commit = True
        self._decided.set()

    def cancel(self) -> None:
        self._decided.set()
        self.transaction.cancel()


class PipelinedWriter:
    """Writes a resource's batches, two at once if `overlaps` and the batches allow it."""

    def __init__(
        self,
        context: StageContext,
        committer: Committer,
        planner: Planner,
        rows: RowWriter,
        later: LaterImports | None,
        overlaps: bool,
    ) -> None:
        self._context, self._committer, self._planner, self._overlaps = context, committer, planner, overlaps
        self._new_writer = partial(BatchWriter, planner, rows, later)
        self._write_batch = partial(write_batch, planner, rows, later)
        self._pending: list[_PendingBatch] = []
        self._pause, self._next_pause = 0, 1
        """How many batches to write alone after a failure, so that a file that keeps failing is not written twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None and self._pending:
                self._pending[0].give_turn()
                self._await_commit()
        finally:
            for each in reversed(self._pending):
                each.cancel()

    def write(self, batch: Batch, plan: Plan) -> None:
        """Starts a batch. It is committed by the time that the next call returns, or the `with` block ends."""
        if older := next(iter(self._pending), None):
            older.give_turn()
        self._pause -= 1
        if self._pause < 0 and self._can_overlap(batch, plan):
            number, on_second = self._committer.next_number + len(self._pending), not (older and older.on_second)
            with self._context.uninterrupted():
                self._pending.append(_PendingBatch(self._context, self._new_writer, batch, plan, number, on_second))
        if older:
            self._await_commit()
        if not self._pending:
            self._write_alone(batch, plan)

    def _can_overlap(self, batch: Batch, plan: Plan) -> bool:
        is_ready = self._overlaps and self._context.second_connection.is_usable and batch.levels is None
        return is_ready and all(
            are_all_found(each.lookups, rows, own) for each, rows, own in self._planner.levels(batch, plan)
        )

    def _await_commit(self) -> None:
        older = self._pending[0]
        with self._context.uninterrupted():
            committed = older.transaction.result()
        if committed:
            self._pending.remove(older)
            self._next_pause = 1
            self._committer.next_number += 1
            # Recording progress needs a connection, and an import never uses more than two.
            in_ledger = all(each.on_second for each in self._pending)
            self._committer.advance(older.batch.count_rows(older.plan.positions), in_ledger)
            return
        while self._pending:
            self._pending.pop().cancel()
        self._pause, self._next_pause = self._next_pause, self._next_pause * 2
        self._write_alone(older.batch, older.plan)

    def _write_alone(self, batch: Batch, plan: Plan) -> None:
        self._committer.commit(partial(self._write_batch, batch, plan))
        self._committer.advance(batch.count_rows(plan.positions))


def batches_are_independent(tables: TargetTables) -> bool:
    """Whether a batch depends on the one before it only in ways that the database's own locks guard."""
    mapping = tables.mapping
    if not tables.allows_second_thread or tables.live.depends_on_order or mapping.lists or tables.resource.after_commit:
        return False
    if mapping.children and own_table(mapping.children.mapping, tables.reflected).depends_on_order:
        return False
    return not mapping.key or key_is_guarded(mapping, tables.live)
