"""The code location that `workspace.yaml` and `hery dev` load."""

import dagster as dg

from hery_pipelines.orchestration import build_definitions
from hery_pipelines.orchestration.dagster_internals import fork_runs

# The application's own modules are not among these, since they may open connections or start threads.
fork_runs(["hery_pipelines.orchestration", "hery_pipelines.orchestration.launcher", "sqlalchemy.dialects.sqlite"])

# A process of a Celery worker may not start others, as Dagster's default executor would for each export asset.
defs = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=dg.in_process_executor))
