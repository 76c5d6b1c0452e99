"""An import's errors or changes, on disk and in the order of their rows."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import Any, Generic, TypeVar

from hery_pipelines.database.checkpoints import ChangeLine, ErrorLine
from hery_pipelines.database.scratch import DiskDict, Scratch

Line = TypeVar("Line", ErrorLine, ChangeLine)

_LAST = 2**40
"""Stands for the row of a line that has none, such as a sync's deletion."""


class Lines(Generic[Line]):
    def __init__(self, kind: type[Line], scratch: Scratch) -> None:
        self._kind: type[Line] = kind
        self._scratch = scratch
        self._pieces: DiskDict[int, list[tuple[int, tuple[Any, ...]]]] = scratch.dictionary()
        self._batches = self._last_row = 0
        self._in_order = True

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, lines: Sequence[Line]) -> None:
        """One batch's. All batches come before the first reading."""
        self._batches += 1
        if piece := sorted([(line.row or _LAST + self._batches, tuple(line)) for line in lines], key=itemgetter(0)):
            self._in_order = self._in_order and piece[0][0] > self._last_row
            self._last_row = piece[-1][0]
            self._pieces.update([(self._batches, piece)])

    def __iter__(self) -> Iterator[Line]:
        if not self._in_order:  # Rows that waited for their parents were written late.
            pieces, self._pieces, self._in_order = self._pieces, self._scratch.dictionary(), True
            for piece in pieces.values(at_a_time=1):
                self._pieces.update((row, list(lines)) for row, lines in groupby(piece, itemgetter(0)))
        return map(self._kind._make, map(itemgetter(1), chain.from_iterable(self._pieces.values(at_a_time=1))))

    def by_row(self) -> Iterator[list[Line]]:
        return (list(lines) for _, lines in groupby(self, attrgetter("row")))
