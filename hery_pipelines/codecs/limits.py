"""What each type of column holds unaltered, on each database."""

import math
import struct
from collections.abc import Callable
from datetime import datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from functools import cache
from itertools import repeat
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import INTERVAL, MONEY
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.loading import AS_FLOAT
from hery_pipelines.codecs.select import type_of_column
from hery_pipelines.database.dialects import mysql
from hery_pipelines.formats.base import SHEET_DIGITS
from hery_pipelines.messages import counted, quoted

Check = Callable[[list[Any]], None]
"""Raises `CellError` if any of the values, none of them None, is beyond a limit."""
SQLITE_PLACES = 10
"""What SQLAlchemy reads back from SQLite of a Numeric that has no scale."""
WHOLE_IN_FLOAT = 2**53
"""Up to here, a float holds every whole number."""
_UNROUNDED = Context(prec=MAX_PREC, traps=[])
"""Decimal's usual arithmetic rounds at 28 digits."""


def checks_for(column_type: TypeEngine[Any], dialect: sa.Dialect) -> list[Check]:
    precision = getattr(column_type, "precision", None)
    if isinstance(column_type, sa.String) and column_type.length:
        return [_only(str, _length_check(column_type.length))]
    if isinstance(column_type, sa.Integer):
        # SQLite calls every integer column INTEGER, whatever it holds.
        wide = isinstance(column_type, sa.BigInteger) or (dialect.name == "sqlite" and type(column_type) is sa.INTEGER)
        bits = 64 if wide else 16 if isinstance(column_type, sa.SmallInteger) else 32
        lowest = 0 if getattr(column_type, "unsigned", False) else -(2 ** (bits - 1))
        return [_only((int, float, Decimal), _range_check(lowest, lowest + 2**bits - 1))]
    if isinstance(column_type, sa.Float):
        on_mysql, places = dialect.name in mysql.NAMES, getattr(column_type, "scale", None)
        checks: list[Check] = [_digits_check(precision, places)] if on_mysql and places is not None else []
        if is_single_float(column_type, dialect):
            checks.append(_six_digits_check if on_mysql else _single_float_check)
        return [_only((int, Decimal), _double_float_check), *(_only((int, float, Decimal), each) for each in checks)]
    if isinstance(column_type, sa.Numeric):
        places = column_type.scale if column_type.scale is not None else 0 if precision else None
        checks = [_digits_check(precision, places)] if places is not None else []
        if dialect.name == "sqlite":
            checks += [_float_cast_check, *([_digits_check(None, SQLITE_PLACES)] if places is None else [])]
        return [_only((Decimal, float), check) for check in checks]
    if isinstance(column_type, MONEY):
        return [_only((Decimal, float), _digits_check(None, 2))]
    if isinstance(column_type, INTERVAL):
        unit = (column_type.fields or "second").split()[-1].lower()
        places = 6 if precision is None else precision
        return [_only(timedelta, _seconds_check(places) if unit == "second" else _unit_check(unit))]
    if isinstance(column_type, sa.DateTime | sa.Time):
        if dialect.name in mysql.NAMES:
            precision = getattr(column_type, "fsp", None) or 0
        checks = [_seconds_check(precision)] if precision is not None and precision < 6 else []
        checks = [_only((datetime, time, timedelta), check) for check in checks]
        return checks + ([_only(time, _utc_check)] if dialect.name != "postgresql" else [])
    return []


def is_single_float(column_type: TypeEngine[Any], dialect: sa.Dialect) -> bool:
    if not isinstance(column_type, sa.Float) or dialect.name == "sqlite":
        return False
    if dialect.name in mysql.NAMES:
        has_places = getattr(column_type, "scale", None) is not None
        return isinstance(column_type, sa.FLOAT) and (has_places or (column_type.precision or 0) <= 24)
    return isinstance(column_type, sa.REAL) or (column_type.precision or 53) <= 24


