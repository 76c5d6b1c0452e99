"""One process at a time holds an import, and slots go in order."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from held_slot import HeldSlot
from shop import Product, catalogue, products
from waiting import soon

from hery_pipelines import ImportFailedError
from hery_pipelines.ledger import lease

on_postgres = pytest.mark.parametrize("engine", ["postgres"], indirect=True)


def seem_remote():
    """Makes every holder look like a process on another disk."""
    for marker in Path(".hery/imports").glob("*/holder-*"):
        marker.unlink()


def test_imports_take_slots_in_the_order_in_which_they_asked(shop):
    held = HeldSlot(shop.engine)
    with ThreadPoolExecutor(4) as pool:
        for n in range(4):
            pool.submit(shop.load, f"sku,title\np{n},Product\n")
            soon(lambda n=n: shop.sql("select count(slot_ticket) from hery_imports") == [(n + 2,)])
        held.release()
    assert shop.column(Product.sku) == ["p0", "p1", "p2", "p3"]
    assert shop.sql("select count(holder), count(slot_ticket) from hery_imports") == [(0, 0)]


def test_dry_runs_wait_for_one_another_and_not_for_imports(shop):
    importing = HeldSlot(shop.engine)
    assert shop.load(catalogue(1), dry_run=True).created == 1
    previewing, stages = HeldSlot(shop.engine, "dry_run"), []
    shop.load(catalogue(1), dry_run=True, on_progress=lambda each: (stages.append(each.stage), previewing.release()))
    importing.release()
    assert stages[0] == "waiting"


@on_postgres
def test_slot_of_a_process_elsewhere_is_kept_while_its_lease_runs_and_taken_after(shop):
    held, stages = HeldSlot(shop.engine), []
    seem_remote()

    def expire(progress):
        stages.append(progress.stage)
        if stages == ["waiting"] * 2:
            shop.sql(f"update hery_imports set held_until = 0 where id = '{held.id}'")

    assert shop.load(catalogue(1), on_progress=expire).created == 1
    assert (stages[:3], shop.sql("select count(holder) from hery_imports")) == (["waiting", "waiting", "parse"], [(0,)])
    held.release()


@on_postgres
def test_lease_is_renewed_while_the_import_s_own_thread_is_busy(shop, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    held = HeldSlot(shop.engine)
    shop.sql("update hery_imports set held_until = 0")
    soon(lambda: lease.holder_of(shop.engine, held.id).is_renewed)
    held.release()
    soon(lambda: "hery-lease" not in [each.name for each in threading.enumerate()])


@pytest.mark.parametrize("batch_size", [2, 4])
def test_process_that_was_taken_over_commits_and_records_nothing_more(shop, batch_size):
    def take_over(progress):
        if (progress.stage, progress.done) == ("write", 4):
            shop.sql("update hery_imports set holder = 'successor', held_until = 1e12")

    with pytest.raises(ImportFailedError, match="another has taken the import over"):
        shop.load(catalogue(12), products, take_over, batch_size=batch_size)
    assert len(shop.column(Product.id)) == 4
    assert shop.sql("select status, holder from hery_imports") == [("running", "successor")]
