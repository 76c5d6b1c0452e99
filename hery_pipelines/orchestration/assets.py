"""Exports as assets, and the schedules that materialise them."""

from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg

from hery_pipelines.errors import DeclarationError, HeryError, OptionsError
from hery_pipelines.exporting.api import Exporter
from hery_pipelines.exporting.period import cron_line, period_of, wait_for_period
from hery_pipelines.exporting.scheduled import save_dated
from hery_pipelines.formats.registry import choose_format, default_format
from hery_pipelines.options import ExportOptions
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.config import config_fields
from hery_pipelines.orchestration.dagster_internals import DagsterExecutionInterruptedError
from hery_pipelines.orchestration.resources import DATABASE, engine_for
from hery_pipelines.registry import Registry
from hery_pipelines.resource import Export, Exportable, Resource
from hery_pipelines.webhook import post_event

Source = Resource | Exportable | Export

_CONFIG = {name: field for name, field in config_fields(ExportOptions).items() if name != "format"}
_DUE = dg.Field(
    str,
    is_required=False,
    description="A time, such as 2025-03-01T06:00. The period is the last that ended by then. Default: now.",
)


def _default_format(source: Source) -> str:
    stated = source.options.format if isinstance(source, Export) and source.options else None
    return choose_format(stated, None).name


def _asset_key(source: Source, format_name: str) -> dg.AssetKey:
    return dg.AssetKey(["exports", source.name, format_name])


def export_assets(source: Source, registry: Registry) -> list[dg.AssetsDefinition]:
    formats = dict.fromkeys(["csv", "xlsx", default_format().name, _default_format(source)])
    return [_asset(source, name, registry) for name in formats]


def _asset(source: Source, format_name: str, registry: Registry) -> dg.AssetsDefinition:
    @dg.asset(
        key=_asset_key(source, format_name),
        group_name="exports",
        description=f"{source.name} as a dated {format_name.upper()} file.",
        config_schema=_CONFIG | ({"due": _DUE} if isinstance(source, Export) else {}),
        required_resource_keys={DATABASE},
    )
    def export(context: dg.AssetExecutionContext) -> dg.MaterializeResult:  # type: ignore[type-arg]
        event = {"event": "export.done", "resource": source.name, "format": format_name, "run_id": context.run.run_id}
        try:
            details = _write(context, source, format_name, registry)
        except (KeyboardInterrupt, DagsterExecutionInterruptedError):
            _notify(context, event | {"status": "cancelled"})
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, HeryError) else type(error).__name__
            _notify(context, event | {"status": "failed", "error": cause})
            if isinstance(error, HeryError):
                raise dg.Failure(cause) from None
            raise
        _notify(context, event | {"status": "completed", **details})
        return dg.MaterializeResult(metadata=details | {"path": dg.MetadataValue.path(details["path"])})

    return export


def _notify(context: dg.AssetExecutionContext, event: dict[str, Any]) -> None:
    if not post_event(event):
        context.log.warning("export.done could not be delivered to HERY_NOTIFY_URL.")


def _write(context: dg.AssetExecutionContext, source: Source, format_name: str, registry: Registry) -> dict[str, Any]:
    """Saves the export, and returns the details for its event and its metadata."""
    config = dict(context.op_execution_context.op_config)
    due_time = _due_time(source, config.pop("due", None))
    if isinstance(source, Export):
        wait_for_period(source, due_time)
    engine = engine_for(getattr(context.resources, DATABASE), registry)
    exporter = Exporter(source, engine, ExportOptions(**config, format=format_name), moment=due_time)
    zone = ZoneInfo(source.timezone) if isinstance(source, Export) else UTC
    details = save_dated(exporter, due_time.astimezone(zone), context.run.run_id[:8])
    if exporter.advice:
        context.log.warning(exporter.advice)
    return details


def _due_time(source: Source, due: str | None) -> datetime:
    """Returns the time that selects a report's period. The default is now."""
    if due is None or not isinstance(source, Export):
        return datetime.now(UTC)
    try:
        due_time = datetime.fromisoformat(due)
    except ValueError:
        raise OptionsError("due is not a time. Write it as 2025-03-01T06:00.") from None
    return due_time if due_time.tzinfo else due_time.replace(tzinfo=ZoneInfo(source.timezone))


def export_schedule(export: Export) -> dg.ScheduleDefinition:
    period_of(export)  # Raises for a wrong cron line.
    key, name = _asset_key(export, _default_format(export)), f"export_{export.name}"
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
        config = {"ops": {key.to_python_identifier(): {"config": {"due": due.isoformat()}}}}
        return dg.RunRequest(run_config=config, tags=period)

    try:
        return dg.ScheduleDefinition(
            name,
            job=job,
            cron_schedule=cron_line(export),
            execution_timezone=export.timezone,
            execution_fn=request,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise DeclarationError(
            f'Dagster cannot run the schedule of "{export.name}", "{export.schedule}". '
            'Write it with numbers, lists, ranges and steps, as in "0 6 * * 1-5".'
        ) from None
