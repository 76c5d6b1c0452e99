"""Converts whole columns to the text that PostgreSQL reads and writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

import psycopg
import sqlalchemy as sa
from sqlalchemy.sql import functions
from sqlalchemy.sql.schema import ColumnElementColumnDefault

from hery_pipelines.codecs.base import ANY
from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.loading import LiveColumn, bind_values
from hery_pipelines.codecs.packed import PackedColumn, pack_column
from hery_pipelines.codecs.rules import DATES, NUMBERS
from hery_pipelines.sql_types import Column, Expression

_COPY_ESCAPES = (("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t"))
_CLASSES: dict[str, tuple[type, ...]] = {
    "text": (str, UUID),
    "integer": (int,),
    "decimal": (Decimal, int, float),
    "float": (Decimal, int, float),
    "date": (date,),
    "datetime": (date,),
}


def copy_text(columns: Sequence[PackedColumn]) -> str:
    """Returns the rows as the input of a COPY that reads the empty text as NULL."""
    texts = []
    for column in columns:
        joined = column.joined
        for character, escape in _COPY_ESCAPES:
            joined = joined.replace(character, escape)
        texts.append(column.texts if joined is column.joined else joined.split("\0"))
    return "\n".join(map("\t".join, zip(*texts, strict=True))) + "\n"


def array_text(values: Sequence[Any]) -> str | None:
    """Returns an array literal, or None if the values cannot be packed. The driver is ten times slower at this."""
    if (packed := pack_column(values)) is None or not values:
        return None
    escaped = packed.joined.replace("\\", "\\\\").replace('"', '\\"')
    if "\0\0" in f"\0{escaped}\0":
        return "{" + ",".join([f'"{text}"' if text else "NULL" for text in escaped.split("\0")]) + "}"
    return '{"' + escaped.replace("\0", '","') + '"}'


def as_array_of(column: Expression, parameter: Expression) -> Expression:
    """Gives an array parameter the column's type in the database, by appending it to an empty array of the column.

    That type has no length, by which a cast would cut a value; and `coalesce` leaves out a domain's checks.
    """
    nothing = sa.select(sa.func.coalesce(column, sa.null())).where(sa.false()).correlate(None)
    return sa.func.array(nothing.scalar_subquery(), type_=sa.types.NullType()).op("||")(parameter)


def array_parameter(column: Expression, values: Sequence[Any], dialect: sa.Dialect) -> str | list[Any]:
    sent = bind_values(column, values, dialect)
    return array_text(sent) or list(sent)


def bound_array(column: Expression, values: Sequence[Any], dialect: sa.Dialect) -> Expression:
    return as_array_of(column, sa.bindparam(None, array_parameter(column, values, dialect), sa.types.NullType()))


def needs_cast(column: Expression, values: Sequence[Any]) -> bool:
    """Whether a default returned values that need the server's cast, such as `time.time` for an integer column."""
    expected = _CLASSES.get(type_of_column(column.type).kind)
    classes = set(map(type, values)) - {NoneType}
    return expected is not None and any(each is bool or not issubclass(each, expected) for each in classes)


def in_session_zone(connection: sa.Connection, live: LiveColumn, values: Sequence[Any]) -> Sequence[Any]:
    """Converts aware times for a column without a zone, as the server would. As text they would lose the offset."""
    stored = ANY if live.type is None else type_of_column(live.type)
    if stored.kind not in DATES or stored.aware or isinstance(values, PackedColumn):
        return values
    driver: Any = connection.connection.dbapi_connection
    zone = driver.info.timezone
    return [each.astimezone(zone).replace(tzinfo=None) if getattr(each, "tzinfo", None) else each for each in values]


@contextmanager
def driver_cursor(connection: sa.Connection) -> Iterator[Any]:
    """Opens a psycopg cursor in this connection's transaction, and raises its errors as SQLAlchemy's."""
    driver: Any = connection.connection.dbapi_connection
    root = connection.dialect.loaded_dbapi.Error
    try:
        with driver.cursor() as cursor:
            yield cursor
    except root as error:
        if lost := bool(driver.broken or driver.closed):
            connection.invalidate()
        raise sa.exc.DBAPIError.instance(None, None, error, root, connection_invalidated=lost) from error


_FORMATTED_ALIKE = {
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


def can_send_as_text(column: Column, live: LiveColumn) -> bool:
    """Whether this column's values are known to mean the same to PostgreSQL as text and as bound parameters."""
    declared = type_of_column(column.type).kind
    if declared in ("any", "text", "choice") or live.type is None:
        return declared != "any"
    stored = type_of_column(live.type).kind
    widened = (declared in NUMBERS and stored in ("decimal", "float")) or (declared, stored) == ("uuid", "text")
    return declared == stored or widened


def is_formatted_as_declared(column: Expression, type_code: int) -> bool:
    """Whether PostgreSQL formats a result column of this type code as it would format the declared type."""
    declared, built_in = type_of_column(column.type), psycopg.postgres.types.get(type_code)
    if built_in is None:  # An enum, or an extension's, such as citext.
        return declared.kind in ("text", "choice")
    return built_in.name in _FORMATTED_ALIKE.get((declared.kind, declared.aware), ())


def is_current_time(column: Column, default: sa.schema.DefaultGenerator | None) -> bool:
    """Whether the column's default or `onupdate` is the transaction's own time, and so the same for every row."""
    return (
        isinstance(default, ColumnElementColumnDefault)
        and isinstance(default.arg, functions.now | functions.current_timestamp)
        and type_of_column(column.type).kind in ("date", "datetime")
    )
