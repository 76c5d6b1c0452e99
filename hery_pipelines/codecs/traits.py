"""Answers the few questions about a column's type on which a query or a plan depends."""

from datetime import UTC, date, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import CITEXT
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.decorated import converts_values, keeps_zones, undecorated
from hery_pipelines.codecs.types.numeric import Integer
from hery_pipelines.codecs.types.scalar import Uuid
from hery_pipelines.codecs.types.text import Text
from hery_pipelines.sql_types import Column, Expression


def holds_integers(column: Expression) -> bool:
    """Whether a column holds integers, which have the same values and order in Python and in the database."""
    return isinstance(type_of_column(column.type), Integer)


def holds_text(column: Expression) -> bool:
    """Whether a column stores text as it is written, so that two spellings may mean one value."""
    return isinstance(type_of_column(column.type), Text)


def holds_uuids(column: Expression) -> bool:
    return isinstance(type_of_column(column.type), Uuid)


def holds_names(column: Expression) -> bool:
    """Whether a lookup may match a column's values without regard to case and spaces."""
    return isinstance(type_of_column(undecorated(column.type)), Text)


def ignores_case(column: Expression) -> bool:
    """Whether the model says that the database ignores case or trailing spaces when it compares a column's values."""
    plain = undecorated(column.type)
    return isinstance(plain, CITEXT) or str(getattr(plain, "collation", "")).upper() in ("NOCASE", "RTRIM")


def runs_application_code(column: Expression) -> bool:
    """Whether writing a value calls a type decorator."""
    return converts_values(column.type)


def is_json(column: Expression) -> bool:
    """Whether SQLAlchemy would store None in a column as JSON's null, and not as SQL's NULL."""
    return isinstance(undecorated(column.type), sa.JSON) and not converts_values(column.type)


def holds_flags(column: Expression) -> bool:
    return type_of_column(undecorated(column.type)).kind == "boolean"


def holds_times(column: Expression) -> bool:
    return type_of_column(undecorated(column.type)).kind in ("date", "datetime")


def current_time(column: Expression) -> date:
    """Returns the time in UTC, in the form that the column takes."""
    now, stored = datetime.now(UTC), type_of_column(undecorated(column.type))
    if stored.kind == "date":
        return now.date()
    return now if stored.aware or keeps_zones(column.type) else now.replace(tzinfo=None)


def type_name(column: Column) -> str:
    """Returns the column's type as the model declares it, for people to read."""
    return repr(column.type).removesuffix("()")


def may_be_large(column_type: TypeEngine[Any]) -> bool:
    """Whether a value of a reflected type may take more than a few hundred bytes."""
    if isinstance(column_type, sa.String) and column_type.length:
        return column_type.length > 255
    return type_of_column(column_type).kind in ("text", "json", "binary", "any")


def is_read_as_stored(column: Expression) -> bool:
    """Whether no code of the application stands between a column's stored values and those that it gives."""
    return type(column.type).__module__.startswith("sqlalchemy.") and undecorated(column.type) is column.type
