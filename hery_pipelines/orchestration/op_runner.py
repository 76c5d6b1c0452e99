"""Runs an import's stages inside a Dagster run, and keeps that run's tags, log and status up to date."""

import time
from contextlib import ExitStack, suppress
from functools import partial

import dagster as dg
import sqlalchemy as sa

from hery_pipelines.errors import HeryError, ImportFailedError
from hery_pipelines.ledger import transitions
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.orchestration import run_identity, tags
from hery_pipelines.orchestration.assets.tables import TableAssets, finish_reporting
from hery_pipelines.orchestration.dagster_internals import DagsterExecutionInterruptedError, was_launched
from hery_pipelines.orchestration.metadata import log_interruption, outcome_metadata
from hery_pipelines.orchestration.resources import DATABASE, HeryDatabase, engine_for
from hery_pipelines.outcome import INTERRUPTED, LOCKED_LABEL, OnProgress, Outcome, Progress, rows_done
from hery_pipelines.registry import Registry
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs.runner import (
    ImportRunner,
    MissingUploadError,
    StageFunction,
    StaleLaunchError,
    end_if_abandoned,
)

LOG_SECONDS = 5
"""How often to log progress. A log line costs as much as a thousand rows."""
CANCEL_SECONDS = 1
"""How often to ask whether the run has been cancelled."""
SIGNAL_SECONDS = 10
"""How long a cancelled run waits for its launcher's signal, which must not come while it records its end."""
_WAITS = {"waiting": "Waiting for another import to end.", "locked": f"{LOCKED_LABEL}."}
INTERRUPTED_MESSAGE = "The run's process was interrupted."


