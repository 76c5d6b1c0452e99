"""An error names the option that settles it, in the outcome and in the errors file."""

import csv
from pathlib import Path

import pytest

from hery_pipelines import get_import


@pytest.mark.parametrize(
    ("content", "options", "option", "value"),
    [
        ("sku,title,launched\na,Anvil,03/04/2020\n", {}, "date_order", "dmy"),
        ("sku,title,launched\na,Anvil,03/25/2020\n", {"date_order": "dmy"}, "date_order", "mdy"),
        ("sku;title;stock\na;Anvil;1.234\n", {}, "decimal_mark", ","),
        ("sku,title\na,Café\n".encode("cp1252"), {}, "encoding", "cp1252"),
        ("sku,titel\na,Anvil\n", {}, "column_map", {"titel": "title"}),
        ("sku,title,weight\na,Anvil,1\n", {}, "ignore_columns", ["weight"]),
        ("sku,title\na,Anvil\n", {"format": "xlsx"}, "format", "csv"),
    ],
)
def test_error_is_gone_once_its_option_is_given(shop, content, options, option, value):
    outcome = shop.load(content, **options)
    assert {each.option for each in get_import(outcome.id, shop.engine).errors} == {option}
    lines = csv.DictReader(Path(outcome.errors_file).read_text("utf-8-sig").splitlines())
    assert {line["option"] for line in lines} == {option}
    assert shop.load(content, **options | {option: value}).created == 1


def test_error_that_no_option_settles_names_none(shop):
    assert [each.option for each in shop.load("sku,title,stock\na,Anvil,many\n").errors] == [None]
