"""Fits a validated value to its column, or says why the column could only hold it altered."""

import struct
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from functools import cache
from itertools import repeat
from types import NoneType
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_jsonable_python
from sqlalchemy.types import TypeEngine

from hery_pipelines.cells.dates import Calendar
from hery_pipelines.cells.numbers import DecimalMark
from hery_pipelines.cells.problem import CellProblem
from hery_pipelines.cells.reading import Problems, cell_reader
from hery_pipelines.cells.writing import to_cell
from hery_pipelines.formats.base import SHEET_DIGITS, Cell
from hery_pipelines.formats.text import cell_text
from hery_pipelines.kinds import Kind, converts_values, type_of_column, undecorated
from hery_pipelines.phrases import counted

Check = Callable[[list[Any]], None]
"""Raises `CellProblem` if any of the values, none of them None, is beyond a limit."""

SQLITE_PLACES = 10
"""What SQLAlchemy reads back from SQLite of a Numeric that has no scale."""

_MYSQL = ("mysql", "mariadb")
_UNROUNDED = Context(prec=MAX_PREC, traps=[])
"""Decimal's usual arithmetic rounds at 28 digits."""
_AS_FLOAT = Context(prec=SHEET_DIGITS)

_NATIVE: dict[Kind, str] = {
    "text": "str", "integer": "int", "decimal": "Decimal", "float": "float", "boolean": "bool", "date": "date",
    "duration": "timedelta", "uuid": "UUID", "binary": "bytes",
}  # fmt: skip


