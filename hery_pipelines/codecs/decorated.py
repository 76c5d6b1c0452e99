"""Finds out what the application's type decorators do to a value."""

from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any, TypeGuard

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.cells import value_text


def converts_values(column_type: TypeEngine[Any]) -> bool:
    """Whether this is a type decorator that changes values on their way to the database."""
    if not _is_decorator(column_type):
        return False
    hooks = ("process_bind_param", "bind_processor", "bind_expression")
    return _overrides(column_type, *hooks) or converts_values(column_type.impl_instance)


def converts_results(column_type: TypeEngine[Any]) -> bool:
    """Whether the application's own code changes values on their way from the database."""
    own = (each for each in type(column_type).__mro__ if not each.__module__.startswith("sqlalchemy."))
    hooks = {"process_result_value", "result_processor", "column_expression"}
    if any(hooks & vars(each).keys() for each in own):
        return True
    return isinstance(column_type, sa.TypeDecorator) and converts_results(column_type.impl_instance)


def transforms_values(column_type: TypeEngine[Any]) -> bool:
    """Whether this is a type decorator that changes values in either direction."""
    return _is_decorator(column_type) and (converts_values(column_type) or converts_results(column_type))


def undecorated(column_type: TypeEngine[Any]) -> TypeEngine[Any]:
    while _is_decorator(column_type):
        column_type = column_type.impl_instance
    return column_type


def round_trip(column_type: TypeEngine[Any], value: Any, dialect: sa.Dialect) -> Any:
    """Passes a value through a column's type decorators and back. Returns None if that depends on the database."""
    if not _is_decorator(column_type):
        # Databases differ in how they store an aware time in a column with no zone.
        is_lost = isinstance(value, datetime) and value.tzinfo and not getattr(column_type, "timezone", True)
        return None if is_lost else value
    if _overrides(column_type, "bind_processor", "bind_expression", "result_processor", "column_expression"):
        return None
    with suppress(NotImplementedError):
        value = column_type.process_bind_param(value, dialect)
    value = round_trip(column_type.impl_instance, value, dialect)
    with suppress(NotImplementedError):
        value = column_type.process_result_value(value, dialect)
    return value


def to_plain(column_type: TypeEngine[Any], value: Any, dialect: sa.Dialect) -> Any:
    """Returns what the decorators pass to the underlying type, or None if only SQLAlchemy can compute it."""
    while _is_decorator(column_type):
        if _overrides(column_type, "bind_processor", "bind_expression"):
            return None
        with suppress(NotImplementedError):
            value = column_type.process_bind_param(value, dialect)
        column_type = column_type.impl_instance
    return value


def keeps_zones(decorator: TypeEngine[Any]) -> bool:
    """Whether a type decorator stores aware times without loss."""
    moment = datetime(2000, 1, 1, tzinfo=UTC)
    returned = _probe(decorator, moment)
    return bool(getattr(undecorated(decorator), "timezone", False) if returned is None else returned == moment)


def zone_added_on_reading(column_type: TypeEngine[Any]) -> tzinfo | None:
    """Returns the zone of the stored clock times, if a decorator takes them naive and gives them back aware."""
    is_decorated_datetime = _is_decorator(column_type) and isinstance(undecorated(column_type), sa.DateTime)
    if not is_decorated_datetime or keeps_zones(column_type):
        return None
    returned = _probe(column_type, clock := datetime(2000, 1, 1))
    if not isinstance(returned, datetime) or returned.tzinfo is None:
        return None
    return next((zone for zone in (returned.tzinfo, UTC) if clock.replace(tzinfo=zone) == returned), None)


def is_one_way(column_type: TypeEngine[Any]) -> bool:
    """Whether a type decorator changes a text again each time that it is stored, as a hash does."""
    once = _probe(column_type, "Probe 1") if _is_decorator(column_type) else None
    twice = None if once is None else _probe(column_type, value_text(once))
    return twice is not None and value_text(twice) != value_text(once)


def _probe(column_type: TypeEngine[Any], value: Any) -> Any:
    """Tries a round trip, the only way to find out what the application's code does. Returns None if it fails."""
    with suppress(Exception):
        return round_trip(column_type, value, DefaultDialect())
    return None


def _is_decorator(column_type: TypeEngine[Any]) -> TypeGuard[sa.TypeDecorator[Any]]:
    return isinstance(column_type, sa.TypeDecorator) and not isinstance(column_type, sa.Interval)


def _overrides(decorator: TypeEngine[Any], *hooks: str) -> bool:
    return any(getattr(type(decorator), hook) is not getattr(sa.TypeDecorator, hook) for hook in hooks)


def variant_for(column_type: TypeEngine[Any], dialect: sa.Dialect) -> TypeEngine[Any]:
    """Returns the type that a column has on one database."""
    variant = column_type.dialect_impl(dialect)
    plain = undecorated(variant)
    # In SQLAlchemy 2.0, psycopg's float is no Float.
    is_numeric = isinstance(plain, sa.Numeric) and not isinstance(plain, sa.Float)
    if is_numeric and column_type.compile(dialect).startswith(("FLOAT", "REAL", "DOUBLE")):
        return plain.adapt(sa.Float)
    return variant
