"""When a named export runs: its schedule, and its past periods as partitions."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import dagster as dg

from hery_pipelines.errors import DeclarationError
from hery_pipelines.exporting.period import cron_line, period_of
from hery_pipelines.orchestration import tags
from hery_pipelines.resource import Export

MAX_PERIODS = 2000
YEARS_BACK = 3


def export_schedule(export: Export, key: dg.AssetKey, op_name: str) -> dg.ScheduleDefinition:
    name = f"export_{export.name}"
    job = dg.define_asset_job(name, [key], executor_def=dg.in_process_executor, tags={tags.EXPORT: export.name})

    def request(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        due = context.scheduled_execution_time
        _, end = period_of(export, due)
        period = {tags.PERIOD_END: end.isoformat()}
        # Dagster may tick more than once in a period, if the clocks skip an hour that has several ticks.
        # A run that was launched before the period's end, as from the preview of this tick, does not count.
        earlier = context.instance.get_run_records(dg.RunsFilter(job_name=name, tags=period))
        launched = (each for each in earlier if each.dagster_run.status != dg.DagsterRunStatus.NOT_STARTED)
        if any(each.create_timestamp >= end for each in launched):
            return dg.SkipReason("This period already has a run.")
        # The due time is in the config, so that a late or repeated run still covers its own period.
        config = {"ops": {op_name: {"config": {"due": due.isoformat()}}}}
        return dg.RunRequest(run_config=config, tags=period)

    with _as_declaration_error(export):
        return dg.ScheduleDefinition(
            name,
            job=job,
            cron_schedule=cron_line(export),
            execution_timezone=export.timezone,
            execution_fn=request,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )


def period_partitions(export: Export) -> dg.TimeWindowPartitionsDefinition:
    """Returns the periods that the UI offers. The first is reckoned from the month's start, so that it seldom moves."""
    month = datetime.combine(datetime.now(UTC).date().replace(day=1), datetime.min.time(), ZoneInfo(export.timezone))
    start, end = period_of(export, month)
    reach = min((end - start) * MAX_PERIODS, timedelta(days=366 * YEARS_BACK))
    with _as_declaration_error(export):
        return dg.TimeWindowPartitionsDefinition(
            month - reach, "%Y-%m-%d-%H:%M", timezone=export.timezone, cron_schedule=cron_line(export)
        )


@contextmanager
def _as_declaration_error(export: Export) -> Iterator[None]:
    try:
        yield
    except dg.DagsterInvalidDefinitionError:
        raise DeclarationError(
            f'Dagster cannot run the schedule of "{export.name}", "{export.schedule}". '
            'Write it with numbers, lists, ranges and steps, as in "0 6 * * 1-5".'
        ) from None