class RunState:
    """Reads and writes a running job's own Dagster run: its tags, and whether it is being cancelled."""

    def __init__(self, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
        self._instance, self._run = instance, run
        self._polled_at, self._started_at = time.monotonic(), time.time()
        self._cancel_seen_at: float | None = None

    def tag(self, new: dict[str, str]) -> None:
        self._instance.add_run_tags(self._run.run_id, new)

    def is_cancelling(self) -> bool:
        run = self._instance.get_run_by_id(self._run.run_id)
        return run is not None and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)

    def mark_cancelling(self) -> None:
        """Marks the run as being cancelled. Otherwise Dagster would report an interrupted run as failed."""
        if not self.is_cancelling():
            self._instance.report_run_canceling(self._run, INTERRUPTED_MESSAGE)

    def was_interrupted(self) -> bool:
        """Whether a signal failed an op. It reads the log: a signal between ops fails the next before its code runs."""
        failures = self._instance.all_logs(self._run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
        events = [each.get_dagster_event() for each in failures if each.timestamp >= self._started_at]
        errors = [event.step_failure_data.error for event in events]
        names = (KeyboardInterrupt.__name__, DagsterExecutionInterruptedError.__name__)
        return any(error and error.cls_name in names for error in errors)

    def stop_if_cancelled(self) -> None:
        """Raises if the run is cancelled. Dagster cannot signal a run that it did not launch, as in `hery import`."""
        if time.monotonic() - self._polled_at <= CANCEL_SECONDS:
            return
        if self.is_cancelling():
            self._cancel_seen_at = self._cancel_seen_at or time.monotonic()
            if not was_launched(self._run) or time.monotonic() - self._cancel_seen_at > SIGNAL_SECONDS:
                raise DagsterExecutionInterruptedError
        self._polled_at = time.monotonic()


class OpRunner:
    """Shares one `ImportRunner` among the five ops. The first op to run opens it, and runs any earlier stages too."""

    _context: dg.OpExecutionContext

    def __init__(
        self,
        context: dg.InitResourceContext,
        declaration: Resource | Importable,
        on_progress: OnProgress | None,
        tables: TableAssets | None,
    ) -> None:
        assert context.instance is not None and context.run is not None
        self._declaration, self._on_progress, self._tables = declaration, on_progress, tables
        self._database: HeryDatabase = getattr(context.resources, DATABASE)
        self._state = RunState(context.instance, context.run)
        self._stack = ExitStack()
        self._runner: ImportRunner | None = None
        self._logged_at = time.monotonic()
        self._waiting_for: str | None = None

    def advance(self, context: dg.OpExecutionContext, stage: StageFunction) -> Outcome | None:
        self._context = context
        runner = self._runner or self._open()
        try:
            runner.advance(stage)
        except ImportFailedError as error:
            if error.outcome.status == "cancelled":  # It was cancelled in the ledger, as the admin does.
                raise DagsterExecutionInterruptedError from None
            raise dg.Failure(str(error), outcome_metadata(error.outcome), allow_retries=False) from error.__cause__
        if runner.outcome is not None and runner.outcome.status == "completed":
            self._materialize(runner.id)
        return runner.outcome

    def _materialize(self, import_id: str) -> None:
        """Logs the table's events in this run. What is not logged here is left to the sensor `hery_tables`."""
        if self._tables is not None:
            engine = self._database.engine
            with suppress(HeryError, sa.exc.DBAPIError):
                entry = get_entry(engine, import_id)
                for event in list(self._tables.events(engine, entry)):
                    self._context.log_event(event)  # type: ignore[arg-type]
                finish_reporting(self._context.instance, engine, entry)

    def close(self) -> None:
        """Ends the import before Dagster ends the run. It may be unfinished, if the run stopped between two ops."""
        runner = self._runner
        with self._stack, suppress(ImportFailedError):
            if self._state.was_interrupted():
                self._state.mark_cancelling()
            if runner is not None and runner.outcome is None and self._state.is_cancelling():
                transitions.request_cancel(self._database.engine, runner.id)
                runner.advance()  # It stops at its next progress report, where it sees the request.
        if runner is not None and runner.outcome is not None:
            self._state.tag(tags.of_outcome(runner.outcome))
            if runner.outcome.status in INTERRUPTED:
                log_interruption(self._context.instance, self._context.run, runner.outcome)
            self._warn_if_not_notified(runner.id)

    def _open(self) -> ImportRunner:
        instance, run, import_id = self._context.instance, self._context.run, None
        try:
            engine = engine_for(self._database, Registry([self._declaration]))
            import_id = run_identity.import_for(self._declaration, engine, instance, run)
            run_key = run_identity.queued_run_key(engine, instance, run)
            self._runner = self._stack.enter_context(
                ImportRunner(
                    self._declaration,
                    import_id,
                    engine,
                    self._report_progress,
                    run.run_id,
                    run_key,
                    owns_process=True,
                    on_slot_released=partial(self._state.tag, {tags.SLOT: "none"}),
                )
            )
        except StaleLaunchError:
            self._context.log.warning(f"The import {import_id} has been cancelled, or another run has taken it.")
            self._state.tag({tags.RESULT: "cancelled"})
            raise DagsterExecutionInterruptedError from None
        except HeryError as error:
            self._state.tag(tags.of_result("failed"))
            if import_id is None:
                self._record_unstarted(str(error))
            elif isinstance(error, MissingUploadError) and run_key:
                end_if_abandoned(engine, get_entry(engine, import_id), "failed", str(error))
            raise dg.Failure(str(error), allow_retries=False) from None
        file_name = get_entry(engine, import_id).request.file_name
        self._state.tag({tags.IMPORT_ID: import_id, tags.FILE: file_name or ""} | tags.of_result("running"))
        tags.clear_attention(instance, import_id)
        return self._runner

    def _record_unstarted(self, cause: str) -> None:
        engine, run = self._database.engine, self._context.run
        with suppress(HeryError, sa.exc.DBAPIError):  # Then the recovery sensor records it.
            ensure_ledger(engine)
            if run_identity.recorded_import(engine, self._context.instance, run) is None:
                run_identity.record_unstarted(engine, run, "failed", cause)
                self._state.tag({tags.IMPORT_ID: run_identity.own_import_id(run)})

    def _warn_if_not_notified(self, import_id: str) -> None:
        # Asked once, without retries: the database may be why the import ended.
        with suppress(HeryError, sa.exc.DBAPIError):
            ensure_ledger(self._database.engine)
            if get_entry(self._database.engine, import_id).unannounced:
                self._context.log.warning("import.done could not be delivered. hery_recovery will try again.")

    def _report_progress(self, progress: Progress) -> None:
        if self._on_progress is not None:
            self._on_progress(progress)
        if (waiting_for := _WAITS.get(progress.stage)) != self._waiting_for:
            self._waiting_for = waiting_for
            self._state.tag({tags.RESULT: "waiting" if waiting_for else "running"})
            self._context.log.info(waiting_for or "The wait is over.")
        if not waiting_for and time.monotonic() - self._logged_at > LOG_SECONDS:
            self._context.log.info(f"{progress.stage}: {rows_done(progress)}")
            self._logged_at = time.monotonic()
        if progress.stage != "report":
            self._state.stop_if_cancelled()
