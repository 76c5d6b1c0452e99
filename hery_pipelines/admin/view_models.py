"""What the pages and the JSON routes both tell of a resource and of an import."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from hery_pipelines.admin.access import Principal
from hery_pipelines.admin.option_hints import doubts_in
from hery_pipelines.admin.pagination import changes_of, errors_of
from hery_pipelines.admin.routing import Call, address
from hery_pipelines.database.existing_rows import count_rows
from hery_pipelines.database.scope import scope_values
from hery_pipelines.importing.workspace import ImportFolder
from hery_pipelines.ledger.entries import LedgerEntry, count_running, place_in_line, utc_now
from hery_pipelines.outcome import UNFINISHED, Outcome
from hery_pipelines.resource import Export, Exportable, Importable, Resource, has_secrets, mapping_of
from hery_pipelines.runs import control
from hery_pipelines.runs.api import outcome_of
from hery_pipelines.settings import load_settings
from hery_pipelines.undo.api import has_leftovers, undo_outcome


@dataclass(frozen=True)
class ResourceView:
    """A name, and what the visitor can do with it."""

    name: str
    importable: Resource | Importable | None
    exportable: Resource | Exportable | Export | None
    rows: int | None
    scope: tuple[str, ...]
    """The columns that the visitor must give a value for."""

    @property
    def is_table(self) -> bool:
        return isinstance(self.importable, Resource)

    @property
    def is_scheduled(self) -> bool:
        return isinstance(self.exportable, Export) and self.exportable.schedule is not None


def resource_views(visitor: Principal) -> list[ResourceView]:
    imports, exports = visitor.imports(), visitor.exports()
    return [offer(visitor, name, imports.get(name), exports.get(name)) for name in sorted({*imports, *exports})]


def offer(
    visitor: Principal,
    name: str,
    importable: Resource | Importable | None,
    exportable: Resource | Exportable | Export | None,
) -> ResourceView:
    rows, source = None, exportable.source if isinstance(exportable, Export) else exportable
    if isinstance(source, Resource):
        fixed = exportable.options.scope if isinstance(exportable, Export) and exportable.options else None
        given = fixed or visitor.scope_for(source)
        scope = scope_values(source, given, visitor.engine) if given else {}
        rows = count_rows(visitor.engine, mapping_of(source), scope)
    return ResourceView(name, importable, exportable, rows, visitor.scope_to_choose(importable))


@dataclass(frozen=True)
class ImportView:
    """An import as it is now."""

    entry: LedgerEntry
    outcome: Outcome
    place: int | None
    """In line, while it is queued."""
    files: dict[str, Path]
    """Those that the visitor may download."""

    @classmethod
    def of(cls, visitor: Principal, entry: LedgerEntry) -> Self:
        outcome = outcome_of(visitor.engine, entry)
        if outcome.status != entry.status:  # It was found abandoned, and has just been ended.
            entry = visitor.entry(entry.id)
        place = place_in_line(visitor.engine, entry) if outcome.status == "queued" else None
        return cls(entry, outcome, place, _files(visitor, entry, outcome))

    @property
    def is_over(self) -> bool:
        return self.outcome.status not in UNFINISHED


def _files(visitor: Principal, entry: LedgerEntry, outcome: Outcome) -> dict[str, Path]:
    recorded = {"errors": outcome.errors_file, "changes": outcome.changes_file, "rejected": outcome.rejected_file}
    recorded["conflicts"] = str(ImportFolder(entry.id).conflicts)
    # The rejected rows keep their secret cells, so they go back only to whoever sent them.
    if entry.request.requested_by != visitor.name and has_secrets(visitor.importable(entry.resource)):
        del recorded["rejected"]
    # By name, since the process that wrote them may see HERY_HOME at another path.
    paths = {kind: ImportFolder(entry.id).path / Path(path).name for kind, path in recorded.items() if path}
    return {kind: path for kind, path in paths.items() if path.exists()}


SHOWN_CAUSES = 5
UNATTENDED = timedelta(minutes=1)


def progress_values(visitor: Principal, standing: ImportView) -> dict[str, Any]:
    entry = standing.entry
    running = count_running(visitor.engine) if standing.place else 0
    unattended = standing.place == 1 and not running and utc_now() - entry.queued_at > UNATTENDED
    return {"it": standing, "running": running, "unattended": unattended, "run_url": _run_url(visitor, entry)}


def result_values(call: Call, standing: ImportView, path: str) -> dict[str, Any]:
    """`path` is where the links of the filters and the pagers lead."""
    outcome = standing.outcome
    chosen = {name: call.query(name) for name in ("column", "code", "page", "changes")}
    errors = errors_of(outcome)
    causes = [each for each in outcome.errors if each.row is None][:SHOWN_CAUSES]
    return {
        "it": standing,
        "is_table": isinstance(call.visitor.importable(outcome.resource), Resource),
        "causes": causes,
        "doubts": doubts_in([*causes, *errors.first_of_each_column("ambiguous_value")]),
        "errors": errors.page(call.page_number(), chosen["column"], chosen["code"]),
        "changes": changes_of(outcome).page(call.page_number("changes")),
        "chosen": chosen,
        "link": lambda **changed: address(call.request, path, **(chosen | changed)),
    }


def action_values(visitor: Principal, standing: ImportView) -> dict[str, Any]:
    entry, outcome = standing.entry, standing.outcome
    is_left_over = outcome.status == "undone" and has_leftovers(visitor.engine, entry.id)
    return {
        "can_amend": control.can_amend(entry, outcome),
        "can_resume": control.can_resume(visitor.engine, entry),
        "can_undo": control.can_undo(entry, outcome) or is_left_over,
        "run_url": _run_url(visitor, entry),
        "undo": undo_outcome(visitor.engine, entry.id) if standing.is_over else None,
    }


def _run_url(visitor: Principal, entry: LedgerEntry) -> str | None:
    """Not for somebody with a scope, since Dagster's UI shows the runs of every scope."""
    base = load_settings().dagster_url
    return f"{base.rstrip('/')}/runs/{entry.run_id}" if base and entry.run_id and visitor.scope is None else None
