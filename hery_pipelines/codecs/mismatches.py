"""What follows when a column's type in the database is not the declared one.

It is refused if it would alter values. Otherwise it is a warning, and may rule out a fast path.
"""

from collections.abc import Iterator
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.limits import is_single_float
from hery_pipelines.codecs.select import DATES, NUMBERS, type_of_column, undecorated
from hery_pipelines.mapping.model import Column, has_insert_default
from hery_pipelines.messages import listed

_ALTERING_KINDS = {"text": (*NUMBERS, *DATES, "time", "duration"), "datetime": ("date", "time"), "duration": ("time",)}
"""By a column's declared kind."""
_COMPARED_KINDS = {"text", "integer", "decimal", "float", "date", "datetime", "time"}
_SPELLED_ALIKE = {
    ("text", False): ("text", "varchar"),
    ("choice", False): ("text", "varchar"),
    ("boolean", False): ("bool",),
    ("integer", False): ("int2", "int4", "int8"),
    ("decimal", False): ("numeric",),
    ("date", False): ("date",),
    ("datetime", False): ("timestamp",),
    ("datetime", True): ("timestamptz",),
    ("uuid", False): ("uuid",),
}
"""PostgreSQL's types, by the declared kind and whether it has a zone."""


def alterations(column: Column, live: TypeEngine[Any], dialect: sa.Dialect) -> Iterator[str]:
    """The database would read 007 as 7 and 03/04/2020 as it pleases, drop a time, or shift it by the session's zone."""
    variant = column.type.dialect_impl(dialect)
    plain, declared, stored = map(type_of_column, (column.type, variant, live))
    altering = {"text": NUMBERS} if dialect.name == "sqlite" else _ALTERING_KINDS
    # SQLAlchemy casts what it inserts to the declared precision, and the database then widens the rounded number.
    sent = undecorated(variant)
    widened = dialect.name == "postgresql" and is_single_float(sent, dialect) and not is_single_float(live, dialect)
    if widened or stored.kind in altering.get(declared.kind, ()):
        yield f"The column {_contrast(column, live, dialect)}, which would alter its values. Declare it as it is."
    # Cells are read for the plain type and sent as this database's variant of it, so both must agree.
    zones = {each.aware for each in (plain, declared) if each.kind == stored.kind}
    if dialect.name == "postgresql" and stored.kind in ("datetime", "time") and zones - {stored.aware}:
        name = "Time" if stored.kind == "time" else "DateTime"
        yield (
            f'The column "{column.name}" has {"a" if stored.aware else "no"} time zone in the database, '
            f"unlike in the model, so its times would shift. Declare it {name}(timezone={stored.aware})."
        )


def differences(column: Column, actual: ReflectedColumn, dialect: sa.Dialect) -> Iterator[str]:
    """Those that a developer should know of, though they stop no import."""
    types = declared, live = undecorated(column.type.dialect_impl(dialect)), actual["type"]
    kinds = {type_of_column(each).kind for each in types}
    sizes = {tuple(getattr(each, name, None) for name in ("length", "precision", "scale")) for each in types}
    zones = {type_of_column(each).aware for each in types if dialect.name == "postgresql"}
    differs = len(kinds) > 1 or len(zones) > 1 or (len(sizes) > 1 and kinds <= {"text", "decimal"})
    if kinds <= _COMPARED_KINDS and differs and column.type.compile(dialect) != live.compile(dialect):
        yield f"{_contrast(column, live, dialect)}."
    choices = getattr(live, "enums", None)
    if choices and (lacking := [each for each in getattr(declared, "enums", ()) if each not in choices]):
        yield f'"{column.name}" takes {listed(lacking)} in the model but not in the database.'
    if column.nullable and not actual["nullable"] and not has_insert_default(column):
        yield f'"{column.name}" takes null in the model but not in the database, which will reject an empty cell.'


def _contrast(column: Column, live: TypeEngine[Any], dialect: sa.Dialect) -> str:
    return f'"{column.name}" is {column.type.compile(dialect)} in the model and {live.compile(dialect)} in the database'


def travels_as_text(column: Column, live: TypeEngine[Any] | None) -> bool:
    """Whether it is known that the text of this column's values means to PostgreSQL what a bound parameter does."""
    declared = type_of_column(column.type).kind
    if declared in ("any", "text", "choice") or live is None:
        return declared != "any"
    stored = type_of_column(live).kind
    widened = (declared in NUMBERS and stored in ("decimal", "float")) or (declared, stored) == ("uuid", "text")
    return declared == stored or widened


def is_spelled_as_declared(column: sa.ColumnElement[Any], type_code: int) -> bool:
    """Whether PostgreSQL writes a result's column of this type as it would one of the declared type."""
    declared, built_in = type_of_column(column.type), psycopg.postgres.types.get(type_code)
    if built_in is None:  # An enum, or an extension's, such as citext.
        return declared.kind in ("text", "choice")
    return built_in.name in _SPELLED_ALIKE.get((declared.kind, declared.aware), ())
