from pathlib import Path

import pytest
from shop import Product, Shop, faults
from workbooks import saved, workbook


@pytest.fixture
def shop(sqlite):
    (shop := Shop(sqlite)).create(Product)
    return shop


def unknown(outcome):
    return [error.value for error in outcome.errors if error.code == "unknown_column"]


@pytest.mark.parametrize("cell", ["Title", "SKU"])
def test_data_row_does_not_win_because_it_spells_a_field(shop, cell):
    outcome = shop.load(f"Ref,Name,Kind\na,Anvil,Tool\nb,Bow,{cell}\nc,Cup,Dish\n")
    assert unknown(outcome) == ["Ref", "Name", "Kind"]


@pytest.mark.parametrize(
    "above",
    ["Price list\n", "Price list;;\n\n", "Account;Current\nTitle;Mr\n\n", "Printed;2020-03-25;14:30\n", "a, b, c\n"],
)
def test_unknown_header_is_found_below_a_title(shop, above):
    text = above + "Ref;Name;Kind\na;Anvil;Tool\nb;Bow;Toy\n"
    assert unknown(shop.load(text)) == ["Ref", "Name", "Kind"]
    assert shop.load(text, column_map={"Ref": "sku", "Name": "title"}, ignore_columns=["*"]).created == 2


def test_stated_row_is_the_header_whatever_stands_above(shop):
    outcome = shop.load("sku,title\n" + "old,Old one\n" * 150 + "sku,title\na,Anvil\n", header_row=152)
    assert (outcome.total, shop.column(Product.sku)) == (1, ["a"])


def test_letters_alone_do_not_tell_whether_there_is_a_header(shop):
    letters = {"column_map": {"@A": "sku", "@C": "title"}, "ignore_columns": ["@B"]}
    assert [each.option for each in shop.load("a,x,Anvil\n", **letters).errors] == ["header_row"]
    first = shop.load("a,x,Anvil\nb,y,B\n", header_row=0, **letters)
    assert (first.created, faults(first)) == (1, [(2, "title", "invalid")])
    assert (
        shop.load(Path(first.rejected_file).read_text("utf-8-sig").replace(",B,", ",Bow,"), amends=first.id).created
        == 1
    )


def test_header_that_looks_like_a_letter_is_a_header(shop):
    assert shop.load("title,@ID\nAnvil,a\n", column_map={"@ID": "sku"}).created == 1


def test_column_without_a_header_is_mentioned_when_it_is_passed_over(shop):
    outcome = shop.load("sku,,title\na,x,Anvil\n", ignore_columns=["*"])
    assert "Column B has no header, and was passed over." in outcome.warnings


def test_repeated_titles_under_merged_groups_are_told_apart(shop):
    book = workbook(
        ["sku", "Old", None, "New", None], [None, "Name", "Price", "Name", "Price"], ["a", "Axe", 1, "Anvil", 2]
    )
    for area in ("A1:A2", "B1:C1", "D1:E1"):
        book.active.merge_cells(area)
    shop.load(saved(book), column_map={"New Name": "title", "New Price": "price"}, ignore_columns=["*"])
    assert shop.sql("select sku, title, price from products") == [("a", "Anvil", 2)]


def test_first_row_with_gaps_is_no_second_header_row(shop):
    book = workbook(["sku", "title", None, "blurb"], ["a", "Anvil", "price", None])
    assert faults(shop.load(saved(book))) == [(2, None, "extra_cells")]


@pytest.mark.parametrize(
    ("first", "sheets", "created"),
    [(["Read me"], 1, 1), ([], 1, 1), (["Read me"], 2, 0), (["sku", "title", "prize"], 1, 0)],
)
def test_other_sheet_is_read_only_if_it_alone_fits_and_the_first_is_about_something_else(shop, first, sheets, created):
    book = workbook(first)
    for number in range(sheets):
        sheet = book.create_sheet(f"Data {number}")
        sheet.append(["sku", "title"])
        sheet.append(["a", "Anvil"])
    assert shop.load(saved(book)).created == created
