"""Holds every name that is used from outside Dagster's public API."""

import multiprocessing
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from dagster import DagsterEvent, DagsterInstance, DagsterRun
from dagster._core.errors import DagsterExecutionInterruptedError
from dagster._core.events import EngineEventData
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage
from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import ConfigurableClassData, unpack_value
from dagster._utils.interrupts import capture_interrupts

__all__ = [
    "NO_CAPTURE",
    "ConfigurableClassData",
    "DagsterExecutionInterruptedError",
    "DagsterSqliteStorage",
    "EngineEventData",
    "capture_interrupts",
    "enqueue_again",
    "fork_runs",
    "run_id_in",
    "set_code_location",
    "was_launched",
]

NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def was_launched(run: DagsterRun) -> bool:
    """Whether a launcher gave the run its process, and so can signal it."""
    return run.job_code_origin is not None


def enqueue_again(instance: DagsterInstance, run: DagsterRun) -> None:
    """Gives a run its old place in the queue, as Dagster's daemon does after a launch that failed."""
    instance.report_dagster_event(DagsterEvent.job_enqueue(run), run_id=run.run_id)


def fork_runs(preloaded: Sequence[str]) -> None:
    """Has this code server fork each run from a process that has imported Dagster and these modules.

    Otherwise each run starts a new interpreter, which takes longer than a small import. Call it while the server
    loads its code. In any other process, and off Linux, where forking is less safe, it does nothing.
    """
    if sys.platform == "linux" and (server := sys.modules.get("dagster._grpc.server")):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["dagster._grpc.impl", *preloaded])
        server.DagsterApiServer._mp_ctx = property(lambda _: context, lambda *_: None)


def run_id_in(message: Any) -> str:
    """Returns the id of the run in a launcher's message to a worker."""
    return unpack_value(message, as_type=ExecuteRunArgs).run_id


def set_code_location(instance: DagsterInstance, location: str, job_name: str) -> None:
    """Makes new runs name their code location, which the UI needs to re-execute. `execute_in_process` takes none."""
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__"), job_name)
    vars(instance)["create_run_for_job"] = partial(instance.create_run_for_job, remote_job_origin=origin)
