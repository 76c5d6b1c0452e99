"""The job `import_<name>`: five ops that share one process, one slot and one attempt."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

import dagster as dg
import sqlalchemy as sa

from hery_pipelines.database import ledger
from hery_pipelines.errors import HeryError, ImportFailedError
from hery_pipelines.importing.attempt import Attempt
from hery_pipelines.importing.parse import parse
from hery_pipelines.importing.report import report
from hery_pipelines.importing.resolve import resolve
from hery_pipelines.importing.run import Run
from hery_pipelines.importing.validate import validate
from hery_pipelines.importing.write import write_batches
from hery_pipelines.orchestration import launch, tags
from hery_pipelines.orchestration.config import IMPORT_CONFIG
from hery_pipelines.orchestration.metadata import outcome_metadata
from hery_pipelines.orchestration.private import DagsterExecutionInterruptedError
from hery_pipelines.orchestration.resources import DATABASE, HeryDatabase, engine_for
from hery_pipelines.outcome import Outcome, Progress
from hery_pipelines.registry import Registry
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.summary import summary_lines

ATTEMPT = "hery_attempt"
LOG_SECONDS = 5
"""A log line costs as much as a thousand rows."""
CANCEL_SECONDS = 1

Stage = Callable[[Run], Outcome | None]
OnProgress = Callable[[Progress], object]


class _RunAttempt:
    """The run's attempt, opened by whichever op comes first. That op also makes up for the stages before its own."""

    def __init__(self, declaration: Resource | Importable, stack: ExitStack, on_progress: OnProgress | None) -> None:
        self._declaration, self._stack, self._on_progress = declaration, stack, on_progress
        self._attempt: Attempt | None = None
        self._logged = self._polled = time.monotonic()
        self._waiting = False

    def advance(self, context: dg.OpExecutionContext, stage: Stage) -> Outcome | None:
        self._context = context
        attempt = self._attempt or self._open()
        try:
            attempt.advance(stage)
        except ImportFailedError as error:
            raise dg.Failure(str(error), outcome_metadata(error.outcome), allow_retries=False) from error.__cause__
        except (KeyboardInterrupt, DagsterExecutionInterruptedError):
            if not self._is_cancelling():  # Else Dagster would call the run failed.
                context.instance.report_run_canceling(context.run)
            raise
        finally:
            if attempt.outcome is not None:
                self._tag({tags.RESULT: tags.result_of(attempt.outcome)})
        return attempt.outcome

    def _open(self) -> Attempt:
        context, database = self._context, getattr(self._context.resources, DATABASE)
        import_id = None
        try:
            engine = engine_for(database, Registry([self._declaration]))
            import_id = launch.import_for(self._declaration, engine, context.instance, context.run)
            self._attempt = self._stack.enter_context(
                Attempt(self._declaration, import_id, engine, self._progress, context.run.run_id)
            )
        except HeryError as error:
            self._tag({tags.RESULT: "failed"})
            if import_id is None:
                with suppress(HeryError, sa.exc.DBAPIError):  # Then the recovery sensor records it.
                    ledger.ensure(database.engine)
                    launch.record_unstarted(database.engine, context.run, "failed", str(error))
            raise dg.Failure(str(error), allow_retries=False) from None
        file_name = ledger.entry(engine, import_id).request.file_name
        self._tag({tags.IMPORT_ID: import_id, tags.FILE: file_name or "", tags.RESULT: "running"})
        return self._attempt

    def _tag(self, new: dict[str, str]) -> None:
        self._context.instance.add_run_tags(self._context.run.run_id, new)

    def _is_cancelling(self) -> bool:
        run = self._context.instance.get_run_by_id(self._context.run.run_id)
        return run is not None and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)

    def _progress(self, progress: Progress) -> None:
        if self._on_progress is not None:
            self._on_progress(progress)
        if self._waiting != (progress.stage == "waiting"):
            self._waiting = not self._waiting
            self._tag({tags.RESULT: "waiting" if self._waiting else "running"})
            self._context.log.info("Waiting for another import to end." if self._waiting else "The wait is over.")
        if not self._waiting and time.monotonic() - self._logged > LOG_SECONDS:
            whole = "" if progress.total is None else f" of {progress.total:,}"
            self._context.log.info(f"{progress.stage}: {progress.done:,}{whole} rows")
            self._logged = time.monotonic()
        # Dagster cannot signal a run that it did not launch, such as that of `hery import`.
        if progress.stage != "report" and time.monotonic() - self._polled > CANCEL_SECONDS:
            if self._is_cancelling():
                raise DagsterExecutionInterruptedError
            self._polled = time.monotonic()


def _op(stage: Stage, description: str) -> dg.OpDefinition:
    # Nothing passes between the ops, so no I/O manager is involved. The prefix keeps clear of a host project's ops.
    @dg.op(
        name=f"hery_{stage.__name__}",
        description=description,
        ins={} if stage is parse else {"after": dg.In(dg.Nothing)},
        out=dg.Out(dg.Nothing),
        config_schema=IMPORT_CONFIG if stage is parse else None,
        required_resource_keys={ATTEMPT, DATABASE},
    )
    def op(context: dg.OpExecutionContext) -> None:
        if (outcome := getattr(context.resources, ATTEMPT).advance(context, stage)) is None:
            return
        summary = " ".join(summary_lines(outcome))
        if outcome.status == "refused":
            raise dg.Failure(f"{summary} {outcome.errors[0].message}", outcome_metadata(outcome), allow_retries=False)
        (context.log.warning if outcome.error_count else context.log.info)(summary)
        context.add_output_metadata(outcome_metadata(outcome))

    return op


_OPS = {
    stage.__name__: _op(stage, description)
    for stage, description in (
        (parse, "Stores the file, streams its rows, and checks its header."),
        (validate, "Types the cells, runs the schema and the columns' limits, and finds repeated keys."),
        (resolve, "Turns names into ids, and compares with what is stored."),
        (write_batches, "Writes a batch a transaction, with its checkpoint and its undo journal."),
        (report, "Gives the counts, the errors and the rejected rows."),
    )
}


def job_name(resource_name: str) -> str:
    return f"import_{resource_name}"


def import_job(
    declaration: Resource | Importable, database: HeryDatabase, on_progress: OnProgress | None = None
) -> dg.JobDefinition:
    # It depends on the database so that it is closed first.
    @dg.resource(required_resource_keys={DATABASE}, description="Holds the import's lock and slot across the ops.")
    def attempt() -> Iterator[_RunAttempt]:
        with ExitStack() as stack:
            yield _RunAttempt(declaration, stack, on_progress)

    @dg.job(
        name=job_name(declaration.name),
        description=f"Imports a file into {declaration.name}. A path is all that a launch needs.",
        resource_defs={ATTEMPT: attempt, DATABASE: database},
        executor_def=dg.in_process_executor,
        tags={tags.IMPORT: declaration.name, "dagster/max_retries": "0"},
    )
    def job() -> None:
        earlier: list[object] = []
        for name, op in _OPS.items():
            earlier = [op.alias(name)(*earlier)]

    return job
