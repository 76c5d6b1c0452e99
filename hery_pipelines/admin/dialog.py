"""The steps of the import dialog, as pieces of HTML that the page's script puts in place."""

from pathlib import Path

from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hery_pipelines.admin import api, form, uploads, view_models
from hery_pipelines.admin.option_hints import doubts_in, likely_encodings
from hery_pipelines.admin.rendering import render
from hery_pipelines.admin.routing import Call, address, form_of, route
from hery_pipelines.admin.view_models import ImportView
from hery_pipelines.formats.base import file_too_large
from hery_pipelines.formats.registry import format_names
from hery_pipelines.importing.parse.headers import header_rules
from hery_pipelines.importing.parse.sniff import inspect_file
from hery_pipelines.importing.workspace import ImportFolder
from hery_pipelines.resource import Importable, Resource, fields_of, has_secrets
from hery_pipelines.runs.submit import TO_REPEAT
from hery_pipelines.settings import load_settings


def choose(call: Call) -> Response:
    visitor, settings = call.visitor, load_settings()
    declaration, amends = visitor.importable(call.path("name")), call.query("amends")
    amended = visitor.entry(amends) if amends else None
    carried = amended.request.options.model_dump(include=TO_REPEAT, exclude_none=True) if amended else {}
    return render(
        call.request,
        "dialog.html",
        name=declaration.name,
        amended=amended,
        carried={name: form.text_of(value) for name, value in carried.items()},
        scope=() if amended else visitor.scope_to_choose(declaration),
        formats=format_names(),
        most_bytes=settings.max_file_bytes,
        too_large=str(file_too_large(settings)),
    )


def columns(call: Call) -> Response:
    visitor, sent = call.visitor, form_of(call.body)
    staged = visitor.staged(call.path("id"))
    declaration, options = visitor.importable(staged.resource), form.options_from(visitor, staged, sent)
    inspection, rules = inspect_file(declaration, staged.path, options), header_rules(declaration, options)
    doubts = doubts_in(inspection.errors)
    fields = fields_of(declaration).values()
    filled = {column.field for column in inspection.columns}
    values = {each.name: form.text_of(getattr(options, each.name)) for each in form.CONTROLS}
    return render(
        call.request,
        "columns.html",
        staged=staged,
        inspection=inspection,
        fields=fields,
        missing=[each.heading for each in fields if each.heading not in filled and rules.requires(each.name)],
        absent=[each.heading for each in fields if each.heading not in filled and not rules.requires(each.name)],
        form=form,
        values=values,
        formats=format_names(),
        has_key=isinstance(declaration, Resource) and bool(declaration.key),
        amending=bool(options.amends),
        doubts=doubts,
        encodings=_encodings(declaration, staged.path) if "encoding" in doubts else {},
    )


def _encodings(declaration: Resource | Importable, path: Path) -> dict[str, str]:
    readings = likely_encodings(path)
    return dict.fromkeys(readings, "") if has_secrets(declaration) else readings


def start_preview(call: Call) -> Response:
    staged = call.visitor.staged(call.path("id"))
    entry = uploads.preview(call.visitor, staged, form.options_from(call.visitor, staged, form_of(call.body)))
    return _preview(call, ImportView.of(call.visitor, entry))


def show_preview(call: Call) -> Response:
    return _preview(call, ImportView.of(call.visitor, call.visitor.entry(call.path("id"))))


def _preview(call: Call, standing: ImportView) -> Response:
    if not standing.is_over:
        return render(call.request, "preview.html", **view_models.progress_values(call.visitor, standing))
    entry = standing.entry
    values, encodings = view_models.result_values(call, standing, f"/dialog/previews/{entry.id}"), {}
    if "encoding" in values["doubts"]:  # The first odd byte may lie far below the rows that the last step read.
        encodings = _encodings(call.visitor.importable(entry.resource), ImportFolder(entry.id).upload)
    return render(call.request, "preview.html", encodings=encodings, **values)


def press_import(call: Call) -> Response:
    visitor, sent = call.visitor, form_of(call.body)
    entry = uploads.confirm(visitor, call.path("id"), lambda staged: form.options_from(visitor, staged, sent))
    return JSONResponse({"address": address(call.request, f"/imports/{entry.id}")})


ROUTES = [
    route("GET", "/dialog/resources/{name}", choose),
    Route("/dialog/resources/{name}/uploads", api.upload, methods=["POST"], name="hery_dialog_upload"),
    route("POST", "/dialog/uploads/{id}/columns", columns),
    route("POST", "/dialog/uploads/{id}/preview", start_preview),
    route("GET", "/dialog/previews/{id}", show_preview),
    route("POST", "/dialog/uploads/{id}/confirm", press_import),
]
