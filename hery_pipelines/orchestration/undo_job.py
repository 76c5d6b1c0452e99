"""The job `hery_undo`, which runs the undos that the admin has queued."""

from collections.abc import Iterator

import dagster as dg
import sqlalchemy as sa

from hery_pipelines.errors import HeryError
from hery_pipelines.ledger.entries import entries_being_undone, get_entry
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.resources import DATABASE, HeryDatabase
from hery_pipelines.registry import Registry
from hery_pipelines.runs.runner import StaleLaunchError
from hery_pipelines.undo.api import run_undo, undoable

UNDO_JOB = "hery_undo"
_UNDO_OP = "hery_undo_batches"


def undo_job(registry: Registry, database: HeryDatabase) -> dg.JobDefinition:
    config = {"import_id": dg.Field(str, description="The id of the import to take back.")}

    @dg.op(name=_UNDO_OP, config_schema=config, required_resource_keys={DATABASE}, out=dg.Out(dg.Nothing))
    def undo(context: dg.OpExecutionContext) -> None:
        engine, import_id = getattr(context.resources, DATABASE).engine, context.op_config["import_id"]
        run_key = None if context.run.parent_run_id else context.run.tags.get(tags.RUN_KEY)
        try:
            ensure_ledger(engine)
            resource = undoable(registry.importable(get_entry(engine, import_id).resource))
            outcome = run_undo(resource, import_id, engine, run_key)
        except StaleLaunchError:
            context.log.warning("This undo has been cancelled, or another process has run it.")
        except HeryError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        else:
            for warning in outcome.warnings:
                context.log.warning(warning)
            context.add_output_metadata(outcome.model_dump(include={"restored", "removed", "conflict_count"}))

    @dg.job(
        name=UNDO_JOB,
        description="Takes an import back.",
        resource_defs={DATABASE: database},
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        undo()

    return job


def undo_requests(registry: Registry, engine: sa.Engine) -> Iterator[dg.RunRequest]:
    for entry in entries_being_undone(engine):
        if entry.undo_status == "queued" and entry.undo_run and entry.resource in registry.imports:
            config = {"ops": {_UNDO_OP: {"config": {"import_id": entry.id}}}}
            yield dg.RunRequest(entry.undo_run.key, config, tags={tags.UNDOES: entry.id}, job_name=UNDO_JOB)
