"""Keys that differ only in what nobody sees are one key."""

import pytest
import sqlalchemy as sa
from pydantic import EmailStr
from shop import Brand, Product, Shop, counts, faults, keyed, schema

from hery_pipelines import Resource

TWINS = [("k 1", "k\u00a01"), ("k1", "\u200bk1\u200b"), ("caf\u00e9", "cafe\u0301"), ("k\u200b1", "k\u20601")]


@pytest.mark.parametrize("mode", ["upsert", "update", "sync"])
@pytest.mark.parametrize(("stored", "written"), [*TWINS, *(pair[::-1] for pair in TWINS[:2])])
def test_twin_updates_the_stored_row_which_keeps_its_spelling(shop, stored, written, mode):
    shop.load(f"sku,title,brand\n{stored},Axe,{stored}\nb,Bow,\n")
    outcome = shop.load(f"sku,title,brand\n{written},Adze,{written}\nb,Bow,\n", mode=mode)
    assert (counts(outcome), outcome.deleted) == ((0, 1, 1, 0), 0)
    assert (shop.column(Product.sku), shop.column(Brand.name)) == ([stored, "b"], [stored])


def test_twins_in_one_file_are_one_row(shop):
    assert faults(shop.load("sku,title\nk\u00a01,Axe\nk 1,Bow\n")) == [(3, "sku", "duplicate_key")]


def test_stored_twins_are_each_found_exactly_and_a_third_spelling_is_ambiguous(shop):
    shop.sql(Product.__table__.insert().values([{"sku": sku, "title": "Axe"} for sku in ("k 1", "k\u00a01")]))
    assert counts(shop.load(shop.dump())) == (0, 0, 2, 0)
    assert faults(shop.load("sku,title\nk\u20031,Axe\n")) == [(2, "sku", "ambiguous_match")]


def test_case_counts_in_a_plain_key_and_not_in_an_email_address(shop):
    shop.load("sku,title\nKim@a.org,Axe\n")
    assert shop.load("sku,title\nkim@a.org,Axe\n", dry_run=True).created == 1
    by_email = Resource(Product, schema(sku=EmailStr, title=str), key="sku")
    assert counts(shop.load("sku,title\nkIM@A.org,Adze\nkim@a.org,Awl\n", by_email)) == (0, 1, 0, 1)
    assert shop.sql("select sku, title from products") == [("Kim@a.org", "Adze")]


@pytest.mark.parametrize(
    ("database", "key", "index"),
    [
        ("sqlite", "text collate nocase", "k"),
        ("sqlite", "text", "k collate nocase"),
        ("sqlite", "text", "lower(k)"),
        ("postgres", "varchar(9)", "upper(k)"),
        ("postgres", "text collate caseless", "k"),
    ],
)
def test_case_is_ignored_where_the_database_ignores_it(request, database, key, index):
    app = Shop(request.getfixturevalue(database))
    if "caseless" in key:
        app.sql("create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    app.sql(f"create table t (id {'integer' if database == 'sqlite' else 'serial'} primary key, k {key}, v text)")
    app.sql(f"create unique index one on t ({index})")
    resource, _ = keyed(sa.Column("v", sa.Text))
    app.load("k,v\nAb,1\ncd,1\n", resource)
    assert counts(app.load("k,v\naB,2\nCD,1\n", resource)) == (0, 1, 1, 0)
    assert app.sql("select k, v from t order by id") == [("Ab", "2"), ("cd", "1")]
