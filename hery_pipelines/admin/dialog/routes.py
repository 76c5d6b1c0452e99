"""The dialog's routes. Each step takes the choices made since the last answer, and answers with HTML for the script."""

from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from hery_pipelines.admin import uploads
from hery_pipelines.admin.dialog.controls import GENERAL, to_text
from hery_pipelines.admin.dialog.draft import Draft
from hery_pipelines.admin.dialog.steps import columns_step, preview_step
from hery_pipelines.admin.pending_uploads import UnknownUploadError
from hery_pipelines.admin.view_models import ImportView, requested_import, stem_of
from hery_pipelines.admin.web import Context, local_url, render, route
from hery_pipelines.errors import OptionsError
from hery_pipelines.formats.base import file_too_large
from hery_pipelines.formats.registry import import_format_names, import_suffixes
from hery_pipelines.ledger.entries import LedgerEntry, find_entry
from hery_pipelines.options import ImportOptions
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs.choices import READING, Choices
from hery_pipelines.runs.submit import NOT_INHERITED
from hery_pipelines.settings import load_settings

STEPS = ("columns", "check", "preview", "confirm")
_CHOICES = TypeAdapter(list[tuple[list[Any], str | None]])


def choose_file(ctx: Context) -> Response:
    amended = ctx.principal.entry(amends) if (amends := ctx.query("amends")) else None
    return _frame(ctx, ctx.importable(), amended)


def _frame(ctx: Context, declaration: Resource | Importable, amended: LedgerEntry | None, upload: str = "") -> Response:
    settings = load_settings()
    options = amended.request.options if amended and not upload else ImportOptions()
    return render(
        ctx.request,
        "dialog/frame.html",
        name=declaration.name,
        upload=upload,
        amended=amended,
        carried={
            name: to_text(value) for name, value in options.model_dump(include=NOT_INHERITED, exclude_none=True).items()
        },
        scope=() if amended or upload else ctx.principal.scope_to_choose(declaration),
        formats=import_format_names(),
        suffixes=import_suffixes(),
        max_bytes=settings.max_file_bytes,
        too_large=str(file_too_large(settings)),
    )


def reopen(ctx: Context) -> Response:
    """Opens a refused file in the dialog, or else an import's rejected rows as its amendment."""
    view, principal = requested_import(ctx), ctx.principal
    entry, options = view.entry, view.entry.request.options
    is_refused = view.outcome.status == "refused"
    if (path := view.file_to_reopen) is None:
        raise HTTPException(409, "This import has no file for you to open, or it is no longer kept.")
    name, file_format = entry.request.file_name, options.format or "csv"
    if not is_refused:
        name, file_format = f"{stem_of(entry)}-rejected{path.suffix}", path.suffix[1:]
    draft = Draft(principal, uploads.stage_copy(principal, entry.resource, view.folder, path, name, file_format))
    draft.general |= options.model_dump(
        mode="json", include=set(GENERAL if is_refused else NOT_INHERITED), exclude_none=True
    )
    draft.general["amends"] = options.amends if is_refused else entry.id
    if principal.scope is None and options.scope:
        draft.general["scope"] = options.scope
    if is_refused:
        draft.sheet.choices = draft.sheet.choices.followed_by(_choices_in(draft, options))
        if options.value_map != draft.base.value_map:  # As edits, since some may be, and must not be remembered.
            draft.sheet.replacements = options.value_map or {}
        draft.sheet.edits, draft.sheet.skipped = options.cell_edits or {}, set(options.skip_rows or ())
    elif options.encoding and options.encoding != draft.base.encoding:
        draft.sheet.choices.reading["encoding"] = options.encoding
    draft.save()
    amended = principal.entry(draft.general["amends"]) if draft.general["amends"] else None
    return _frame(ctx, draft.declaration, amended, draft.staged.id)


def _choices_in(draft: Draft, options: ImportOptions) -> Choices:
    """Returns what an import's options have beyond those that the dialog begins with."""
    base = draft.base.model_dump()
    own = {name: value for name, value in options.model_dump(exclude_none=True).items() if value != base[name]}
    columns = dict.fromkeys(own.get("ignore_columns", ())) | own.get("column_map", {})
    reading = {name: own[name] for name in READING if name in own}
    return Choices(columns=columns, constants=own.get("constants", {}), reading=reading)


def take_step(ctx: Context) -> Response:
    if (step := ctx.path("step")) not in STEPS:
        raise HTTPException(404)
    try:
        choices = _CHOICES.validate_python(ctx.json().get("choices", []))
        with ctx.staged().locked() as staged:
            draft = Draft(ctx.principal, staged)
            for name, value in choices:
                draft.choose(name, value)
            if step != "preview" or staged.preview_id is None:
                draft.inspect()
            options = draft.options()
            draft.save()
        return JSONResponse(_answer(ctx, draft, options, step))
    except ValidationError:
        raise OptionsError("choices must be a list of names and texts.") from None
    except UnknownUploadError:  # It may have been confirmed, by a request whose answer was lost.
        if find_entry(ctx.principal.engine, ctx.path("id")) is None:
            raise
        return JSONResponse(_address(ctx, ctx.entry()))


def _answer(ctx: Context, draft: Draft, options: ImportOptions, step: str) -> dict[str, Any]:
    principal, staged = ctx.principal, draft.staged
    if step == "columns" or (step != "preview" and draft.sheet.inspection.errors):
        return {"step": "columns", "html": columns_step(ctx, draft), "blocked": step != "columns"}
    preview = find_entry(principal.engine, staged.preview_id or "")
    is_stale = preview is None or _dump(preview.request.options) != _dump(options)
    # What is imported is what was last shown. A sync has to show what it deletes.
    may_skip = bool(ctx.query("skip")) and options.mode != "sync"
    if step == "confirm" and preview and not is_stale and (preview.status == "completed" or may_skip):
        entry = uploads.confirm(principal, staged.id, lambda _: options)
        draft.remember(entry.id)
        return _address(ctx, entry)
    if preview is None or step == "check" or (step == "confirm" and is_stale):
        preview, is_stale = uploads.preview(principal, staged, options), False
    return {"step": "preview", "html": preview_step(ctx, draft, ImportView(principal, preview), is_stale)}


def _dump(options: ImportOptions) -> dict[str, Any]:
    return options.model_dump(mode="json", exclude={"dry_run"})


def _address(ctx: Context, entry: LedgerEntry) -> dict[str, Any]:
    return {"address": local_url(ctx.request, f"/imports/{entry.id}")}


ROUTES = [
    route("GET", "/dialog/resources/{name}", choose_file),
    route("POST", "/dialog/imports/{id}", reopen),
    route("POST", "/dialog/uploads/{id}/{step}", take_step),
]
