"""Hands an import to Dagster's queue from any process."""

from hery_pipelines.database.engines import open_engine
from hery_pipelines.options import ImportOptions
from hery_pipelines.registry import load_registry
from hery_pipelines.runs.submit import Source, submit_import


def queue_import(
    name: str, source: Source, options: ImportOptions | None = None, *, requested_by: str | None = None
) -> str:
    """Stores the bytes, records the import for the sensor `hery_uploads` to launch, and returns its id at once."""
    registry = load_registry()
    declaration = registry.importable(name)
    with open_engine(registry) as engine:
        return submit_import(declaration, source, engine, options, requested_by=requested_by, for_queue=True)
