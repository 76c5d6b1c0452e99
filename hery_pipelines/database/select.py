"""Reads rows by a list of keys, or all of them in pieces."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.loading import noise_remover
from hery_pipelines.codecs.select import converts_values, type_of_column, undecorated
from hery_pipelines.database.connection import has_copy
from hery_pipelines.database.dialects import mysql
from hery_pipelines.database.dialects.postgresql.session_settings import narrow_encoding
from hery_pipelines.database.dialects.postgresql.text_format import array_parameter, bound_array, processed
from hery_pipelines.resource import Query
from hery_pipelines.storage.disk_dict import chunks

Key = tuple[Any, ...]
Select = sa.Select[*tuple[Any, ...]]
Expression = sa.ColumnElement[Any]

LISTED_KEYS = 5000
LISTED_KEYS_ELSEWHERE = 1000
"""Oracle takes no longer list, and SQL Server about twice as long a one."""
ALTERNATIVES = 100
SCAN_ROWS = 5000


def by_keys(
    connection: sa.Connection, columns: Sequence[Expression], keys: Iterable[Key]
) -> Iterator[tuple[sa.ColumnElement[bool], dict[str, Any]]]:
    """Conditions, each with its parameters, that together match the keys. A None in a key matches NULL."""
    keys = list(keys)
    if encoding := narrow_encoding(connection):  # No stored row has a key that the database cannot hold.
        keys = [key for key in keys if all(_is_encodable(part, encoding) for part in key)]
    if connection.dialect.name == "sqlite":
        columns, keys = _with_other_spellings(connection.dialect, columns, keys)
    if keys and None not in chain.from_iterable(keys):
        yield from _conditions(connection, columns, keys)
        return
    patterns: dict[tuple[bool, ...], list[Key]] = {}
    for key in keys:
        patterns.setdefault(tuple(part is not None for part in key), []).append(_without_nulls(key))
    for pattern, group in patterns.items():
        given = [column for column, has_value in zip(columns, pattern, strict=True) if has_value]
        nulls = [column.is_(None) for column, has_value in zip(columns, pattern, strict=True) if not has_value]
        for condition, parameters in _conditions(connection, given, group):
            yield (sa.and_(condition, *nulls) if nulls else condition), parameters


def _is_encodable(value: object, encoding: str) -> bool:
    return not isinstance(value, str) or value.encode(encoding, "replace").count(b"?") == value.count("?")


def _with_other_spellings(
    dialect: sa.Dialect, columns: Sequence[Expression], keys: list[Key]
) -> tuple[list[Expression], list[Key]]:
    """SQLite compares times as text, and its own functions write fewer places of a second than SQLAlchemy does."""
    columns = list(columns)
    for place, column in enumerate(columns):
        if isinstance(undecorated(column.type), sa.DateTime | sa.Time):
            texts = processed(column, [key[place] for key in keys], dialect)
            keys = [
                (*key[:place], spelling, *key[place + 1 :])
                for key, text in zip(keys, texts, strict=True)
                for spelling in _time_spellings(text)
            ]
            columns[place] = sa.type_coerce(column, sa.types.NullType())
    return columns, keys


def _time_spellings(text: Any) -> set[Any]:
    if not isinstance(text, str):
        return {text}
    shorter = {text, text.removesuffix(".000000"), re.sub(r"(\.[0-9]{3})000$", r"\1", text)}
    return shorter | {each.replace(" ", "T") for each in shorter}


def _without_nulls(key: Key) -> Key:
    return tuple(part for part in key if part is not None)


def _conditions(
    connection: sa.Connection, columns: Sequence[Expression], keys: list[Key]
) -> Iterator[tuple[sa.ColumnElement[bool], dict[str, Any]]]:
    untyped = any(isinstance(column.type, sa.types.NullType) for column in columns)
    arrays = has_copy(connection) and not any(converts_values(column.type) for column in columns)
    single = list(chain.from_iterable(keys)) if len(columns) == 1 else []
    if not columns:
        yield sa.true(), {}
    elif _is_a_run(single) and (untyped or type_of_column(columns[0].type).kind == "integer"):
        yield columns[0].between(sa.bindparam("first"), sa.bindparam("last")), {"first": single[0], "last": single[-1]}
    elif arrays and single:
        # With no type, so that the server gives it the column's own.
        condition = columns[0] == sa.any_(sa.bindparam("keys", type_=sa.types.NullType()))
        yield condition, {"keys": array_parameter(columns[0], single, connection.dialect)}
    elif arrays and not untyped:
        parts_of = zip(columns, zip(*keys, strict=True), strict=True)
        unnested = (sa.func.unnest(bound_array(column, values, connection.dialect)) for column, values in parts_of)
        yield sa.tuple_(*columns).in_(sa.select(*unnested)), {}
    elif len(columns) == 1:
        known = connection.dialect.name in ("sqlite", "postgresql", *mysql.NAMES)
        condition = columns[0].in_(sa.bindparam("keys", expanding=True, type_=columns[0].type))
        for chunk in chunks(keys, LISTED_KEYS if known else LISTED_KEYS_ELSEWHERE):
            yield condition, {"keys": [key[0] for key in chunk]}
    else:
        # SQLite uses no index for a list of tuples. Each chunk is filled up, so that one statement serves all.
        size = min(ALTERNATIVES, len(keys))
        names = [[f"key_{row}_{part}" for part in range(len(columns))] for row in range(size)]
        condition = sa.or_(
            *(
                sa.and_(*(c == sa.bindparam(n, type_=c.type) for c, n in zip(columns, row, strict=True)))
                for row in names
            )
        )
        flat_names = [name for row in names for name in row]
        for chunk in chunks(keys, size):
            parts = [part for key in chunk + chunk[-1:] * (size - len(chunk)) for part in key]
            yield condition, dict(zip(flat_names, parts, strict=True))


def _is_a_run(values: list[Any]) -> bool:
    """Of consecutive whole numbers, as the ids of a batch of new rows are."""
    return bool(values) and type(values[0]) is int and values == list(range(values[0], values[0] + len(values)))


def fetch(connection: sa.Connection, query: Select, columns: Sequence[Expression], keys: Iterable[Key]) -> list[Key]:
    """The rows of `query` whose `columns` equal one of the keys, as the database judges equality."""
    rows: list[Key] = []
    clean = noise_remover(query.selected_columns, connection.dialect)
    for condition, parameters in by_keys(connection, columns, keys):
        rows += map(tuple, clean(connection.execute(query.where(condition), parameters).all()))
    return rows


def scan(
    connection: sa.Connection, query: Query, size: int = SCAN_ROWS
) -> Generator[Sequence[Sequence[Any]], None, None]:
    with connection.execute(query, execution_options={"yield_per": size}) as result:
        yield from map(noise_remover(query.selected_columns, connection.dialect), result.partitions(size))
