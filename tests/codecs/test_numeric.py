from decimal import Decimal

import pytest

from hery_pipelines.codecs.base import CellError, Locale
from hery_pipelines.codecs.types.numeric import ExactDecimal, Float, Integer

UNKNOWN = Locale()
read_decimal, read_float, read_integer = ExactDecimal().parse, Float().parse, Integer().parse


def problem(read, cell, known=UNKNOWN):
    with pytest.raises(CellError) as raised:
        read(cell, known)
    return raised.value


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("1234.5", "1234.5"),
        ("1234,5", "1234.5"),
        ("1,234.50", "1234.50"),
        ("1.234,50", "1234.50"),
        ("1 234,5", "1234.5"),
        ("1\u202f234\u202f567", "1234567"),
        ("1’234.50", "1234.50"),
        ("1.234.567", "1234567"),
        ("12,34,567.8", "1234567.8"),
        ("0,123", "0.123"),
        (".5", "0.5"),
        ("5.", "5"),
        ("+7", "7"),
        ("−7.5", "-7.5"),
        ("7.50-", "-7.50"),
        ("(1,234.50)", "-1234.50"),
        ("1.5e3", "1500"),
        ("1,234E-2", "0.01234"),
        ("1.234", "1.234"),
        ("007", "7"),
        ("１２０．５", "120.5"),
    ],
)
def test_number_that_can_mean_one_thing_needs_no_evidence(cell, number):
    assert read_decimal(cell, UNKNOWN) == Decimal(number)


@pytest.mark.parametrize(
    "cell",
    [
        "abc",
        "NaN",
        "inf",
        "1_000",
        "0x10",
        "1,23,4",
        "12 34",
        "1.2.3",
        "--1",
        "-1-",
        "(-1)",
        ".",
        "1e9999",
        "5²",
        "1/2",
    ],
)
def test_what_is_no_number_is_invalid(cell):
    assert problem(read_decimal, cell).code == "invalid"


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[(cell, "12.5") for cell in ("$12.50", "12,50 €", "EUR 12.5", "US$ 12.50", "$12.50 CAD", "12,50 zł", "₹12.5")],
        *[(cell, "-12.5") for cell in ("-$12.50", "$-12.50", "($12.50)", "$ (12.50)", "12,50- €", "12,50 Kč-")],
        *[(cell, "0") for cell in ("$-", "$ -", "- €")],
        ("R$ 1.234,50", "1234.5"),
        ("CHF 1'234.50", "1234.5"),
        ("45,- €", "45"),
        ("kr. 1.500,-", "1500"),
        ("950,-", "950"),
    ],
)
def test_money_is_its_number(cell, value):
    assert read_decimal(cell, UNKNOWN) == Decimal(value)


@pytest.mark.parametrize("cell", ["$5K", "5k€", "5M", "5 L", "50¢", "$", "5 PCS", "12.50 CR", "$5%", "-$-5", "$5$5"])
def test_other_unit_is_not_dropped(cell):
    assert "is not a number" in problem(read_decimal, cell).reason


def test_three_digits_after_a_point_are_ambiguous_in_money():
    assert problem(read_decimal, "15.000 Ft").code == "ambiguous_value"


@pytest.mark.parametrize("mark", [".", ","])
def test_example_in_the_message_is_a_number_in_the_same_file(mark):
    locale = Locale(decimal_mark=mark, is_stated=True)
    example = problem(read_decimal, "many", locale).reason.rpartition(" ")[2].removesuffix(".")
    assert read_decimal(example, locale) == Decimal("1234.5")


def test_lone_comma_before_three_digits_needs_a_known_mark():
    assert problem(read_decimal, "1,234").reason == 'could be 1234 or about 1.2. Set decimal_mark to "." or ",".'
    assert read_decimal("1,234", Locale(decimal_mark=".")) == 1234
    assert read_decimal("1,234", Locale(decimal_mark=",")) == Decimal("1.234")


def test_stated_mark_rejects_the_other_while_an_inferred_one_lets_spellings_mix():
    assert read_decimal("7.5", Locale(decimal_mark=",")) == Decimal("7.5")
    assert "decimal_mark" in problem(read_decimal, "7.5", Locale(decimal_mark=",", is_stated=True)).reason


def test_integer_is_never_rounded_and_one_point_000_is_not_taken_for_one():
    assert read_integer("12.00", UNKNOWN) == 12
    assert problem(read_integer, "12.5").cause == "is not a whole number."
    assert problem(read_integer, "1.000").code == "ambiguous_value"


def test_long_number_that_a_spreadsheet_shortened_is_not_filled_up_with_zeros():
    assert "shortened" in problem(read_integer, "1.23457E+15").reason
    assert "more digits" in problem(read_integer, 1234567890123456800.0).reason
    assert "shortened" in problem(read_integer, "4E+12").reason
    assert read_integer("1e12", UNKNOWN) == 10**12


def test_sheet_number_loses_its_binary_noise_except_in_a_float_field():
    assert read_decimal(0.1 + 0.2, UNKNOWN) == Decimal("0.3")
    assert read_float(0.1 + 0.2, UNKNOWN) == 0.30000000000000004


@pytest.mark.parametrize("cell", ["1e999", "1e-999", "9007199254740993"])
def test_float_that_would_become_another_number_is_invalid(cell):
    assert problem(read_float, cell).code == "invalid"
