import shlex
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from firm import staff
from shop import Product, counts, faults

from hery_pipelines import UnknownImportError, undo_import


def mended(outcome, wrong, right):
    return Path(outcome.rejected_file).read_text(encoding="utf-8-sig").replace(wrong, right)


def test_chain_of_amendments_keeps_the_first_files_mapping_and_notation(shop):
    content = "Art;title;launched;price;Memo\na;Axe;25/03/2020;1,5;\nb;B?;03/04/2020;1,250;\nc;C?;05/06/2020;2,500;\n"
    first = shop.load(content, column_map={"Art": "sku"}, ignore_columns=["Memo"])
    second = shop.load(mended(first, "B?", "Bow"), amends=first.id)
    third = shop.load(mended(second, "C?", "Cup"), amends=second.id)
    assert [counts(each) for each in (first, second, third)] == [(1, 0, 0, 2), (1, 0, 0, 1), (1, 0, 0, 0)]
    assert shop.column(Product.launched.expression) == [date(2020, 3, 25), date(2020, 4, 3), date(2020, 6, 5)]
    assert shop.column(Product.price.expression) == [1.5, 1.25, 2.5]


def test_rejected_duplicate_cannot_overwrite_the_row_that_counted_however_long_the_chain(firm):
    firm.load("code,age\nbob,5\n", staff)
    outcome = firm.load("code,age\nann,1\nann,2\nbob,5\nbob,6\n", staff)
    for _ in range(2):
        outcome = firm.load(Path(outcome.rejected_file), staff, format="csv", amends=outcome.id)
        assert faults(outcome) == [(2, "code", "duplicate_key"), (3, "code", "duplicate_key")]
    assert firm.sql("select code, age from staff order by code") == [("ann", 1), ("bob", 5)]


def test_amending_file_never_deletes(firm):
    first = firm.load("code,age\nann,1\nbob,x\n", staff)
    outcome = firm.load("code,age\nbob,2\n", staff, amends=first.id, mode="sync", max_deleted="100%")
    assert (outcome.created, outcome.deleted) == (1, 0)


def test_keys_of_an_undone_import_are_free_again(firm):
    firm.load("code,age\nann,1\n", staff)
    first = firm.load("code,age\nann,2\n", staff)
    undo_import(staff, first.id, firm.engine)
    assert counts(firm.load("code,age\nann,3\n", staff, amends=first.id)) == (0, 1, 0, 0)


def test_import_of_another_resource_cannot_be_amended(firm, shop):
    with pytest.raises(UnknownImportError, match="was of staff, not of products"):
        shop.load("sku,title\na,Axe\n", amends=firm.load("code\nann\n", staff).id)


def test_command_that_the_summary_prints_imports_the_mended_rows(firm, hery):
    firm.load("code\nann\nbob\n", staff)
    Path("staff.csv").write_text("Who,age,name\nann,1,n/a\nbob,x,n/a\ncy,3,n/a\n")
    options = {"mode": "update", "null_values": ["n/a"], "column_map": {"Who": "code"}}
    first = firm.load(Path("staff.csv"), staff, **options)
    command = hery("runs", first.id).stdout.partition("Once mended:")[2]
    Path(first.rejected_file).write_text(mended(first, "bob,x", "bob,2"), encoding="utf-8")

    result = hery(*shlex.split(command)[1:])
    assert (result.exit_code, "2 rows: 1 updated, 1 rejected." in result.stdout.splitlines()) == (3, True)
    assert firm.sql("select code, age, name from staff order by code") == [("ann", 1, None), ("bob", 2, None)]


def test_ambiguous_number_stays_so_until_it_is_mended_even_without_amends(shop):
    first = shop.load('sku,title,price\na,Axe,"1,5"\nb,Bow,2.5\nc,Cup,1.250\n')
    assert faults(shop.load(Path(first.rejected_file))) == [(2, "price", "ambiguous_value")]
    assert counts(shop.load(mended(first, "Cup,1.250", "Cup,1.200"))) == (1, 0, 0, 0)
    assert shop.column(Product.price.expression) == [1.5, 2.5, Decimal("1.2")]
