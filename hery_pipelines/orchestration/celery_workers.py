"""Runs jobs on Celery workers: it has the launcher and the worker. It needs the extra `celery`."""

import hashlib
import os
import socket
import uuid
import warnings
from typing import Any

import dagster as dg
from celery import Task
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG
from dagster_celery.tasks import create_execute_job_task
from filelock import FileLock
from kombu.exceptions import ChannelError, OperationalError
from redis import RedisError

from hery_pipelines.errors import HeryError
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.dagster_internals import ConfigurableClassData, capture_interrupts, run_id_in
from hery_pipelines.orchestration.instance import dagster_home, open_instance
from hery_pipelines.settings import BROKER_VARIABLE, load_settings
from hery_pipelines.storage.atomic import write_atomically

QUEUE = "dagster"
_UNREACHABLE = (OperationalError, RedisError, OSError)

_CELERY = {
    # A run's state is in Dagster's history.
    "task_ignore_result": True,
    # A busy worker must not hold on to a run that another could start.
    "worker_disable_prefetch": True,
    # Each run gets a fresh process, as it does without workers.
    "worker_max_tasks_per_child": 1,
    # An import needs no broker once it has started.
    "worker_cancel_long_running_tasks_on_connection_loss": False,
    # Dagster captures a run's output by file descriptor.
    "worker_redirect_stdouts": False,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_transport_options": {"max_retries": 3, "socket_connect_timeout": 5, "socket_timeout": 20},
}


class WorkerLauncher(CeleryRunLauncher):
    def __init__(self, url: str, inst_data: ConfigurableClassData | None = None) -> None:
        # An application's own CELERY_BROKER_URL would override `broker`, but not these two.
        config = _CELERY | {"broker_read_url": url, "broker_write_url": url}
        super().__init__(QUEUE, url, config_source=config, inst_data=inst_data)

    def launch_run(self, context: Any) -> None:
        self._instance.add_run_tags(context.dagster_run.run_id, {tags.HOME: _home_id()})
        # Dagster declares its task anew for each launch.
        warnings.filterwarnings("ignore", "Task name 'execute_job' is already registered")
        super().launch_run(context)

    def terminate(self, run_id: str) -> bool:
        """Cancels a run. Dagster's own method only signals the worker, so the run would count as failed."""
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        # A run of `hery import` has no task, and stops when it sees its status.
        return DAGSTER_CELERY_TASK_ID_TAG not in run.tags or super().terminate(run_id)

    @property
    def supports_check_run_worker_health(self) -> bool:
        """Returns False: Celery shows a killed worker's task as started for ever. `hery_recovery` checks the lock."""
        return False

    @property
    def supports_resume_run(self) -> bool:
        return False

    def dispose(self) -> None:
        self.celery.close()

    def check_broker(self) -> None:
        try:
            self._waiting_runs()
        except _UNREACHABLE as error:
            raise HeryError(f"The broker in {BROKER_VARIABLE} cannot be reached: {error}") from None

    def has_backlog(self) -> bool:
        """Whether runs are waiting in the broker. An unreachable broker counts as having some."""
        try:
            return self._waiting_runs() > 0
        except _UNREACHABLE:
            return True

    def _waiting_runs(self) -> int:
        with self.celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            try:
                return int(connection.default_channel.queue_declare(QUEUE, passive=True).message_count)
            except ChannelError:  # Redis keeps no empty list.
                return 0


def _home_id() -> str:
    """Returns an id that two machines share only if they have the same `HERY_HOME` at the same path."""
    path = dagster_home() / "home-id"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_atomically(path, [uuid.uuid4().hex.encode()])
    return hashlib.sha256(os.fsencode(path) + path.read_bytes()).hexdigest()[:12]


class _RunTask(Task):  # type: ignore[misc]
    """Wraps Dagster's task, in the run's own process, to tag the run and check its `HERY_HOME`."""

    def __call__(self, execute_job_args_packed: Any) -> Any:
        # As Dagster's other launchers do, so that a signal cannot fall between two ops.
        with capture_interrupts(), dg.DagsterInstance.get() as instance:
            run = instance.get_run_by_id(run_id_in(execute_job_args_packed))
            if run is not None and not run.is_finished:
                instance.add_run_tags(run.run_id, {tags.WORKER: self.request.hostname.partition("@")[2]})
                # With another home, nobody would see its locks, and its stored file would look like a new one.
                if run.tags.get(tags.HOME) != _home_id() and not load_settings().store:
                    cause = "The worker does not share the daemon's HERY_HOME. Mount it, or set HERY_STORE_URL."
                    instance.report_run_failed(run, cause)
                    return 1
            return self.run(execute_job_args_packed)


def work(url: str, runs: int, name: str | None) -> int:
    """Takes runs until this process is told to stop. Returns the exit status."""
    launcher = WorkerLauncher(url)
    launcher.check_broker()
    open_instance().dispose()
    os.environ["DAGSTER_HOME"] = str(dagster_home())
    create_execute_job_task(launcher.celery, base=_RunTask)  # type: ignore[arg-type]
    worker = launcher.celery.Worker(
        hostname=f"hery@{name or f'{socket.gethostname()}-{os.getpid()}'}",
        concurrency=runs,
        pool_cls="prefork",
        loglevel="WARNING",
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return int(worker.exitcode or 0)
