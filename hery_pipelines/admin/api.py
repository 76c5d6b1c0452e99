"""The JSON routes. Their paths and shapes are public, and docs/admin.md lists them."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hery_pipelines.admin import actions, uploads
from hery_pipelines.admin.pagination import PAGE_SIZE, Page, changes_of, errors_of
from hery_pipelines.admin.pending_uploads import StagedFile
from hery_pipelines.admin.view_models import ImportView, ResourceView, requested_import, resource_views
from hery_pipelines.admin.web import PRINCIPAL, Context, local_url, route
from hery_pipelines.importing.parse.headers import HeaderRules
from hery_pipelines.importing.parse.sniff import inspect_file
from hery_pipelines.ledger.entries import LedgerEntry
from hery_pipelines.options import ImportOptions
from hery_pipelines.resource import fields_of, own_options


def list_resources(ctx: Context) -> Response:
    return JSONResponse({"resources": [_resource_json(each) for each in resource_views(ctx.principal)]})


def _resource_json(view: ResourceView) -> dict[str, Any]:
    fields = []
    if declaration := view.importable:
        rules = HeaderRules(declaration, own_options(declaration))
        fields = [
            {"name": each.heading, "required": rules.requires(each.name), "description": each.description}
            for each in fields_of(declaration).values()
        ]
    capabilities = {"importable": view.importable is not None, "exportable": view.exportable is not None}
    return {"name": view.name, **capabilities, "rows": view.rows, "scope": view.scope, "fields": fields}


def list_imports(ctx: Context) -> Response:
    declaration = ctx.importable()
    entries = ctx.principal.recent(declaration, PAGE_SIZE, (ctx.page_number() - 1) * PAGE_SIZE)
    return JSONResponse({"imports": [_import_json(ctx, each, without={"errors", "changes"}) for each in entries]})


def _import_json(ctx: Context, entry: LedgerEntry, without: set[str] | None = None) -> dict[str, Any]:
    view = ImportView(ctx.principal, entry)
    document = view.outcome.model_dump(mode="json", exclude=without)
    for kind in ("errors", "changes", "rejected"):  # Links replace the paths on the server.
        link = local_url(ctx.request, f"/api/imports/{entry.id}/files/{kind}")
        document[f"{kind}_file"] = link if kind in view.files else None
    created_at = f"{entry.created_at:%Y-%m-%dT%H:%M:%SZ}"
    return document | {"file_name": entry.request.file_name, "created_at": created_at, "place": view.queue_position}


async def upload(request: Request) -> Response:
    staged = await uploads.receive(request, request.scope[PRINCIPAL], request.path_params["name"])
    return JSONResponse(staged.model_dump(include={"id", "resource", "file_name", "format"}), 201)


def discard(ctx: Context) -> Response:
    uploads.discard(ctx.staged(), ctx.principal.engine)
    return Response(status_code=204)


def _options(ctx: Context, staged: StagedFile) -> ImportOptions:
    return uploads.parse_options(ctx.principal, staged, ctx.json())


def inspect(ctx: Context) -> Response:
    staged = ctx.staged()
    options = uploads.with_defaults(ctx.principal, staged, _options(ctx, staged))
    return JSONResponse(inspect_file(ctx.principal.importable(staged.resource), staged.path, options).model_dump())


def preview(ctx: Context) -> Response:
    staged = ctx.staged()
    return JSONResponse(_import_json(ctx, uploads.preview(ctx.principal, staged, _options(ctx, staged))), 202)


def confirm(ctx: Context) -> Response:
    entry = uploads.confirm(ctx.principal, ctx.path("id"), partial(_options, ctx))
    return JSONResponse(_import_json(ctx, entry), 202)


def get_import(ctx: Context) -> Response:
    return JSONResponse(_import_json(ctx, ctx.entry()))


def list_errors(ctx: Context) -> Response:
    page = errors_of(requested_import(ctx).outcome).page(ctx.page_number(), ctx.query("column"), ctx.query("code"))
    return JSONResponse(_page_json("errors", page) | {"columns": page.columns, "codes": page.kinds})


def list_changes(ctx: Context) -> Response:
    return JSONResponse(_page_json("changes", changes_of(requested_import(ctx).outcome).page(ctx.page_number())))


def _page_json(name: str, page: Page[Any]) -> dict[str, Any]:
    lines = [line.model_dump() for line in page.lines]
    return {name: lines, "page": page.number, "pages": page.pages, "total": page.total}


def cancel(ctx: Context) -> Response:
    actions.cancel(ctx)
    return get_import(ctx)


def resume(ctx: Context) -> Response:
    actions.resume(ctx)
    return get_import(ctx)


def undo(ctx: Context) -> Response:
    outcome = actions.undo(ctx)
    link = outcome.conflicts_file and local_url(ctx.request, f"/api/imports/{outcome.id}/files/conflicts")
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
