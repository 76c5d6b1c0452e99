"""The code location that `workspace.yaml` and `hery dev` load."""

import dagster as dg

from hery_pipelines.orchestration import build_definitions

# A process of a Celery worker may not start others, as Dagster's default executor would for each export asset.
defs = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=dg.in_process_executor))
