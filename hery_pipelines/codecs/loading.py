"""Sends values to the driver, and reads them back in the form in which they were written."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.cells import in_utc, value_text
from hery_pipelines.codecs.codec import Codec
from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.decorated import converts_values, undecorated, variant_for, zone_added_on_reading
from hery_pipelines.codecs.types.numeric import FLOAT_CONTEXT
from hery_pipelines.formats.base import SHEET_DIGITS
from hery_pipelines.sql_types import Expression

Rows = Sequence[Sequence[Any]]


class LiveColumn(NamedTuple):
    """A column as the database has it."""

    type: TypeEngine[Any] | None = None
    encoding: str | None = None
    """The database's encoding, if it cannot store every character."""

    @property
    def pads(self) -> bool:
        """Whether the column may add spaces to the end of a text."""
        return isinstance(self.type, sa.CHAR)


class _FloatAsDecimal(sa.TypeDecorator[Decimal]):
    """Reads a float as a decimal with all its digits."""

    impl, cache_ok = sa.Double, True

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Decimal | None:
        return None if value is None else Decimal(str(value))


class _LenientEnum(sa.TypeDecorator[Any]):
    """Returns a stored value that is no longer in the enum as text, where SQLAlchemy would raise an error."""

    impl, cache_ok = sa.types.NullType, True

    def __init__(self, enum_type: TypeEngine[Any]) -> None:
        super().__init__()
        self.enum_type = enum_type

    def result_processor(self, dialect: sa.Dialect, coltype: Any) -> Callable[[Any], Any]:
        to_member = self.enum_type.dialect_impl(dialect).result_processor(dialect, coltype) or (lambda value: value)

        def process(value: Any) -> Any:
            with suppress(LookupError):
                return to_member(value)
            return value

        return process


def selectable(column: Expression) -> Expression:
    """Returns what to select in place of a column, so that every stored value is read, and read in full."""
    if isinstance(column.type, sa.Float) and column.type.asdecimal:  # SQLAlchemy would read only ten places.
        return sa.type_coerce(column, _FloatAsDecimal())
    return sa.type_coerce(column, _LenientEnum(column.type)) if isinstance(column.type, sa.Enum) else column


def row_loader(columns: Iterable[Expression], dialect: sa.Dialect) -> Callable[[Rows], Rows]:
    """Returns a function that removes float noise from the decimals in rows of these columns.

    SQLite stores every decimal as a float, and SQLAlchemy prints 1234567.89 to its places as 1234567.8899999999.
    """
    noisy = [index for index, column in enumerate(columns) if _may_be_noisy(column, dialect)]

    def load(rows: Rows) -> Rows:
        if not (noisy and rows):
            return rows
        values: list[Iterable[Any]] = list(zip(*rows, strict=True))
        for index in noisy:
            values[index] = map(_without_noise, values[index])
        return list(zip(*values, strict=True))

    return load


def value_loader(column: Expression, codec: Codec | None, strip_padding: bool) -> Callable[[Any], Any] | None:
    """Returns a function that converts a loaded value to the form that was written, or None if they are the same."""
    if zone := zone_added_on_reading(column.type):
        return lambda value: value and value.astimezone(zone).replace(tzinfo=None)
    if type_of_column(column.type).aware or (codec and codec.value_type.aware and converts_values(column.type)):
        return _normal_form
    return partial(_normal_form, padded=True) if strip_padding else None


def key_normaliser(
    columns: Sequence[Expression], live: Sequence[LiveColumn]
) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """Returns a function that gives a key the same form before it is written and after it is read back."""
    padded = [each.pads for each in live]
    if not any(padded) and not any(isinstance(undecorated(each.type), sa.DateTime | sa.Time) for each in columns):
        return tuple
    return lambda key: tuple(map(_normal_form, key, padded))


def loose_key_normaliser(key: Sequence[Any], padded: bool = False) -> tuple[Any, ...]:
    """Gives a key the same form whether it was read by a query or by the ORM."""
    return tuple(value if type(value) is int else value_text(_normal_form(value, padded)) for value in key)


def _normal_form(value: Any, padded: bool = False) -> Any:
    if isinstance(value, datetime | time):
        return in_utc(value)
    return value.rstrip(" ") if padded and type(value) is str else value


def _may_be_noisy(column: Expression, dialect: sa.Dialect) -> bool:
    plain = undecorated(variant_for(column.type, dialect))
    if isinstance(plain, sa.Float):
        return bool(plain.asdecimal)
    if not (isinstance(plain, sa.Numeric) and plain.asdecimal) or dialect.supports_native_decimal:
        return False
    return plain.scale is None or plain.precision is None or plain.precision > SHEET_DIGITS


def _without_noise(value: Any) -> Any:
    if type(value) is not Decimal or not value.is_finite() or (short := FLOAT_CONTEXT.plus(value)) == value:
        return value
    places = max(-int(value.as_tuple().exponent), 0)
    return Decimal(f"{short:.{places}f}") if Decimal(f"{float(short):.{places}f}") == value else value


def bind_values(column: Expression, values: Sequence[Any], dialect: sa.Dialect) -> Sequence[Any]:
    """Converts values as the column's type does on their way to the driver. None stays SQL's NULL."""
    process = column.type.dialect_impl(dialect).bind_processor(dialect)
    return values if process is None else [None if value is None else process(value) for value in values]
