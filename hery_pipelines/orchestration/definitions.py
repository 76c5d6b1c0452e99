"""Builds the Dagster definitions for a set of declarations."""

from collections.abc import Iterable

import dagster as dg

from hery_pipelines.formats.registry import check_formats
from hery_pipelines.orchestration.assets.exports import ExportAssets
from hery_pipelines.orchestration.assets.tables import TableAssets, Translate
from hery_pipelines.orchestration.jobs import import_job
from hery_pipelines.orchestration.resources import DATABASE, HeryDatabase
from hery_pipelines.orchestration.sensors import recovery_sensor, tables_sensor, uploads_sensor
from hery_pipelines.orchestration.undo_job import undo_job
from hery_pipelines.registry import Registry, load_registry
from hery_pipelines.resource import Declaration


def build_definitions(
    declarations: Iterable[Declaration] | None = None,
    *,
    database: HeryDatabase | None = None,
    translate: Translate | None = None,
) -> dg.Definitions:
    """Returns jobs, assets, checks, schedules and sensors for `Definitions.merge`. It does not connect to the database.

    By default the declarations are those of `HERY_RESOURCES`, and the database that of `HERY_DATABASE_URL`.
    `translate` is given the `AssetSpec` of each asset, and returns the one to use.
    """
    registry = load_registry() if declarations is None else Registry(declarations)
    return definitions_for(registry, database or HeryDatabase(), translate)


def definitions_for(registry: Registry, database: HeryDatabase, translate: Translate | None) -> dg.Definitions:
    check_formats(registry.stated_formats)
    tables = TableAssets(registry, translate or (lambda spec: spec))
    jobs = [import_job(declaration, database, tables=tables) for declaration in registry.imports.values()]
    if registry.resources:
        jobs.append(undo_job(registry, database))
    exports = [ExportAssets(source, registry, tables) for source in registry.exports.values()]
    import_sensors = [uploads_sensor(registry, jobs, tables), tables_sensor(registry, tables)] if jobs else []
    return dg.Definitions(
        jobs=jobs,
        assets=[*tables.specs, *(asset for each in exports for asset in each.assets())],
        asset_checks=tables.checks(),
        schedules=[schedule for each in exports if (schedule := each.schedule())],
        sensors=[*import_sensors, recovery_sensor(registry)],
        resources={DATABASE: database},
    )
