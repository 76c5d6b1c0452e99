"""Builds the admin's Starlette app."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import sqlalchemy as sa
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from hery_pipelines.admin import api, downloads, exports, pages
from hery_pipelines.admin.access import Deployment
from hery_pipelines.admin.dialog import routes as dialog_routes
from hery_pipelines.admin.error_handlers import HANDLERS
from hery_pipelines.admin.middleware import AccessMiddleware, Identify
from hery_pipelines.admin.token_auth import TokenAuth
from hery_pipelines.errors import OptionsError
from hery_pipelines.formats.registry import check_formats
from hery_pipelines.registry import Registry, load_registry
from hery_pipelines.resource import Declaration
from hery_pipelines.settings import load_settings


def create_app(
    declarations: Iterable[Declaration] | None = None,
    *,
    engine: sa.Engine | None = None,
    identify: Identify | None = None,
) -> Starlette:
    """Returns the admin app, to serve or to mount under any prefix. It does not connect to the database yet.

    By default the declarations are those of `HERY_RESOURCES`, and the database that of `HERY_DATABASE_URL`.

    `identify`, plain or async, is called with each request. It returns the user's name and scope, such as
    `("Ada", {"tenant_id": 7})`; a scope of None sees everything. A third item, `{"import"}` or `{"export"}`, allows
    only that. To refuse, it returns None or raises Starlette's `HTTPException`. Without it the admin answers this
    machine alone, or whoever gives `HERY_ADMIN_TOKEN`.
    """
    if not isinstance(engine, sa.Engine | None):
        raise OptionsError("The admin's engine must be a SQLAlchemy Engine; not a session or an async engine.")
    if identify is not None and not callable(identify):
        raise OptionsError("identify must be a function from a request to the user's name and scope.")
    registry = load_registry() if declarations is None else Registry(declarations)
    check_formats(registry.stated_formats)
    deployment = Deployment(registry, engine)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        # An application does not run this for an app that it mounts, so nothing may depend on it.
        yield
        await asyncio.to_thread(deployment.close)

    static = Mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    auth = identify or TokenAuth(load_settings().admin_token)
    app = Starlette(
        routes=[*pages.ROUTES, *dialog_routes.ROUTES, *api.ROUTES, *downloads.ROUTES, *exports.ROUTES, static],
        middleware=[Middleware(AccessMiddleware, deployment=deployment, auth=auth)],
        exception_handlers=HANDLERS,
        lifespan=lifespan,
    )
    app.router.redirect_slashes = False  # Its redirect is built from the Host header.
    return app
