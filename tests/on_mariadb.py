"""A plugin that runs, on a throwaway MariaDB, the tests that take any database, and those of `mariadb_cases.py`.

docs/databases.md has the command.
"""

import getpass
import subprocess
import tempfile
import uuid

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from tenacity import Retrying, stop_after_delay, wait_fixed

from benchmarks.server import free_port


@compiles(sa.String, "mysql")
def _with_a_length(column_type, compiler, **options):
    """The tests' models leave out lengths, which MariaDB needs."""
    if type(column_type) is sa.String and not column_type.length:
        return "VARCHAR(255)"
    return getattr(compiler, f"visit_{column_type.__visit_name__}")(column_type, **options)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    chosen = [mark for mark in metafunc.definition.iter_markers("parametrize") if "engine" in mark.args[0]]
    if "engine" in metafunc.fixturenames and not chosen:
        metafunc.definition.add_marker(pytest.mark.parametrize("engine", ["mariadb"], indirect=True))


def pytest_collection_modifyitems(items):
    items[:] = [each for each in items if hasattr(each, "callspec") and each.callspec.params.get("engine") == "mariadb"]


@pytest.fixture(scope="session")
def mariadb_server():
    with tempfile.TemporaryDirectory(prefix="hery-mariadb-") as folder:
        port, common = free_port(), ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        install = ["mariadb-install-db", *common, "--auth-root-authentication-method=normal"]
        subprocess.run(install, check=True, capture_output=True)
        place = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", f"--log-error={folder}/log"]
        # With the character set comes its default collation, which ignores case, accents and trailing spaces.
        settings = ["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=0"]
        server = sa.create_engine(f"mysql+pymysql://root@127.0.0.1:{port}", poolclass=sa.NullPool)
        with subprocess.Popen(["mariadbd", *common, *place, *settings]) as process:
            try:
                Retrying(stop=stop_after_delay(60), wait=wait_fixed(0.2), reraise=True)(server.connect).close()
                yield server
            finally:
                process.kill()


@pytest.fixture
def mariadb(mariadb_server):
    name = f"case_{uuid.uuid4().hex}"
    with mariadb_server.connect() as connection:
        connection.exec_driver_sql(f"create database {name}")
    yield (engine := sa.create_engine(mariadb_server.url.set(database=name)))
    engine.dispose()
