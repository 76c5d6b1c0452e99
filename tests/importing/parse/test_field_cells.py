"""The options that change a file's cells before they are read."""

from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest
import sqlalchemy as sa
from firm import staff
from pydantic import SecretStr
from shop import Brand, Product, counts, faults, products, schema
from workbooks import saved, workbook

from hery_pipelines import ImportOptions, OptionsError, Resource


def test_texts_are_joined_in_the_files_order_without_the_empty_ones(shop):
    mapping = {"Last": "title", "First": "title"}
    shop.load("sku,First,Last\na,Ann,Lee\nb,,Ito\nc,NULL,Wong\n", column_map=mapping, null_values=["NULL"])
    assert shop.column(Product.title) == ["Ann Lee", "Ito", "Wong"]


def test_date_takes_a_time_from_another_column(app):
    resource, column = app.one_column(sa.DateTime, datetime | None)
    book = workbook(["k", "Time", "Day"], ["a", time(14, 30), date(2020, 3, 25)], ["b", "2:30 PM", "25 Mar 2020"])
    app.load(saved(book), resource, column_map={"Day": "v", "Time": "v"})
    assert app.column(column) == [datetime(2020, 3, 25, 14, 30)] * 2


def test_numbers_are_never_joined(shop):
    outcome = shop.load(
        "sku,title,In,Out\nd,Die,12,\ne,Eel,,-5\nf,Fan,12,500\n", column_map={"In": "price", "Out": "price"}
    )
    assert (faults(outcome), shop.column(Product.price)) == ([(4, "price", "invalid")], [12, -5])


def test_repeated_column_that_was_not_asked_for_refuses_the_file(shop):
    assert faults(shop.load("sku,title,Name\na,Axe,Adze\n", column_map={"Name": "title"})) == [
        (None, "title", "duplicate_column")
    ]


def test_list_takes_items_from_several_columns_and_each_is_mapped(firm):
    replacements = {"skills": {"Golang": "go", "none": None, "c; d": "c, d"}}
    firm.load('code,skills,skills\nann,"GOLANG, none","sql"\nbob,c; d,\n', staff, value_map=replacements)
    assert firm.text(staff, columns=["code", "skills"]) == 'code,skills\nann,"go, sql"\nbob,"c, d"\n'


def test_replacement_is_typed_and_may_fill_an_empty_cell(shop):
    replacements = {"listed": {"Live": "yes", "": "no"}, "price": {"-": None, "free": "0"}}
    shop.load("sku,title,listed,price\na,Axe,live,-\nb,Bow,,free\n", value_map=replacements)
    assert (shop.column(Product.listed), shop.column(Product.price)) == ([True, False], [None, 0])


def test_constant_is_looked_up_and_validated_and_gives_way_to_a_column(shop):
    assert faults(shop.load("sku\na\n", constants={"title": "x"})) == [(2, "title", "invalid")]
    outcome = shop.load("sku,title\na,Axe\n", constants={"brand": "Acme", "title": "Other", "price": "1.50"})
    assert "The file has its own title, which was read in place of the constant." in outcome.warnings
    assert (shop.column(Brand.name), shop.column(Product.title), shop.column(Product.price)) == (
        ["Acme"],
        ["Axe"],
        [1.5],
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"constants": {"stock": "1"}}, "part of the scope"),
        ({"constants": {"blurb": "x"}}, "cannot hold the secret"),
        ({"cell_edits": {2: {"blurb": "x"}}}, "cannot hold the secret"),
        ({"value_map": {"titel": {}}}, 'Did you mean "title"'),
    ],
)
def test_option_that_names_no_usable_field_is_refused_at_once(shop, options, words):
    resource = Resource(Product, schema(sku=str, title=str, blurb=SecretStr), key="sku", scope="stock")
    with pytest.raises(OptionsError, match=words):
        shop.load("sku,title\na,Axe\n", resource, scope={"stock": 1}, **options)


def test_empty_cell_keeps_a_required_value_and_a_list_but_a_new_row_still_needs_one(shop, firm):
    shop.load("sku,title,brand,price\na,Axe,Acme,2\n")
    outcome = shop.load("sku,title,brand,price\na,,,3\nb,,,\n", on_empty="keep")
    assert (counts(outcome), shop.text(products, columns=["title", "brand", "price"])) == (
        (0, 1, 0, 1),
        "title,brand,price\nAxe,Acme,3.00\n",
    )
    firm.load("code,skills\nann,c\n", staff)
    assert counts(firm.load("code,skills\nann,\n", staff, on_empty="keep")) == (0, 0, 1, 0)


def test_edits_are_in_the_rejected_rows_and_an_amendment_inherits_only_how_to_read(shop):
    options = {"cell_edits": {3: {"title": "Bow"}, 9: {"title": "Gone"}}, "skip_rows": [2], "rounding": True}
    first = shop.load("sku,title,price\nunits,,EUR\nb,B,many\n", **options)
    assert "cell_edits names rows that are no data rows: 9." in first.warnings
    mended = Path(first.rejected_file).read_text("utf-8-sig").replace(",many,", ",1.005,")
    assert counts(shop.load(mended, amends=first.id)) == (1, 0, 0, 0)
    assert (shop.column(Product.title), shop.column(Product.price)) == (["Bow"], [Decimal("1.01")])


def test_resources_own_skipped_row_is_not_skipped_among_rejected_rows(shop):
    resource = Resource(Product, schema(sku=str, title=str, stock=int), key="sku", options=ImportOptions(skip_rows=[2]))
    first = shop.load("sku,title,stock\n,,pieces\na,Axe,x\n", resource)
    assert shop.load(Path(first.rejected_file).read_text("utf-8-sig").replace(",x,", ",1,"), resource).created == 1


def test_sync_spares_the_stored_row_that_a_skipped_row_names(shop):
    shop.load("sku,title\na,Axe\nb,Bow\nc,Cup\n")
    outcome = shop.load("sku,title\na,Axe\nb,?\n", mode="sync", max_deleted=3, skip_rows=[3])
    assert (outcome.total, shop.column(Product.title)) == (1, ["Axe", "Bow"])


def test_edit_of_a_constant_survives_in_the_rejected_rows(shop):
    first = shop.load("sku,title\na,A\nb,B\n", constants={"stock": "4"}, cell_edits={2: {"stock": "9"}})
    shop.load(Path(first.rejected_file), amends=first.id, value_map={"title": {"A": "Axe", "B": "Bow"}})
    assert shop.column(Product.stock) == [9, 4]
