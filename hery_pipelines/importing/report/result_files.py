"""Writes and reads an import's lists of errors and changes, in the order of their rows."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

from hery_pipelines.formats.base import Heading, Sheet
from hery_pipelines.formats.cell_text import unescape_formula
from hery_pipelines.formats.csv import CSV
from hery_pipelines.formats.csv_reader import csv_reader, raise_field_size_limit
from hery_pipelines.ledger.checkpoints import ChangeLine, ErrorLine
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.outcome import Change, Outcome, RowError
from hery_pipelines.storage.atomic import write_atomically
from hery_pipelines.storage.disk_dict import DiskDict, Scratch

Line = TypeVar("Line", ErrorLine, ChangeLine)

_NO_ROW = 2**40
"""Stands for the row of a line that has none, such as a sync's deletion."""


class SortedLines(Generic[Line]):
    """Collects errors or changes on disk, and yields them in the order of their rows."""

    def __init__(self, kind: type[Line], scratch: Scratch) -> None:
        self._kind: type[Line] = kind
        self._scratch = scratch
        self._pieces: DiskDict[int, list[tuple[int, tuple[Any, ...]]]] = scratch.dictionary()
        self._batches = self._last_row = 0
        self._in_order = True

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, lines: Sequence[Line]) -> None:
        """Adds one batch's lines. Add all batches before reading."""
        self._batches += 1
        if piece := sorted([(line.row or _NO_ROW + self._batches, tuple(line)) for line in lines], key=itemgetter(0)):
            self._in_order = self._in_order and piece[0][0] > self._last_row
            self._last_row = piece[-1][0]
            self._pieces.update([(self._batches, piece)])

    def __iter__(self) -> Iterator[Line]:
        if not self._in_order:  # Rows that waited for their parents were written late.
            pieces, self._pieces, self._in_order = self._pieces, self._scratch.dictionary(), True
            for piece in pieces.values(page_size=1):
                self._pieces.update((row, list(lines)) for row, lines in groupby(piece, itemgetter(0)))
        return map(self._kind._make, map(itemgetter(1), chain.from_iterable(self._pieces.values(page_size=1))))

    def by_row(self) -> Iterator[list[Line]]:
        return (list(lines) for _, lines in groupby(self, attrgetter("row")))


Item = TypeVar("Item", RowError, Change)


def write_list(path: Path, titles: Sequence[str], lines: Iterable[Any]) -> Path:
    write_atomically(path, CSV.write(Sheet(path.stem, [Heading(title) for title in titles], lines)))
    return path


class ListReader(Generic[Item]):
    """Reads a list from the file's position. After each item, that position is the start of the next line."""

    def __init__(self, file: BinaryIO, model: type[Item]) -> None:
        raise_field_size_limit(os.fstat(file.fileno()).st_size)
        self._model: type[Item] = model
        self.titles = file.readline().decode("utf-8-sig").strip().split(",")
        self.records = csv_reader(map(bytes.decode, file))

    def __iter__(self) -> Iterator[Item]:
        for cells in self.records:
            pairs = zip(self.titles, map(unescape_formula, cells), strict=True)
            values: dict[str, Any] = {title: text if title == "message" else text or None for title, text in pairs}
            yield self._model(**values)


def all_errors(outcome: Outcome) -> Iterator[RowError]:
    """Yields an import's errors from its file, or if that is gone those that the outcome lists."""
    folder = ImportFolder(outcome.id)
    if outcome.error_count > len(outcome.errors) and folder.fetch(folder.errors).exists():
        with folder.errors.open("rb") as file:
            yield from ListReader(file, RowError)
    else:
        yield from outcome.errors
