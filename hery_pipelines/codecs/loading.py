"""Decimals that the database holds as floats, as SQLite does all of them.

SQLAlchemy prints such a float to the column's places, so 1234567.89 comes back as 1234567.8899999999.
"""

from collections.abc import Callable, Iterable, Sequence
from decimal import Context, Decimal
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.select import undecorated
from hery_pipelines.formats.base import SHEET_DIGITS

Rows = Sequence[Sequence[Any]]

AS_FLOAT = Context(prec=SHEET_DIGITS)
"""Rounds to the digits that a float is sure to keep."""


class _WholeFloat(sa.TypeDecorator[Decimal]):
    impl, cache_ok = sa.Double, True

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Decimal | None:
        return None if value is None else Decimal(str(value))


def in_full(column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """To select in place of the column. Of a `Float(asdecimal=True)`, SQLAlchemy would read only ten places."""
    is_cut = isinstance(column.type, sa.Float) and column.type.asdecimal
    return sa.type_coerce(column, _WholeFloat()) if is_cut else column


def noise_remover(columns: Iterable[sa.ColumnElement[Any]], dialect: sa.Dialect) -> Callable[[Rows], Rows]:
    """Gives rows of these columns the numbers that were written."""
    noisy = [place for place, column in enumerate(columns) if _may_be_noisy(column, dialect)]

    def remove(rows: Rows) -> Rows:
        if not (noisy and rows):
            return rows
        values: list[Iterable[Any]] = list(zip(*rows, strict=True))
        for place in noisy:
            values[place] = map(_without_noise, values[place])
        return list(zip(*values, strict=True))

    return remove


def _may_be_noisy(column: sa.ColumnElement[Any], dialect: sa.Dialect) -> bool:
    plain = undecorated(column.type.dialect_impl(dialect))
    if isinstance(plain, sa.Float):
        return bool(plain.asdecimal)
    if not (isinstance(plain, sa.Numeric) and plain.asdecimal) or dialect.supports_native_decimal:
        return False
    return plain.scale is None or plain.precision is None or plain.precision > SHEET_DIGITS


def _without_noise(value: Any) -> Any:
    if type(value) is not Decimal or not value.is_finite() or (short := AS_FLOAT.plus(value)) == value:
        return value
    places = max(-int(value.as_tuple().exponent), 0)
    return Decimal(f"{short:.{places}f}") if Decimal(f"{float(short):.{places}f}") == value else value
