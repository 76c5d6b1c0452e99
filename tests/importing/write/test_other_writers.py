"""Rows and parents that someone else writes while an import runs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from hooks import before_writing
from shop import Brand, Product, catalogue, counts


def test_row_and_parent_that_another_writer_adds_meanwhile_are_used(shop):
    def add():
        shop.sql("insert into brands (name) values ('ACME')")
        shop.sql(
            sa.insert(Product).values(
                [{"sku": "A", "title": "Theirs", "stock": 5}, {"sku": "B", "title": "Desk", "stock": None}]
            )
        )

    outcome = shop.load("sku,title,brand\nA,Lamp,Acme\nB,Desk,\nC,Sofa,acme\n", on_progress=before_writing(add))
    assert (counts(outcome), outcome.related_created) == ((1, 1, 1, 0), {})
    assert shop.sql("select title, brand_id, stock from products order by sku") == [
        ("Lamp", 1, 5),
        ("Desk", None, None),
        ("Sofa", 1, None),
    ]


def test_row_that_another_writer_edits_or_deletes_meanwhile_is_judged_again(shop):
    def meddle():
        shop.sql("delete from products where sku = 'A'")
        shop.sql("update products set title = 'Edited' where sku = 'B'")

    shop.load("sku,title\nA,Lamp\nB,Desk\n")
    outcome = shop.load("sku,title\nA,Lantern\nB,Bureau\n", on_progress=before_writing(meddle))
    assert (counts(outcome), [change.old for change in outcome.changes]) == ((1, 1, 0, 0), ["Edited"])


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("last_moment", "expected", "olds", "others"),
    [
        ("delete from products where sku = 'B'", (1, 1, 0, 0), ["Edited"], []),
        ("update products set sku = 'C' where sku = 'B'", (1, 1, 0, 0), ["Edited"], [("C", "Theirs")]),
        ("update products set title = 'Late' where sku = 'B'", (0, 2, 0, 0), ["Edited", "Late"], []),
    ],
    ids=["deleted", "given another key", "edited"],
)
def test_row_that_changes_between_its_second_judgement_and_its_lock_is_judged_once_more(
    shop, last_moment, expected, olds, others
):
    def meddle():
        shop.sql("update products set title = 'Edited' where sku = 'A'")
        shop.sql(sa.insert(Product).values(sku="B", title="Theirs"))

    locks = []

    def before_the_lock_of_both(connection, cursor, statement, ids, *_):
        if "FOR NO KEY UPDATE" in statement and ids not in locks:
            locks.append(ids)
            if len(locks) == 2:  # The first is of A alone.
                shop.sql(last_moment)

    shop.load("sku,title\nA,Lamp\n")
    sa.event.listen(shop.engine, "before_cursor_execute", before_the_lock_of_both)
    outcome = shop.load("sku,title\nA,Lantern\nB,Desk\n", on_progress=before_writing(meddle))
    assert shop.sql("select sku, title from products order by sku") == [("A", "Lantern"), ("B", "Desk"), *others]
    assert (counts(outcome), [change.old for change in outcome.changes]) == (expected, olds)


def test_imports_side_by_side_make_each_row_and_parent_once(shop, monkeypatch):
    monkeypatch.setenv("IMPORT_CONCURRENCY", "3")
    barrier = threading.Barrier(3, timeout=60)
    header, *lines = catalogue(300, brands=40).splitlines(keepends=True)
    files = [
        "".join([header, *lines]),
        "".join([header, *reversed(lines)]),
        "".join([header, *lines]).replace("Brand", "BRAND"),
    ]
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(
            pool.map(lambda text: shop.load(text, on_progress=before_writing(barrier.wait), batch_size=25), files)
        )
    assert [sum(each) for each in zip(*map(counts, outcomes), strict=True)] == [300, 0, 600, 0]
    assert len(shop.column(Brand.name)) == 40
