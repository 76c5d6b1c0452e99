"""Puts back in the queue the runs that stopping `hery dev` caught before their work had begun."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import dagster as dg
import sqlalchemy as sa
from filelock import Timeout

from hery_pipelines.database.engines import open_engine
from hery_pipelines.errors import HeryError
from hery_pipelines.ledger import transitions
from hery_pipelines.ledger.entries import entry_of_run
from hery_pipelines.orchestration import liveness, tags
from hery_pipelines.orchestration.dagster_internals import enqueue_again, was_launched
from hery_pipelines.orchestration.recovery import recovery_lock
from hery_pipelines.orchestration.run_state import INTERRUPTED
from hery_pipelines.settings import load_settings

TICK_TURN_WAIT_SECONDS = 5
_State = dg.DagsterRunStatus


@contextmanager
def keeping_the_queue(instance: dg.DagsterInstance, since: float) -> Iterator[None]:
    """Surrounds the stopping of Dagster's processes, which may have been told to stop at `since`."""
    lock = recovery_lock()
    with suppress(Timeout):  # Or the recovery sensor would record these runs as failed imports.
        lock.acquire(TICK_TURN_WAIT_SECONDS)
    try:
        yield
        ended = dg.RunsFilter(
            statuses=[_State.FAILURE, _State.CANCELED], updated_after=datetime.fromtimestamp(since, UTC)
        )
        unended = dg.RunsFilter(statuses=[_State.STARTING, _State.STARTED, _State.CANCELING])
        for run in [*instance.get_runs(ended), *instance.get_runs(unended)]:
            # Without the application's database, the recovery sensor records the run after the next start.
            with suppress(HeryError, sa.exc.DBAPIError):
                if _was_cut_short(instance, run) and not _has_begun(instance, run):
                    _put_back(instance, run)
    finally:
        lock.release()


def _was_cut_short(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Whether it was the stop that ended the run, and not somebody who terminated it."""
    cancellations = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.RUN_CANCELING)
    if not was_launched(run) or any(each.get_dagster_event().message != INTERRUPTED for each in cancellations):
        return False
    return run.is_finished or load_settings().broker_url is None  # A worker carries on without this process.


def _has_begun(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """An import has begun once it has a slot, and an export once its step has started."""
    if tags.IMPORT not in run.tags:
        return bool(instance.get_run_step_stats(run.run_id))
    with open_engine() as engine:
        entry = entry_of_run(engine, run.run_id)
    # A run that could not take its file in has left an entry with no stage.
    return entry is not None and entry.stage != "waiting" and (entry.stage is not None or entry.outcome is not None)


def _put_back(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    if tags.IMPORT in run.tags:
        with open_engine() as engine:
            if entry := entry_of_run(engine, run.run_id):
                transitions.await_run_again(engine, entry)
        instance.add_run_tags(run.run_id, {tags.RESULT: "waiting"})
    liveness.forget(run.run_id)
    instance.report_engine_event("The deployment stopped before this run had begun. It stays queued.", run)
    enqueue_again(instance, run)
