"""Columns as the text that PostgreSQL reads and writes, made for a whole column at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.packed import PackedColumn, pack_column
from hery_pipelines.codecs.select import ANY, DATES, Kind, converts_values, type_of_column, undecorated

_COPY_ESCAPES = (("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t"))
_CLASSES: dict[Kind, tuple[type, ...]] = {
    "text": (str, UUID),
    "integer": (int,),
    "decimal": (Decimal, int, float),
    "float": (Decimal, int, float),
    "date": (date,),
    "datetime": (date,),
}


def processed(column: sa.ColumnElement[Any], values: Sequence[Any], dialect: sa.Dialect) -> Sequence[Any]:
    """As the column's type hands them to the driver. None stays SQL's NULL."""
    process = column.type.dialect_impl(dialect).bind_processor(dialect)
    return values if process is None else [None if value is None else process(value) for value in values]


def is_json(column: sa.ColumnElement[Any]) -> bool:
    return isinstance(undecorated(column.type), sa.JSON) and not converts_values(column.type)


def copy_text(columns: Sequence[PackedColumn]) -> str:
    """The rows for a COPY that takes the empty text for NULL."""
    texts = []
    for column in columns:
        joined = column.joined
        for character, escape in _COPY_ESCAPES:
            joined = joined.replace(character, escape)
        texts.append(column.texts if joined is column.joined else joined.split("\0"))
    return "\n".join(map("\t".join, zip(*texts, strict=True))) + "\n"


def array_text(values: Sequence[Any]) -> str | None:
    """An array's literal, if the values are plain. The driver is ten times as slow to make it."""
    if (spelled := pack_column(values)) is None or not values:
        return None
    escaped = spelled.joined.replace("\\", "\\\\").replace('"', '\\"')
    if "\0\0" in f"\0{escaped}\0":
        return "{" + ",".join([f'"{text}"' if text else "NULL" for text in escaped.split("\0")]) + "}"
    return '{"' + escaped.replace("\0", '","') + '"}'


def as_array_of(column: sa.ColumnElement[Any], parameter: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """Joined to an empty array of the column, a parameter takes the type that the database has, whatever is declared.

    That type has no length, by which a cast would cut a value; and `coalesce` leaves out a domain's checks.
    """
    nothing = sa.select(sa.func.coalesce(column, sa.null())).where(sa.false()).correlate(None)
    return sa.func.array(nothing.scalar_subquery(), type_=sa.types.NullType()).op("||")(parameter)


def array_parameter(column: sa.ColumnElement[Any], values: Sequence[Any], dialect: sa.Dialect) -> str | list[Any]:
    sent = processed(column, values, dialect)
    return array_text(sent) or list(sent)


def bound_array(column: sa.ColumnElement[Any], values: Sequence[Any], dialect: sa.Dialect) -> sa.ColumnElement[Any]:
    return as_array_of(column, sa.bindparam(None, array_parameter(column, values, dialect), sa.types.NullType()))


def needs_cast(column: sa.ColumnElement[Any], values: Sequence[Any]) -> bool:
    """Whether a default has made what only the server's cast would fit to the column, as `time.time` to an integer."""
    expected = _CLASSES.get(type_of_column(column.type).kind)
    classes = set(map(type, values)) - {NoneType}
    return expected is not None and any(each is bool or not issubclass(each, expected) for each in classes)


def in_session_zone(connection: sa.Connection, live: TypeEngine[Any] | None, values: Sequence[Any]) -> Sequence[Any]:
    """For a column with no zone, the server converts an aware time, such as a default. Text would lose its offset."""
    stored = ANY if live is None else type_of_column(live)
    if stored.kind not in DATES or stored.aware or isinstance(values, PackedColumn):
        return values
    driver: Any = connection.connection.dbapi_connection
    zone = driver.info.timezone
    return [each.astimezone(zone).replace(tzinfo=None) if getattr(each, "tzinfo", None) else each for each in values]


@contextmanager
def driver_cursor(connection: sa.Connection) -> Iterator[Any]:
    """A psycopg cursor in this connection's transaction, whose errors are raised as SQLAlchemy's."""
    driver: Any = connection.connection.dbapi_connection
    root = connection.dialect.loaded_dbapi.Error
    try:
        with driver.cursor() as cursor:
            yield cursor
    except root as error:
        if lost := bool(driver.broken or driver.closed):
            connection.invalidate()
        raise sa.exc.DBAPIError.instance(None, None, error, root, connection_invalidated=lost) from error
