"""Describes the limits of a database's column types, and compares a live column's type with the declared one."""

from collections.abc import Iterator, Mapping
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs import limits
from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.decorated import undecorated, variant_for
from hery_pipelines.codecs.limits import Check, for_classes
from hery_pipelines.codecs.loading import LiveColumn
from hery_pipelines.messages import listed
from hery_pipelines.sql_types import Column

NUMBERS = ("integer", "decimal", "float")
DATES = ("date", "datetime")
_COMPARED_KINDS = {"text", *NUMBERS, *DATES, "time"}


class TypeRules:
    """The portable rules for what column types can store. A dialect may override them."""

    keeps_zones: ClassVar[bool] = False
    altering: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "text": (*NUMBERS, *DATES, "time", "duration"),
        "datetime": ("date", "time"),
        "duration": ("time",),
    }
    """Maps a declared kind to the live kinds that would alter its values, as by reading 007 as 7."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self.dialect = dialect

    def checks(self, column_type: TypeEngine[Any]) -> list[Check]:
        """Returns the checks that a value must pass to be stored unaltered."""
        if isinstance(column_type, sa.String) and column_type.length:
            return [for_classes(str, limits.length_check(column_type.length))]
        if isinstance(column_type, sa.Integer):
            bits = self.integer_bits(column_type)
            lowest = 0 if getattr(column_type, "unsigned", False) else -(2 ** (bits - 1))
            return [for_classes((int, float, Decimal), limits.range_check(lowest, lowest + 2**bits - 1))]
        if isinstance(column_type, sa.Float):
            checks = [for_classes((int, float, Decimal), each) for each in self.float_checks(column_type)]
            return [for_classes((int, Decimal), limits.double_float_check), *checks]
        if isinstance(column_type, sa.Numeric):
            places = 0 if column_type.scale is None and column_type.precision else column_type.scale
            return [for_classes((Decimal, float), each) for each in self.decimal_checks(column_type.precision, places)]
        if isinstance(column_type, sa.DateTime | sa.Time):
            places = self.second_places(column_type)
            classes = datetime, time, timedelta  # Without a type for intervals, SQLAlchemy stores one as a time.
            checks = [] if places is None or places >= 6 else [for_classes(classes, limits.seconds_check(places))]
            return checks + ([] if self.keeps_zones else [for_classes(time, limits.utc_check)])
        return []

    def integer_bits(self, column_type: sa.Integer) -> int:
        if isinstance(column_type, sa.BigInteger):
            return 64
        return 16 if isinstance(column_type, sa.SmallInteger) else 32

    def float_checks(self, column_type: sa.Float[Any]) -> list[Check]:
        return [limits.single_float_check] if self.is_single_float(column_type) else []

    def decimal_checks(self, precision: int | None, places: int | None) -> list[Check]:
        return [] if places is None else [limits.digits_check(precision, places)]

    def second_places(self, column_type: TypeEngine[Any]) -> int | None:
        return getattr(column_type, "precision", None)

    def is_single_float(self, column_type: TypeEngine[Any] | None) -> bool:
        is_float = isinstance(column_type, sa.Float)
        return isinstance(column_type, sa.REAL) or (is_float and (getattr(column_type, "precision", 0) or 53) <= 24)

    def errors(self, column: Column, live: LiveColumn, is_search_key: bool, is_written: bool) -> Iterator[str]:
        """Yields each way in which the live column would alter values, or fail to find them again."""
        if is_search_key and self.is_single_float(live.type):
            yield (
                f'Rows are found by "{column.name}", which is a float of single precision: a stored 0.1 would not be '
                "found again. Make it NUMERIC or DOUBLE PRECISION."
            )
        elif is_written and live.type is not None:
            yield from self.alterations(column, live.type)

    def alterations(self, column: Column, live: TypeEngine[Any]) -> Iterator[str]:
        if self.alters(variant_for(column.type, self.dialect), live):
            yield f"The column {self._difference(column, live)}, which would alter its values. Declare it as it is."

    def alters(self, declared: TypeEngine[Any], live: TypeEngine[Any]) -> bool:
        return type_of_column(live).kind in self.altering.get(type_of_column(declared).kind, ())

    def warnings(self, column: Column, actual: ReflectedColumn) -> Iterator[str]:
        """Yields the differences that a developer should know of, though they stop no import."""
        types = declared, live = undecorated(variant_for(column.type, self.dialect)), actual["type"]
        kinds = {type_of_column(each).kind for each in types}
        sizes = {tuple(getattr(each, name, None) for name in ("length", "precision", "scale")) for each in types}
        zones = {type_of_column(each).aware for each in types if self.keeps_zones}
        differs = len(kinds) > 1 or len(zones) > 1 or (len(sizes) > 1 and kinds <= {"text", "decimal"})
        if kinds <= _COMPARED_KINDS and differs and column.type.compile(self.dialect) != live.compile(self.dialect):
            yield f"{self._difference(column, live)}."
        choices = getattr(live, "enums", None)
        if choices and (missing := [each for each in getattr(declared, "enums", ()) if each not in choices]):
            yield f'"{column.name}" takes {listed(missing)} in the model but not in the database.'

    def _difference(self, column: Column, live: TypeEngine[Any]) -> str:
        declared, actual = column.type.compile(self.dialect), live.compile(self.dialect)
        return f'"{column.name}" is {declared} in the model and {actual} in the database'
