"""Cells as other programs write them."""

from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
import sqlalchemy as sa
from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, WrapValidator
from shop import Shop, counts, faults
from workbooks import saved, workbook

MONEY = sa.Numeric(9, 2)


@pytest.fixture
def app(sqlite):
    return Shop(sqlite)


def rows(*cells):
    return "k\tv\n" + "".join(f"k{n}\t{cell}\n" for n, cell in enumerate(cells))


def sheet(*cells):
    """Each cell is a value and its number format."""
    formats = {f"B{n}": code for n, (_, code) in enumerate(cells, 2)}
    return saved(workbook(["k", "v"], *([f"k{n}", value] for n, (value, _) in enumerate(cells)), **formats))


def test_money_shows_the_decimal_mark_and_one_currency_may_have_two_names(app):
    resource, column = app.one_column(MONEY, Decimal | None)
    assert app.load(rows("1.250 €", "2,50 EUR", "3"), resource).errors == []
    assert app.column(column) == [1250, 2.5, 3]


@pytest.mark.parametrize("typed", [False, True])
def test_column_of_two_currencies_is_ambiguous_in_every_batch(app, typed):
    resource, _ = app.one_column(MONEY, Decimal | None)
    content = sheet((5, '"$"0.00'), (6, "0.00\\ [$€-407]")) if typed else rows("$5", "6 €")
    assert faults(app.load(content, resource, batch_size=1)) == [(row, "v", "ambiguous_value") for row in (2, 3)]


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    ("column_type", "annotation", "stored"),
    [
        (sa.Integer, int, 100),
        (MONEY, Annotated[Decimal, Field(le=100)], 100),
        (sa.Float, Annotated[float, Field(ge=0, le=1)], 1),
        (sa.Float, float, None),
    ],
)
def test_percentage_is_what_the_field_means_by_it(app, typed, column_type, annotation, stored):
    resource, column = app.one_column(column_type, annotation | None)
    outcome = app.load(sheet((1, "0%")) if typed else rows("100 %"), resource)
    assert (app.column(column), [each.option for each in outcome.errors]) == (
        ([stored], []) if stored else ([], ["percent"])
    )


def test_percentage_of_a_workbook_has_no_noise(app):
    resource, column = app.one_column(sa.Float, float | None)
    app.load(sheet((0.07, "0%"), (0.575, "0.0%")), resource, percent="points")
    assert app.column(column) == [7, 57.5]


@pytest.mark.parametrize(
    ("column_type", "annotation", "cells", "stored"),
    [
        (MONEY, Decimal, ["2.675", "-0.125", "1.5"], [Decimal("2.68"), Decimal("-0.13"), Decimal("1.5")]),
        (sa.Numeric(9, 4), Annotated[Decimal, Field(decimal_places=1)], ["0.25"], [Decimal("0.3")]),
        (sa.Integer, int, ["2.5", "-2.5"], [3, -3]),
        (sa.Integer, Annotated[Decimal, AfterValidator(lambda euros: euros * 100)], ["0.125"], [13]),
        (sa.Date, date, ["2020-03-25 23:30", "2020-03-25T23:30:00Z"], [date(2020, 3, 25), date(2020, 3, 26)]),
    ],
)
def test_rounding_settles_what_names_it(app, column_type, annotation, cells, stored):
    resource, column = app.one_column(column_type, annotation | None)
    assert {each.option for each in app.load(rows(*cells), resource, dry_run=True).errors} == {"rounding"}
    app.load(rows(*cells), resource, rounding=True, timezone="Europe/Paris")
    assert app.column(column) == stored
    assert app.load(rows(*cells), resource, rounding=True, timezone="Europe/Paris").unchanged == len(cells)


def test_number_is_quoted_as_its_sheet_has_it(app):
    resource, _ = app.one_column(MONEY, Decimal | None)
    (error,) = app.load(sheet((31133.024999999998, "0.00")), resource).errors
    assert (error.value, error.message[:11]) == ("31133.025", '"31133.025"')


def test_empty_cell_among_ticks_is_no_even_when_it_is_mended_alone(app):
    resource, column = app.one_column(sa.Boolean, bool, True)
    first = app.load("k,v\na,X\nb,\na,\n", resource)
    app.load(Path(first.rejected_file).read_text("utf-8-sig").replace("\na,", "\nc,"), resource, amends=first.id)
    assert app.column(column) == [True, False, False]
    assert faults(app.load(rows("✓", "x"), resource)) == [(3, "v", "ambiguous_value")]


@pytest.mark.parametrize(
    ("annotation", "cell", "stored"),
    [
        (list[str], 'a, b c,"d, e"', ["a", "b c", "d, e"]),
        (list[str], "12", ["12"]),
        (list[int], "1,2, 300", [1, 2, 300]),
        (list[str], "a; b", None),
        (list[int], "1,234", None),
        (list[float], "1,5", None),
    ],
)
def test_plain_list_is_written_with_commas(app, annotation, cell, stored):
    resource, column = app.one_column(sa.JSON, annotation | None)
    outcome = app.load(rows(cell), resource)
    assert (app.column(column), faults(outcome)) == (([stored], []) if stored else ([], [(2, "v", "ambiguous_value")]))


@pytest.mark.parametrize(("annotation", "stored"), [(HttpUrl, "https://example.com/a"), (str, "Details")])
def test_link_gives_its_address_to_a_url_and_else_says_that_it_was_dropped(app, annotation, stored):
    resource, column = app.one_column(sa.Text, annotation | None)
    book = workbook(["k", "v"], ["a", "Details"])
    book.active["B2"].hyperlink = "https://example.com/a"
    outcome = app.load(saved(book), resource)
    assert (app.column(column), any("has links" in each for each in outcome.warnings)) == ([stored], annotation is str)


def apiece(value):
    return value.removesuffix(" apiece") if isinstance(value, str) else value


@pytest.mark.parametrize(
    ("validator", "stored"),
    [
        (BeforeValidator(apiece), 45),
        (BeforeValidator(lambda value: Decimal(value.split()[0]) * 2), 90),
        (WrapValidator(lambda value, handler: handler(apiece(value)) * 100), 4500),
    ],
)
def test_schemas_own_validator_reads_the_cell_once(app, validator, stored):
    resource, column = app.one_column(MONEY, Annotated[Decimal, validator] | None)
    assert (counts(app.load(rows("45 apiece"), resource)), app.column(column)) == ((1, 0, 0, 0), [stored])


@pytest.mark.parametrize("cell", ["1_000 apiece", "NaN apiece", "1,234 apiece", "1.200 apiece"])
def test_text_from_that_validator_is_not_read_laxly(app, cell):
    resource, _ = app.one_column(sa.Float, Annotated[float, BeforeValidator(apiece)] | None)
    assert faults(app.load(rows(cell), resource)) == [(2, "v", "ambiguous_value" if cell[1] in ".," else "invalid")]
