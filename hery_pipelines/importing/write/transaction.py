"""The transaction around each batch."""

from collections.abc import Callable
from functools import partial

import sqlalchemy as sa
from sqlalchemy.orm import Session

from hery_pipelines.database.caller_transaction import call_after_commit, callers_connection
from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.constraint_errors import commit_isolating
from hery_pipelines.database.locked_rows import LockWait
from hery_pipelines.database.orm import Sessions
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.checkpoints import BatchRecord
from hery_pipelines.ledger.journal import Journal
from hery_pipelines.ledger.lease import check_lease
from hery_pipelines.ledger.locks import lock_tables
from hery_pipelines.ledger.tables import BATCHES

Step = Callable[[sa.Connection], tuple[BatchRecord, Journal | None]]
"""Writes one batch inside a transaction, and returns what the ledger is to keep of it."""


class Committer:
    """Commits each batch with its checkpoint exactly once, and retries if the connection is lost."""

    def __init__(self, context: StageContext, planner: Planner | None) -> None:
        self._context, self._planner = context, planner
        self._hook = planner.tables.resource.after_commit if planner else None
        self._caches = planner.lookups.caches if planner else []
        self._sessions = planner.model.sessions if planner else Sessions(Session)
        self._deferred: list[tuple[int, Callable[[], object]]] | None = None
        """In the caller's own transaction, the calls that wait for its commit, each with its batch."""
        if connection := callers_connection(context.engine):
            self._deferred = []
            if self._hook or (planner and planner.model.is_used):
                call_after_commit(connection, self._due_calls)
        self.next_number = max(checkpoints.batch_numbers(context.engine, context.id), default=0) + 1
        self.rows_done = context.committed.rows["accepted"] + context.committed.rows["rejected"]
        for number in checkpoints.batch_numbers(context.engine, context.id, hook_pending=True):
            self._call_hook(number)

    def commit(self, step: Step) -> None:
        wait = LockWait(self._context.engine, partial(self._context.progress, "locked", self.rows_done))
        wait.run(partial(self._attempt, step, wait))

    def _attempt(self, step: Step, wait: LockWait) -> None:
        with self._context.uninterrupted():
            commit_isolating(self._context.engine, partial(self._run_step, step, wait))
            self._finish_batch()

    def _finish_batch(self) -> None:
        for cache in self._caches:
            cache.commit()
        for call in self._sessions.take_commit_events():
            self._after_commit(self.next_number, call)
        self._call_hook(self.next_number)
        self.next_number += 1

    def commit_record(self, record: BatchRecord) -> None:
        """Commits only the checkpoint, for a batch that an `Importable` has written."""
        self.commit(lambda _: (record, None))

    def advance(self, rows: int, in_ledger: bool = True) -> None:
        self.rows_done += rows
        self._context.progress("write", self.rows_done, in_ledger=in_ledger)

    def check_kept(self, connection: sa.Connection) -> None:
        checkpoints.check_batches_kept(connection, self._context.id, self.next_number - 1)

    def _run_step(self, step: Step, wait: LockWait, connection: sa.Connection) -> None:
        context = self._context
        with wait.taking_turns(connection):
            lock_tables(connection, context.declaration)
        if checkpoints.batch_document(connection, context.id, self.next_number, "counts") is not None:
            return
        self.check_kept(connection)
        self._sessions.take_commit_events()  # Those of an attempt that was rolled back.
        for cache in self._caches:
            cache.begin()
        with wait.writing(connection):
            checkpoints.add_batch(connection, context.id, self.next_number, *step(connection), self._hook is not None)
        check_lease(connection, context.id)

    def _after_commit(self, number: int, call: Callable[[], object]) -> None:
        if self._deferred is None:
            call()
        else:
            self._deferred.append((number, call))

    def _due_calls(self) -> list[Callable[[], object]]:
        """Returns the deferred calls, except those of batches that the caller has rolled back with a savepoint."""
        if not self._deferred or (connection := callers_connection(self._context.engine)) is None:
            return []
        has_ledger = sa.inspect(connection).has_table(BATCHES.name, connection.schema_for_object(BATCHES))
        kept = set(checkpoints.read_batch_numbers(connection, self._context.id) if has_ledger else ())
        return [call for number, call in self._deferred if number in kept]

    def _call_hook(self, number: int) -> None:
        """Calls `after_commit`. If it raises, or the process dies, a resumed import calls it again."""
        context, planner = self._context, self._planner
        if self._hook is None or planner is None:
            return

        def written(connection: sa.Connection) -> list[object]:
            journal = checkpoints.read_journal(connection, context.id, number)
            identities = planner.raw.own.to_typed(connection, journal.created.ids + journal.updated.ids)
            return [identity[0] if len(identity) == 1 else identity for identity in identities]

        if ids := context.read(written):
            self._after_commit(number, partial(self._hook, ids))
        mark_called = partial(checkpoints.mark_hook_called, import_id=context.id, number=number)
        with_retry(context.engine, mark_called, writing=True)
