"""Serves the steps of the import dialog, as HTML fragments that the page's script inserts."""

from pathlib import Path
from typing import Any

from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hery_pipelines.admin import api, uploads
from hery_pipelines.admin.option_hints import errors_by_option, likely_encodings
from hery_pipelines.admin.pending_uploads import StagedFile
from hery_pipelines.admin.view_models import ImportView, requested_import
from hery_pipelines.admin.web import SCOPE_PREFIX, Context, local_url, parse_form, render, route, with_prefix
from hery_pipelines.formats.base import file_too_large
from hery_pipelines.formats.registry import import_format_names, import_suffixes
from hery_pipelines.importing.parse.headers import HeaderRules
from hery_pipelines.importing.parse.sniff import inspect_file, with_column_choices
from hery_pipelines.importing.workspace import ImportFolder
from hery_pipelines.option_shapes import options_of
from hery_pipelines.options import ROW_OPTIONS, ImportOptions
from hery_pipelines.resource import Importable, Resource, fields_of, has_secrets
from hery_pipelines.runs.submit import NOT_INHERITED
from hery_pipelines.settings import load_settings

COLUMN_PREFIX = "column."
FIELD_PREFIX = "field."
LEAVE_OUT = "leave out"

_WITHOUT_CONTROL = (
    "dry_run",
    "scope",
    "amends",
    "column_map",
    "ignore_columns",
    "value_map",
    "constants",
    *ROW_OPTIONS,
)
CONTROLS = [each for each in options_of(ImportOptions) if each.name not in _WITHOUT_CONTROL]
_FORM_CONSTANTS = {"COLUMN_PREFIX": COLUMN_PREFIX, "FIELD_PREFIX": FIELD_PREFIX, "LEAVE_OUT": LEAVE_OUT}


def choose_file(ctx: Context) -> Response:
    principal, settings = ctx.principal, load_settings()
    declaration, amends = ctx.importable(), ctx.query("amends")
    amended = principal.entry(amends) if amends else None
    inherited = amended.request.options.model_dump(include=NOT_INHERITED, exclude_none=True) if amended else {}
    return render(
        ctx.request,
        "dialog.html",
        name=declaration.name,
        amended=amended,
        inherited={name: _control_text(value) for name, value in inherited.items()},
        scope=() if amended else principal.scope_to_choose(declaration),
        formats=import_format_names(),
        suffixes=import_suffixes(),
        max_bytes=settings.max_file_bytes,
        too_large=str(file_too_large(settings)),
    )


def columns(ctx: Context) -> Response:
    staged = ctx.staged()
    declaration, options = ctx.principal.importable(staged.resource), _form_options(ctx, staged)
    inspection, rules = inspect_file(declaration, staged.path, options), HeaderRules(declaration, options)
    questions = errors_by_option(inspection.errors)
    fields = fields_of(declaration).values()
    filled = {column.field for column in inspection.columns}
    values = {each.name: _control_text(getattr(options, each.name)) for each in CONTROLS}
    return render(
        ctx.request,
        "columns.html",
        staged=staged,
        inspection=inspection,
        fields=fields,
        missing=[each.heading for each in fields if each.heading not in filled and rules.requires(each.name)],
        absent=[each.heading for each in fields if each.heading not in filled and not rules.requires(each.name)],
        **_FORM_CONSTANTS,
        controls=CONTROLS,
        values=values,
        formats=import_format_names(),
        has_key=isinstance(declaration, Resource) and bool(declaration.key),
        amending=bool(options.amends),
        questions=questions,
        encodings=_encodings(declaration, staged.path) if "encoding" in questions else {},
    )


def _encodings(declaration: Resource | Importable, path: Path) -> dict[str, str]:
    """Returns the likely encodings, each with sample text, unless the file may hold secrets."""
    samples = likely_encodings(path)
    return dict.fromkeys(samples, "") if has_secrets(declaration) else samples


def start_preview(ctx: Context) -> Response:
    staged = ctx.staged()
    entry = uploads.preview(ctx.principal, staged, _form_options(ctx, staged))
    return _render_preview(ctx, ImportView(ctx.principal, entry))


def show_preview(ctx: Context) -> Response:
    return _render_preview(ctx, requested_import(ctx))


def _render_preview(ctx: Context, view: ImportView) -> Response:
    if not view.is_finished:
        return render(ctx.request, "preview.html", **view.progress_values())
    entry = view.entry
    values, encodings = view.result_values(ctx, f"/dialog/previews/{entry.id}"), {}
    if "encoding" in values["questions"]:  # The first bad byte may come after the rows that the last step read.
        encodings = _encodings(ctx.principal.importable(entry.resource), ImportFolder(entry.id).upload)
    return render(ctx.request, "preview.html", encodings=encodings, **values)


def import_button(ctx: Context) -> Response:
    entry = uploads.confirm(ctx.principal, ctx.path("id"), lambda staged: _form_options(ctx, staged))
    return JSONResponse({"address": local_url(ctx.request, f"/imports/{entry.id}")})


def _form_options(ctx: Context, staged: StagedFile) -> ImportOptions:
    """Returns the options that the dialog's form sent."""
    principal, form = ctx.principal, parse_form(ctx.body)
    given: dict[str, Any] = {"amends": form.get("amends") or None, "scope": with_prefix(form, SCOPE_PREFIX) or None}
    for control in CONTROLS:
        if (text := form.get(control.name, "")).strip():
            if control.shape == "list":
                given[control.name] = [each.strip() for each in text.split(",") if each.strip()]
            else:  # A sheet's name may well end in a space.
                given[control.name] = text if control.name == "sheet" else text.strip()
    options = uploads.with_defaults(principal, staged, uploads.parse_options(principal, staged, given))
    choices = {
        title: None if choice == LEAVE_OUT else choice.removeprefix(FIELD_PREFIX)
        for title, choice in with_prefix(form, COLUMN_PREFIX).items()
        if choice
    }
    return with_column_choices(principal.importable(staged.resource), options, choices)


def _control_text(value: object) -> str:
    """Returns an option's value as the text of its form control."""
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else "tab" if value == "\t" else str(value)


ROUTES = [
    route("GET", "/dialog/resources/{name}", choose_file),
    Route("/dialog/resources/{name}/uploads", api.upload, methods=["POST"], name="hery_dialog_upload"),
    route("POST", "/dialog/uploads/{id}/columns", columns),
    route("POST", "/dialog/uploads/{id}/preview", start_preview),
    route("GET", "/dialog/previews/{id}", show_preview),
    route("POST", "/dialog/uploads/{id}/confirm", import_button),
]
