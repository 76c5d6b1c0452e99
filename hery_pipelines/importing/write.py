"""The fourth stage: one transaction a batch, which holds its rows, its undo journal and its checkpoint."""

from functools import partial

from hery_pipelines.database import checkpoints, ledger
from hery_pipelines.importing.committing import Committer, interrupt_put_off
from hery_pipelines.importing.lanes import Lanes
from hery_pipelines.importing.run import Run
from hery_pipelines.importing.sync import Sync


def write_batches(run: Run) -> None:
    if run.refusal:
        return
    ledger.update(run.engine, run.id, findings=run.findings, total=run.total)
    if run.options.dry_run:
        return
    committer = Committer(run)
    run.progress("write", committer.rows_done)
    with Lanes(run, committer) as lanes:
        for batch, plan in zip(run.batches, run.plans, strict=True):
            if plan.positions:
                lanes.write(batch, plan)
        lanes.finish()
    if run.sync:
        _delete(run, run.sync, committer)
    run.read(committer.check_kept)


def _delete(run: Run, sync: Sync, committer: Committer) -> None:
    if checkpoints.tally(run.engine, run.id).rows["rejected"]:
        message = "Nothing was deleted, because the database rejected rows. Mend them, and sync the whole file again."
        sync.halted = "too_many_rejected", message
    if sync.halted is None:
        for rows in sync.batches:
            with interrupt_put_off():
                committer.commit(partial(sync.delete, planned=rows))
            run.progress("write", run.total or 0)
