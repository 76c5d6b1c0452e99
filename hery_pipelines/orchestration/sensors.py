"""The two sensors: one launches what is dropped or queued, and one clears up after runs that were lost."""

import json
import time
from collections.abc import Iterator, Sequence

import dagster as dg
from filelock import Timeout

from hery_pipelines.dropfolder.common import SeenFile
from hery_pipelines.dropfolder.local import open_drop_folder
from hery_pipelines.ledger.entries import entries_with_status
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.config import run_config_for
from hery_pipelines.orchestration.jobs import job_name
from hery_pipelines.orchestration.liveness import home_lock
from hery_pipelines.orchestration.recovery import Recovery, recovery_lock
from hery_pipelines.orchestration.resources import HeryDatabase, engine_for
from hery_pipelines.orchestration.undo_job import undo_requests
from hery_pipelines.registry import Registry

TICK_SECONDS = 5
BUDGET_SECONDS = 25
"""How long a tick may work. Dagster allows 60 seconds; the remaining work waits for the next tick."""


def uploads_sensor(registry: Registry, jobs: Sequence[dg.JobDefinition]) -> dg.SensorDefinition:
    @dg.sensor(
        jobs=jobs,
        minimum_interval_seconds=TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Imports the files in the drop folder, and those that were queued.",
    )
    def hery_uploads(context: dg.SensorEvaluationContext, hery_database: HeryDatabase) -> Iterator[dg.RunRequest]:
        engine = engine_for(hery_database, registry)
        ensure_ledger(engine)
        try:
            # The UI's preview is a tick too, and may run at the same time as the daemon's.
            with home_lock("uploads"):
                deadline = time.monotonic() + BUDGET_SECONDS
                before = {path: SeenFile(*each) for path, each in json.loads(context.cursor or "{}").items()}
                seen = open_drop_folder(registry, engine).sweep(before, deadline)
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
                    tags={tags.IMPORT_ID: entry.id, tags.FILE: entry.request.file_name or "", tags.RESULT: "waiting"},
                )
        yield from undo_requests(registry, engine)

    return hery_uploads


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
        return dg.SkipReason(" ".join(recovery.actions) or "Nothing was lost.")

    return hery_recovery
