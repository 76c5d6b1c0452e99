"""The JSON routes. Their paths and shapes are public, and docs/admin.md lists them."""

from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hery_pipelines.admin import actions, previews, uploads
from hery_pipelines.admin.pagination import PAGE_SIZE, Page, changes_of, errors_of
from hery_pipelines.admin.routing import VISITOR, Call, address, route
from hery_pipelines.admin.view_models import ImportView, ResourceView, resource_views
from hery_pipelines.importing.parse.headers import header_rules
from hery_pipelines.ledger.entries import LedgerEntry
from hery_pipelines.resource import fields_of, own_options


def list_resources(call: Call) -> Response:
    return JSONResponse({"resources": [_resource(each) for each in resource_views(call.visitor)]})


def _resource(offer: ResourceView) -> dict[str, Any]:
    fields = []
    if declaration := offer.importable:
        rules = header_rules(declaration, own_options(declaration))
        fields = [
            {"name": each.heading, "required": rules.requires(each.name), "description": each.description}
            for each in fields_of(declaration).values()
        ]
    abilities = {"importable": offer.importable is not None, "exportable": offer.exportable is not None}
    return {"name": offer.name, **abilities, "rows": offer.rows, "scope": offer.scope, "fields": fields}


def list_imports(call: Call) -> Response:
    declaration = call.visitor.importable(call.path("name"))
    entries = call.visitor.recent(declaration, PAGE_SIZE, (call.page_number() - 1) * PAGE_SIZE)
    return JSONResponse({"imports": [_import(call, each, without={"errors", "changes"}) for each in entries]})


def _import(call: Call, entry: LedgerEntry, without: set[str] | None = None) -> dict[str, Any]:
    standing = ImportView.of(call.visitor, entry)
    document = standing.outcome.model_dump(mode="json", exclude=without)
    for kind in ("errors", "changes", "rejected"):  # Where to fetch them, in place of the server's own paths.
        link = address(call.request, f"/api/imports/{entry.id}/files/{kind}")
        document[f"{kind}_file"] = link if kind in standing.files else None
    created_at = f"{entry.created_at:%Y-%m-%dT%H:%M:%SZ}"
    return document | {"file_name": entry.request.file_name, "created_at": created_at, "place": standing.place}


async def upload(request: Request) -> Response:
    staged = await uploads.receive(request, request.scope[VISITOR], request.path_params["name"])
    return JSONResponse(staged.model_dump(include={"id", "resource", "file_name", "format"}), 201)


def discard(call: Call) -> Response:
    previews.discard(call.visitor.staged(call.path("id")), call.visitor.engine)
    return Response(status_code=204)


def inspect(call: Call) -> Response:
    staged = call.visitor.staged(call.path("id"))
    options = uploads.permitted(call.visitor, staged, call.json())
    return JSONResponse(uploads.inspect(call.visitor, staged, options).model_dump())


def preview(call: Call) -> Response:
    staged = call.visitor.staged(call.path("id"))
    options = uploads.permitted(call.visitor, staged, call.json())
    return JSONResponse(_import(call, uploads.preview(call.visitor, staged, options)), 202)


def confirm(call: Call) -> Response:
    visitor = call.visitor
    entry = uploads.confirm(visitor, call.path("id"), lambda staged: uploads.permitted(visitor, staged, call.json()))
    return JSONResponse(_import(call, entry), 202)


def get_import(call: Call) -> Response:
    return JSONResponse(_import(call, call.visitor.entry(call.path("id"))))


def list_errors(call: Call) -> Response:
    outcome = ImportView.of(call.visitor, call.visitor.entry(call.path("id"))).outcome
    page = errors_of(outcome).page(call.page_number(), call.query("column"), call.query("code"))
    return JSONResponse(_page("errors", page) | {"columns": page.columns, "codes": page.kinds})


def list_changes(call: Call) -> Response:
    outcome = ImportView.of(call.visitor, call.visitor.entry(call.path("id"))).outcome
    return JSONResponse(_page("changes", changes_of(outcome).page(call.page_number())))


def _page(name: str, page: Page[Any]) -> dict[str, Any]:
    return {
        name: [line.model_dump() for line in page.lines],
        "page": page.number,
        "pages": page.pages,
        "total": page.total,
    }


def cancel(call: Call) -> Response:
    actions.cancel(call.visitor, call.path("id"))
    return get_import(call)


def resume(call: Call) -> Response:
    actions.resume(call.visitor, call.path("id"))
    return get_import(call)


def undo(call: Call) -> Response:
    outcome = actions.undo(call.visitor, call.path("id"))
    link = outcome.conflicts_file and address(call.request, f"/api/imports/{outcome.id}/files/conflicts")
    return JSONResponse(outcome.model_dump() | {"conflicts_file": link})


ROUTES = [
    route("GET", "/api/resources", list_resources),
    route("GET", "/api/resources/{name}/imports", list_imports),
    Route("/api/resources/{name}/uploads", upload, methods=["POST"], name="hery_upload"),
    route("DELETE", "/api/uploads/{id}", discard),
    route("POST", "/api/uploads/{id}/inspect", inspect),
    route("POST", "/api/uploads/{id}/preview", preview),
    route("POST", "/api/uploads/{id}/confirm", confirm),
    route("GET", "/api/imports/{id}", get_import),
    route("GET", "/api/imports/{id}/errors", list_errors),
    route("GET", "/api/imports/{id}/changes", list_changes),
    route("POST", "/api/imports/{id}/cancel", cancel),
    route("POST", "/api/imports/{id}/resume", resume),
    route("POST", "/api/imports/{id}/undo", undo),
]
