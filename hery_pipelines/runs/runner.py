"""Drives the five stages of one import, under its lease and a slot, and records how it ends."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from typing import Any, Self

import sqlalchemy as sa

from hery_pipelines.database.caller_transaction import callers_connection
from hery_pipelines.database.connection import SecondConnection
from hery_pipelines.database.errors import describe_database_error, first_line
from hery_pipelines.database.scope import scope_values
from hery_pipelines.errors import HeryError, ImportFailedError, OptionsError
from hery_pipelines.importing.context import Refusal, StageContext
from hery_pipelines.importing.later_imports import check_not_overtaken
from hery_pipelines.importing.options import resolve_options
from hery_pipelines.importing.parse.stage import parse
from hery_pipelines.importing.progress import CancelRequested, ProgressReporter
from hery_pipelines.importing.report.stage import blank_outcome, rejected_so_far, report, report_interruption
from hery_pipelines.importing.resolve.baseline import save_baseline
from hery_pipelines.importing.resolve.stage import ResolvedFile, resolve
from hery_pipelines.importing.validate.stage import validate
from hery_pipelines.importing.workspace import Workspace
from hery_pipelines.importing.write.stage import write_batches
from hery_pipelines.ledger import checkpoints, transitions
from hery_pipelines.ledger.entries import Findings, LedgerEntry, get_entry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.lease import lease, may_be_running
from hery_pipelines.ledger.slots import slot, slot_kind
from hery_pipelines.outcome import RESUMABLE, UNFINISHED, OnProgress, Outcome, RowError, Status
from hery_pipelines.resource import Importable, Resource, fields_of, has_confidential_fields
from hery_pipelines.runs.notify import send_notifications
from hery_pipelines.runs.process_control import deferred_interrupts, reduced_gc

StageFunction = Callable[..., Any]
"""A stage, which takes the context and the result of the stage before it."""
STAGES: tuple[StageFunction, ...] = (parse, validate, resolve, write_batches, report)
LOCK_WAIT_SECONDS = 2
"""How long to wait for an import's lease. A process that only checks whether the import is alive holds it briefly."""


RESUME_HINT = " What it had committed is kept, and it can be resumed."
CANCELLED = "The import was cancelled."
ABANDONED = "Its process ended before it had finished."
log = logging.getLogger("hery_pipelines")


class StaleLaunchError(Exception):
    """The queued import that a run was launched for has since been cancelled or queued again."""


class MissingUploadError(OptionsError):
    """This process does not share its files with the one that stored the upload."""


