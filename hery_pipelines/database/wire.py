"""Columns as the text that PostgreSQL reads and writes, made for a whole column at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from hery_pipelines.cells.spelled import Spelled, spell
from hery_pipelines.kinds import converts_values, type_of_column, undecorated

_COPY_ESCAPES = (("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t"))


def processed(column: sa.ColumnElement[Any], values: Sequence[Any], dialect: sa.Dialect) -> Sequence[Any]:
    """As the column's type hands them to the driver. None stays SQL's NULL."""
    process = column.type.dialect_impl(dialect).bind_processor(dialect)
    return values if process is None else [None if value is None else process(value) for value in values]


def array_type(column: sa.ColumnElement[Any]) -> ARRAY[Any]:
    """Without a length: a cast cuts what is too long, where storing it would be refused."""
    plain = undecorated(column.type)
    sized = isinstance(plain, sa.CHAR | sa.NCHAR) or (
        type_of_column(plain).kind == "text" and getattr(plain, "length", None)
    )
    return ARRAY(sa.Text() if sized else column.type, dimensions=1)


def copy_text(columns: Sequence[Spelled]) -> str:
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
    if (spelled := spell(values)) is None or not values:
        return None
    escaped = spelled.joined.replace("\\", "\\\\").replace('"', '\\"')
    if "\0\0" in f"\0{escaped}\0":
        return "{" + ",".join([f'"{text}"' if text else "NULL" for text in escaped.split("\0")]) + "}"
    return '{"' + escaped.replace("\0", '","') + '"}'


def bound_array(column: sa.ColumnElement[Any], values: Sequence[Any], dialect: sa.Dialect) -> sa.ColumnElement[Any]:
    if not converts_values(column.type) and (text := array_text(processed(column, values, dialect))):
        return sa.cast(sa.literal(text, sa.types.NullType()), array_type(column))
    return sa.literal(list(values), array_type(column))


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
