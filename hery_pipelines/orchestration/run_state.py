"""What a running job reads and writes of its own Dagster run: its tags, and whether it is being cancelled."""

import time

import dagster as dg

from hery_pipelines.orchestration.dagster_internals import DagsterExecutionInterruptedError, was_launched

CANCEL_SECONDS = 1
"""How often to ask whether the run has been cancelled."""
SIGNAL_SECONDS = 10
"""How long a cancelled run waits for its launcher's signal, which must not come while it records its end."""
INTERRUPTED = "The run's process was interrupted."


class RunState:
    def __init__(self, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
        self._instance, self._run = instance, run
        self._polled, self._started = time.monotonic(), time.time()
        self._cancel_seen: float | None = None

    def tag(self, new: dict[str, str]) -> None:
        self._instance.add_run_tags(self._run.run_id, new)

    def is_cancelling(self) -> bool:
        run = self._instance.get_run_by_id(self._run.run_id)
        return run is not None and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)

    def mark_cancelling(self) -> None:
        """Without this, Dagster would call an interrupted run failed."""
        if not self.is_cancelling():
            self._instance.report_run_canceling(self._run, INTERRUPTED)

    def was_interrupted(self) -> bool:
        """From the log, since a signal between two ops fails the next one before any of its code has run."""
        failures = self._instance.all_logs(self._run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
        errors = [
            each.get_dagster_event().step_failure_data.error for each in failures if each.timestamp >= self._started
        ]
        names = (KeyboardInterrupt.__name__, DagsterExecutionInterruptedError.__name__)
        return any(error and error.cls_name in names for error in errors)

    def stop_if_cancelled(self) -> None:
        """Dagster cannot signal a run that it did not launch, such as that of `hery import`."""
        if time.monotonic() - self._polled <= CANCEL_SECONDS:
            return
        if self.is_cancelling():
            self._cancel_seen = self._cancel_seen or time.monotonic()
            if not was_launched(self._run) or time.monotonic() - self._cancel_seen > SIGNAL_SECONDS:
                raise DagsterExecutionInterruptedError
        self._polled = time.monotonic()
