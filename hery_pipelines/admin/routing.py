"""From a request to a plain function in a thread, and from a path to an address under the admin's prefix."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hery_pipelines.admin.access import Principal
from hery_pipelines.errors import OptionsError
from hery_pipelines.settings import MEGABYTE

VISITOR = "hery.visitor"
SCOPE_PREFIX = "scope."


@dataclass(frozen=True)
class Call:
    request: Request
    visitor: Principal
    body: bytes

    def path(self, name: str) -> str:
        return str(self.request.path_params[name])

    def query(self, name: str) -> str | None:
        return self.request.query_params.get(name)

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


def route(method: str, path: str, view: Callable[[Call], Response]) -> Route:
    """The view runs in a thread, so it may wait for the database or the disk."""

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(view, Call(request, request.scope[VISITOR], await read_body(request)))

    return Route(path, endpoint, methods=[method], name=f"hery_{view.__name__}")


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MEGABYTE:
            raise HTTPException(413, "This request is larger than 1 MB, which only an upload may be.")
    return bytes(body)


def form_of(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def prefixed(values: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def own_path(request: Request) -> str:
    """Without the prefix."""
    return str(request.scope["path"].removeprefix(request.scope.get("root_path", ""))) or "/"


def address(request: Request, path: str, /, **query: object) -> str:
    """It names no host, so it holds behind any proxy."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return quote(request.scope.get("root_path", "").rstrip("/") + path) + (f"?{given}" if given else "")
