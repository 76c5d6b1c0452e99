"""Checks every request's origin and user before it is routed, and adds the security headers."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hery_pipelines.admin.access import RIGHTS, Deployment, Principal
from hery_pipelines.admin.error_handlers import error_response
from hery_pipelines.admin.token_auth import TokenAuth
from hery_pipelines.admin.web import OWN_SCRIPT, PRINCIPAL, relative_path

Scoped = tuple[str | None, Mapping[str, Any] | None]
Identity = Scoped | tuple[str | None, Mapping[str, Any] | None, Collection[str]]
Identify = Callable[[Request], Identity | Awaitable[Identity | None] | None]

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class AccessMiddleware:
    def __init__(self, app: ASGIApp, deployment: Deployment, auth: Identify | TokenAuth) -> None:
        self._app, self._deployment, self._auth = app, deployment, auth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        # The style sheet holds nothing private, and the error page needs it.
        is_static = relative_path(request).startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS | {"Cache-Control": "no-cache" if is_static else "no-store"})
            await send(message)

        try:
            response = None if is_static else await self._authenticate(request)
        except HTTPException as error:
            response = error_response(request, error)
        await (response or self._app)(scope, receive, send_with_headers)

    async def _authenticate(self, request: Request) -> Response | None:
        """Stores the user in the request, or returns the sign-in response to send instead. Raises to refuse."""
        if _is_from_another_site(request):
            raise HTTPException(403, "This request came from another site, so it was refused. Open the admin itself.")
        if isinstance(self._auth, TokenAuth):
            if response := await self._auth.challenge(request):
                return response
            request.scope[PRINCIPAL] = Principal(self._deployment, None, None, can_sign_out=self._auth.has_token)
        else:
            request.scope[PRINCIPAL] = Principal(self._deployment, *await _identity(self._auth, request))
        return None


async def _identity(
    identify: Identify, request: Request
) -> tuple[str | None, Mapping[str, Any] | None, Collection[str]]:
    # In a thread, since a plain function may well ask a database. An async one only makes its coroutine there.
    result = await run_in_threadpool(identify, request)
    identity = await result if inspect.isawaitable(result) else result
    match identity:
        case None:
            raise HTTPException(403, "You may not import or export here. Sign in, or ask for access.")
        case (str() | None as name, Mapping() | None as scope):
            return name, scope, RIGHTS
        case (str() | None as name, Mapping() | None as scope, set() | frozenset() | list() | tuple() as rights) if (
            RIGHTS.issuperset(rights)
        ):
            return name, scope, frozenset(rights)
    raise TypeError(
        'identify must return a name and a scope, such as ("Ada", {"tenant_id": 7}), or None to refuse. '
        'A third item may be {"import"} or {"export"}.'
    )


def _is_from_another_site(request: Request) -> bool:
    """Whether a browser marks the request as cross-site. Other clients send neither header, nor others' cookies."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        # A link in a mail or in Dagster's UI may open a page, but not start an export.
        is_navigation = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        opens_a_page = is_navigation and not relative_path(request).startswith("/api/")
        return site not in ("same-origin", "none") and not opens_a_page
    # Without TLS a browser sends only Origin, and a proxy may have replaced Host. Signing in takes the token itself.
    if origin is None or OWN_SCRIPT in request.headers or relative_path(request) == "/sign-in":
        return False
    try:
        return urlsplit(origin).netloc not in map(request.headers.get, ("host", "x-forwarded-host"))
    except ValueError:
        return True
