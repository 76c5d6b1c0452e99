"""Commits one batch at a time, again if its connection is lost, and never twice."""

import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

import sqlalchemy as sa

from hery_pipelines.database.connection import prefer_indexes, with_retry
from hery_pipelines.database.constraint_errors import check_constraints_at_once, commit_isolating
from hery_pipelines.errors import DeclarationError
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import Run
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.row_errors import LONGEST_VALUE
from hery_pipelines.importing.write.batch_writer import BatchWriter
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.checkpoints import BatchRecord, Counts, ErrorLine
from hery_pipelines.ledger.journal import Journal
from hery_pipelines.ledger.locks import lock_tables
from hery_pipelines.resource import Consumed, Resource, Row

Step = Callable[[sa.Connection], tuple[BatchRecord, Journal | None]]


class Committer:
    def __init__(self, run: Run) -> None:
        self._run, self._hook = run, run.resource.after_commit if run.resource else None
        self._caches = run.planner.lookups.caches if run.resource else []
        self.next_number = max(checkpoints.batch_numbers(run.engine, run.id), default=0) + 1
        self.rows_done = run.earlier.rows["accepted"] + run.earlier.rows["rejected"]
        for number in checkpoints.batch_numbers(run.engine, run.id, hook_pending=True):
            self._call_hook(number)

    def write(self, batch: Batch, plan: Plan) -> None:
        with deferred_interrupts():
            if self._run.resource:
                self.commit(lambda connection: BatchWriter(self._run, connection, batch, plan).write())
            else:
                record = _consume(self._run, batch, plan)
                self.commit(lambda _: (record, None))
        self._advance(plan)

    def count(self, plan: Plan, in_ledger: bool) -> None:
        """For a batch that was committed elsewhere, under `next_number`."""
        self.next_number += 1
        self._advance(plan, in_ledger)

    def _advance(self, plan: Plan, in_ledger: bool = True) -> None:
        self.rows_done += len(plan.positions)
        self._run.progress("write", self.rows_done, in_ledger)

    def commit(self, step: Step) -> None:
        commit_isolating(self._run.engine, partial(self._attempt, step))
        for cache in self._caches:
            cache.commit()
        self._call_hook(self.next_number)
        self.next_number += 1

    def check_kept(self, connection: sa.Connection) -> None:
        checkpoints.check_batches_kept(connection, self._run.id, self.next_number - 1)

    def _attempt(self, step: Step, connection: sa.Connection) -> None:
        run = self._run
        lock_tables(connection, run.declaration)
        if checkpoints.batch_document(connection, run.id, self.next_number, "counts") is not None:
            return
        self.check_kept(connection)
        prefer_indexes(connection)
        check_constraints_at_once(connection)
        for cache in self._caches:
            cache.begin()
        record, journal = step(connection)
        document = None if journal is None else journal.to_json()
        checkpoints.add_batch(
            connection, run.id, self.next_number, record, document, hook_pending=self._hook is not None
        )

    def _call_hook(self, number: int) -> None:
        """At least once for each batch: if it raises, or the process dies, a resumed import calls it again."""
        run = self._run
        if self._hook is None:
            return

        def written(connection: sa.Connection) -> list[object]:
            journal = Journal.from_json(checkpoints.batch_document(connection, run.id, number, "journal"))
            identities = run.planner.raw.own.to_typed(connection, journal.created.ids + journal.updated.ids)
            return [identity[0] if len(identity) == 1 else identity for identity in identities]

        if ids := run.read(written):
            self._hook(ids)
        done = partial(checkpoints.change_batch, import_id=run.id, number=number, hook_pending=False)
        with_retry(run.engine, done, writing=True)


def _consume(run: Run, batch: Batch, plan: Plan) -> BatchRecord:
    record, rows = plan.record(batch, run.fields, counts_writes=False), []
    for position in plan.creates:
        rows.append(row := Row((name, batch.values[name][position]) for name in run.fields))
        row.row, row.sheet_row = batch.rows[position], batch.sheet_rows[position]
    if not rows:
        return record
    assert not isinstance(run.declaration, Resource)
    sheet_rows = {row.row: row.sheet_row for row in rows}
    result = run.declaration.consume(rows)
    if (
        not isinstance(result, Consumed)
        or min(result.accepted, result.rejected) < 0
        or result.accepted + result.rejected != len(sheet_rows)
        or any(error.row is not None and error.row not in sheet_rows for error in result.errors)
    ):
        raise DeclarationError(
            f"{run.declaration.name}.consume must return a Consumed whose counts add up to the {len(sheet_rows)} rows "
            "that it was given, and whose errors name those rows by their .row."
        )
    record.counts = Counts(Counter(accepted=result.accepted, rejected=result.rejected + len(plan.faults)))
    record.errors += [
        ErrorLine(
            each.row,
            sheet_rows.get(each.row or 0),
            each.column,
            each.code,
            each.message,
            each.value and each.value[:LONGEST_VALUE],
        )
        for each in result.errors
    ]
    return record


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Holds one Ctrl-C or cancellation until the batch's edge. A second one is let through."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {
        each: handler for each in (signal.SIGINT, signal.SIGTERM) if callable(handler := signal.getsignal(each))
    }
    held: list[tuple[int, FrameType | None]] = []

    def hold(number: int, frame: FrameType | None) -> None:
        held.append((number, frame))
        if len(held) > 1:
            handlers[signal.Signals(number)](number, frame)

    for each in handlers:
        signal.signal(each, hold)
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
    for number, frame in held[:1]:
        handlers[signal.Signals(number)](number, frame)
