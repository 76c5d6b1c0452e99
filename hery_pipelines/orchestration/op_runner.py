"""A run's attempt at its import, which the five ops share."""

import time
from contextlib import ExitStack, suppress

import dagster as dg
import sqlalchemy as sa

from hery_pipelines.errors import HeryError, ImportFailedError
from hery_pipelines.ledger import transitions
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.orchestration import run_identity, tags
from hery_pipelines.orchestration.dagster_internals import DagsterExecutionInterruptedError
from hery_pipelines.orchestration.metadata import outcome_metadata
from hery_pipelines.orchestration.resources import HeryDatabase, engine_for
from hery_pipelines.orchestration.run_state import RunState
from hery_pipelines.outcome import BROKEN_OFF, OnProgress, Outcome, Progress, rows_done, summary_lines
from hery_pipelines.registry import Registry
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs.runner import ImportRunner, StageFunction, StaleLaunchError

LOG_SECONDS = 5
"""A log line costs as much as a thousand rows."""


class OpRunner:
    """Opened by whichever op comes first. That op also makes up for the stages before its own."""

    _context: dg.OpExecutionContext

    def __init__(
        self,
        declaration: Resource | Importable,
        database: HeryDatabase,
        state: RunState,
        on_progress: OnProgress | None,
    ) -> None:
        self._declaration, self._database, self._state, self._on_progress = declaration, database, state, on_progress
        self._stack = ExitStack()
        self._attempt: ImportRunner | None = None
        self._logged, self._waiting = time.monotonic(), False

    def advance(self, context: dg.OpExecutionContext, stage: StageFunction) -> Outcome | None:
        self._context = context
        attempt = self._attempt or self._open()
        try:
            attempt.advance(stage)
        except ImportFailedError as error:
            if error.outcome.status == "cancelled":  # Through the ledger, as the admin does it.
                raise DagsterExecutionInterruptedError from None
            raise dg.Failure(str(error), outcome_metadata(error.outcome), allow_retries=False) from error.__cause__
        return attempt.outcome

    def close(self) -> None:
        """Before Dagster ends the run. The import may not have ended, if the run stopped between two ops."""
        attempt = self._attempt
        with self._stack, suppress(ImportFailedError):
            if self._state.was_interrupted():
                self._state.mark_cancelling()
            if attempt is not None and attempt.outcome is None and self._state.is_cancelling():
                transitions.request_cancel(self._database.engine, attempt.id)
                attempt.advance()  # Only as far as its next progress, where it heeds the request.
        if attempt is not None and attempt.outcome is not None:
            self._state.tag({tags.RESULT: tags.result_of(attempt.outcome)})
            if attempt.outcome.status in BROKEN_OFF:  # It never reaches `report`, which would give the counts.
                remedy = f"To carry on, re-execute this run, or run `hery resume {attempt.id}`."
                self._context.log.warning(" ".join([*summary_lines(attempt.outcome), remedy]))
            self._warn_if_unannounced(attempt.id)

    def _open(self) -> ImportRunner:
        instance, run, import_id = self._context.instance, self._context.run, None
        try:
            engine = engine_for(self._database, Registry([self._declaration]))
            import_id = run_identity.import_for(self._declaration, engine, instance, run)
            turn = run_identity.turn_of(engine, instance, run)
            self._attempt = self._stack.enter_context(
                ImportRunner(self._declaration, import_id, engine, self._progress, run.run_id, turn, owns_process=True)
            )
        except StaleLaunchError:
            self._context.log.warning(f"The import {import_id} has been cancelled, or another run has taken it.")
            self._state.tag({tags.RESULT: "cancelled"})
            raise DagsterExecutionInterruptedError from None
        except HeryError as error:
            self._state.tag({tags.RESULT: "failed"})
            if import_id is None:
                self._record_unstarted(str(error))
            raise dg.Failure(str(error), allow_retries=False) from None
        file_name = get_entry(engine, import_id).request.file_name
        self._state.tag({tags.IMPORT_ID: import_id, tags.FILE: file_name or "", tags.RESULT: "running"})
        return self._attempt

    def _record_unstarted(self, cause: str) -> None:
        engine, run = self._database.engine, self._context.run
        with suppress(HeryError, sa.exc.DBAPIError):  # Then the recovery sensor records it.
            ensure_ledger(engine)
            if run_identity.recorded_import(engine, self._context.instance, run) is None:
                run_identity.record_unstarted(engine, run, "failed", cause)
                self._state.tag({tags.IMPORT_ID: run_identity.own_import_id(run)})

    def _warn_if_unannounced(self, import_id: str) -> None:
        # Asked once, without retries: the database may be why the import ended.
        with suppress(HeryError, sa.exc.DBAPIError):
            ensure_ledger(self._database.engine)
            if get_entry(self._database.engine, import_id).unannounced:
                self._context.log.warning("import.done could not be delivered. hery_recovery will try again.")

    def _progress(self, progress: Progress) -> None:
        if self._on_progress is not None:
            self._on_progress(progress)
        if self._waiting != (progress.stage == "waiting"):
            self._waiting = not self._waiting
            self._state.tag({tags.RESULT: "waiting" if self._waiting else "running"})
            self._context.log.info("Waiting for another import to end." if self._waiting else "The wait is over.")
        if not self._waiting and time.monotonic() - self._logged > LOG_SECONDS:
            self._context.log.info(f"{progress.stage}: {rows_done(progress)}")
            self._logged = time.monotonic()
        if progress.stage != "report":
            self._state.stop_if_cancelled()