class ColumnFit:
    """Applies the limits of a column as it is declared, and as the database has it."""

    def __init__(
        self, declared: TypeEngine[Any], live: TypeEngine[Any] | None, dialect: sa.Dialect, calendar: Calendar
    ) -> None:
        self._type, self._plain, self._dialect = type_of_column(declared), undecorated(declared), dialect
        self._read = cell_reader(self._type, calendar, DecimalMark(".", stated=True))
        self._decorator = declared if isinstance(declared, sa.TypeDecorator) and converts_values(declared) else None
        as_text = isinstance(self._plain, sa.Uuid) and not self._plain.as_uuid
        as_float = isinstance(self._plain, sa.Numeric) and not self._plain.asdecimal
        as_decimal = isinstance(self._plain, sa.Float) and self._plain.asdecimal
        self._finish: Callable[[Any], Any] | None = None
        if self._decorator is None and (as_text or as_float or as_decimal):
            self._finish = str if as_text else float if as_float else lambda value: Decimal(repr(value))
        types = [] if self._type.kind == "choice" else [undecorated(declared.dialect_impl(dialect)), live]
        self._items = None
        if isinstance(self._plain, sa.ARRAY):
            self._items = ColumnFit(self._plain.item_type, getattr(live, "item_type", None), dialect, calendar)
        checks = (check for each in types if each is not None for check in _checks(each, dialect))
        self._checks = list(dict.fromkeys(checks))  # Most often the database has just what is declared.

    def fit(self, values: Sequence[Any]) -> tuple[list[Any], Problems]:
        """The values as SQLAlchemy takes and returns them for this column; None where there is a problem."""
        fitted, problems = list(values), Problems()
        kinds = set(map(type, values))
        present = [value for value in values if value is not None] if NoneType in kinds else fitted
        if {each.__name__ for each in kinds - {NoneType}} - {_NATIVE.get(self._type.kind)}:
            self._each(fitted, problems, self._convert)
            present = [value for value in fitted if value is not None]
        try:
            self._check(present)
        except CellProblem:
            self._each(fitted, problems, lambda value: self._check([value])[0])
        if self._finish:
            self._each(fitted, problems, self._finish)
        return fitted, problems

    def takes(self, cls: type, values: list[Any]) -> bool:
        """Whether `fit` would find no problem in these values of one class, and change none."""
        if self._finish or cls.__name__ != _NATIVE.get(self._type.kind):
            return False
        try:
            self._check(values)
        except CellProblem:
            return False
        return True

    @staticmethod
    def _each(values: list[Any], problems: Problems, change: Callable[[Any], Any]) -> None:
        for position, value in enumerate(values):
            try:
                values[position] = None if value is None else change(value)
            except CellProblem as problem:
                values[position], problems[position] = None, problem.with_traceback(None)

    def _convert(self, value: Any) -> Any:
        kind = self._type.kind
        if kind == "json":
            return self._array(value) if self._items else to_jsonable_python(value, fallback=str)
        if kind == "any":
            return value
        if kind == "choice" and value in self._type.choices:
            return self._type.choices[self._type.choices.index(value)]
        cell: Cell = to_cell(value)
        if kind == "text":
            return cell_text(cell)
        if isinstance(cell, bool) and kind == "integer":
            return int(cell)
        if isinstance(cell, datetime) and cell.tzinfo and kind == "datetime" and not self._type.aware:
            return cell.astimezone(UTC).replace(tzinfo=None)
        return self._read(Decimal(repr(cell)) if isinstance(cell, float) else cell)

    def _array(self, items: Any) -> list[Any]:
        assert self._items is not None
        if not isinstance(items, list | tuple | set | frozenset):
            raise CellProblem('is not a list. Write it as ["a", "b"].')
        if any(isinstance(item, list) for item in items) and self._items._type.kind != "json":
            return [self._array(row) for row in items]
        fitted, problems = self._items.fit(list(items))
        if problems:
            raise CellProblem("holds an item that " + next(iter(problems.values())).reason)
        return fitted

    def _check(self, values: list[Any]) -> list[Any]:
        stored = [each for each in map(self._processed, values) if each is not None] if self._decorator else values
        for check in self._checks if stored else ():
            check(stored)
        return values

    def _processed(self, value: Any) -> Any:
        """What a type decorator hands on to the type beneath it, if that is of the kind that the limits know."""
        assert self._decorator is not None
        try:
            processed = self._decorator.process_bind_param(value, self._dialect)
        except NotImplementedError:
            return None
        except Exception as error:
            raise CellProblem(f"cannot be stored in this column: {error}") from None
        native = _NATIVE.get(type_of_column(self._plain).kind)
        if native == "Decimal" and isinstance(processed, int | float):
            return Decimal(repr(processed))
        return processed if type(processed).__name__ == native else None


def _checks(column_type: TypeEngine[Any], dialect: sa.Dialect) -> list[Check]:
    precision = getattr(column_type, "precision", None)
    if isinstance(column_type, sa.String) and column_type.length:
        return [_only(str, _length_check(column_type.length))]
    if isinstance(column_type, sa.Integer):
        # SQLite calls every integer column INTEGER, whatever it holds.
        wide = isinstance(column_type, sa.BigInteger) or (dialect.name == "sqlite" and type(column_type) is sa.INTEGER)
        bits = 64 if wide else 16 if isinstance(column_type, sa.SmallInteger) else 32
        lowest = 0 if getattr(column_type, "unsigned", False) else -(2 ** (bits - 1))
        return [_only((int, float, Decimal), _range_check(lowest, lowest + 2**bits - 1))]
    if isinstance(column_type, sa.Float) and dialect.name in _MYSQL:
        places = getattr(column_type, "scale", None)
        single = isinstance(column_type, sa.FLOAT) and (places is not None or (precision or 0) <= 24)
        checks = [_six_digits_check] * single + ([] if places is None else [_digits_check(precision, places)])
        return [_only((float, Decimal), check) for check in checks]
    if isinstance(column_type, sa.Float):
        single = isinstance(column_type, sa.REAL) or (precision or 53) <= 24
        return [_only((float, Decimal), _single_float_check)] if single and dialect.name != "sqlite" else []
    if isinstance(column_type, sa.Numeric):
        places = column_type.scale if column_type.scale is not None else 0 if precision else None
        checks = [_digits_check(precision, places)] if places is not None else []
        if dialect.name == "sqlite":
            checks += [_float_storage_check, *([_digits_check(None, SQLITE_PLACES)] if places is None else [])]
        return [_only((Decimal, float), check) for check in checks]
    if isinstance(column_type, sa.DateTime | sa.Time):
        if dialect.name in _MYSQL:
            precision = getattr(column_type, "fsp", None) or 0
        checks = [_seconds_check(precision)] if precision is not None and precision < 6 else []
        checks = [_only((datetime, time, timedelta), check) for check in checks]
        return checks + ([_only(time, _utc_check)] if dialect.name != "postgresql" else [])
    return []


