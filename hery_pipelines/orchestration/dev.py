"""Runs Dagster's webserver and daemon. On exit it stops all their processes, and requeues unstarted runs."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import dagster as dg
import psutil
import sqlalchemy as sa
from filelock import Timeout

from hery_pipelines.database.engines import open_engine
from hery_pipelines.errors import HeryError
from hery_pipelines.ledger import transitions
from hery_pipelines.ledger.entries import entry_of_run
from hery_pipelines.orchestration import liveness, tags
from hery_pipelines.orchestration.dagster_internals import enqueue_again, was_launched
from hery_pipelines.orchestration.instance import LOCATION, open_instance, prepare_home
from hery_pipelines.orchestration.launcher import check_broker
from hery_pipelines.orchestration.op_runner import INTERRUPTED_MESSAGE
from hery_pipelines.orchestration.recovery import recovery_lock
from hery_pipelines.settings import load_settings

DEV_SERVER = "hery_pipelines.orchestration.dev_server"
CTRL_C_SECONDS = 3
STOP_SECONDS = 20
LOCK_WAIT_SECONDS = 5
_Status = dg.DagsterRunStatus


def serve(port: int) -> int:
    """Runs Dagster until it ends or this process is told to stop. Returns the exit status."""
    check_broker()
    with open_instance() as instance:  # Creates the history before several processes race to create it.
        return _serve(instance, port)


def _serve(instance: dg.DagsterInstance, port: int) -> int:
    signals: list[int] = []
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: signals.append(number))
    command = [sys.executable, "-W", "ignore", "-m", DEV_SERVER, "dev", "--module-name", LOCATION, "--port", str(port)]
    dagster = psutil.Popen([*command, "--log-level", "warning"], env=os.environ | {"DAGSTER_HOME": str(prepare_home())})
    processes: set[psutil.Process] = {dagster}
    while not signals and dagster.poll() is None:
        with suppress(psutil.Error):
            processes = {each for each in processes if each.is_running()} | set(dagster.children(recursive=True))
        time.sleep(0.5)
    with requeueing_unstarted_runs(instance, since=datetime.fromtimestamp(time.time() - 1, UTC)):
        _stop(processes, already_signalled=signals[:1] == [signal.SIGINT])
    return 0 if signals else 1


def _stop(processes: set[psutil.Process], already_signalled: bool) -> None:
    for process in list(processes):
        with suppress(psutil.Error):
            processes.update(process.children(recursive=True))
    # Ctrl-C reaches them all by itself, and a second signal would stop an import in the middle of a batch.
    if not (already_signalled and len(_wait(processes, CTRL_C_SECONDS)) < len(processes)):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGINT)
    for process in _wait(processes, STOP_SECONDS):
        with suppress(psutil.Error):
            process.kill()


def _wait(processes: set[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Waits up to `seconds` for the processes to end, and returns those that are still alive."""
    deadline = time.monotonic() + seconds
    while (alive := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextmanager
def requeueing_unstarted_runs(instance: dg.DagsterInstance, since: datetime) -> Iterator[None]:
    """Wraps the shutdown that began at `since`, and then requeues the runs that it ended before their work began."""
    lock = recovery_lock()
    with suppress(Timeout):  # Without the lock, the recovery sensor would record these runs as failed imports.
        lock.acquire(LOCK_WAIT_SECONDS)
    try:
        yield
        ended = dg.RunsFilter(statuses=[_Status.FAILURE, _Status.CANCELED], updated_after=since)
        unfinished = dg.RunsFilter(statuses=[_Status.STARTING, _Status.STARTED, _Status.CANCELING])
        for run in [*instance.get_runs(ended), *instance.get_runs(unfinished)]:
            # Without the application's database, the recovery sensor records the run after the next start.
            with suppress(HeryError, sa.exc.DBAPIError):
                if _was_ended_by_shutdown(instance, run) and not _has_begun(instance, run):
                    _requeue(instance, run)
    finally:
        lock.release()


def _was_ended_by_shutdown(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Whether the shutdown ended the run, and not a user who terminated it."""
    cancellations = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.RUN_CANCELING)
    if not was_launched(run) or any(each.get_dagster_event().message != INTERRUPTED_MESSAGE for each in cancellations):
        return False
    return run.is_finished or load_settings().broker_url is None  # A worker carries on without this process.


def _has_begun(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Whether the run's work has begun: an import has a slot, or an export's step has started."""
    if tags.IMPORT not in run.tags:
        return bool(instance.get_run_step_stats(run.run_id))
    with open_engine() as engine:
        entry = entry_of_run(engine, run.run_id)
    # A run that could not store its file has left an entry with no stage.
    return entry is not None and entry.stage != "waiting" and (entry.stage is not None or entry.outcome is not None)


def _requeue(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    if tags.IMPORT in run.tags:
        with open_engine() as engine:
            if entry := entry_of_run(engine, run.run_id):
                transitions.await_run_again(engine, entry)
        instance.add_run_tags(run.run_id, {tags.RESULT: "waiting"})
    liveness.remove_markers(run.run_id)
    instance.report_engine_event("The deployment stopped before this run had begun. It stays queued.", run)
    enqueue_again(instance, run)
