"""A plugin that runs, on a throwaway MariaDB, the tests that take any database, and those of `mariadb_cases.py`.

docs/development.md has the command.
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

SYSTEM_SCHEMAS = {"information_schema", "mysql", "performance_schema", "sys"}
NOT_FOR_MARIADB = (
    "test_make.py",
    "test_stored.py",
    "test_change_that_a_trigger_passes_over",
    "test_cell_longer_than_the_csv_modules_own_limit_is_read",
    "test_foreign_key_is_enforced_even_if_it_waits_for_the_commit[True",
    "test_column_that_differs_is_named[declared2",
    "test_uuid_keys_serve_for_parents_trees_sync_and_undo[database",
    "test_reference_from_a_table_that_no_model_declares_holds_too",
    "test_new_reference_by_a_column_other_than_the_primary_key_is_foreseen",
    "test_table_with_no_primary_key_goes_by_its_key",
    "test_every_column_type_comes_back_exactly_though_the_model_does_not_know_it",
    "test_case_counts_in_a_plain_key",
)
"""These write another database's SQL, count on its collation, or need a table that MariaDB cannot make or use."""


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
    items[:] = [each for each in items if not any(name in each.nodeid for name in NOT_FOR_MARIADB)]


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
    with mariadb_server.connect() as connection:
        # A schema is a database here, so one that a test made would outlive it.
        connection.exec_driver_sql("set foreign_key_checks = 0")
        for each in set(sa.inspect(connection).get_schema_names()) - SYSTEM_SCHEMAS:
            connection.exec_driver_sql(f"drop database {each}")
