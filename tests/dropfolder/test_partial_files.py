"""A copy into the drop folder that has stalled is not taken for a whole file."""

import io
from pathlib import Path

import openpyxl
import pytest
from orchestration.support import aged, write
from shop import Product, ProductIn, Shop, catalogue, products

from hery_pipelines import ImportOptions, Resource, resume_import
from hery_pipelines.dropfolder.local import open_drop_folder
from hery_pipelines.ledger.entries import entries_with_status
from hery_pipelines.registry import Registry

DROPPED = Path("uploads/products/p.csv")
WHOLE = catalogue(20)
CUT = WHOLE[: WHOLE.index("p00019")]


class Folder:
    """Each sweep comes ten times the settling time after the one before."""

    def __init__(self, engine, **options):
        self.engine, self.seen = engine, {}
        self.resource = Resource(
            Product, ProductIn, key="sku", lookups=products.lookups, options=ImportOptions(**options)
        )
        DROPPED.parent.mkdir(parents=True)

    def sweep(self):
        self.seen = aged(open_drop_folder(Registry([self.resource]), self.engine).sweep(self.seen, 1e99))

    def sweeps_until_taken(self):
        for count in range(1, 9):
            self.sweep()
            if not self.seen:
                return count
        return None

    def run(self, on_progress=None):
        entry = entries_with_status(self.engine, ["queued"])[0]
        return resume_import(self.resource, entry.id, self.engine, on_progress=on_progress)


QUICKLY, LATE = 2, 4


@pytest.mark.parametrize(
    ("content", "options", "sweeps"),
    [
        ("sku,title,stock\na,Anvil,1\n", {}, QUICKLY),
        ("sku,title,stock\na,Anvil,1", {}, QUICKLY),
        ("Stock; March\nsku;title;stock\na;Anvil, big;", {}, QUICKLY),
        ("sku,title,stock\n" + "a,Anvil,1\n" * 20_000 + "b,Bolt,2", {"encoding": "utf-16"}, QUICKLY),
        ("sku,title,stock\n" + "a,Anvil,1\n" * 20_000 + "b,Bo", {"encoding": "utf-16"}, LATE),
        ("sku,title,stock\na,Anv", {}, LATE),
        ('sku,title\na,"Anvil, b', {}, LATE),
        ("", {}, LATE),
        ("sku,title,stock\na,Anvil,1\n", {"mode": "sync"}, LATE),
    ],
    ids=range(9),
)
def test_file_that_may_be_cut_waits_thirty_times_as_long(embedded, content, options, sweeps):
    folder = Folder(embedded, **options)
    DROPPED.write_text(content, options.get("encoding"))
    assert folder.sweeps_until_taken() == sweeps


@pytest.mark.parametrize(("end", "sweeps"), [("12", LATE), ("12345\n", QUICKLY)])
def test_file_that_was_seen_growing_waits_unless_its_last_line_has_ended(embedded, end, sweeps):
    folder = Folder(embedded)
    write(DROPPED, "sku,title,stock\n")
    folder.sweep()
    write(DROPPED, f"sku,title,stock\na,Anvil,{end}")
    assert folder.sweeps_until_taken() == sweeps


@pytest.mark.parametrize(("kept", "sweeps"), [(None, QUICKLY), (2000, LATE)])
def test_workbook_without_its_end_waits(embedded, kept, sweeps):
    folder = Folder(embedded)
    openpyxl.Workbook().save(book := io.BytesIO())
    DROPPED.with_suffix(".xlsx").write_bytes(book.getvalue()[:kept])
    assert folder.sweeps_until_taken() == sweeps


@pytest.fixture
def syncing(embedded):
    """A sync's file that lacks its last row has been taken."""
    Shop(embedded).load(WHOLE)
    folder = Folder(embedded, mode="sync")
    write(DROPPED, CUT)
    folder.sweeps_until_taken()
    return folder


def grow(_):
    (claimed,) = DROPPED.parent.glob(".taken/*/p.csv")
    claimed.write_text(WHOLE)


def append_under_the_name(_):
    write(DROPPED, WHOLE.removeprefix(CUT))


def append_and_be_taken(folder):
    append_under_the_name(folder)
    folder.sweeps_until_taken()


def copy_again(_):
    write(DROPPED, WHOLE)


@pytest.mark.parametrize("carry_on", [grow, append_under_the_name, append_and_be_taken, copy_again])
@pytest.mark.parametrize(("stage", "status"), [("parse", "refused"), ("write", "completed")])
def test_sync_whose_file_goes_on_deletes_nothing(syncing, carry_on, stage, status):
    todo = [carry_on]
    outcome = syncing.run(lambda progress: progress.stage == stage and todo and todo.pop()(syncing))
    assert (outcome.status, outcome.errors[0].code) == (status, "partial_file")
    assert len(Shop(syncing.engine).column(Product.sku)) == 20


def test_file_that_grew_after_it_was_taken_is_dropped_anew_and_synced_whole(syncing):
    grow(syncing)
    syncing.run()
    syncing.sweep()
    syncing.sweeps_until_taken()
    assert (syncing.run().unchanged, DROPPED.exists()) == (20, False)


def test_next_days_file_under_the_same_name_does_not_stop_a_sync(syncing):
    write(DROPPED, WHOLE.replace("Product", "Article"))
    assert syncing.run().deleted == 1
    syncing.sweep()
    assert list(DROPPED.parent.glob(".taken/*")) == []


def test_later_file_does_not_overtake_one_that_may_be_cut(embedded):
    folder = Folder(embedded)
    write(DROPPED, "sku,title,stock\na,Monday")
    folder.sweep()
    write(DROPPED.with_name("later.csv"), "sku,title\na,Tuesday\n")
    folder.sweeps_until_taken()
    assert [each.request.file_name for each in entries_with_status(embedded, ["queued"])] == ["p.csv", "later.csv"]
