"""Converts values for a database column, and rejects those that the column could not store unchanged."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, tzinfo
from decimal import Decimal
from types import NoneType
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.annotations import SECRETS
from hery_pipelines.codecs.base import CellError, CellErrors, Locale
from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.decorated import (
    round_trip,
    to_plain,
    transforms_values,
    undecorated,
    variant_for,
    zone_added_on_reading,
)
from hery_pipelines.codecs.limits import cast_checks, encoding_check
from hery_pipelines.codecs.loading import LiveColumn
from hery_pipelines.codecs.packed import PackedColumn
from hery_pipelines.codecs.rules import TypeRules
from hery_pipelines.codecs.types.choice import Choice
from hery_pipelines.codecs.types.json import Json
from hery_pipelines.codecs.types.numeric import ExactDecimal, Integer, as_decimal, rounded
from hery_pipelines.codecs.types.temporal import to_clock_time
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.sql_types import Expression


class ColumnCodec:
    """Converts validated values for one column, and applies both its declared and its live limits."""

    def __init__(
        self,
        column: Expression,
        rules: TypeRules,
        live: LiveColumn | None = None,
        zone: tzinfo = UTC,
        is_search_key: bool = False,
        rounding: bool = False,
    ) -> None:
        """Set `is_search_key` for a column by which rows are found: a key, a scope or a lookup's target."""
        live, declared = live or LiveColumn(), column.type
        self._declared, self._plain, self._dialect = declared, undecorated(declared), rules.dialect
        self._type = type_of_column(declared)
        self._locale = Locale(decimal_mark=".", is_stated=True, zone=zone, rounding=rounding)
        self._is_search_key, self._clock_zone = is_search_key, zone_added_on_reading(declared)
        self._is_decorated = transforms_values(declared)
        self._final_converter = self._canonical if self._is_decorated else _class_converter(self._plain)
        variant = undecorated(variant_for(declared, rules.dialect))
        self._items = None
        if isinstance(array := self._plain if isinstance(self._plain, sa.ARRAY) else variant, sa.ARRAY):
            live_item = LiveColumn(getattr(live.type, "item_type", None), live.encoding)
            self._items = ColumnCodec(sa.column("item", array.item_type), rules, live_item, zone, rounding=rounding)
        types = [] if isinstance(self._type, Choice) else [variant, live.type]
        places = [] if self._is_decorated or not rounding else map(_places, types)
        self.places = min((each for each in places if each is not None), default=None)
        """The decimal places to which numbers are rounded."""
        checks = [check for each in types if each is not None for check in rules.checks(each)]
        checks += cast_checks(self._plain, live.type) + ([encoding_check(live.encoding)] if live.encoding else [])
        self._checks = list(dict.fromkeys(checks))  # Most often the database has just what is declared.

    def coerce(self, values: Sequence[Any]) -> tuple[list[Any], CellErrors]:
        """Returns the values as SQLAlchemy takes and returns them, with None where there is an error."""
        values = values if self.places is None else [rounded(value, self.places) for value in values]
        coerced, errors = list(values), CellErrors()
        classes = set(map(type, values))
        present = [value for value in values if value is not None] if NoneType in classes else coerced
        if classes - {NoneType, self._type.native}:
            _apply_each(coerced, errors, self._convert)
            present = [value for value in coerced if value is not None]
        try:
            self._check(present)
        except CellError:
            _apply_each(coerced, errors, lambda value: self._check([value])[0])
        if self._final_converter:
            _apply_each(coerced, errors, self._final_converter)
        return coerced, errors

    def as_loaded(self, value: Any) -> Any:
        """Returns a coerced value in the class that a type decorator gives it on reading, such as UUID for a text."""
        with suppress(Exception):
            loaded = round_trip(self._declared, value, self._dialect) if self._is_decorated else None
            if loaded is not None and self._to_plain(loaded) == self._to_plain(value):
                return loaded
        return value

    def accepts(self, column: PackedColumn, values: list[Any]) -> bool:
        """Whether `coerce` would find no error in these values of a packed column, and change none."""
        if self._final_converter or column.value_class is not self._type.native:
            return False
        with suppress(CellError):
            return self._check(values) is values
        return False

    def _convert(self, value: Any) -> Any:
        if isinstance(value, SECRETS):
            # A secret's text is a row of stars, so only a type decorator that needs the wrapper is given it.
            with suppress(CellError):
                self._to_plain(bare := value.get_secret_value())
                value = bare
        if self._clock_zone and isinstance(value, datetime) and value.tzinfo:
            return to_clock_time(value, self._clock_zone)
        if self._items and isinstance(self._type, Json):
            return self._items._coerce_items(value)
        return self._type.coerce(value, self._locale)

    def _coerce_items(self, items: Any) -> list[Any]:
        if not isinstance(items, list | tuple | set | frozenset):
            raise CellError('is not a list. Write it as ["a", "b"].')
        if any(isinstance(item, list) for item in items) and not isinstance(self._type, Json):
            return list(map(self._coerce_items, items))
        coerced, errors = self.coerce(list(items))
        if errors:
            raise CellError("holds an item that " + next(iter(errors.values())).reason)
        return coerced

    def _check(self, values: list[Any]) -> list[Any]:
        stored = values
        if self._is_decorated:
            plain_type = type_of_column(self._plain)
            plain: Iterable[Any] = map(self._to_plain, values)
            plain = map(as_decimal, plain) if isinstance(plain_type, Integer | ExactDecimal) else plain
            stored = [each for each in plain if type(each) in (plain_type.native, Decimal, datetime, time)]
        if stored:
            for check in self._checks:
                check(stored)
        return values

    def _to_plain(self, value: Any) -> Any:
        try:
            return to_plain(self._declared, value, self._dialect)
        except Exception as error:
            raise CellError(f"cannot be stored in this column: {error}") from None

    def _canonical(self, value: Any) -> Any:
        """Returns a value in the form in which its type decorator returns it, such as in lower case."""
        try:
            loaded = round_trip(self._declared, value, self._dialect)
            is_stable = type(loaded) is type(value) and round_trip(self._declared, loaded, self._dialect) == loaded
        except Exception:
            return value
        if None not in (before := as_decimal(value), after := as_decimal(loaded)) and before != after:
            stored = cell_text(after)
            raise CellError(f"would be stored as {stored}, since this column does not keep it exactly. Round it.")
        if not is_stable or getattr(loaded, "tzinfo", None) != getattr(value, "tzinfo", None):
            return value
        # A decorator that only hides something on reading must not have its output stored.
        is_safe = loaded == value or self._is_search_key or self._to_plain(loaded) == self._to_plain(value)
        return loaded if is_safe else value


def _places(column_type: TypeEngine[Any] | None) -> int | None:
    if isinstance(column_type, sa.Integer):
        return 0
    scale: int | None = getattr(column_type, "scale", None)
    is_exact = isinstance(column_type, sa.Numeric) and not isinstance(column_type, sa.Float)
    return 0 if is_exact and scale is None and getattr(column_type, "precision", None) else scale


def _class_converter(plain: TypeEngine[Any]) -> Callable[[Any], Any] | None:
    """Returns the conversion for a column that is declared to use another class than its type's usual one."""
    if isinstance(plain, sa.Uuid) and not plain.as_uuid:
        return str
    if isinstance(plain, sa.Float):
        return as_decimal if plain.asdecimal else None
    return float if isinstance(plain, sa.Numeric) and not plain.asdecimal else None


def _apply_each(values: list[Any], errors: CellErrors, function: Callable[[Any], Any]) -> None:
    for position, value in enumerate(values):
        try:
            values[position] = None if value is None else function(value)
        except CellError as error:
            values[position], errors[position] = None, error.with_traceback(None)
