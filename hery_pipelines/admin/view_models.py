"""Describes resources and imports, for both the pages and the JSON routes."""

from datetime import timedelta
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from hery_pipelines.admin import labels
from hery_pipelines.admin.access import Principal
from hery_pipelines.admin.pagination import changes_of, errors_of
from hery_pipelines.admin.web import Context, local_url
from hery_pipelines.database.existing_rows import count_rows
from hery_pipelines.database.scope import scope_values
from hery_pipelines.exporting.editable import can_be_edited
from hery_pipelines.exporting.period import covers_period, period_of
from hery_pipelines.importing.preview_rows import ErrorFilter
from hery_pipelines.ledger.entries import LedgerEntry, amendments_of, count_running, queue_position, utc_now
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.slots import slot_kind
from hery_pipelines.outcome import UNFINISHED
from hery_pipelines.resource import Export, Exportable, Resource, has_secrets, mapping_of, source_of
from hery_pipelines.runs import control
from hery_pipelines.runs.api import outcome_of
from hery_pipelines.runs.runner import has_upload
from hery_pipelines.settings import load_settings
from hery_pipelines.undo.api import has_leftovers, undo_outcome
from hery_pipelines.undo.queue import BROKE_OFF, end_unless_running

SHOWN_CAUSES = 5
STALLED_AFTER = timedelta(minutes=1)


class ResourceView:
    """What a user can import and export under one name."""

    def __init__(self, principal: Principal, name: str) -> None:
        self.name = name
        self.importable = principal.find_importable(name)
        self.exportable = principal.find_exportable(name)
        self.is_table = isinstance(self.exportable, Resource)
        self.is_editable = isinstance(self.exportable, Resource) and can_be_edited(self.exportable)
        export = self.exportable if isinstance(self.exportable, Export) else None
        self.period = period_of(export) if export and covers_period(export) else None
        self.is_scheduled = export is not None and export.schedule is not None
        self.rows = _row_count(principal, self.exportable)
        self.scope = principal.scope_to_choose(self.importable or self.exportable)


def _row_count(principal: Principal, exportable: Resource | Exportable | Export | None) -> int | None:
    source = source_of(exportable)
    if not isinstance(source, Resource):
        return None
    fixed = exportable.options.scope if isinstance(exportable, Export) and exportable.options else None
    given = fixed or principal.scope_for(source)
    scope = scope_values(source, given, principal.engine) if given else {}
    return count_rows(principal.engine, mapping_of(source), scope)


def resource_views(principal: Principal) -> list[ResourceView]:
    views = (ResourceView(principal, name) for name in principal.deployment.registry.names)
    return [view for view in views if view.importable is not None or view.exportable is not None]


class ImportView:
    """The current state of an import, as one user may see it."""

    def __init__(self, principal: Principal, entry: LedgerEntry) -> None:
        self._principal, self._engine = principal, principal.engine
        self.outcome = outcome_of(self._engine, entry)
        # The statuses differ if `outcome_of` found the import abandoned, and has just ended it.
        self.entry = entry if self.outcome.status == entry.status else principal.entry(entry.id)
        if self.entry.undo_status in ("waiting", "running") and end_unless_running(self._engine, self.entry, BROKE_OFF):
            self.entry = principal.entry(entry.id)
        self.is_being_undone = self.entry.undo_status is not None
        self.is_finished = self.outcome.status not in UNFINISHED
        self.queue_position = queue_position(self._engine, self.entry) if self.outcome.status == "queued" else None
        self.folder = ImportFolder(self.entry.id)

    @property
    def _may_see_cells(self) -> bool:
        """The file and its rejected rows keep their secret cells, so they go back only to whoever sent them."""
        is_sender = self.entry.request.requested_by == self._principal.name
        return is_sender or not has_secrets(self._principal.importable(self.entry.resource))

    @property
    def file_to_reopen(self) -> Path | None:
        """The file that the dialog can open: one that was refused, or else the rejected rows."""
        if self.outcome.status != "refused":
            return self.files.get("rejected") if control.can_amend(self.entry, self.outcome) else None
        is_kept = has_upload(self.entry.id) and not (self.entry.request.too_large or self.entry.preview)
        return self.folder.upload if is_kept and self._may_see_cells else None

    @cached_property
    def files(self) -> dict[str, Path]:
        """The files that the user may download, by kind. Fetch one before reading it."""
        outcome, folder = self.outcome, self.folder
        recorded = {"errors": outcome.errors_file, "changes": outcome.changes_file, "rejected": outcome.rejected_file}
        recorded["conflicts"] = str(folder.conflicts)
        if not self._may_see_cells:
            del recorded["rejected"]
        paths = {kind: folder.report(path) for kind, path in recorded.items() if path and self.is_finished}
        return {kind: path for kind, path in paths.items() if folder.has(path)}

    def progress_values(self) -> dict[str, Any]:
        """Returns the template values for an unfinished import."""
        kind = slot_kind(self.outcome.dry_run)
        running = count_running(self._engine, kind) if self.queue_position or self.is_being_undone else 0
        stalled = self.queue_position == 1 and not running and utc_now() - self.entry.queued_at > STALLED_AFTER
        return {"view": self, "running": running, "stalled": stalled, "run_url": self._run_url()}

    def result_values(self, ctx: Context, path: str) -> dict[str, Any]:
        """Returns the template values for a finished import. The filters and the pagers link to `path`."""
        chosen = {name: ctx.query(name) for name in ("column", "code", "search", "page", "changes", "new")}
        causes = [each for each in self.outcome.errors if each.row is None][:SHOWN_CAUSES]
        return {
            "view": self,
            "is_table": isinstance(self._principal.importable(self.outcome.resource), Resource),
            "titles": labels.titles(self._principal.importable(self.outcome.resource)),
            "causes": causes,
            "errors": errors_of(self.outcome).page(ctx.page_number(), *error_filter(ctx)),
            "changes": changes_of(self.outcome).page(ctx.page_number("changes")),
            "chosen": chosen,
            "link": lambda **changed: local_url(ctx.request, path, **(chosen | changed)),
        }

    def action_values(self) -> dict[str, Any]:
        """Returns the template values for the buttons of the import's page."""
        is_partly_undone = self.outcome.status == "undone" and has_leftovers(self._engine, self.entry.id)
        return {
            "can_amend": control.can_amend(self.entry, self.outcome),
            "can_resume": control.can_resume(self._engine, self.entry),
            "can_undo": control.can_undo(self.entry, self.outcome) or is_partly_undone,
            "amendments": [
                each for each in amendments_of(self._engine, self.entry.id) if not each.request.options.dry_run
            ],
            "run_url": self._run_url(),
            "undo": undo_outcome(self._engine, self.entry.id) if self.is_finished else None,
        }

    def _run_url(self) -> str | None:
        """Returns the link to the Dagster run. A user with a scope gets none, since that UI shows every scope."""
        base, run_id = load_settings().dagster_url, self.entry.run_id
        return f"{base.rstrip('/')}/runs/{run_id}" if base and run_id and self._principal.scope is None else None


def error_filter(ctx: Context) -> ErrorFilter:
    return ErrorFilter(ctx.query("column"), ctx.query("code"), (ctx.query("search") or "").strip() or None)


def stem_of(entry: LedgerEntry) -> str:
    return PurePath(entry.request.file_name or entry.resource).stem.removesuffix("-rejected")[:100]


def requested_import(ctx: Context) -> ImportView:
    return ImportView(ctx.principal, ctx.entry())
