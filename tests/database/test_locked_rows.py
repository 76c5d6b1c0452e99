"""Rows that the application holds, a server's timeouts, and a pool with no free connection."""

import time

import pytest
import sqlalchemy as sa
from shop import Brand, Product, ProductIn, Shop, catalogue, counts, faults, products

from hery_pipelines import ImportFailedError, Resource, stream_export, undo_import
from hery_pipelines.database import locked_rows
from hery_pipelines.errors import DatabaseUnavailableError
from hery_pipelines.ledger import transitions

pytestmark = pytest.mark.parametrize("engine", ["postgres"], indirect=True)
RENAMED = catalogue(6).replace("Product", "Renamed")


@pytest.fixture
def application(shop, monkeypatch):
    """The application's open transaction, which has locked the fifth of six products."""
    monkeypatch.setattr(locked_rows, "PAUSE_SECONDS", 0)
    shop.first = shop.load(catalogue(6))
    with shop.engine.connect() as connection:
        connection.execute(sa.text("select 1 from products where sku = 'p00004' for update"))
        yield connection


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(locked_rows, "PATIENCE_SECONDS", -1)


@pytest.mark.parametrize("batch_size", [2, 100])
def test_batch_holds_no_row_while_it_waits_and_goes_on_afterwards(shop, application, batch_size):
    free = []

    def look(progress):
        if progress.stage == "locked":
            free.extend(application.execute(sa.text("select sku from products for update nowait")))
            application.commit()

    assert counts(shop.load(RENAMED, on_progress=look, batch_size=batch_size)) == (0, 6, 0, 0)
    assert len(free) == 6


def test_waiting_import_can_be_cancelled(shop, application):
    def cancel(progress):
        if progress.stage == "locked":
            transitions.request_cancel(shop.engine, progress.import_id)

    with pytest.raises(ImportFailedError, match="was cancelled"):
        shop.load(RENAMED, on_progress=cancel)
    assert not any(title.startswith("Renamed") for title in shop.column(Product.title))


@pytest.mark.parametrize("orm", [False, True])
def test_in_the_end_only_the_locked_rows_are_rejected(shop, application, impatient, orm):
    application.execute(sa.insert(Product).values(sku="theirs", title="Not committed"))
    application.execute(sa.insert(Brand).values(name="Unrelated"))
    resource = Resource(Product, ProductIn, key="sku", lookups=products.lookups, orm=orm)
    outcome = shop.load(RENAMED + "theirs,Ours,\nnew,Ours,\n", resource)
    assert (counts(outcome), faults(outcome)) == ((1, 5, 0, 2), [(6, None, "locked"), (8, None, "locked")])


def test_sync_leaves_a_locked_row_and_says_why(shop, application, impatient):
    outcome = shop.load(catalogue(4), mode="sync", max_deleted=2)
    assert (outcome.deleted, shop.column(Product.sku)[-1]) == (1, "p00004")
    assert "the application has kept it locked" in outcome.errors[0].message


def test_undo_breaks_off_and_can_be_repeated(shop, application, impatient):
    with pytest.raises(DatabaseUnavailableError, match="locked for a minute"):
        undo_import(products, shop.first.id, shop.engine)
    application.rollback()
    assert undo_import(products, shop.first.id, shop.engine).removed == 6


def test_application_s_code_may_take_longer_than_the_server_lets_a_transaction_idle(shop):
    strict = sa.create_engine(shop.engine.url, connect_args={"options": "-c idle_in_transaction_session_timeout=300"})
    slow = Resource(Product, ProductIn, key="sku", lookups=products.lookups, prepare=lambda _: time.sleep(0.6) or {})
    assert Shop(strict).load(catalogue(1), slow).created == 1
    strict.dispose()


def test_slow_download_outlasts_the_statement_timeout(shop):
    rows = "select gen_random_uuid(), n, 'x', true, repeat('y', 1000) from generate_series(1, 30000) n"
    shop.sql(f"insert into products (token, sku, title, listed, blurb) {rows}")
    strict = sa.create_engine(shop.engine.url, connect_args={"options": "-c statement_timeout=1000"})
    chunks = iter(stream_export(products, strict))
    start = next(chunks) + next(chunks)
    time.sleep(1.2)
    assert (start + b"".join(chunks)).count(b"\n") == 30_001
    strict.dispose()


def test_exhausted_pool_is_named(shop):
    small = sa.create_engine(shop.engine.url, pool_size=1, max_overflow=0, pool_timeout=0.01)
    with small.connect(), pytest.raises(DatabaseUnavailableError, match="Every connection of the engine's pool"):
        Shop(small).load(catalogue(1))
    small.dispose()


def test_wait_for_another_import_s_transaction_shows_and_rejects_nothing(shop, impatient, monkeypatch):
    monkeypatch.setattr(locked_rows, "TURN_SECONDS", 0.01)
    monkeypatch.setattr(locked_rows, "PAUSE_SECONDS", 0)
    shop.load(catalogue(1))
    with shop.engine.connect() as other:
        Shop(other).load("sku,title\ntheirs,Not committed\n")
        stages = []

        def commit_late(progress):
            stages.append(progress.stage)
            if stages.count("locked") == 3:
                other.commit()

        assert counts(shop.load(catalogue(2), on_progress=commit_late)) == (1, 0, 1, 0)
