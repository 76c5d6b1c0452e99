"""The job `import_<name>`: five ops that share one process, one slot and one runner."""

from collections.abc import Iterator
from contextlib import closing

import dagster as dg

from hery_pipelines.importing.parse.stage import parse
from hery_pipelines.importing.report.stage import report
from hery_pipelines.importing.resolve.stage import resolve
from hery_pipelines.importing.validate.stage import validate
from hery_pipelines.importing.write.stage import write_batches
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.assets.tables import TableAssets
from hery_pipelines.orchestration.config import IMPORT_CONFIG
from hery_pipelines.orchestration.metadata import outcome_metadata
from hery_pipelines.orchestration.op_runner import OpRunner
from hery_pipelines.orchestration.resources import DATABASE, HeryDatabase
from hery_pipelines.outcome import OnProgress, summary_lines
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs.runner import StageFunction

RUNNER = "hery_attempt"


def _op(stage: StageFunction, description: str) -> dg.OpDefinition:
    # Nothing passes between the ops, so no I/O manager is involved. The prefix keeps clear of a host project's ops.
    @dg.op(
        name=f"hery_{stage.__name__}",
        description=description,
        ins={} if stage is parse else {"after": dg.In(dg.Nothing)},
        out=dg.Out(dg.Nothing),
        config_schema=IMPORT_CONFIG if stage is parse else None,
        required_resource_keys={RUNNER, DATABASE},
    )
    def op(context: dg.OpExecutionContext) -> None:
        if (outcome := getattr(context.resources, RUNNER).advance(context, stage)) is None:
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
    declaration: Resource | Importable,
    database: HeryDatabase,
    on_progress: OnProgress | None = None,
    tables: TableAssets | None = None,
) -> dg.JobDefinition:
    # It depends on the database so that it is closed first.
    @dg.resource(required_resource_keys={DATABASE}, description="Holds the import's lease and slot across the ops.")
    def runner(context: dg.InitResourceContext) -> Iterator[OpRunner]:
        with closing(OpRunner(context, declaration, on_progress, tables)) as op_runner:
            yield op_runner

    @dg.job(
        name=job_name(declaration.name),
        description=f"Imports a file into {declaration.name}. A path is all that a launch needs.",
        resource_defs={RUNNER: runner, DATABASE: database},
        executor_def=dg.in_process_executor,
        tags={tags.IMPORT: declaration.name, tags.SLOT: "import", "dagster/max_retries": "0"},
    )
    def job() -> None:
        earlier: list[object] = []
        for name, op in _OPS.items():
            earlier = [op.alias(name)(*earlier)]

    return job
