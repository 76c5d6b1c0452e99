"""Renders the dialog's steps Columns and Preview."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from hery_pipelines.admin import labels
from hery_pipelines.admin.dialog import summary
from hery_pipelines.admin.dialog.controls import CONTROLS, to_text
from hery_pipelines.admin.dialog.draft import FIELD_PREFIX, LEAVE_OUT, Draft, SheetDraft
from hery_pipelines.admin.dialog.encodings import likely_encodings
from hery_pipelines.admin.dialog.fixes import fixes_for
from hery_pipelines.admin.view_models import ImportView, error_filter
from hery_pipelines.admin.web import SCOPE_PREFIX, Context, render_text
from hery_pipelines.formats.base import FileRefusal
from hery_pipelines.formats.containers import unpacked
from hery_pipelines.formats.registry import import_format_names
from hery_pipelines.importing.parse.headers import EVERY_UNKNOWN, HeaderRules
from hery_pipelines.importing.preview_rows import PreviewRows, RowPage
from hery_pipelines.importing.resolve.unmatched import MAX_UNMATCHED
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import RowError
from hery_pipelines.resource import Resource, fields_of, has_secrets


def _common(draft: Draft) -> dict[str, Any]:
    sheet = draft.sheet
    has_work = sheet.has_edits or any(sheet.choices.values.values())
    fields = {each.heading: each for each in fields_of(draft.declaration).values()}
    return {
        "draft": draft,
        "sheet": sheet,
        "fields": fields,
        "titles": labels.titles(draft.declaration) | {EVERY_UNKNOWN: summary.EXTRA_CELLS},
        "has_work": has_work,
    }


def _encodings(draft: Draft, errors: Iterable[RowError]) -> dict[str, str]:
    """Returns the encodings to offer, if the file needs one or has been given one. A secret is no sample."""
    if not ("encoding" in draft.sheet.choices.reading or any(each.option == "encoding" for each in errors)):
        return {}
    with suppress(FileRefusal), unpacked(draft.staged.path, draft.base) as file:
        samples = likely_encodings(file)
        return dict.fromkeys(samples, "") if has_secrets(draft.declaration) else samples
    return {}


def columns_step(ctx: Context, draft: Draft) -> str:
    declaration, options, inspection = draft.declaration, draft.options(), draft.sheet.inspection
    rules, memory = HeaderRules(declaration, options), draft.memory
    filled = {each.field for each in inspection.columns}
    headings = {each.heading for each in rules.fields.values()}
    absent = [each for each in rules.fields.values() if each.heading not in filled]
    missing = {each.column for each in inspection.errors if each.code == "missing_column"}
    undecided = [each for each in inspection.columns if not (each.field or each.ignored)]
    earlier = {each.name: memory.field_of(each.header) for each in undecided if each.header}
    return render_text(
        ctx.request,
        "dialog/columns.html",
        **_common(draft),
        inspection=inspection,
        undecided=undecided,
        suggested={name: field for name, field in earlier.items() if field in headings},
        repeated={each.column for each in inspection.errors if each.code == "duplicate_column"},
        absent=[each for each in absent if each.heading not in missing and each.name not in rules.constants],
        needed=[each for each in absent if each.heading in missing or each.name in rules.constants],
        missing=missing,
        constants=rules.constants,
        controls=CONTROLS,
        values={name: to_text(getattr(options, name)) for name in CONTROLS},
        inherited=summary.inherited_locale(ctx.principal.entry(options.amends) if options.amends else None),
        remembered=[
            each
            for each in summary.chosen_settings(draft)
            if each.source == "Remembered" and each.choice[0] != "column"
        ],
        formats=import_format_names(),
        has_key=isinstance(declaration, Resource) and bool(declaration.key),
        amending=bool(options.amends),
        encodings=_encodings(draft, inspection.errors),
        FIELD_PREFIX=FIELD_PREFIX,
        LEAVE_OUT=LEAVE_OUT,
    )


def preview_step(ctx: Context, draft: Draft, view: ImportView, is_stale: bool) -> str:
    if not view.is_finished:
        return render_text(ctx.request, "dialog/preview.html", **_common(draft), **view.progress_values())
    values = view.result_values(ctx, "/") | _common(draft)
    options = view.entry.request.options
    with PreviewRows.open(view.folder.fetch(view.folder.preview_rows)) as rows:
        causes, rejected = rows.causes(), rows.rejected(ctx.page_number(), error_filter(ctx))
        values |= {
            "groups": [(each, fixes_for(each.first, options, partial(rows.rows_with, each.first))) for each in causes],
            "rejected": rejected,
            "alike": _alike(rows, rejected, draft.sheet),
            "new": rows.new(ctx.page_number("new")),
        }
    edits = list(summary.edits(draft))
    return render_text(
        ctx.request,
        "dialog/preview.html",
        **values,
        is_stale=is_stale,
        EVERY_UNKNOWN=EVERY_UNKNOWN,
        MAX_UNMATCHED=MAX_UNMATCHED,
        scope_query={
            SCOPE_PREFIX + name: each for name, each in (options.scope or {}).items() if ctx.principal.scope is None
        },
        file_fixes=[fix for each in values["causes"] for fix in fixes_for(each, options)],
        grid_columns=_grid_columns(draft, rejected),
        new_columns=[name for name in values["fields"] if any(row.cells.get(name) for row in values["new"].rows)],
        settings=[*summary.other_settings(draft, view.entry), *summary.chosen_settings(draft)],
        edits=edits[: summary.MAX_LISTED_EDITS],
        edit_count=len(edits),
        encodings=_encodings(draft, values["causes"]),
    )


def _grid_columns(draft: Draft, page: RowPage) -> list[str]:
    """Returns the headings of a page's cells: the key's, then those with an error, and then the others."""
    rules = HeaderRules(draft.declaration, ImportOptions())
    key = [rules.fields[name].heading for name in rules.key]
    faulty = [error.column for row in page.rows for error in row.errors]
    present = dict.fromkeys(name for row in page.rows for name in row.cells)
    return sorted(present, key=lambda name: (name not in key, name not in faulty))


def _alike(rows: PreviewRows, page: RowPage, sheet: SheetDraft) -> dict[tuple[int, str | None], int]:
    """Counts, for each edited cell whose text alone is at fault, the rows that have the same error."""
    return {
        (row.sheet_row, error.column): len(rows.rows_with(error, same_value=True))
        for row in page.rows
        for error in row.errors
        if error.column in sheet.edits.get(row.sheet_row, ())
        and error.code not in ("duplicate_key", "conflict", "already_exists", "constraint")
        and row.cells.get(error.column or "") == (error.value or "")
    }
