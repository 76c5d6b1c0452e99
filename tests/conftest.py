import os
import signal
import sys
from pathlib import Path

import firm as firm_models
import hypothesis
import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from places import PUBLIC_DATA
from reused_database import ReusedDatabase
from shop import Base, Shop

from benchmarks.server import HOW_TO_GET, find_binaries, running_server
from hery_pipelines.cli import main
from hery_pipelines.database.dialects.postgresql.dialect import PostgreSQL

SLOW = (
    "tests/faults/",
    "tests/admin/test_browser",
    "tests/admin/test_served.py",
    "tests/cli/test_commands.py",
    "tests/manual/test_application.py::test_application_gets",
    "tests/manual/test_shell_examples.py",
    "tests/orchestration/test_daemon.py",
    "tests/orchestration/test_recovery.py",
    "tests/orchestration/test_object_storage.py",
    "tests/orchestration/test_separate_homes.py",
    "tests/orchestration/test_workers.py",
)
"""The system tests, which start commands, daemons or a browser. `-m slow` runs them."""
LONG = ("tests/test_against_a_model.py", "tests/importing/test_fast_paths.py::test_fast_paths_and_the_portable_one")
"""The longest property tests. `-m thorough` runs them, and on PostgreSQL each test that by default runs on SQLite."""

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program that a test needs, so a skip there hides something. Only public data may be absent."""
    report = yield
    if report.skipped and os.environ.get("CI") and "public data" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    on_sqlite = {item.function for item in items if _database_of(item) == "sqlite"}
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)
        elif item.nodeid.startswith(LONG) or (_database_of(item) == "postgres" and item.function in on_sqlite):
            item.add_marker(pytest.mark.thorough)


def _database_of(item):
    return item.callspec.params.get("engine") if hasattr(item, "callspec") else None


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, with none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith(("HERY_", "IMPORT_", "DAGSTER_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres_server():
    if (binaries := find_binaries()) is None:
        pytest.skip(HOW_TO_GET)
    with running_server(binaries, "fsync=off", "synchronous_commit=off") as server:
        yield server


@pytest.fixture(scope="session")
def reused_database(postgres_server):
    return ReusedDatabase(postgres_server)


@pytest.fixture
def postgres(reused_database):
    with reused_database.empty() as url:
        yield (engine := sa.create_engine(url))
        engine.dispose()


@pytest.fixture
def sqlite(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path / 'app.db'}")
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute("pragma synchronous = off"))
    yield engine
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgres"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["fast", "portable"])
def tokyo(request, postgres, monkeypatch):
    """PostgreSQL by each of its two paths, in a session whose zone is not UTC."""
    if request.param == "portable":
        monkeypatch.setattr(PostgreSQL, "has_copy", False)
    yield Shop(engine := sa.create_engine(postgres.url, connect_args={"options": "-c timezone=Asia/Tokyo"}))
    engine.dispose()


@pytest.fixture
def app(engine):
    """An empty database."""
    return Shop(engine)


@pytest.fixture
def shop(engine):
    Base.metadata.create_all(engine)
    return Shop(engine)


@pytest.fixture
def interruptible():
    """Ctrl-C raises, even in a shell's background job, which starts with SIGINT ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("The public data is absent")
    return PUBLIC_DATA


@pytest.fixture
def firm(app):
    firm_models.Base.metadata.create_all(app.engine)
    return app


@pytest.fixture
def hery(engine, monkeypatch, tmp_path):
    """The command line, on the test's database and the folder `hery.folder`, which declares the firm."""
    folder = Path(f"declared_{abs(hash(tmp_path))}")  # Python imports a module of one name only once.
    folder.mkdir()
    (folder / "staff.py").write_text("from firm import staff\n")
    monkeypatch.setenv("HERY_RESOURCES", str(folder))
    monkeypatch.setenv("HERY_DATABASE_URL", engine.url.render_as_string(hide_password=False))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words):
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)

    run.folder = folder
    return run
