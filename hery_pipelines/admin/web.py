"""Gives the views what they all need: routes, request parsing, URLs and templates, whose values are escaped."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import jinja2
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from hery_pipelines.admin import labels
from hery_pipelines.admin.access import Principal
from hery_pipelines.admin.pending_uploads import StagedFile
from hery_pipelines.errors import OptionsError
from hery_pipelines.ledger.entries import LedgerEntry
from hery_pipelines.messages import counted, listed, printable, quoted
from hery_pipelines.outcome import LOCKED_LABEL, STAGE_LABELS
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.settings import MEGABYTE

PRINCIPAL = "hery.principal"
SCOPE_PREFIX = "scope."
OWN_SCRIPT = "x-hery-admin"
"""A header that the pages' script sends. A browser lets no other site send it."""
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("hery_pipelines.admin"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(labels=labels, STAGE_LABELS=STAGE_LABELS, LOCKED_LABEL=LOCKED_LABEL, quoted=quoted)
_templates.filters.update(
    counted=counted,
    listed=listed,
    printable=printable,
    number="{:,}".format,
    label=labels.label,
    reword_remedy=labels.reword_remedy,
    as_name=json.dumps,
)


@dataclass(frozen=True)
class Context:
    """What a view receives: the request, its user and its body. It also looks up what the path names."""

    request: Request
    principal: Principal
    body: bytes

    def path(self, name: str) -> str:
        return str(self.request.path_params[name])

    def query(self, name: str) -> str | None:
        return self.request.query_params.get(name)

    def importable(self) -> Resource | Importable:
        return self.principal.importable(self.path("name"))

    def entry(self) -> LedgerEntry:
        return self.principal.entry(self.path("id"))

    def staged(self) -> StagedFile:
        return self.principal.staged(self.path("id"))

    def page_number(self, name: str = "page") -> int:
        text = self.query(name) or "1"
        if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
            raise OptionsError(f"{name} must be a whole number, from 1.")
        return int(text)

    def json(self) -> dict[str, Any]:
        try:
            document = json.loads(self.body or b"{}")
            json.dumps(document, ensure_ascii=False).encode()  # Half a surrogate pair could not be stored or quoted.
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise OptionsError('The body must be a JSON object of options, such as {"date_order": "dmy"}.')
        return document


def route(method: str, path: str, view: Callable[[Context], Response]) -> Route:
    """Returns a route that runs the view in a thread, so the view may wait for the database or the disk."""

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(view, Context(request, request.scope[PRINCIPAL], await read_body(request)))

    return Route(path, endpoint, methods=[method], name=f"hery_{view.__name__}")


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MEGABYTE:
            raise HTTPException(413, "This request is larger than 1 MB, which only an upload may be.")
    return bytes(body)


def parse_form(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def with_prefix(values: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Returns the values whose names have the prefix, under their names without it."""
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def relative_path(request: Request) -> str:
    """Returns the request's path without the prefix at which the admin is mounted."""
    return str(request.scope["path"].removeprefix(request.scope.get("root_path", ""))) or "/"


def local_url(request: Request, path: str, /, **query: object) -> str:
    """Returns the URL of one of the admin's paths. It names no host, so it works behind any proxy."""
    encoded = urlencode({name: value for name, value in query.items() if value is not None})
    return quote(request.scope.get("root_path", "").rstrip("/") + path) + (f"?{encoded}" if encoded else "")


def render(request: Request, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(render_text(request, template, **values), status)


def render_text(request: Request, template: str, /, **values: object) -> str:
    common = {"url": partial(local_url, request), "principal": request.scope.get(PRINCIPAL)}
    return _templates.get_template(template).render(common | values)


def wants_html(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")
