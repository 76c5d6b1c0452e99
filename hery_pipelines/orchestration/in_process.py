"""Runs an import's job in this process, so that it shows in the deployment's run history."""

import dagster as dg
import sqlalchemy as sa

from hery_pipelines.errors import HeryError
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.ledger.slots import slot_kind
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.config import run_config_for
from hery_pipelines.orchestration.dagster_internals import DagsterExecutionInterruptedError, set_code_location
from hery_pipelines.orchestration.instance import LOCATION, open_instance
from hery_pipelines.orchestration.jobs import import_job
from hery_pipelines.orchestration.resources import HeryDatabase
from hery_pipelines.outcome import OnProgress, Outcome
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs.api import outcome_of
from hery_pipelines.runs.runner import CANCELLED, end_if_abandoned


def run_job(
    declaration: Resource | Importable, import_id: str, engine: sa.Engine, on_progress: OnProgress | None = None
) -> Outcome:
    """Starts or resumes a recorded import. Returns its outcome, also if it failed or was cancelled."""
    entry = get_entry(engine, import_id, declaration.name)
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    config = run_config_for(import_id, entry.request.options) | quiet
    run_tags = {tags.IMPORT_ID: import_id} | ({tags.RESUMES: import_id} if entry.stage or entry.outcome else {})
    run_tags[tags.SLOT] = slot_kind(entry.request.options.dry_run)
    job = import_job(declaration, HeryDatabase(), on_progress)
    try:
        with open_instance() as instance:
            set_code_location(instance, LOCATION, job.name)
            result = job.execute_in_process(config, instance, tags=run_tags, raise_on_error=False)
            if result.dagster_run.status == dg.DagsterRunStatus.CANCELED:
                end_if_abandoned(engine, entry, "cancelled", CANCELLED)  # Needed if no op has run.
                return outcome_of(engine, get_entry(engine, import_id))
    except (KeyboardInterrupt, DagsterExecutionInterruptedError):
        end_if_abandoned(engine, get_entry(engine, import_id), "cancelled", CANCELLED)
    except HeryError as error:
        end_if_abandoned(engine, entry, "failed", str(error))
        raise
    else:
        if get_entry(engine, import_id).run_id != result.run_id:
            failures = [event.step_failure_data for event in result.get_step_failure_events()]
            cause = next((each.user_failure_data.description for each in failures if each.user_failure_data), None)
            if not end_if_abandoned(engine, entry, "failed", cause or "Dagster did not start the run."):
                raise HeryError(cause or f"Dagster did not start the run {result.run_id}.")
    return outcome_of(engine, get_entry(engine, import_id))