def checks_on_the_way(declared: TypeEngine[Any], live: TypeEngine[Any] | None) -> list[Check]:
    """For a number that is sent as a float and then cast to an exact type, which keeps 15 digits of it."""
    if isinstance(declared, sa.Float):
        is_cast = live is not None and type_of_column(live).kind in ("integer", "decimal")
    else:
        is_cast = isinstance(declared, sa.Numeric) and not declared.asdecimal
    return [_only((float, Decimal), _float_cast_check)] if is_cast else []


@cache
def _only(classes: Any, check: Check) -> Check:
    """The database's column may be of another kind than the declared one, and then its limits do not apply."""
    return lambda values: check(values) if isinstance(values[0], classes) else None


@cache
def encoding_check(encoding: str) -> Check:
    """Checks that a database with this encoding can hold each text."""

    def check(values: list[Any]) -> None:
        try:
            "".join(value for value in values if isinstance(value, str)).encode(encoding)
        except UnicodeEncodeError as error:
            character = quoted(error.object[error.start])
            raise CellError(f"has the character {character}, which this database cannot hold. Replace it.") from None

    return check


@cache
def _length_check(length: int) -> Check:
    def check(values: list[str]) -> None:
        if (longest := max(map(len, values))) > length:
            raise CellError(f"has {longest:,} characters, and this column holds {length:,}. Shorten it.")

    return check


@cache
def _range_check(lowest: int, highest: int) -> Check:
    def check(values: list[Any]) -> None:
        if min(values) < lowest or max(values) > highest:
            raise CellError(f"is outside what this column holds, which is {lowest:,} to {highest:,}.")
        if not isinstance(values[0], int) and any(value % 1 for value in values):
            raise CellError("is not a whole number.")

    return check


@cache
def _digits_check(precision: int | None, places: int) -> Check:
    def check(values: list[Any]) -> None:
        numbers = values if isinstance(values[0], Decimal) else [Decimal(repr(value)) for value in values]
        if precision and max(map(Decimal.copy_abs, numbers)) >= Decimal(10) ** (precision - places):
            raise CellError(f"is too large. This column holds {precision - places} digits before the decimal mark.")
        if list(map(_UNROUNDED.quantize, numbers, repeat(Decimal(f"1e{-places}")))) != numbers:
            raise CellError(f"has more than the {counted(places, 'decimal place')} that this column keeps. Round it.")

    return check


def _float_cast_check(values: list[Any]) -> None:
    numbers = values if isinstance(values[0], Decimal) else [Decimal(repr(value)) for value in values]
    if max(map(Decimal.copy_abs, numbers)) > WHOLE_IN_FLOAT or list(map(AS_FLOAT.plus, numbers)) != numbers:
        raise CellError(f"has more than the {SHEET_DIGITS} digits that are kept here of a number.")


def _double_float_check(values: list[Any]) -> None:
    if any(Decimal(repr(float(number))) != number for number in map(Decimal, values)):
        raise CellError(f"has more digits than this column keeps, which is about {SHEET_DIGITS}. Round it.")


def _single_float_check(values: list[Any]) -> None:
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


def _six_digits_check(values: list[Any]) -> None:
    """MariaDB gives back no more of a FLOAT."""
    _single_float_check(values)
    if any(float(f"{value:.6g}") != value for value in map(float, values)):
        raise CellError("has more digits than this column keeps, which is 6. Round it.")


@cache
def _seconds_check(places: int) -> Check:
    def check(values: list[datetime | time | timedelta]) -> None:
        fractions = (each.microseconds if isinstance(each, timedelta) else each.microsecond for each in values)
        if any(fraction % 10 ** (6 - places) for fraction in fractions):
            raise CellError(f"has more than the {counted(places, 'decimal place')} of a second that are kept here.")

    return check


@cache
def _unit_check(unit: str) -> Check:
    def check(values: list[timedelta]) -> None:
        # No number of days is a month.
        if any(values if unit in ("month", "year") else (each % timedelta(**{f"{unit}s": 1}) for each in values)):
            raise CellError(f"is not a whole number of {unit}s, which is all that this column keeps.")

    return check


def _utc_check(values: list[time]) -> None:
    if any(value.utcoffset() for value in values):
        raise CellError("has an offset, which this database does not keep. Give the time in UTC.")
