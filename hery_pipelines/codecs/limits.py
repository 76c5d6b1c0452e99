"""Checks that values are within the limits of a column, so that it holds them unaltered."""

import math
import struct
from collections.abc import Callable
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import repeat
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.types.numeric import FLOAT_CONTEXT, MAX_SAFE_INTEGER, UNROUNDED
from hery_pipelines.formats.base import SHEET_DIGITS
from hery_pipelines.messages import counted, quoted
from hery_pipelines.remedies import Remedy

Check = Callable[[list[Any]], None]
"""Raises `CellError` if any value is beyond a limit. The values must not include None."""


def cast_checks(declared: TypeEngine[Any], live: TypeEngine[Any] | None) -> list[Check]:
    """Returns the checks for a number that is sent as a float and cast to an exact type, which keeps 15 digits."""
    if isinstance(declared, sa.Float):
        is_cast = live is not None and type_of_column(live).kind in ("integer", "decimal")
    else:
        is_cast = isinstance(declared, sa.Numeric) and not declared.asdecimal
    return [for_classes((float, Decimal), float_cast_check)] if is_cast else []


@cache
def for_classes(classes: Any, check: Check) -> Check:
    """Applies a check only to values of these classes, since the live column may not be of the declared kind."""
    return lambda values: check(values) if isinstance(values[0], classes) else None


@cache
def encoding_check(encoding: str) -> Check:
    """Returns a check that a database with this encoding can store each text."""

    def check(values: list[Any]) -> None:
        try:
            "".join(value for value in values if isinstance(value, str)).encode(encoding)
        except UnicodeEncodeError as error:
            character = quoted(error.object[error.start])
            raise CellError(f"has the character {character}, which this database cannot hold. Replace it.") from None

    return check


@cache
def length_check(length: int) -> Check:
    def check(values: list[str]) -> None:
        if (longest := max(map(len, values))) > length:
            raise CellError(f"has {longest:,} characters, and this column holds {length:,}. Shorten it.")

    return check


@cache
def range_check(lowest: int, highest: int) -> Check:
    def check(values: list[Any]) -> None:
        if min(values) < lowest or max(values) > highest:
            raise CellError(f"is outside what this column holds, which is {lowest:,} to {highest:,}.")
        if not isinstance(values[0], int) and any(value % 1 for value in values):
            raise CellError("is not a whole number.", Remedy.SET_ROUNDING)

    return check


@cache
def digits_check(precision: int | None, places: int) -> Check:
    def check(values: list[Any]) -> None:
        numbers = _decimals(values)
        if precision and max(map(Decimal.copy_abs, numbers)) >= Decimal(10) ** (precision - places):
            raise CellError(f"is too large. This column holds {precision - places} digits before the decimal mark.")
        if list(map(UNROUNDED.quantize, numbers, repeat(Decimal(f"1e{-places}")))) != numbers:
            cause = f"has more than the {counted(places, 'decimal place')} that this column keeps."
            raise CellError(cause, Remedy.SET_ROUNDING)

    return check


def float_cast_check(values: list[Any]) -> None:
    numbers = _decimals(values)
    if max(map(Decimal.copy_abs, numbers)) > MAX_SAFE_INTEGER or list(map(FLOAT_CONTEXT.plus, numbers)) != numbers:
        raise CellError(f"has more than the {SHEET_DIGITS} digits that are kept here of a number.")


def double_float_check(values: list[Any]) -> None:
    if any(Decimal(repr(float(number))) != number for number in map(Decimal, values)):
        raise CellError(f"has more digits than this column keeps, which is about {SHEET_DIGITS}. Round it.")


def single_float_check(values: list[Any]) -> None:
    for value in map(float, values):
        try:
            (kept,) = struct.unpack("<f", struct.pack("<f", value))
        except OverflowError:
            raise CellError("is too large for this column.") from None
        shown = (float(f"{kept:.{digits}g}") for digits in (6, 7, 8, 9))
        # PostgreSQL shows a number halfway between two floats, such as 1.1e10, with further digits.
        halfway = value != kept and abs(value - kept) == math.ulp(value) * 2**28
        if halfway or value != next(each for each in shown if struct.pack("<f", each) == struct.pack("<f", kept)):
            raise CellError("has more digits than this column keeps, which is about 7. Round it.")


@cache
def seconds_check(places: int) -> Check:
    def check(values: list[datetime | time | timedelta]) -> None:
        fractions = (each.microseconds if isinstance(each, timedelta) else each.microsecond for each in values)
        if any(fraction % 10 ** (6 - places) for fraction in fractions):
            raise CellError(f"has more than the {counted(places, 'decimal place')} of a second that are kept here.")

    return check


def utc_check(values: list[time]) -> None:
    if any(value.utcoffset() for value in values):
        raise CellError("has an offset, which this database does not keep. Give the time in UTC.")


def _decimals(values: list[Any]) -> list[Decimal]:
    return values if isinstance(values[0], Decimal) else [Decimal(repr(value)) for value in values]
