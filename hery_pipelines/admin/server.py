"""Serves the admin with uvicorn, outside any host application."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from hery_pipelines.admin.token_auth import is_loopback
from hery_pipelines.errors import OptionsError
from hery_pipelines.settings import load_settings

STOP_SECONDS = 3


def listen(host: str, port: int, flag: str) -> socket.socket:
    """Opens the listening socket. `flag` is the command's flag for the port, which the error message names."""
    if not is_loopback(host) and load_settings().admin_token is None:
        raise OptionsError(
            f"On {host}, anyone who reaches this machine could read and change the data. Set HERY_ADMIN_TOKEN first."
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
        raise OptionsError(f"Port {port} of {host} cannot be used: {reason}. Give another with {flag}.") from None


def _server(app: ASGIApp) -> uvicorn.Server:
    # No access log: addresses hold file names and scopes.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, server_header=False, ws="none", timeout_graceful_shutdown=STOP_SECONDS
    )
    return uvicorn.Server(config)


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Serves the app until this process is told to stop."""
    with suppress(KeyboardInterrupt):
        _server(app).run([listener])


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """Serves the app in a thread, so that the caller still handles the signals."""
    server = _server(app)
    thread = threading.Thread(target=server.run, args=([listener],), name="hery-admin", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(STOP_SECONDS + 5)
