"""Reads rows by a list of keys, or all of them in pieces."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.loading import Rows, row_loader
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.sql_types import Expression, Key, Query, Select
from hery_pipelines.storage.chunking import CHUNK_BYTES, rows_size

SCAN_ROWS = 5000
WHOLE_ROWS = 500


def by_keys(
    connection: sa.Connection, columns: Sequence[Expression], keys: Iterable[Key], are_links: bool = False
) -> Iterator[tuple[sa.ColumnElement[bool], dict[str, Any]]]:
    """Yields conditions, each with its parameters, that together match the keys. A None in a key matches NULL."""
    dialect = dialect_of(connection)
    columns, keys = dialect.stored_forms(connection, columns, list(keys))
    if keys and None not in chain.from_iterable(keys):
        yield from (dialect.link_conditions if are_links else dialect.key_conditions)(columns, keys)
        return
    patterns: dict[tuple[bool, ...], list[Key]] = {}
    for key in keys:
        patterns.setdefault(tuple(part is not None for part in key), []).append(_without_nulls(key))
    for pattern, group in patterns.items():
        given = [column for column, has_value in zip(columns, pattern, strict=True) if has_value]
        nulls = [column.is_(None) for column, has_value in zip(columns, pattern, strict=True) if not has_value]
        for condition, parameters in dialect.key_conditions(given, group):
            yield (sa.and_(condition, *nulls) if nulls else condition), parameters


def _without_nulls(key: Key) -> Key:
    return tuple(part for part in key if part is not None)


def fetch(connection: sa.Connection, query: Select, columns: Sequence[Expression], keys: Iterable[Key]) -> list[Key]:
    """Returns the rows of `query` whose `columns` equal one of the keys, by the database's own comparison."""
    rows: list[Key] = []
    load = row_loader(query.selected_columns, connection.dialect)
    for condition, parameters in by_keys(connection, columns, keys):
        rows += map(tuple, load(connection.execute(query.where(condition), parameters).all()))
    return rows


def scan(connection: sa.Connection, query: Query) -> Generator[Rows, None, None]:
    """Reads small rows, such as keys, in chunks."""
    with connection.execute(query, execution_options={"yield_per": SCAN_ROWS}) as result:
        yield from map(row_loader(query.selected_columns, connection.dialect), result.partitions(SCAN_ROWS))


def scan_whole_rows(connection: sa.Connection, query: Query) -> Generator[Rows, None, None]:
    """Reads rows of any size in chunks."""
    with connection.execute(query, execution_options={"yield_per": WHOLE_ROWS}) as result:
        yield from map(row_loader(query.selected_columns, connection.dialect), sized_pages(result.fetchmany))


def sized_pages(read: Callable[[int], Rows]) -> Iterator[Rows]:
    """Calls a function that reads the next so many rows. The size of each page sets the length of the next."""
    count = 1
    while rows := read(count):
        yield rows
        count = max(1, min(8 * count, WHOLE_ROWS, CHUNK_BYTES * len(rows) // rows_size(rows)))
