"""Chooses each field's codec, from its annotation and its column."""

import dataclasses
import enum
import re
import uuid
from collections.abc import Collection
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import pydantic
from pydantic.fields import FieldInfo

from hery_pipelines.codecs.annotations import alternatives, constraints_of, item_annotation
from hery_pipelines.codecs.base import ANY, ValueType
from hery_pipelines.codecs.codec import Codec
from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.decorated import converts_values, is_one_way, keeps_zones, zone_added_on_reading
from hery_pipelines.codecs.types.choice import Choice
from hery_pipelines.codecs.types.json import Json, JsonInText
from hery_pipelines.codecs.types.numeric import ExactDecimal, Float, Integer, Number
from hery_pipelines.codecs.types.scalar import Binary, Boolean, Uuid
from hery_pipelines.codecs.types.temporal import Date, DateTime, Duration, Time
from hery_pipelines.codecs.types.text import Text
from hery_pipelines.sql_types import Expression

# The first match wins, so a subclass comes before its base.
_CLASSES: list[tuple[Any, type[ValueType]]] = [
    (bool, Boolean),
    (int, Integer),
    (float, Float),
    (Decimal, ExactDecimal),
    ((datetime, pydantic.NaiveDatetime, pydantic.PastDatetime, pydantic.FutureDatetime), DateTime),
    ((date, pydantic.PastDate, pydantic.FutureDate), Date),
    (time, Time),
    (timedelta, Duration),
    (uuid.UUID, Uuid),
    ((bytes, pydantic.SecretBytes), Binary),
    (str, Text),
    ((pydantic.BaseModel, Collection), Json),
]
_LINK_NAME = re.compile(r"(?:^|_)(?:url|uri|link|href|website|homepage)$")


def select_codec(annotation: Any, column: Expression | None, separator: str | None = None) -> Codec:
    """Chooses a field's codec from its annotation and the column that stores it."""
    stored = ANY if column is None else type_of_column(column.type)
    declared = _cell_type(annotation, stored)
    if column is None:
        return Codec(declared)
    if isinstance(declared, DateTime) and (zone := zone_added_on_reading(column.type)):
        declared = DateTime(aware=True, clock_zone=zone)
    elif isinstance(declared, DateTime) and converts_values(column.type):
        declared = DateTime(aware=declared.aware or keeps_zones(column.type))
    return Codec(declared, stored, separator, isinstance(declared, Text) and is_one_way(column.type))


def query_codec(column: Expression) -> Codec:
    """Chooses the codec of a query's column, which has no schema."""
    return Codec(stored := type_of_column(column.type), stored)


def type_mismatch(codec: Codec) -> str | None:
    """Returns the reason if the column cannot store and export values of the field's type, or else None."""
    kind, stored = codec.value_type.kind, codec.stored_type
    is_lost_in_json = isinstance(stored, Json) and isinstance(codec.value_type, Duration | Binary)
    if not is_lost_in_json and (stored.compatible_kinds is None or kind in (stored.kind, *stored.compatible_kinds)):
        return None
    return f"takes {kind} values, and its column holds {stored.kind} values"


def _cell_type(annotation: Any, stored: ValueType) -> ValueType:
    plains = _member_types(annotation)
    declared = _common_type(plains)
    if declared == stored == ANY:
        return ExactDecimal() if plains and all(isinstance(each, Number) for each in plains) else Text()
    if declared == ANY:
        return stored
    if isinstance(declared, Float) and isinstance(stored, ExactDecimal):
        return stored  # Read to a spreadsheet's 15 digits, or float noise would not fit the column's places.
    if isinstance(declared, Text) and isinstance(stored, Choice) and isinstance(stored.choices[0], str):
        return stored
    if isinstance(declared, Json) and isinstance(stored, Text):
        return JsonInText(item_type=declared.item_type)
    return replace(declared, aware=True) if declared.kind == stored.kind and stored.aware else declared


def _member_types(annotation: Any) -> list[ValueType]:
    """Returns the value type of each alternative that an annotation allows, other than None."""
    return [_type_of_plain(plain) for plain in alternatives(annotation) if plain is not NoneType]


def _common_type(found: list[ValueType]) -> ValueType:
    """Returns the type that a union's members share, or `ANY` if there is none, as for `int | str`."""
    if found and all(isinstance(each, Choice) for each in found):
        return Choice(choices=tuple(choice for each in found for choice in each.choices))
    if len(set(found)) > 1 and all(isinstance(each, Json) for each in found):
        return Json()
    return found[0] if len(set(found)) == 1 else ANY


def _type_of_plain(plain: Any) -> ValueType:
    if get_origin(plain) is Literal:
        return Choice(choices=tuple(choice for choice in get_args(plain) if choice is not None))
    if get_origin(plain) is pydantic.Secret:
        return _common_type(_member_types(get_args(plain)[0]))
    cls = get_origin(plain) or plain
    if cls is Any or not isinstance(cls, type):
        return ANY
    if issubclass(cls, enum.Enum):
        return Choice(choices=tuple(cls))
    if cls is pydantic.AwareDatetime:
        return DateTime(aware=True)
    if dataclasses.is_dataclass(cls):
        return Json()
    if (item := item_annotation(plain)) is not None:
        item_type = _common_type(_member_types(item))
        return Json(item_type=None if item_type.kind in ("any", "json") or cls is tuple else item_type)
    # Any other class, such as EmailStr or HttpUrl, reads text by itself.
    return next((each for classes, each in _CLASSES if issubclass(cls, classes)), Text)()


def select_id_codec(annotation: Any, column: Expression) -> Codec:
    """Chooses the codec by which the schema is given the ids in a column."""
    stored = type_of_column(column.type)
    declared = _common_type(_member_types(annotation))
    return Codec(stored if declared == ANY else declared, stored)


def with_field_traits(codec: Codec, name: str, info: FieldInfo) -> Codec:
    """Adds what a field's name and constraints say about its cells."""
    constraints = list(constraints_of(info))

    def least(*names: str) -> Any:
        found = (getattr(each, attribute, None) for each in constraints for attribute in names)
        return min((each for each in found if isinstance(each, int | float | Decimal)), default=None)

    percent = None
    if (bound := least("le", "lt")) is not None:
        if 0 < bound <= 1:
            percent = "fraction"
        elif 10 < bound <= 100:
            percent = "points"
    classes = [getattr(each, "__name__", "") for each in alternatives(info.annotation)]
    return replace(
        codec,
        percent=percent,
        places=least("decimal_places"),
        takes_links=any(each.endswith("Url") for each in classes) or _LINK_NAME.search(name.lower()) is not None,
        ignores_case="EmailStr" in classes,
    )
