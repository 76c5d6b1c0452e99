"""The sensors that launch what is dropped or queued, materialise the tables, and clear up after lost runs."""

import json
import time
from collections.abc import Iterator, Sequence

import dagster as dg
from filelock import Timeout

from hery_pipelines.dropfolder.common import SeenFile
from hery_pipelines.dropfolder.local import open_drop_folder
from hery_pipelines.ledger.entries import entries_to_materialize, entries_with_status, get_entry
from hery_pipelines.ledger.lease import may_be_running
from hery_pipelines.ledger.slots import slot_kind
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.messages import counted
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.assets.tables import TableAssets, finish_reporting
from hery_pipelines.orchestration.config import run_config_for
from hery_pipelines.orchestration.jobs import job_name
from hery_pipelines.orchestration.liveness import home_lock
from hery_pipelines.orchestration.recovery import Recovery, recovery_lock
from hery_pipelines.orchestration.resources import HeryDatabase, engine_for
from hery_pipelines.orchestration.undo_job import undo_requests
from hery_pipelines.registry import Registry

TICK_SECONDS = 5
ENTRIES_PER_TICK = 50
BUDGET_SECONDS = 25
"""How long a tick may work. Dagster allows 60 seconds; the remaining work waits for the next tick."""


def uploads_sensor(registry: Registry, jobs: Sequence[dg.JobDefinition], tables: TableAssets) -> dg.SensorDefinition:
    @dg.sensor(
        jobs=jobs,
        minimum_interval_seconds=TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Imports the files in the drop folder, and those that were queued.",
    )
    def hery_uploads(context: dg.SensorEvaluationContext, hery_database: HeryDatabase) -> Iterator[dg.RunRequest]:
        engine = engine_for(hery_database, registry)
        ensure_ledger(engine)

        def observe(path: str, cause: str) -> None:
            context.instance.report_runless_asset_event(tables.refused_drop(path, cause))

        try:
            # The UI's preview is a tick too, and may run at the same time as the daemon's.
            with home_lock("uploads"):
                deadline = time.monotonic() + BUDGET_SECONDS
                before = {path: SeenFile(*each) for path, each in json.loads(context.cursor or "{}").items()}
                seen = open_drop_folder(registry, engine, observe).sweep(before, deadline)
                context.update_cursor(json.dumps(seen))
        except Timeout:
            context.log.info("Another tick is at the drop folder.")
        for entry in entries_with_status(engine, ["queued"]):
            unlaunched = entry.request.for_queue and entry.awaits_launch and entry.run_id is None
            if unlaunched and entry.resource in registry.imports:
                yield dg.RunRequest(
                    run_key=entry.run_key,
                    job_name=job_name(entry.resource),
                    run_config=run_config_for(entry.id, entry.request.options),
                    tags={
                        tags.IMPORT_ID: entry.id,
                        tags.FILE: entry.request.file_name or "",
                        tags.RESULT: "waiting",
                        tags.SLOT: slot_kind(entry.request.options.dry_run),
                    },
                )
        yield from undo_requests(registry, engine)

    return hery_uploads


def tables_sensor(registry: Registry, tables: TableAssets) -> dg.SensorDefinition:
    @dg.sensor(
        minimum_interval_seconds=TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Materialises the tables that were changed by an undo, or by an import outside these jobs.",
    )
    def hery_tables(context: dg.SensorEvaluationContext, hery_database: HeryDatabase) -> dg.SkipReason:
        engine, instance = hery_database.engine, context.instance
        deadline = time.monotonic() + BUDGET_SECONDS
        ensure_ledger(engine)
        reported = 0
        for entry in entries_to_materialize(engine, list(registry.imports), ENTRIES_PER_TICK):
            if time.monotonic() < deadline and not may_be_running(engine, entry.id):  # Its own run may still log them.
                current = get_entry(engine, entry.id)
                for event in tables.events(engine, current):
                    instance.report_runless_asset_event(event)
                finish_reporting(instance, engine, current)
                reported += 1
        return dg.SkipReason(f"Reported {counted(reported, 'import')}.")

    return hery_tables


def recovery_sensor(registry: Registry) -> dg.SensorDefinition:
    @dg.sensor(
        minimum_interval_seconds=TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Fails runs whose process is gone, records how their imports ended, and repeats notifications.",
    )
    def hery_recovery(context: dg.SensorEvaluationContext, hery_database: HeryDatabase) -> dg.SkipReason:
        deadline = time.monotonic() + BUDGET_SECONDS
        recovery = Recovery(context.instance, hery_database.engine, list(registry.imports), deadline)
        try:
            with recovery_lock():
                recovery.end_lost_runs()  # First, since the queue must move on even if the database is down.
                ensure_ledger(hery_database.engine)
                recovery.close_abandoned_imports()
                recovery.close_abandoned_undos()
                context.update_cursor(str(recovery.record_unstarted_runs(float(context.cursor or 0))))
        except Timeout:
            return dg.SkipReason("The deployment is stopping, or another tick is at work.")
        recovery.resend_notifications()
        recovery.resend_export_events()
        return dg.SkipReason(" ".join(recovery.actions) or "Nothing was lost.")

    return hery_recovery
