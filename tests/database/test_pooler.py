"""The core cases through PgBouncer in transaction mode, where each transaction may get another session."""

import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy as sa
from held_slot import HeldSlot
from shop import Base, Product, Shop, catalogue, counts, products
from waiting import soon, until

from benchmarks.server import free_port
from hery_pipelines import ImportFailedError, resume_import, undo_import
from hery_pipelines.database.engines import make_engine

CONFIG = """
[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {folder}/users
pool_mode = transaction
min_pool_size = 4
server_round_robin = 1
"""


@pytest.fixture
def pooled_url(postgres):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip("This needs PgBouncer")
    Base.metadata.create_all(postgres)
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "users").write_text(f'"{postgres.url.username}" ""\n')
        (folder / "ini").write_text(CONFIG.format(server=postgres.url.port, port=(port := free_port()), folder=folder))
        with subprocess.Popen([program, "-q", *["-u", "postgres"] * (os.getuid() == 0), folder / "ini"]) as pooler:
            try:
                until(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
                yield postgres.url.set(port=port)
            finally:
                pooler.kill()


@pytest.fixture(params=["the application's engine", "our own"])
def pooled(request, pooled_url):
    hinted = f"{pooled_url.render_as_string()}?prepare_threshold=None&pgbouncer=true"
    yield Shop(engine := make_engine(hinted) if request.param == "our own" else sa.create_engine(pooled_url))
    engine.dispose()


def test_import_resume_sync_export_and_undo(pooled, postgres):
    def fail(progress):
        if progress.stage == "write" and progress.done >= 100:
            raise RuntimeError

    with pytest.raises(ImportFailedError) as raised:
        pooled.load(catalogue(200), on_progress=fail, batch_size=10)
    assert resume_import(products, raised.value.outcome.id, pooled.engine).created == 200
    before = pooled.dump()
    synced = pooled.load(catalogue(190).replace("Product 1", "Other 1"), mode="sync", batch_size=10)
    assert (counts(synced), synced.deleted) == ((0, 101, 89, 0), 10)
    assert undo_import(products, synced.id, pooled.engine).restored == 111
    assert pooled.dump() == before
    assert Shop(postgres).sql("select count(*) from pg_locks where locktype = 'advisory'") == [(0,)]


def test_limit_holds_between_pooled_and_direct_imports(pooled, postgres):
    held, direct, stages = HeldSlot(pooled.engine), Shop(postgres), []
    with ThreadPoolExecutor() as threads:
        for n, each in enumerate([pooled, direct]):
            threads.submit(
                each.load, f"sku,title\np{n},Product\n", on_progress=lambda at, n=n: stages.append((n, at.stage))
            )
        soon(lambda: len(set(stages)) >= 2)
        waiting = set(stages)
        held.release()
    assert (waiting, len(direct.column(Product.id))) == ({(0, "waiting"), (1, "waiting")}, 2)


def test_application_s_connection_prepares_statements_again_afterwards(postgres):
    Base.metadata.create_all(postgres)
    Shop(postgres).load(catalogue(1))
    with postgres.connect() as connection:
        assert connection.connection.dbapi_connection.prepare_threshold == 5
