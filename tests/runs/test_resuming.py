"""An import that fails, is stopped or loses its connection keeps its batches, and carries on from them."""

import io
import os
import signal
import subprocess
import sys

import pytest
import sqlalchemy as sa
from places import ROOT
from shop import Base, Brand, Product, Shop, catalogue, counts, faults, products

from hery_pipelines import ImportFailedError, OptionsError, Resource, get_import, resume_import
from hery_pipelines.options import ImportOptions
from hery_pipelines.runs.runner import ImportRunner
from hery_pipelines.runs.submit import submit_import


def fail_at(stage, done, error=RuntimeError):
    def on_progress(progress):
        if progress.stage == stage and progress.done >= done:
            raise error

    return on_progress


@pytest.mark.parametrize("stage", ["parse", "validate", "resolve", "write", "report"])
def test_import_that_fails_in_any_stage_resumes_to_the_undisturbed_result(shop, stage):
    text = catalogue(30).replace("Product 4,", "x,").replace("Product 25,", "y,") + "p00001,Again,\n"
    with pytest.raises(ImportFailedError) as raised:
        shop.load(text, on_progress=fail_at(stage, 0 if stage == "report" else 10), batch_size=5)
    failed = raised.value.outcome
    assert (failed.status, failed.created) == ("failed", len(shop.column(Product.sku)))
    assert get_import(failed.id, shop.engine) == failed
    outcome = resume_import(products, failed.id, shop.engine)
    assert (outcome.status, counts(outcome), outcome.related_created) == ("completed", (28, 0, 0, 3), {"brand": 5})
    assert faults(outcome) == [(6, "title", "invalid"), (27, "title", "invalid"), (32, "sku", "duplicate_key")]
    assert resume_import(products, failed.id, shop.engine) == outcome


def test_killed_process_frees_its_slot_and_shows_as_failed(shop):
    program = (
        "import os, sys, sqlalchemy, shop\n"
        "def die(p):\n"
        "    if (p.stage, p.done) == ('write', 20): print(p.import_id, flush=True); os.kill(os.getpid(), 9)\n"
        "shop.Shop(sqlalchemy.create_engine(sys.argv[1])).load(shop.catalogue(50), on_progress=die, batch_size=10)"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    killed = subprocess.run(
        [sys.executable, "-c", program, str(shop.engine.url)], env=environment, capture_output=True, text=True
    )
    outcome = get_import(killed.stdout.strip(), shop.engine)
    assert (killed.returncode, outcome.status, outcome.created, outcome.total) == (-9, "failed", 20, 50)
    assert resume_import(products, outcome.id, shop.engine).created == 50


@pytest.mark.parametrize("owns_process", [True, False])
def test_ctrl_c_waits_for_the_end_of_a_batch_only_in_a_process_of_our_own(shop, interruptible, owns_process):
    resource = Resource(
        Product,
        products.schema,
        key="sku",
        lookups=products.lookups,
        after_commit=lambda ids: signal.raise_signal(signal.SIGINT),
    )
    import_id = submit_import(resource, io.BytesIO(catalogue(9).encode()), shop.engine, ImportOptions(batch_size=4))
    with (
        pytest.raises(KeyboardInterrupt),
        ImportRunner(resource, import_id, shop.engine, owns_process=owns_process) as runner,
    ):
        runner.advance()
    outcome = get_import(import_id, shop.engine)
    assert (outcome.status, outcome.created, shop.sql("select hook_pending from hery_batches")) == (
        "cancelled",
        4,
        [(not owns_process,)],
    )


def test_running_import_cannot_be_resumed_beside_itself(shop):
    tried = []

    def resume(progress):
        if (progress.stage, progress.done) == ("write", 0):
            with pytest.raises(OptionsError, match="still running"):
                resume_import(products, progress.import_id, shop.engine)
            tried.append(progress.import_id)

    outcome = shop.load(catalogue(3), on_progress=resume)
    assert (outcome.created, tried) == (3, [outcome.id])


@pytest.mark.parametrize("landed", [False, True])
def test_connection_lost_around_a_commit_writes_the_batch_once(postgres, monkeypatch, landed):
    Base.metadata.create_all(postgres)
    commit, cuts = postgres.dialect.do_commit, []

    def cut_once(proxy):
        driver = proxy.dbapi_connection
        if cuts or driver.execute("select count(*) from products").fetchone() != (8,):
            return commit(proxy)
        cuts.append(landed and commit(proxy))
        return driver.execute("select pg_terminate_backend(pg_backend_pid())")

    monkeypatch.setattr(postgres.dialect, "do_commit", cut_once)
    outcome = (shop := Shop(postgres)).load(catalogue(12, brands=6) + "z,Last,BRAND 5\n", batch_size=4)
    assert (len(cuts), counts(outcome), outcome.related_created) == (1, (13, 0, 0, 0), {"brand": 6})
    assert (len(shop.column(Product.id)), len(shop.column(Brand.id))) == (13, 6)


def test_import_outlasts_a_restart_of_the_server(postgres, postgres_server):
    def restart(progress):
        if (progress.stage, progress.done) == ("write", 4):
            Shop(postgres).sql("checkpoint")
            postgres_server.stop()
            postgres_server.start()

    Base.metadata.create_all(postgres)
    started = (shop := Shop(postgres)).sql("select pg_postmaster_start_time()")
    assert shop.load(catalogue(12), on_progress=restart, batch_size=4).created == 12
    after = Shop(sa.create_engine(postgres.url, poolclass=sa.NullPool))
    assert after.sql("select pg_postmaster_start_time()") != started
    assert after.column(Product.sku) == [f"p{n:05}" for n in range(12)]
