"""Serves exports, and the page on which their columns and rows are chosen."""

from collections import deque
from datetime import date
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from hery_pipelines.admin import labels
from hery_pipelines.admin.downloads import Download
from hery_pipelines.admin.view_models import ResourceView
from hery_pipelines.admin.web import SCOPE_PREFIX, Context, render, route, with_prefix
from hery_pipelines.errors import OptionsError
from hery_pipelines.exporting.api import Exporter
from hery_pipelines.exporting.sources import condition_for
from hery_pipelines.formats.registry import format_names
from hery_pipelines.mapping.fields import AttributeField, StoredField
from hery_pipelines.messages import quoted
from hery_pipelines.options import ExportOptions
from hery_pipelines.resource import Export, Resource, mapping_of

WHERE_PREFIX = "where."


def _offered_fields(resource: Resource) -> list[StoredField]:
    return [each for each in mapping_of(resource).exported_fields if not each.secret]


def _exporter(ctx: Context) -> Exporter:
    source, query = ctx.principal.exportable(ctx.path("name")), ctx.request.query_params
    scope = ctx.principal.scope_for(source, with_prefix(query, SCOPE_PREFIX))
    if isinstance(source, Export) and scope:
        raise OptionsError(f"{source.name} is a report, whose scope is declared with it. Leave scope out.")
    columns = query.getlist("column")
    filters = {name: text for name, text in with_prefix(query, WHERE_PREFIX).items() if text}
    # A secret must not be exported, nor guessed by a filter.
    offered = [each.heading for each in _offered_fields(source)] if isinstance(source, Resource) else []
    if unknown := [name for name in (*columns, *filters) if name not in offered]:
        raise OptionsError(f"{source.name} has no column {quoted(unknown[0])} to choose.")
    given: dict[str, Any] = {"format": query.get("format"), "editable": query.get("editable"), "columns": columns}
    options = ExportOptions(scope=scope, **{name: value for name, value in given.items() if value})
    where = None
    if isinstance(source, Resource) and filters:
        where = condition_for(source, filters, scope, ctx.principal.engine)
    return Exporter(source, ctx.principal.engine, options, where)


def export(ctx: Context) -> Response:
    exporter = _exporter(ctx)
    return Download(exporter.chunks(), exporter.format, f"{exporter.name}-{date.today()}")


def count_export(ctx: Context) -> Response:
    return JSONResponse({"rows": _exporter(ctx).count()})


def check_export(ctx: Context) -> Response:
    """Runs the export without keeping the file, to report its error. A download that fails midway cannot say why."""
    exporter = _exporter(ctx)
    deque(exporter.chunks(), maxlen=0)
    return JSONResponse({"rows": exporter.rows})


def export_page(ctx: Context) -> Response:
    if not isinstance(resource := ctx.principal.exportable(ctx.path("name")), Resource):
        raise HTTPException(404)
    mapping = mapping_of(resource)
    return render(
        ctx.request,
        "export.html",
        resource=ResourceView(ctx.principal, resource.name),
        fields=_offered_fields(resource),
        filters=[each.heading for each in mapping.stored_fields if not isinstance(each, AttributeField)],
        titles=labels.titles(resource),
        formats=format_names(),
    )


ROUTES = [
    route("GET", "/resources/{name}/export", export_page),
    route("GET", "/api/resources/{name}/export", export),
    route("GET", "/api/resources/{name}/export/count", count_export),
    route("GET", "/api/resources/{name}/export/check", check_export),
]
