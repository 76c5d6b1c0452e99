"""Every name that is taken from outside Dagster's public API."""

from dagster import DagsterRun
from dagster._core.errors import DagsterExecutionInterruptedError
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage
from dagster._serdes import ConfigurableClassData

__all__ = [
    "NO_CAPTURE",
    "ConfigurableClassData",
    "DagsterExecutionInterruptedError",
    "DagsterSqliteStorage",
    "was_launched",
]

NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def was_launched(run: DagsterRun) -> bool:
    """Whether the run came from a code location, and not from a call in some process."""
    return run.remote_job_origin is not None
