"""The fourth stage: one transaction a batch, which holds its rows, its undo journal and its checkpoint."""

from functools import partial

import sqlalchemy as sa

from hery_pipelines.importing.context import Run
from hery_pipelines.importing.cut_files import CONTINUED, was_continued
from hery_pipelines.importing.later_imports import key_digests
from hery_pipelines.importing.resolve.deletions import IN_LATER_IMPORT, MissingRow, Sync
from hery_pipelines.importing.write.pipelined import PipelinedWriter
from hery_pipelines.importing.write.transaction import Committer, deferred_interrupts
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.checkpoints import BatchRecord
from hery_pipelines.ledger.entries import update_entry
from hery_pipelines.ledger.journal import Journal


def write_batches(run: Run) -> None:
    if run.refusal:
        return
    update_entry(run.engine, run.id, findings=run.findings, total=run.total)
    if run.options.dry_run:
        return
    committer = Committer(run)
    run.progress("write", committer.rows_done)
    with PipelinedWriter(run, committer) as lanes:
        for batch, plan in zip(run.batches, run.plans, strict=True):
            if plan.positions:
                lanes.write(batch, plan)
        lanes.finish()
    if run.sync:
        _delete(run, run.sync, committer)
    run.read(committer.check_kept)


def _delete(run: Run, sync: Sync, committer: Committer) -> None:
    if checkpoints.committed_counts(run.engine, run.id).rows["rejected"]:
        message = "Nothing was deleted, because rows were rejected. Mend them, and sync the whole file again."
        sync.halted = "too_many_rejected", message
    elif was_continued(run.engine, run.entry, run.upload):
        sync.halted = "partial_file", f"{CONTINUED}, and no rows were deleted. Drop the whole file again."
    if sync.halted is None:
        for rows in sync.batches:
            with deferred_interrupts():
                committer.commit(partial(_delete_batch, run, sync, rows))
            run.progress("write", run.total or 0)


def _delete_batch(
    run: Run, sync: Sync, rows: list[MissingRow], connection: sa.Connection
) -> tuple[BatchRecord, Journal]:
    if run.later is not None:
        run.later.refresh(connection)
        later = run.later.columns_of([row.raw_id for row in rows], [row.key for row in rows])
        rows = [row._replace(held_by=IN_LATER_IMPORT) if each else row for row, each in zip(rows, later, strict=True)]
    record, journal, keys = sync.delete(connection, rows)
    journal.key_digests = key_digests(run.judge.mapping, run.scope, keys) if run.records_keys else []
    return record, journal
