"""The JSON routes. Their paths and shapes are public, and docs/admin.md lists them."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hery_pipelines.admin import actions, uploads
from hery_pipelines.admin.pagination import PAGE_SIZE, Page, changes_of, errors_of
from hery_pipelines.admin.pending_uploads import StagedFile
from hery_pipelines.admin.view_models import ImportView, ResourceView, error_filter, requested_import, resource_views
from hery_pipelines.admin.web import PRINCIPAL, SCOPE_PREFIX, Context, local_url, route, with_prefix
from hery_pipelines.database.connection import transaction
from hery_pipelines.database.lookup_queries import names_containing
from hery_pipelines.database.scope import scope_values
from hery_pipelines.errors import OptionsError
from hery_pipelines.importing.parse.headers import HeaderRules
from hery_pipelines.importing.parse.sniff import inspect_file
from hery_pipelines.importing.preview_rows import PreviewRows
from hery_pipelines.ledger.entries import LedgerEntry
from hery_pipelines.messages import printable
from hery_pipelines.options import ImportOptions
from hery_pipelines.resource import fields_of, own_options
from hery_pipelines.runs.choices import Memory

MAX_NAMES = 20


def list_resources(ctx: Context) -> Response:
    return JSONResponse({"resources": [_resource_json(each) for each in resource_views(ctx.principal)]})


def _resource_json(view: ResourceView) -> dict[str, Any]:
    fields = []
    if declaration := view.importable:
        rules = HeaderRules(declaration, own_options(declaration))
        fields = [
            {
                "name": each.heading,
                "title": each.title,
                "required": rules.requires(each.name),
                "description": each.description,
            }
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
    document |= {"file_name": entry.request.file_name, "created_at": created_at, "place": view.queue_position}
    return document | {"amends": entry.request.options.amends, "undo_status": view.entry.undo_status}


async def upload(request: Request) -> Response:
    staged = await uploads.receive(request, request.scope[PRINCIPAL], request.path_params["name"])
    return JSONResponse(staged.model_dump(include={"id", "resource", "file_name", "format"}), 201)


def discard(ctx: Context) -> Response:
    with ctx.staged().locked() as staged:  # A step that is under way would write into the folder again.
        uploads.discard(staged, ctx.principal.engine)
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
    page = errors_of(requested_import(ctx).outcome).page(ctx.page_number(), *error_filter(ctx))
    return JSONResponse(_page_json("errors", page) | {"columns": page.columns, "codes": page.kinds})


def list_changes(ctx: Context) -> Response:
    return JSONResponse(_page_json("changes", changes_of(requested_import(ctx).outcome).page(ctx.page_number())))


def _page_json(name: str, page: Page[Any]) -> dict[str, Any]:
    lines = [line.model_dump() for line in page.lines]
    return {name: lines, "page": page.number, "pages": page.pages, "total": page.total}


def _preview_rows(ctx: Context) -> AbstractContextManager[PreviewRows]:
    if not ((view := requested_import(ctx)).entry.preview and view.is_finished):
        raise HTTPException(409, "Only a preview that has finished lists its rows.")
    return PreviewRows.open(view.folder.fetch(view.folder.preview_rows))


def list_rejected_rows(ctx: Context) -> Response:
    with _preview_rows(ctx) as rows:
        page = rows.rejected(ctx.page_number(), error_filter(ctx))
        return JSONResponse(page.model_dump() | {"causes": [each.model_dump() for each in rows.causes()]})


def list_new_rows(ctx: Context) -> Response:
    with _preview_rows(ctx) as rows:
        return JSONResponse(rows.new(ctx.page_number()).model_dump())


def _requested_scope(ctx: Context) -> dict[str, Any] | None:
    return ctx.principal.scope_for(ctx.importable(), with_prefix(ctx.request.query_params, SCOPE_PREFIX))


def list_names(ctx: Context) -> Response:
    """Searches the names that a cell of a lookup may give."""
    declaration, engine = ctx.importable(), ctx.principal.engine
    links = {each.heading: each.link for each in fields_of(declaration).values() if not each.secret}
    if (link := links.get(ctx.query("field") or "")) is None or link.exact:
        raise OptionsError("field must be a column that names related records.")
    scope = scope_values(declaration, _requested_scope(ctx), engine)
    with transaction(engine) as connection:
        return JSONResponse(
            {"names": names_containing(connection, link, scope, printable(ctx.query("search") or ""), MAX_NAMES)}
        )


def _memory(ctx: Context) -> Memory:
    return Memory(ctx.importable(), _requested_scope(ctx), ctx.principal.engine)


def list_remembered(ctx: Context) -> Response:
    return JSONResponse({"remembered": [{"id": each.key} | each.model_dump(mode="json") for each in _memory(ctx).all]})


def forget(ctx: Context) -> Response:
    _memory(ctx).forget(printable(ctx.path("key")))
    return Response(status_code=204)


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
    route("GET", "/api/resources/{name}/names", list_names),
    route("GET", "/api/resources/{name}/remembered", list_remembered),
    route("DELETE", "/api/resources/{name}/remembered/{key}", forget),
    Route("/api/resources/{name}/uploads", upload, methods=["POST"], name="hery_upload"),
    route("DELETE", "/api/uploads/{id}", discard),
    route("POST", "/api/uploads/{id}/inspect", inspect),
    route("POST", "/api/uploads/{id}/preview", preview),
    route("POST", "/api/uploads/{id}/confirm", confirm),
    route("GET", "/api/imports/{id}", get_import),
    route("GET", "/api/imports/{id}/errors", list_errors),
    route("GET", "/api/imports/{id}/changes", list_changes),
    route("GET", "/api/imports/{id}/rejected-rows", list_rejected_rows),
    route("GET", "/api/imports/{id}/new-rows", list_new_rows),
    route("POST", "/api/imports/{id}/cancel", cancel),
    route("POST", "/api/imports/{id}/resume", resume),
    route("POST", "/api/imports/{id}/undo", undo),
]
