"""Each resource as the asset `tables/<name>`, with its checks and the events that an import gives it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import dagster as dg
import sqlalchemy as sa
from sqlalchemy.sql import visitors

from hery_pipelines.codecs.traits import type_name
from hery_pipelines.database.check import check_resource
from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.existing_rows import count_rows
from hery_pipelines.ledger import transitions
from hery_pipelines.ledger.entries import LedgerEntry, recent_entries
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.metadata import count_metadata, error_metadata, text_table
from hery_pipelines.orchestration.resources import DATABASE, engine_for
from hery_pipelines.outcome import Outcome
from hery_pipelines.registry import Registry
from hery_pipelines.resource import Resource, mapping_of

Translate = Callable[[dg.AssetSpec], dg.AssetSpec]
AssetEvent = dg.AssetMaterialization | dg.AssetCheckEvaluation
ROWS_ACCEPTED, MATCHES_DECLARATION = "rows_accepted", "matches_declaration"
RECENT_IMPORTS = 100
"""How far back `rows_accepted` looks for an import among dry runs and those that are still running."""


class TableAssets:
    def __init__(self, registry: Registry, translate: Translate) -> None:
        self._registry, self.translate = registry, translate
        self._resources = {each.name: each for each in registry.resources}
        self._specs: dict[str, dg.AssetSpec] = {}
        parents = {name: self._parents_of(each) for name, each in self._resources.items()}
        for name in _parents_first(parents):
            parent_keys = [self._specs[each].key for each in parents[name]]
            self._specs[name] = translate(_spec(self._resources[name], parent_keys))
        self._refused_drops = [translate(_REFUSED_DROPS)] if registry.imports else []
        self.specs = [*self._specs.values(), *self._refused_drops]

    def _names_on(self, tables: Iterable[object]) -> list[str]:
        wanted = set(tables)
        return [name for name, each in self._resources.items() if mapping_of(each).table in wanted]

    def _parents_of(self, resource: Resource) -> list[str]:
        mapping = mapping_of(resource)
        return self._names_on(set(mapping.referenced_tables) - set(mapping.model.tables))

    def keys_read_by(self, source: object) -> list[dg.AssetKey]:
        """Returns the assets that an export reads. A function does not show its tables until it is called."""
        if isinstance(source, Resource):
            is_registered = self._resources.get(source.name) is source
            names = [source.name] if is_registered else self._names_on(mapping_of(source).tables)
        else:
            names = self._names_on(visitors.iterate(source) if isinstance(source, sa.ClauseElement) else ())
        return [self._specs[name].key for name in names]

    def refused_drop(self, path: str, cause: str) -> dg.AssetObservation:
        return dg.AssetObservation(self._refused_drops[0].key, metadata={"file": path, "cause": cause})

    def events(self, engine: sa.Engine, entry: LedgerEntry) -> Iterator[AssetEvent]:
        """Yields what Dagster has yet to be told of an import that has ended, or of its undo."""
        resource, outcome = self._resources.get(entry.resource), entry.outcome
        if resource is None or outcome is None or entry.asset_due is None:
            return
        is_undo = entry.asset_due == "undo"
        metadata: dict[str, Any] = {
            "import_id": entry.id,
            "action": entry.asset_due,
            "file": entry.request.file_name or "",
        }
        if not is_undo:
            metadata |= count_metadata(outcome)
            if entry.run_id:
                metadata["run"] = dg.MetadataValue.dagster_run(entry.run_id)
        for name in self._names_on(_changed_tables(resource, outcome)):
            rows = count_rows(engine, mapping_of(self._resources[name]), {})
            yield dg.AssetMaterialization(self._specs[name].key, metadata=metadata | {"dagster/row_count": rows})
        if not is_undo:
            key = self._specs[resource.name].key
            for name, result in (
                (ROWS_ACCEPTED, _rows_accepted(outcome)),
                (MATCHES_DECLARATION, _matches(engine, resource)),
            ):
                yield dg.AssetCheckEvaluation(key, name, result.passed, result.metadata, severity=result.severity)

    def checks(self) -> list[dg.AssetChecksDefinition]:
        return [check for resource in self._resources.values() for check in self._checks(resource)]

    def _checks(self, resource: Resource) -> Iterator[dg.AssetChecksDefinition]:
        def declare(
            name: str, text: str, evaluate: Callable[[sa.Engine], dg.AssetCheckResult]
        ) -> dg.AssetChecksDefinition:
            @dg.asset_check(
                asset=self._specs[resource.name].key, name=name, description=text, required_resource_keys={DATABASE}
            )
            def check(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
                return evaluate(engine_for(getattr(context.resources, DATABASE), self._registry))

            return check

        yield declare(
            ROWS_ACCEPTED, "The latest import took every row of its file.", partial(_latest_import, resource=resource)
        )
        yield declare(MATCHES_DECLARATION, "`hery check` finds no error.", partial(_matches, resource=resource))


_REFUSED_DROPS = dg.AssetSpec(
    ["uploads", "refused"],
    group_name="uploads",
    description="Has an observation for each dropped file that could not become an import, with the cause.",
)


def _spec(resource: Resource, parents: list[dg.AssetKey]) -> dg.AssetSpec:
    table = mapping_of(resource).table
    columns = [
        dg.TableColumn(
            each.name, type_name(each), each.comment, dg.TableColumnConstraints(nullable=bool(each.nullable))
        )
        for each in table.columns
    ]
    return dg.AssetSpec(
        ["tables", resource.name],
        deps=parents,
        group_name="tables",
        kinds={"table"},
        description=f"The table that imports of {resource.name} write to.",
        metadata={"dagster/table_name": table.fullname, "dagster/column_schema": dg.TableSchema(columns)},
    )


def _parents_first(parents: dict[str, list[str]]) -> list[str]:
    """Orders the tables. Dagster allows no cycle, so one reference of each is removed from `parents`."""
    while True:
        try:
            return list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            parent, child = error.args[1][:2]
            parents[child].remove(parent)


def _changed_tables(resource: Resource, outcome: Outcome) -> Iterator[sa.Table]:
    mapping = mapping_of(resource)
    if outcome.created + outcome.updated + outcome.deleted:
        yield mapping.table
        if mapping.children:
            yield mapping.children.mapping.table
    for each in mapping.file_fields.values():
        if each.link and outcome.related_created.get(each.heading):
            yield each.link.model.table


def _rows_accepted(outcome: Outcome) -> dg.AssetCheckResult:
    metadata = {"import_id": outcome.id, "status": outcome.status} | count_metadata(outcome) | error_metadata(outcome)
    severity = dg.AssetCheckSeverity.WARN if outcome.status == "completed" else dg.AssetCheckSeverity.ERROR
    return dg.AssetCheckResult(passed=not outcome.error_count, metadata=metadata, severity=severity)


def _latest_import(engine: sa.Engine, resource: Resource) -> dg.AssetCheckResult:
    ensure_ledger(engine)
    outcomes = (each.outcome for each in recent_entries(engine, resource.name, RECENT_IMPORTS))
    latest = next((each for each in outcomes if each and not each.dry_run and each.status != "undone"), None)
    return _rows_accepted(latest) if latest else dg.AssetCheckResult(passed=True, metadata={"status": "no import"})


def _matches(engine: sa.Engine, resource: Resource) -> dg.AssetCheckResult:
    findings = with_retry(engine, lambda connection: check_resource(connection, resource))
    rows = [{"level": each.level, "message": each.message} for each in findings]
    passed = all(each.level != "error" for each in findings)
    return dg.AssetCheckResult(passed=passed, metadata={"findings": text_table(rows)} if rows else {})


def finish_reporting(instance: dg.DagsterInstance, engine: sa.Engine, entry: LedgerEntry) -> None:
    """Clears the tags of the runs that this import or undo has settled, and records that Dagster has been told."""
    tags.clear_attention(instance, entry.id, but_run=None if entry.status == "undone" else entry.run_id)
    if entry.status == "completed" and (amended := entry.request.options.amends):
        tags.clear_attention(instance, amended)
    transitions.mark_asset_reported(engine, entry)
