"""The kinds of value that a cell can hold, found from a pydantic annotation or a SQLAlchemy type."""

import collections.abc
import dataclasses
import enum
import types
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, get_args, get_origin

import pydantic
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.annotations import alternatives

Kind = Literal[
    "text", "integer", "decimal", "float", "boolean", "date", "datetime", "time", "duration",
    "uuid", "choice", "json", "binary", "any",
]  # fmt: skip
NUMBERS: tuple[Kind, ...] = ("integer", "decimal", "float")
DATES: tuple[Kind, ...] = ("date", "datetime")


@dataclasses.dataclass(frozen=True)
class ValueType:
    kind: Kind
    choices: tuple[Any, ...] = ()
    aware: bool = False


ANY = ValueType("any")
TEXT = ValueType("text")

# In both tables a subclass stands before its base.
_CLASSES: list[tuple[Any, Kind]] = [
    (bool, "boolean"),
    (int, "integer"),
    (float, "float"),
    (Decimal, "decimal"),
    ((datetime, pydantic.NaiveDatetime, pydantic.PastDatetime, pydantic.FutureDatetime), "datetime"),
    ((date, pydantic.PastDate, pydantic.FutureDate), "date"),
    (time, "time"),
    (timedelta, "duration"),
    (uuid.UUID, "uuid"),
    ((bytes, pydantic.SecretBytes), "binary"),
    (str, "text"),
    ((pydantic.BaseModel, collections.abc.Collection), "json"),
]
_COLUMN_TYPES: list[tuple[Any, Kind]] = [
    (sa.Boolean, "boolean"),
    (sa.Integer, "integer"),
    (sa.Float, "float"),
    (sa.Numeric, "decimal"),
    (sa.DateTime, "datetime"),
    (sa.Date, "date"),
    (sa.Time, "time"),
    ((sa.Interval, postgresql.INTERVAL), "duration"),
    (sa.Uuid, "uuid"),
    (sa.LargeBinary, "binary"),
    (sa.String, "text"),
    ((sa.JSON, sa.ARRAY, postgresql.HSTORE), "json"),
]


def type_of_annotation(annotation: Any) -> ValueType:
    """`ANY` where the annotation does not settle it, as for `int | str`."""
    found = [_type_of_plain(plain) for plain in alternatives(annotation) if plain is not types.NoneType]
    if found and all(each.kind == "choice" for each in found):
        return ValueType("choice", tuple(choice for each in found for choice in each.choices))
    return found[0] if len(set(found)) == 1 else ANY


def takes_only_numbers(annotation: Any) -> bool:
    plains = [plain for plain in alternatives(annotation) if plain is not types.NoneType]
    return bool(plains) and all(_type_of_plain(plain).kind in NUMBERS for plain in plains)


def _type_of_plain(plain: Any) -> ValueType:
    if get_origin(plain) is Literal:
        return ValueType("choice", tuple(choice for choice in get_args(plain) if choice is not None))
    if get_origin(plain) is pydantic.Secret:
        return type_of_annotation(get_args(plain)[0])
    cls = get_origin(plain) or plain
    if cls is Any or not isinstance(cls, type):
        return ANY
    if issubclass(cls, enum.Enum):
        return ValueType("choice", tuple(cls))
    if cls is pydantic.AwareDatetime:
        return ValueType("datetime", aware=True)
    if dataclasses.is_dataclass(cls):
        return ValueType("json")
    # Any other class, such as EmailStr or HttpUrl, reads text by itself.
    return ValueType(next((kind for classes, kind in _CLASSES if issubclass(cls, classes)), "text"))


def converts_values(column_type: TypeEngine[Any]) -> bool:
    """Whether this is a type decorator that changes values on their way to the database."""
    if not isinstance(column_type, sa.TypeDecorator) or isinstance(column_type, sa.Interval):
        return False
    hooks = ("process_bind_param", "bind_processor", "bind_expression")
    overrides = any(getattr(type(column_type), hook) is not getattr(sa.TypeDecorator, hook) for hook in hooks)
    return overrides or converts_values(column_type.impl_instance)


def converts_results(column_type: TypeEngine[Any]) -> bool:
    """Whether the application's own code changes values on their way from the database."""
    own = (each for each in type(column_type).__mro__ if not each.__module__.startswith("sqlalchemy."))
    hooks = {"process_result_value", "result_processor", "column_expression"}
    if any(hooks & vars(each).keys() for each in own):
        return True
    return isinstance(column_type, sa.TypeDecorator) and converts_results(column_type.impl_instance)


def undecorated(column_type: TypeEngine[Any]) -> TypeEngine[Any]:
    while isinstance(column_type, sa.TypeDecorator) and not isinstance(column_type, sa.Interval):
        column_type = column_type.impl_instance
    return column_type


def type_of_column(column_type: TypeEngine[Any]) -> ValueType:
    """The values that SQLAlchemy takes and gives for a column. `ANY` where only the type itself knows."""
    if converts_values(column_type):
        return ANY
    plain = undecorated(column_type)
    if isinstance(plain, sa.Enum):
        return ValueType("choice", tuple(plain.enum_class or plain.enums))
    kind: Kind = next((kind for classes, kind in _COLUMN_TYPES if isinstance(plain, classes)), "any")
    return ValueType(kind, aware=bool(getattr(plain, "timezone", False)))
