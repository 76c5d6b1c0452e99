"""Authenticates requests when no application does: it admits this machine, or whoever has `HERY_ADMIN_TOKEN`."""

import hmac
import ipaddress
import re
import time
from urllib.parse import parse_qsl, urlencode

from pydantic import SecretStr
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from hery_pipelines.admin.web import local_url, parse_form, read_body, relative_path, render, wants_html
from hery_pipelines.errors import OptionsError

COOKIE = "hery_admin"
SESSION_SECONDS = 12 * 3600
MIN_TOKEN_LENGTH = 16

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_PAGE = re.compile(r"/((imports|resources)/\w+(/export)?)?", re.ASCII)


def is_loopback(host: str) -> bool:
    try:
        ip = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


class TokenAuth:
    def __init__(self, token: SecretStr | None) -> None:
        if token is not None and len(token.get_secret_value()) < MIN_TOKEN_LENGTH:
            raise OptionsError(
                f"HERY_ADMIN_TOKEN is short enough to guess. Give it {MIN_TOKEN_LENGTH} characters or more, "
                "such as `openssl rand -hex 24` prints."
            )
        self._token = token

    @property
    def has_token(self) -> bool:
        return self._token is not None

    async def challenge(self, request: Request) -> Response | None:
        """Returns the sign-in response to send, or None if the request may continue. Raises to refuse."""
        if self._token is None:
            _check_is_local(request)
            return None
        if request.method == "POST" and relative_path(request) == "/sign-in":
            return self._sign_in(request, parse_form(await read_body(request)))
        if request.method == "POST" and relative_path(request) == "/sign-out":
            response = Response(status_code=204)
            response.delete_cookie(COOKIE, path=local_url(request, "/"), httponly=True)
            return response
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if (scheme.lower() == "bearer" and self._is_token(given)) or self._is_session(request.cookies.get(COOKIE, "")):
            return None
        if wants_html(request):
            return render(
                request, "sign_in.html", 401, back=relative_path(request), query=request.url.query, wrong=False
            )
        message = 'Reload the page to sign in. A program sends the header "Authorization: Bearer" with the token.'
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def _sign_in(self, request: Request, form: dict[str, str]) -> Response:
        back = form["back"] if _PAGE.fullmatch(form.get("back", "")) else "/"
        if not self._is_token(form.get("token", "")):
            return render(request, "sign_in.html", 401, back=back, query=form.get("query", ""), wrong=True)
        query = urlencode(parse_qsl(form.get("query", ""), keep_blank_values=True))
        response = RedirectResponse(local_url(request, back) + (f"?{query}" if query else ""), 303)
        session = self._session(str(int(time.time()) + SESSION_SECONDS))
        secure = request.url.scheme == "https"
        response.set_cookie(
            COOKIE, session, SESSION_SECONDS, path=local_url(request, "/"), secure=secure, httponly=True
        )
        return response

    def _is_token(self, given: str) -> bool:
        assert self._token is not None
        return hmac.compare_digest(given.strip().encode(), self._token.get_secret_value().strip().encode())

    def _session(self, expiry: str) -> str:
        """Returns a session cookie, which proves that the token was known but does not contain it."""
        assert self._token is not None
        return f"{expiry}.{hmac.new(self._token.get_secret_value().encode(), expiry.encode(), 'sha256').hexdigest()}"

    def _is_session(self, cookie: str) -> bool:
        expiry = cookie.partition(".")[0]
        return hmac.compare_digest(cookie.encode(), self._session(expiry).encode()) and int(expiry) > time.time()


def _check_is_local(request: Request) -> None:
    # The Host matters too: another site can point its own name at 127.0.0.1, and its pages would count as ours.
    host = re.sub(r":[0-9]+$", "", request.headers.get("host", ""))
    # nginx adds no header by default, and names this machine as the Host. Its HTTP/1.0, or the Origin, still shows it.
    origin = re.sub(r"^\w+://|:[0-9]+$", "", request.headers.get("origin", "localhost"))
    proxied = any(name in request.headers for name in _PROXY_HEADERS) or request.scope["http_version"] == "1.0"
    proxied |= not is_loopback(origin)
    if proxied or not is_loopback(host) or request.client is None or not is_loopback(request.client.host):
        raise HTTPException(
            403,
            "This admin answers only on its own machine, at 127.0.0.1 or localhost. To reach it from elsewhere, "
            "have HERY_ADMIN_TOKEN set, or have it mounted behind the application's sign-in.",
        )
