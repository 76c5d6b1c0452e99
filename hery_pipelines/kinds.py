"""The kinds of value that a cell can hold, found from a pydantic annotation or a SQLAlchemy type."""

import collections.abc
import dataclasses
import enum
import types
import uuid
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import pydantic
import sqlalchemy as sa
from pydantic.fields import FieldInfo
from sqlalchemy.dialects import postgresql
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.types import TypeEngine

Kind = Literal[
    "text", "integer", "decimal", "float", "boolean", "date", "datetime", "time", "duration",
    "uuid", "choice", "json", "binary", "any",
]  # fmt: skip
NUMBERS: tuple[Kind, ...] = ("integer", "decimal", "float")
DATES: tuple[Kind, ...] = ("date", "datetime")
SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)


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


def alternatives(annotation: Any) -> list[Any]:
    """The plain types that an annotation allows, without its unions, aliases and constraints."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, types.UnionType):
        return [plain for member in get_args(annotation) for plain in alternatives(member)]
    for wrapped in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if hasattr(annotation, wrapped):
            return alternatives(getattr(annotation, wrapped))
    return [types.NoneType if annotation is None else annotation]


def allows_none(annotation: Any) -> bool:
    return any(
        plain in (types.NoneType, Any) or (get_origin(plain) is Literal and None in get_args(plain))
        for plain in alternatives(annotation)
    )


def holds_secret(annotation: Any, seen: frozenset[Any] = frozenset()) -> bool:
    """Also within a list or a nested model."""
    for plain in alternatives(annotation):
        cls = get_origin(plain) or plain
        if not isinstance(cls, type) or cls in seen:
            continue
        own = _field_annotations(cls)
        inner = (holds_secret(each, seen | {cls} if own else seen) for each in (*get_args(plain), *own))
        if issubclass(cls, SECRETS) or any(inner):
            return True
    return False


def _field_annotations(cls: type) -> list[Any]:
    if issubclass(cls, pydantic.BaseModel):
        return [info.annotation for info in cls.model_fields.values()]
    try:
        return list(get_type_hints(cls).values())  # Of a dataclass, a typed dictionary or a named tuple.
    except (NameError, TypeError):
        return []


def input_key(name: str, info: FieldInfo) -> str:
    """The name under which a model takes this field."""
    alias = info.validation_alias
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def item_annotation(annotation: Any) -> Any:
    """What a list or set annotation holds, or None for any other annotation."""
    for plain in alternatives(annotation):
        if (get_origin(plain) or plain) in (list, set, frozenset, tuple, collections.abc.Sequence):
            return next(iter(get_args(plain)), Any)
    return None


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


def round_trip(column_type: TypeEngine[Any], value: Any, dialect: sa.Dialect) -> Any:
    """What a column's type decorators give back of a value, where the database keeps what its plain type holds."""
    if not isinstance(column_type, sa.TypeDecorator):
        drops_zone = isinstance(value, datetime) and not getattr(column_type, "timezone", True)
        return value.replace(tzinfo=None) if drops_zone else value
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
