"""Builds the Dagster definitions for a set of declarations."""

from collections.abc import Iterable

import dagster as dg

from hery_pipelines.formats.registry import check_formats
from hery_pipelines.orchestration.assets import export_assets, export_schedule
from hery_pipelines.orchestration.jobs import import_job
from hery_pipelines.orchestration.resources import DATABASE, HeryDatabase
from hery_pipelines.orchestration.sensors import recovery_sensor, uploads_sensor
from hery_pipelines.orchestration.undo_job import undo_job
from hery_pipelines.registry import Registry, load_registry
from hery_pipelines.resource import Declaration, Export


def build_definitions(
    declarations: Iterable[Declaration] | None = None, *, database: HeryDatabase | None = None
) -> dg.Definitions:
    """Returns jobs, assets, schedules and sensors for `Definitions.merge`. It does not connect to the database.

    By default the declarations are those of `HERY_RESOURCES`, and the database that of `HERY_DATABASE_URL`.
    """
    registry = load_registry() if declarations is None else Registry(declarations)
    check_formats(registry.stated_formats)
    database = database or HeryDatabase()
    jobs = [import_job(declaration, database) for declaration in registry.imports.values()]
    jobs += [undo_job(registry, database)] if registry.resources else []
    exports = registry.exports.values()
    return dg.Definitions(
        jobs=jobs,
        assets=[asset for source in exports for asset in export_assets(source, registry)],
        schedules=[export_schedule(each) for each in exports if isinstance(each, Export) and each.schedule],
        sensors=[*([uploads_sensor(registry, jobs)] if jobs else []), recovery_sensor(registry)],
        resources={DATABASE: database},
    )
