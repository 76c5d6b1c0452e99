"""Finds the value type of a SQLAlchemy column type."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.base import ANY, ValueType
from hery_pipelines.codecs.decorated import converts_values, undecorated
from hery_pipelines.codecs.types.choice import Choice
from hery_pipelines.codecs.types.json import Json
from hery_pipelines.codecs.types.numeric import ExactDecimal, Float, Integer
from hery_pipelines.codecs.types.scalar import Binary, Boolean, Uuid
from hery_pipelines.codecs.types.temporal import Date, DateTime, Duration, Time
from hery_pipelines.codecs.types.text import Text

# The first match wins, so a subclass comes before its base.
_COLUMN_TYPES: list[tuple[Any, type[ValueType]]] = [
    (sa.Boolean, Boolean),
    (sa.Integer, Integer),
    (sa.Float, Float),
    (sa.Numeric, ExactDecimal),
    (sa.DateTime, DateTime),
    (sa.Date, Date),
    (sa.Time, Time),
    ((sa.Interval, postgresql.INTERVAL), Duration),
    (sa.Uuid, Uuid),
    (sa.LargeBinary, Binary),
    (sa.String, Text),
    ((sa.JSON, sa.ARRAY, postgresql.HSTORE), Json),
]


def type_of_column(column_type: TypeEngine[Any]) -> ValueType:
    """Returns the type of the values that SQLAlchemy takes for a column. `ANY` where only a type decorator knows."""
    if converts_values(column_type):
        return ANY
    if isinstance(plain := undecorated(column_type), sa.Enum):
        return Choice(choices=tuple(plain.enum_class or plain.enums))
    found = next((each for classes, each in _COLUMN_TYPES if isinstance(plain, classes)), ValueType)
    return found(aware=bool(getattr(plain, "timezone", False)))
