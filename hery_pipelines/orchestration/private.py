"""Every name that is taken from outside Dagster's public API."""

from dagster._core.errors import DagsterExecutionInterruptedError
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage
from dagster._serdes import ConfigurableClassData

__all__ = ["NO_CAPTURE", "ConfigurableClassData", "DagsterExecutionInterruptedError", "DagsterSqliteStorage"]

NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
