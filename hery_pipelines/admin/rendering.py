"""Fills the templates. Everything that goes into one is escaped."""

from functools import partial

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

from hery_pipelines.admin import labels
from hery_pipelines.admin.routing import VISITOR, address
from hery_pipelines.messages import counted, listed, printable
from hery_pipelines.outcome import STAGES

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("hery_pipelines.admin"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(labels=labels, STAGES=STAGES)
_templates.filters.update(
    counted=counted,
    listed=listed,
    printable=printable,
    number="{:,}".format,
    label=labels.label,
    plainly=labels.plainly,
)


def render(request: Request, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    common = {"url": partial(address, request), "visitor": request.scope.get(VISITOR)}
    return HTMLResponse(_templates.get_template(template).render(common | values), status)


def wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")
