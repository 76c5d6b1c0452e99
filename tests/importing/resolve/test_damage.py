"""What a spreadsheet makes of a stored text neither replaces nor doubles it."""

from pathlib import Path

import pytest
from firm import staff
from shop import Brand, Product, counts, faults, products
from workbooks import saved, workbook

DAMAGES = [
    ("007", "7"),
    ("1.10", "1.1"),
    ("+4420794600", "4420794600"),
    ("447700900123", "4.47701E+11"),
    ("447700900123", "4,477E+11"),
]


@pytest.mark.parametrize(("stored", "damaged"), [*DAMAGES, ("1234567890123456789", "1234567890123450000")])
def test_value_is_not_overwritten(shop, stored, damaged):
    shop.load(f"sku;title;barcode\na;Axe;{stored}\n")
    outcome = shop.load(f"sku;title;barcode\na;Axe;{damaged}\n")
    assert (faults(outcome), shop.column(Product.barcode)) == ([(2, "barcode", "ambiguous_value")], [stored])
    assert shop.load(f'sku;title;barcode\na;Axe;="{damaged}"\n').updated == 1


@pytest.mark.parametrize(("stored", "damaged"), DAMAGES)
def test_key_and_name_are_not_doubled(shop, stored, damaged):
    shop.load(f"sku;title;brand\n{stored};Axe;{stored}\n")
    outcome = shop.load(f"sku;title;brand\n{damaged};Axe;\nb;Bow;{damaged}\n8;Cup;8\n")
    assert faults(outcome) == [(2, "sku", "ambiguous_value"), (3, "brand", "ambiguous_value")]
    assert (shop.column(Product.sku), shop.column(Brand.name)) == ([stored, "8"], [stored, "8"])


def test_number_cell_is_doubtful_and_a_text_cell_or_an_option_insists(shop):
    shop.load("sku,title\n007,Axe\n008,Bow\n009,Cup\n")
    book = saved(workbook(["sku", "title"], [7, "Axe"], ["8", "Bow"], [9, "Cup"], [8, "Bow"], A5="000"))
    assert faults(shop.load(book, cell_edits={4: {"sku": "9"}})) == [(2, "sku", "ambiguous_value")]
    assert shop.column(Product.sku) == ["007", "008", "009", "8", "9"]


def test_protection_survives_in_the_rejected_rows(shop):
    first = shop.load("sku,title\n'007,A\n")
    shop.load(Path(first.rejected_file).read_text("utf-8-sig").replace(",A,", ",Axe,"))
    assert shop.column(Product.sku) == ["007"]


def test_apostrophe_of_a_csv_file_is_dropped_in_the_workbook_that_it_was_saved_as(shop):
    shop.load(saved(workbook(["sku", "title"], ["'007", "'90s music"])))
    assert shop.sql("select sku, title from products") == [("007", "'90s music")]


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
def test_text_that_only_looks_protected_or_like_money_comes_back(shop, file_format):
    texts = ["'007", "''007", '="007"', '=""', "'12-34", "$45.00", "35%", "4.47701E+11", "'=1+1", "(12)"]
    shop.sql(Product.__table__.insert().values([{"sku": text, "title": "Axe", "blurb": text} for text in texts]))
    export, before = shop.dump(format=file_format), shop.text(products)
    shop.sql("delete from products")
    assert counts(shop.load(export, format=file_format)) == (len(texts), 0, 0, 0)
    assert (shop.column(Product.blurb), shop.text(products)) == (texts, before)


def test_item_with_another_separator_is_created_only_in_quotes_as_an_export_has_it(firm):
    assert faults(firm.load("code,skills\nann,red; blue\nbob,a|b\n", staff)) == [
        (row, "skills", "ambiguous_value") for row in (2, 3)
    ]
    firm.load('code,skills\nann,"""red; blue"", c"\n', staff)
    assert firm.text(staff, columns=["skills"]) == 'skills\n"c, ""red; blue"""\n'
    assert firm.load("code,skills\nbob,red; blue\n", staff).created == 1


def test_item_of_a_list_insists_in_the_same_way(firm):
    firm.load("code,skills\nann,007\n", staff)
    assert faults(firm.load("code\tskills\nbob\t7, x\n", staff)) == [(2, "skills", "ambiguous_value")]
    firm.load('code\tskills\nbob\tx, ="7", \'008\n', staff)
    assert firm.text(staff, columns=["skills"]) == 'skills\n007\n"008, 7, x"\n'


def test_sync_spares_what_a_skipped_damaged_key_stands_for(shop):
    shop.load("sku,title\n007,Axe\n1,Bow\n")
    assert shop.load("sku,title\n7,Axe\n1,Bow\n", mode="sync", max_deleted=5, skip_rows=[2]).deleted == 0


def test_key_that_is_shown_with_a_thousands_separator_finds_its_row(shop):
    shop.load("sku,title\n4101,Axe\n")
    assert counts(shop.load(saved(workbook(["sku", "title"], [4101, "Adze"], A2="#,##0")))) == (0, 1, 0, 0)
