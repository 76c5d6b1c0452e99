"""Finds out what the application's type decorators do to a value, by trying them."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.select import undecorated


def round_trip(column_type: TypeEngine[Any], value: Any, dialect: sa.Dialect) -> Any:
    """What a column's type decorators give back of a value. None if that depends on the database."""
    if not isinstance(column_type, sa.TypeDecorator):
        # Of an aware time in a column with no zone, each database makes something else.
        is_lost = isinstance(value, datetime) and value.tzinfo and not getattr(column_type, "timezone", True)
        return None if is_lost else value
    with suppress(NotImplementedError):
        value = column_type.process_bind_param(value, dialect)
    value = round_trip(column_type.impl_instance, value, dialect)
    with suppress(NotImplementedError):
        value = column_type.process_result_value(value, dialect)
    return value


def keeps_zones(decorator: TypeEngine[Any]) -> bool:
    """Whether a type decorator deals in zone-aware times. Only a trial can tell."""
    moment = datetime(2000, 1, 1, tzinfo=UTC)
    try:
        return bool(round_trip(decorator, moment, DefaultDialect()) == moment)
    except Exception:
        return bool(getattr(undecorated(decorator), "timezone", False))