class ImportRunner:
    """Runs one import from its stored upload. Enter it as a context manager, and call `advance`.

    With a `run_key`, entering raises `StaleLaunchError` unless the import still waits in the queue under that key. Only
    with `owns_process` does it change the garbage collector and the signal handlers.
    """

    def __init__(
        self,
        declaration: Resource | Importable,
        import_id: str,
        engine: sa.Engine,
        on_progress: OnProgress | None = None,
        run_id: str | None = None,
        run_key: str | None = None,
        owns_process: bool = False,
        on_slot_released: Callable[[], object] = lambda: None,
    ) -> None:
        self.id, self._declaration, self._engine = import_id, declaration, engine
        self._run_id, self._run_key, self._owns_process = run_id, run_key, owns_process
        self._on_progress, self._on_slot_released = on_progress or (lambda _: None), on_slot_released
        self._folder = ImportFolder(import_id)
        self._lock, self._resources = ExitStack(), ExitStack()
        self._context: StageContext | None = None
        self._stages_done = 0
        self._result: object = None
        self.outcome: Outcome | None = None

    def __enter__(self) -> Self:
        self._entry = get_entry(self._engine, self.id, self._declaration.name)
        self._check_upload()
        with ExitStack() as stack:
            if (leased := stack.enter_context(lease(self._engine, self.id, LOCK_WAIT_SECONDS))) is None:
                raise OptionsError(f'The import "{self.id}" is still running. Wait for it, or cancel it.')
            stack.callback(self._folder.drop_copies)
            self._engine, self._entry = leased, get_entry(self._engine, self.id)
            self._progress = ProgressReporter(leased, self.id, self._on_progress)
            if self._run_key and not (self._entry.awaits_launch and self._entry.run_key == self._run_key):
                raise StaleLaunchError
            if self._entry.status not in RESUMABLE or checkpoints.undo_has_begun(self._engine, self.id):
                state = self._entry.status if self._entry.status not in RESUMABLE else "partly undone"
                raise nothing_to_resume(self.id, state)
            if self._entry.was_attempted:
                check_not_overtaken(self._engine, self._entry)
            transitions.mark_waiting(self._engine, self.id, self._run_id)
            self._lock = stack.pop_all()
        return self

    def _check_upload(self) -> None:
        try:
            if self._folder.has(self._folder.upload):
                return
        except OSError as error:
            raise OptionsError(f"The store in HERY_STORE_URL cannot be read: {error}.") from error
        if self._entry.pruned or self._entry.status not in RESUMABLE:
            raise OptionsError(f'The file of import "{self.id}" is no longer kept. Import it again.')
        place = "HERY_STORE_URL" if self._folder.remote else "HERY_HOME"
        raise MissingUploadError(
            f'The file of import "{self.id}" is not in this process\'s {place}. '
            "Give every process the same HERY_STORE_URL, or mount the same HERY_HOME in all. Then resume the import."
        )

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self.outcome is None:
                self._abort("failed", "The run ended before its last stage.")

    def advance(self, last: StageFunction = report) -> None:
        """Runs the stages up to `last`. A failure raises `ImportFailedError`; an interrupt is raised unchanged."""
        try:
            self._context = context = self._context or self._start()
            for stage in STAGES[self._stages_done : STAGES.index(last) + 1]:
                with reduced_gc() if self._owns_process else nullcontext():
                    if stage is parse:
                        self._result = parse(context)
                    elif stage is report or not isinstance(self._result, Refusal):
                        self._result = stage(context, self._result)
                self._stages_done += 1
        except CancelRequested:
            outcome = self._abort("cancelled", CANCELLED)
            raise ImportFailedError(f"The import {self.id} was cancelled.{RESUME_HINT}", outcome) from None
        except Exception as error:
            outcome = self._abort("failed", _describe(error))
            raise ImportFailedError(f"The import {self.id} failed. {outcome.errors[0].message}", outcome) from error
        except BaseException:
            self._abort("cancelled", CANCELLED)
            raise
        if isinstance(self._result, Outcome):
            self.outcome = self._result
            self._finish()

    def _start(self) -> StageContext:
        declaration, engine, entry = self._declaration, self._engine, self._entry
        context = StageContext(
            declaration=declaration,
            engine=engine,
            entry=entry,
            options=resolve_options(declaration, entry.request.options),
            fields=fields_of(declaration),
            scope=scope_values(declaration, entry.request.options.scope, engine),
            committed=checkpoints.committed_counts(engine, entry.id),
            folder=self._folder,
            workspace=Workspace(self._folder, self._resources),
            second_connection=self._resources.enter_context(closing(SecondConnection(engine))),
            progress=self._progress,
            uninterrupted=deferred_interrupts if self._owns_process else nullcontext,
        )
        self._folder.fetch_inputs()
        waiting = partial(self._progress, "waiting", 0)
        self._resources.enter_context(slot(engine, self.id, slot_kind(context.options.dry_run), waiting))
        if isinstance(declaration, Resource) and context.options.mode == "sync":
            save_baseline(declaration, engine, entry)
        transitions.mark_running(engine, self.id)
        return context

    def _abort(self, status: Status, cause: str) -> Outcome:
        rejected = None
        with self._resources:
            if self._context and isinstance(self._result, ResolvedFile):
                rejected = rejected_so_far(self._context, self._result)
        cause += RESUME_HINT
        try:
            self.outcome = report_interruption(self._engine, get_entry(self._engine, self.id), status, cause, rejected)
        except (HeryError, sa.exc.DBAPIError):
            # Whoever next asks finds that nobody holds the import, and records its end.
            warning = "This process could not record the end, so the counts are unknown."
            self.outcome = blank_outcome(self._entry, status, 0, Findings(warnings=[warning]))
            self.outcome.errors, self.outcome.error_count = [RowError(None, None, status, cause)], 1
        else:
            self._finish()
        return self.outcome

    def _finish(self) -> None:
        self._resources.close()  # A slow listener must not hold the slot.
        self._on_slot_released()
        in_callers_transaction = callers_connection(self._engine) is not None
        if not in_callers_transaction:  # Otherwise the sensor sends them, if the caller commits.
            with suppress(HeryError, sa.exc.DBAPIError):
                send_notifications(self._engine, self.id)
        is_completed = self.outcome is not None and self.outcome.status == "completed"
        # A rollback brings back an import that is older than the caller's transaction, and that needs its file.
        is_older = self._entry.was_attempted or self._entry.outcome is not None or self._entry.request.for_queue
        if is_completed and (not is_older if in_callers_transaction else has_confidential_fields(self._declaration)):
            try:
                self._folder.delete(self._folder.upload)
            except OSError as error:
                log.warning("The upload of import %s stays until it is pruned: %s", self.id, error)


def nothing_to_resume(import_id: str, state: str) -> OptionsError:
    return OptionsError(f'The import "{import_id}" is {state}, so there is nothing to resume.')


def _describe(error: Exception) -> str:
    if isinstance(error, HeryError):
        return str(error)
    if isinstance(error, sa.exc.DBAPIError):
        return describe_database_error(error)
    if isinstance(error, MemoryError):
        return "The process ran out of memory. Give it more, or lower batch_size."
    return ": ".join(filter(None, [type(error).__name__, first_line(error)])) + "."


def end_if_abandoned(
    engine: sa.Engine, entry: LedgerEntry, status: Status = "failed", cause: str = ABANDONED
) -> Outcome | None:
    """Ends an unfinished import that no process is running. Returns None if one is, or if it has ended meanwhile."""
    folder = ImportFolder(entry.id)
    # An import that has begun keeps its reports where it has its upload, which may be in another HERY_HOME.
    can_end_here = folder.is_reachable or (entry.awaits_launch and entry.request.for_queue)
    if not can_end_here or may_be_running(engine, entry.id):
        return None
    with lease(engine, entry.id) as leased:
        if leased is None or (current := get_entry(engine, entry.id)).status not in UNFINISHED:
            return None
        if current.run_id != entry.run_id:
            return None
        if has_upload(entry.id):
            cause += RESUME_HINT
        outcome = report_interruption(leased, current, status, cause)
        send_notifications(leased, entry.id, attempts=1)
        return outcome


def has_upload(import_id: str) -> bool:
    """Whether the import's file can be read from here just now."""
    folder = ImportFolder(import_id)
    with suppress(OSError):
        return folder.has(folder.upload)
    return False
