"""The code location that `workspace.yaml` and `hery dev` load."""

from hery_pipelines.orchestration import build_definitions

defs = build_definitions()
