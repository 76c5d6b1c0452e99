import shutil
import threading
from contextlib import ExitStack

import pytest
from admin.harness import PATIENCE, Client, metadata
from playwright.sync_api import expect, sync_playwright
from shop import Base, Shop, products
from starlette.applications import Starlette
from starlette.routing import Mount

from hery_pipelines.admin import create_app, server

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
CHROMIUM_FLAGS += ["--host-resolver-rules=MAP admin.test 127.0.0.1"]


OWN = "http://127.0.0.1:", "http://admin.test:", "blob:"


@pytest.fixture
def engine(request):
    """SQLite, unless a test is parametrized with `engine`."""
    return request.getfixturevalue(getattr(request, "param", "sqlite"))


@pytest.fixture
def shop(engine):
    Base.metadata.create_all(engine)
    metadata.create_all(engine)
    return Shop(engine)


@pytest.fixture
def serve(shop):
    """Starts an admin, mounted as an application would mount it, and gives a client of it."""
    with ExitStack() as stack:

        def start(*declarations, identify=None, prefix="/tools/data"):
            app = create_app(declarations, engine=shop.engine, identify=identify)
            listener = stack.enter_context(server.listen("127.0.0.1", 0, "--port"))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
            stack.enter_context(server.serving(Starlette(routes=[Mount(prefix, app)]) if prefix else app, listener))
            return Client(url, shop.engine, declarations)

        yield start
    for thread in threading.enumerate():  # None may outlive the test's folder and database.
        if thread.name.startswith("hery-"):
            thread.join(PATIENCE)


@pytest.fixture
def admin(serve):
    return serve(products)


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("These tests need Chromium on PATH. On Debian: apt-get install chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS) as it,
    ):
        yield it


@pytest.fixture
def page(browser):
    """A test fails if its page throws, breaks its own content security policy, or asks another host for anything."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on("request", lambda each: each.url.startswith(OWN) or faults.append(each.url))
        yield context.new_page()
    assert faults == []