@cache
def _only(classes: Any, check: Check) -> Check:
    """The database's column may be of another kind than the declared one, and then its limits do not apply."""
    return lambda values: check(values) if isinstance(values[0], classes) else None


@cache
def _length_check(length: int) -> Check:
    def check(values: list[str]) -> None:
        if (longest := max(map(len, values))) > length:
            raise CellProblem(f"has {longest:,} characters, and this column holds {length:,}. Shorten it.")

    return check


@cache
def _range_check(lowest: int, highest: int) -> Check:
    def check(values: list[Any]) -> None:
        if min(values) < lowest or max(values) > highest:
            raise CellProblem(f"is outside what this column holds, which is {lowest:,} to {highest:,}.")
        if not isinstance(values[0], int) and any(value % 1 for value in values):
            raise CellProblem("is not a whole number.")

    return check


@cache
def _digits_check(precision: int | None, places: int) -> Check:
    def check(values: list[Any]) -> None:
        numbers = values if isinstance(values[0], Decimal) else [Decimal(repr(value)) for value in values]
        if precision and max(map(Decimal.copy_abs, numbers)) >= Decimal(10) ** (precision - places):
            raise CellProblem(f"is too large. This column holds {precision - places} digits before the decimal mark.")
        if list(map(_UNROUNDED.quantize, numbers, repeat(Decimal(f"1e{-places}")))) != numbers:
            raise CellProblem(f"has more than the {counted(places, 'decimal place')} that this column keeps. Round it.")

    return check


def _float_storage_check(values: list[Any]) -> None:
    if isinstance(values[0], Decimal) and (
        list(map(_AS_FLOAT.plus, values)) != values or max(map(abs, values)) > 1e308
    ):
        raise CellProblem(f"has more than the {SHEET_DIGITS} digits that this database keeps of a number.")


def _single_float_check(values: list[Any]) -> None:
    for value in map(float, values):
        try:
            (kept,) = struct.unpack("<f", struct.pack("<f", value))
        except OverflowError:
            raise CellProblem("is too large for this column.") from None
        shown = (float(f"{kept:.{digits}g}") for digits in (6, 7, 8, 9))
        if value != next(each for each in shown if struct.pack("<f", each) == struct.pack("<f", kept)):
            raise CellProblem("has more digits than this column keeps, which is about 7. Round it.")


def _six_digits_check(values: list[Any]) -> None:
    """MariaDB gives back no more of a FLOAT."""
    _single_float_check(values)
    if any(float(f"{value:.6g}") != value for value in map(float, values)):
        raise CellProblem("has more digits than this column keeps, which is 6. Round it.")


@cache
def _seconds_check(places: int) -> Check:
    def check(values: list[datetime | time | timedelta]) -> None:
        fractions = (each.microseconds if isinstance(each, timedelta) else each.microsecond for each in values)
        if any(fraction % 10 ** (6 - places) for fraction in fractions):
            raise CellProblem(f"has more than the {counted(places, 'decimal place')} of a second that are kept here.")

    return check


def _utc_check(values: list[time]) -> None:
    if any(value.utcoffset() for value in values):
        raise CellProblem("has an offset, which this database does not keep. Give the time in UTC.")
