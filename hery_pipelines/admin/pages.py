"""The pages: the resources, one resource's imports, and one import."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response
from starlette.routing import Route

from hery_pipelines.admin import actions, uploads
from hery_pipelines.admin.view_models import ImportView, ResourceView, requested_import, resource_views
from hery_pipelines.admin.web import Context, render, route
from hery_pipelines.errors import UnknownImportError
from hery_pipelines.exporting.api import LARGE_SHEET_ROWS
from hery_pipelines.formats.registry import format_names
from hery_pipelines.formats.sheet_limits import MAX_ROWS

RECENT_IMPORTS = 3
HISTORY_PAGE_SIZE = 25


def _export_menu() -> dict[str, Any]:
    formats = [name for name in format_names() if name != "tsv"]
    return {"formats": formats, "large_rows": LARGE_SHEET_ROWS, "sheet_rows": MAX_ROWS}


def home(ctx: Context) -> Response:
    principal = ctx.principal
    uploads.clean_up(principal)
    resources = resource_views(principal)
    recent = {
        each.name: [ImportView(principal, entry) for entry in principal.recent(each.importable, RECENT_IMPORTS)]
        for each in resources
        if each.importable
    }
    return render(ctx.request, "home.html", resources=resources, recent=recent, menu=_export_menu())


def history(ctx: Context) -> Response:
    principal, page = ctx.principal, ctx.page_number()
    declaration = ctx.importable()
    entries = principal.recent(declaration, HISTORY_PAGE_SIZE + 1, (page - 1) * HISTORY_PAGE_SIZE)
    return render(
        ctx.request,
        "history.html",
        resource=ResourceView(principal, declaration.name),
        imports=[ImportView(principal, entry) for entry in entries[:HISTORY_PAGE_SIZE]],
        page=page,
        has_older=len(entries) > HISTORY_PAGE_SIZE,
        menu=_export_menu(),
    )


def result(ctx: Context) -> Response:
    view = requested_import(ctx)
    if view.entry.preview:
        raise UnknownImportError("This was a preview, which is shown only in its dialog.")
    values = view.action_values() | view.progress_values()
    if view.is_finished:
        values |= view.result_values(ctx, f"/imports/{view.entry.id}")
    return render(ctx.request, "import.html", **values)


def progress(ctx: Context) -> Response:
    """Returns the fragment that the page's script polls. It is empty once the import, or its undo, has finished."""
    view = requested_import(ctx)
    if view.is_finished and not view.is_being_undone:
        return Response(status_code=204)
    template = "undo_progress.html" if view.is_being_undone else "progress.html"
    return render(ctx.request, template, **view.progress_values())


def _button(name: str, action: Callable[[Context], None]) -> Route:
    def press(ctx: Context) -> Response:
        action(ctx)
        return Response(status_code=204)

    return route("POST", f"/imports/{{id}}/{name}", press)


ROUTES = [
    route("GET", "/", home),
    route("GET", "/resources/{name}", history),
    route("GET", "/imports/{id}", result),
    route("GET", "/imports/{id}/progress", progress),
    _button("cancel", actions.cancel),
    _button("resume", actions.resume),
    _button("undo", actions.start_undo),
]
