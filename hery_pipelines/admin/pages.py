"""The pages: the resources, one resource's imports, and one import."""

from typing import Any

from starlette.responses import RedirectResponse, Response

from hery_pipelines.admin import actions, uploads, view_models
from hery_pipelines.admin.rendering import render
from hery_pipelines.admin.routing import Call, address, route
from hery_pipelines.admin.view_models import ImportView, offer, resource_views
from hery_pipelines.errors import UnknownImportError
from hery_pipelines.exporting.api import LARGE_SHEET_ROWS
from hery_pipelines.formats.registry import format_names
from hery_pipelines.formats.xlsx.limits import MAX_ROWS

RECENT = 3
HISTORY = 25


def _export_menu() -> dict[str, Any]:
    formats = [name for name in format_names() if name != "tsv"]
    return {"formats": formats, "large_rows": LARGE_SHEET_ROWS, "sheet_rows": MAX_ROWS}


def home(call: Call) -> Response:
    visitor = call.visitor
    uploads.tidy(visitor)
    shown = resource_views(visitor)
    recent = {
        each.name: [ImportView.of(visitor, entry) for entry in visitor.recent(each.importable, RECENT)]
        for each in shown
        if each.importable
    }
    return render(call.request, "home.html", offers=shown, recent=recent, menu=_export_menu())


def history(call: Call) -> Response:
    visitor, page = call.visitor, call.page_number()
    declaration = visitor.importable(call.path("name"))
    entries = visitor.recent(declaration, HISTORY + 1, (page - 1) * HISTORY)
    return render(
        call.request,
        "history.html",
        offer=offer(visitor, declaration.name, declaration, visitor.exports().get(declaration.name)),
        imports=[ImportView.of(visitor, entry) for entry in entries[:HISTORY]],
        page=page,
        has_older=len(entries) > HISTORY,
        menu=_export_menu(),
    )


def result(call: Call) -> Response:
    visitor = call.visitor
    standing = ImportView.of(visitor, visitor.entry(call.path("id")))
    if standing.entry.preview:
        raise UnknownImportError("This was a preview, which is shown only in its dialog.")
    values = view_models.action_values(visitor, standing)
    if standing.is_over:
        values |= view_models.result_values(call, standing, f"/imports/{standing.entry.id}")
    else:
        values |= view_models.progress_values(visitor, standing)
    return render(call.request, "import.html", **values)


def progress(call: Call) -> Response:
    """The part of a page that its script renews. It is empty once the import is over."""
    standing = ImportView.of(call.visitor, call.visitor.entry(call.path("id")))
    if standing.is_over:
        return Response(status_code=204)
    return render(call.request, "progress.html", **view_models.progress_values(call.visitor, standing))


def _back_to_result(call: Call) -> Response:
    return RedirectResponse(address(call.request, f"/imports/{call.path('id')}"), 303)


def press_cancel(call: Call) -> Response:
    actions.cancel(call.visitor, call.path("id"))
    return _back_to_result(call)


def press_resume(call: Call) -> Response:
    actions.resume(call.visitor, call.path("id"))
    return _back_to_result(call)


def press_undo(call: Call) -> Response:
    actions.undo(call.visitor, call.path("id"))
    return _back_to_result(call)


ROUTES = [
    route("GET", "/", home),
    route("GET", "/resources/{name}", history),
    route("GET", "/imports/{id}", result),
    route("GET", "/imports/{id}/progress", progress),
    route("POST", "/imports/{id}/cancel", press_cancel),
    route("POST", "/imports/{id}/resume", press_resume),
    route("POST", "/imports/{id}/undo", press_undo),
]
