"""Exports as assets."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg

from hery_pipelines.errors import HeryError, OptionsError
from hery_pipelines.exporting.api import Exporter
from hery_pipelines.exporting.notify import ExportEvent
from hery_pipelines.exporting.period import covers_period, period_of, wait_for_period
from hery_pipelines.exporting.scheduled import save_dated
from hery_pipelines.formats.registry import choose_format, default_format
from hery_pipelines.options import ExportOptions
from hery_pipelines.orchestration.assets.schedules import export_schedule, period_partitions
from hery_pipelines.orchestration.assets.tables import TableAssets
from hery_pipelines.orchestration.config import config_fields
from hery_pipelines.orchestration.dagster_internals import DagsterExecutionInterruptedError
from hery_pipelines.orchestration.resources import DATABASE, engine_for
from hery_pipelines.registry import Registry
from hery_pipelines.resource import Export, Exportable, Resource, source_of
from hery_pipelines.runs.runner import ABANDONED
from hery_pipelines.webhook import event_id

Source = Resource | Exportable | Export

PERIODS = "periods"
_CONFIG = {name: field for name, field in config_fields(ExportOptions).items() if name != "format"}
_DUE = dg.Field(
    str,
    is_required=False,
    description="A time, such as 2025-03-01T06:00. The period is the last that ended by then. Default: now.",
)


def _default_format(source: Source) -> str:
    stated = source.options.format if isinstance(source, Export) and source.options else None
    return choose_format(stated, None).name


class ExportAssets:
    """The assets of one export: one for each format, and for an export of a period one with a partition for each."""

    def __init__(self, source: Source, registry: Registry, tables: TableAssets) -> None:
        self._source, self._registry, self._format = source, registry, _default_format(source)
        self._periods: dg.TimeWindowPartitionsDefinition | None = None
        if isinstance(source, Export):
            period_of(source)  # Raises for a wrong cron line.
            self._periods = period_partitions(source) if covers_period(source) else None

        def spec(name: str, what: str, **more: Any) -> dg.AssetSpec:
            deps = tables.keys_read_by(source_of(source))
            description = f"{source.name} as {what}."
            key, kinds = ["exports", source.name, name], {self._format if name == PERIODS else name}
            return tables.translate(
                dg.AssetSpec(key, deps=deps, group_name="exports", description=description, kinds=kinds, **more)
            )

        formats = dict.fromkeys(["csv", "xlsx", default_format().name, self._format])
        self._specs = {name: spec(name, f"a dated {name.upper()} file") for name in formats}
        if self._periods:
            self._specs[PERIODS] = spec(PERIODS, "a file for each period", partitions_def=self._periods)

    def assets(self) -> list[dg.AssetsDefinition]:
        return list(map(self._asset, self._specs))

    def schedule(self) -> dg.ScheduleDefinition | None:
        if isinstance(self._source, Export) and self._source.schedule:
            return export_schedule(self._source, self._specs[self._format].key, self._op_name(self._format))
        return None

    def _op_name(self, name: str) -> str:
        return dg.AssetKey(["exports", self._source.name, name]).to_python_identifier()

    def _asset(self, name: str) -> dg.AssetsDefinition:
        @dg.multi_asset(
            name=self._op_name(name),
            specs=[self._specs[name]],
            config_schema=_CONFIG | ({"due": _DUE} if isinstance(self._source, Export) and name != PERIODS else {}),
            required_resource_keys={DATABASE},
        )
        def export(context: dg.AssetExecutionContext) -> dg.MaterializeResult:  # type: ignore[type-arg]
            format_name = self._format if name == PERIODS else name
            with _notifying(context, self._source.name, format_name) as details:
                details |= self._write(context, format_name, is_partition=name == PERIODS and context.has_partition_key)
            standard = {"dagster/row_count": details["rows"], "dagster/uri": details["path"]}
            metadata = details | standard | {"path": dg.MetadataValue.path(details["path"])}
            if self._periods and name == self._format:  # So that a backfill of the missing periods leaves this one out.
                start = datetime.fromisoformat(details["period_start"])
                key = self._periods.get_partition_key_for_timestamp(start.timestamp())
                context.log_event(dg.AssetMaterialization(self._specs[PERIODS].key, metadata=metadata, partition=key))
            return dg.MaterializeResult(metadata=metadata)

        return export

    def _write(self, context: dg.AssetExecutionContext, format_name: str, is_partition: bool) -> dict[str, Any]:
        """Saves the export, and returns the details for its event and its metadata."""
        source, config = self._source, dict(context.op_execution_context.op_config)
        due_time = context.partition_time_window.end if is_partition else _due_time(source, config.pop("due", None))
        if isinstance(source, Export):
            wait_for_period(source, due_time)
        engine = engine_for(getattr(context.resources, DATABASE), self._registry)
        exporter = Exporter(source, engine, ExportOptions(**config, format=format_name), moment=due_time)
        zone = ZoneInfo(source.timezone) if isinstance(source, Export) else UTC
        details = save_dated(exporter, due_time.astimezone(zone), context.run.run_id[:8])
        if exporter.advice:
            context.log.warning(exporter.advice)
        return details


@contextmanager
def _notifying(context: dg.AssetExecutionContext, name: str, format_name: str) -> Iterator[dict[str, Any]]:
    """Sends `export.done` when the block ends. Yields the event's details for the block to fill in."""
    about = {"event": "export.done", "resource": name, "format": format_name, "run_id": context.run.run_id}
    message_id = event_id(context.run.run_id, context.op_execution_context.op.name, context.retry_number)
    event = ExportEvent(id=message_id, body=about | {"status": "failed", "error": ABANDONED})
    details: dict[str, Any] = {}
    with suppress(OSError):  # The export itself may not need the store.
        event.save()
    try:
        yield details
        event.body = about | {"status": "completed", **details}
    except (KeyboardInterrupt, DagsterExecutionInterruptedError):
        event.body = about | {"status": "cancelled"}
        raise
    except HeryError as error:
        event.body = about | {"status": "failed", "error": str(error)}
        raise dg.Failure(str(error)) from None
    except Exception as error:
        event.body = about | {"status": "failed", "error": type(error).__name__}
        raise
    finally:
        with suppress(OSError):
            event.save()
        if not event.deliver():
            context.log.warning("export.done could not be delivered. hery_recovery will try again.")


def _due_time(source: Source, due: str | None) -> datetime:
    """Returns the time that selects a report's period. The default is now."""
    if due is None or not isinstance(source, Export):
        return datetime.now(UTC)
    try:
        due_time = datetime.fromisoformat(due)
    except ValueError:
        raise OptionsError("due is not a time. Write it as 2025-03-01T06:00.") from None
    return due_time if due_time.tzinfo else due_time.replace(tzinfo=ZoneInfo(source.timezone))
