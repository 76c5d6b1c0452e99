"""An error names the option that settles it, in the outcome and in the errors file."""

import csv
import re
import shlex
from pathlib import Path

import click
import pytest

from hery_pipelines import get_import
from hery_pipelines.cli.flags import as_shell_flags, option_flags, parse_flags
from hery_pipelines.options import ImportOptions
from hery_pipelines.remedies import Remedy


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
        ("sku,title,launched\na,Anvil,25.03.20\n", {}, "earliest_year", 1950),
        ("sku,title,launched\na,Anvil,2020-03-25 00:00 EDT\n", {}, "timezone", "America/New_York"),
        ("sku,title,launched\na,Anvil,2020-03-25 14:30\n", {}, "rounding", True),
        ("sku,title,price\na,Anvil,0.125\n", {}, "rounding", True),
        ("sku,title,price\na,Anvil,35%\n", {}, "percent", "points"),
        ("sku,title,price\na,Anvil,-\n", {}, "value_map", {"price": {"-": None}}),
        ("sku,title,listed\na,Anvil,live\n", {}, "value_map", {"listed": {"live": "yes"}}),
        ("sku,title,stock\na,Anvil,n/a\n", {}, "null_values", ["n/a"]),
        ("a;Lee, Ann\n", {"header_row": 0, "column_map": {"@A": "sku", "@B": "title"}}, "delimiter", ";"),
        ("sku,title\na,Anvil\n", {"column_map": {"@D": "price"}}, "column_map", {}),
        ("sku\na\n", {}, "constants", {"title": "Anvil"}),
        ("sku,title,title\na,Anvil,Axe\n", {}, "ignore_columns", ["@C"]),
        ("sku,,title\na,x,Anvil\n", {}, "ignore_columns", ["@B"]),
        ("sku,title\nsku,title\n", {}, "skip_rows", [2]),
        ("a,Anvil\n", {"column_map": {"@A": "sku", "@B": "title"}}, "header_row", 0),
    ],
)
def test_error_is_gone_once_its_option_is_given(shop, content, options, option, value):
    outcome = shop.load(content, **options)
    assert {each.option for each in get_import(outcome.id, shop.engine).errors} == {option}
    lines = csv.DictReader(Path(outcome.errors_file).read_text("utf-8-sig").splitlines())
    assert {line["option"] for line in lines} == {option}
    assert shop.load(content, **options | {option: value}).errors == []


def test_error_that_no_option_settles_names_none(shop):
    assert [each.option for each in shop.load("sku,title,stock\na,Anvil,many\n").errors] == [None]


def test_every_remedy_names_an_option():
    assert {each.option for each in Remedy} <= set(ImportOptions.model_fields)


def test_summary_groups_errors_by_cause_and_prints_a_command_that_settles_them(firm, hery):
    rows = "".join(f"p{n},{n}.5,Red\n" for n in range(30))
    Path("staff.csv").write_text(f"code,age,Group\nann,30,Red\n{rows}")
    command = hery("import", "staff", "staff.csv").stdout.partition("To settle:")[2]
    assert shlex.split(command) == ["hery", "import", "staff", "staff.csv", "--ignore-columns=Group"]

    summary = hery(*shlex.split(command)[1:]).stdout
    assert (summary.count("is not a whole number"), re.search(r"30 +3 +age", summary) is not None) == (3, True)
    result = hery(*shlex.split(summary.partition("To settle:")[2])[1:])
    assert (result.exit_code, firm.sql("select count(*), max(age) from staff")) == (0, [(31, 30)])


def test_flags_of_every_shape_are_read_as_they_are_printed():
    options = ImportOptions(
        value_map={"v": {"a=b: c": "d"}},
        cell_edits={2: {"v": "x=y"}},
        skip_rows=[3],
        rounding=False,
        constants={"k": "="},
    )
    command = click.command()(option_flags(ImportOptions)(lambda **flags: parse_flags(ImportOptions, flags)))
    words = shlex.split(as_shell_flags(options.model_dump(mode="json", exclude_none=True)))
    assert command.main(words, standalone_mode=False) == options
