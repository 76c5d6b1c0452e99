"""Cuts streams into chunks that are limited in their number of items, and in their size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import length_hint
from typing import Any, TypeVar

T = TypeVar("T")
Row = TypeVar("Row", bound=Sequence[Any])

BATCH_BYTES = 4 * 1024 * 1024
"""The size of a batch's cells, or of its stored rows. An import holds several copies of each."""
LIST_ITEM_BYTES = 200
"""What an item of a list or a child counts for in a batch, since it costs far more memory than its text."""
CHUNK_BYTES = 1024 * 1024
_CELL_BYTES = 8
_SAMPLE_STEP = 7
"""One row in so many is measured. Measuring them all would slow an import by a few percent."""


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def sized_batches(items: Iterable[T], most: int, size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Yields at most so many items at a time, and fewer if they reach `BATCH_BYTES`."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == most or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield from filter(None, [batch])


def take_rows(rows: Iterator[Row], most: int) -> list[Row]:
    """Returns at most so many of the next rows, and fewer if they reach about `CHUNK_BYTES`."""
    taken: list[Row] = []
    size = 0
    while size < CHUNK_BYTES and (some := list(islice(rows, min(_SAMPLE_STEP, most - len(taken))))):
        taken += some
        size += row_size(some[0]) * len(some)
    return taken


def row_chunks(rows: Iterable[Row], most: int) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while chunk := take_rows(remaining, most):
        yield chunk


def rows_size(rows: Sequence[Sequence[Any]]) -> int:
    """Estimates the size of rows from a database, in which a cell may be a whole document."""
    sample = ([str(cell) if isinstance(cell, dict | list) else cell for cell in row] for row in rows[::_SAMPLE_STEP])
    return sum(map(row_size, sample)) * min(_SAMPLE_STEP, len(rows))


def row_size(row: Sequence[Any]) -> int:
    return _CELL_BYTES * len(row) + sum(map(length_hint, row))
