import pytest
import sqlalchemy as sa
from openpyxl.worksheet.table import Table
from shop import Product, Shop, counts, faults, products
from workbooks import saved, workbook

ROWS = "sku,title,price,stock\na,Axe,1.50,4\nb,Bow,2.25,5\n"


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(
    "ending",
    ["Total,,3.75,\n", "Grand Total:,All tools,1.88,9\n", "\nSumme,,,9\n\nPrinted today\nPage 1\n", ",Total,3.76,\n"],
)
def test_total_and_closing_lines_are_no_records(shop, ending, batch_size):
    outcome = shop.load(ROWS + ending, mode="sync", batch_size=batch_size)
    assert (counts(outcome), outcome.total) == ((2, 0, 0, 0), 2)
    assert sum("was passed over" in each for each in outcome.warnings) == len(
        ending.replace("\n\n", "\n").strip().split("\n")
    )


@pytest.mark.parametrize("ending", ["\nc,C,1.00,1\n", "c,,,\n", "\nc,,,\nd,Die,,\n"])
def test_faulty_record_at_the_end_is_rejected(shop, ending):
    assert shop.load(ROWS + ending).rejected == 1


def test_row_that_only_has_the_label_is_a_record_with_a_warning(shop):
    outcome = shop.load(ROWS + "Total,Oil,7.00,1\n")
    assert (outcome.created, any("though it may be a total" in each for each in outcome.warnings)) == (3, True)


def test_last_row_that_names_a_stored_one_is_data(shop):
    shop.load("sku,title\nTotal,Oil\nc,Cup\n")
    assert counts(shop.load(ROWS + "Total,Oil,3.75,9\n")) == (2, 1, 0, 0)
    assert faults(shop.load(ROWS + "\nc,,,\n")) == [(5, "title", "required")]


def test_totals_row_that_a_table_marks_is_passed_over_wherever_it_is(shop):
    book = workbook(["sku", "title", "stock"], ["a", "Axe", 4], ["Average", "Tools", 4], ["b", "Bow", 1])
    book.active.add_table(Table(displayName="Stock", ref="A1:C3", totalsRowCount=1))
    assert (shop.load(saved(book)).total, shop.column(Product.sku)) == (2, ["a", "b"])


@pytest.mark.parametrize("file_format", ["csv", "tsv", "xlsx"])
def test_export_that_ends_like_a_total_comes_back_whole(shop, file_format):
    shop.load("sku,title,stock\n1,Axe,4\nTotal,Oil,9\n2,Bow,5\n")
    shop.sql("update products set id = 9 where sku = 'Total'")
    empty = Shop(sa.create_engine("sqlite:///empty.db"))
    empty.create(Product)
    for title in ("Oil", "Oil,Total,\nand gas"):
        shop.sql(sa.update(Product).filter_by(sku="Total").values(title=title))
        empty.sql("delete from products")
        empty.load(shop.dump(format=file_format), format=file_format)
        assert empty.text(products) == shop.text(products)
    empty.engine.dispose()


@pytest.mark.parametrize(
    "ending",
    ['"c","Cup",0,0\n"Total","All",3.75,9\n', "Total,All,3.75,9\nPrinted\n", "Subtotal,All,3.75,\nTotal,All,3.75,\n"],
)
def test_total_is_found_in_quotes_above_a_footer_and_below_a_subtotal(shop, ending):
    assert (shop.load(ROWS + ending).errors, {"Total", "Subtotal"} & set(shop.column(Product.sku))) == ([], set())


@pytest.mark.parametrize("ending", ["c,Colgate Total,7.49,9\n", "Axe Total,Paste,7.49,9\n"])
def test_full_row_that_mentions_a_total_is_a_record(shop, ending):
    assert shop.load(ROWS + ending).created == 3
