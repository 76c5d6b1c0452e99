"""Describes a file's last rows, from which `validate` takes off totals and closing lines."""

from collections import deque
from collections.abc import Sequence
from itertools import islice
from statistics import median
from typing import NamedTuple

from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import TOTAL_LABEL
from hery_pipelines.importing.parse.row_checks import is_blank


class TailRow(NamedTuple):
    """One of a file's last rows, which may be a total or a closing line."""

    sheet_row: int
    follows_blank: bool
    is_sparse: bool
    """Whether it has at most half as many filled cells as the file's first rows."""
    has_total_label: bool


TAIL_ROWS = 20


def _count_filled(row: Sequence[Cell]) -> int:
    return sum(not is_blank([cell]) for cell in row)


class Tail:
    """Keeps a file's first and last rows while it is read."""

    def __init__(self) -> None:
        self._first: list[tuple[int, int]] = []
        """The number of each of the first rows, and how many of its cells are filled."""
        self._last: deque[tuple[int, Sequence[Cell], bool]] = deque(maxlen=TAIL_ROWS)
        self._last_blank = self._gaps = self._count = 0

    def add(self, sheet_rows: list[int], rows: Sequence[Sequence[Cell]], blank_rows: set[int]) -> None:
        blanks, self._last_blank = {*blank_rows, self._last_blank}, max(blank_rows, default=self._last_blank)
        self._first += islice(zip(sheet_rows, map(_count_filled, rows), strict=True), TAIL_ROWS - len(self._first))
        last = zip(sheet_rows[-TAIL_ROWS:], rows[-TAIL_ROWS:], strict=True)
        self._last.extend((number, row, number - 1 in blanks) for number, row in last)
        self._gaps += len(blank_rows.intersection(number - 1 for number in sheet_rows)) if blank_rows else 0
        self._count += len(rows)

    def rows(self) -> list[TailRow]:
        """Describes the last rows, other than the file's very first."""
        start = self._first[0][0] if self._first else 0
        usual = median([filled for n, (number, filled) in enumerate(self._first) if number == start + n] or [0])
        is_double_spaced = self._gaps * 2 > self._count
        return [
            TailRow(
                number,
                follows_blank and not is_double_spaced,
                _count_filled(row) * 2 <= usual,
                _has_total_label(row, usual),
            )
            for number, row, follows_blank in self._last
            if number > start
        ]


def _has_total_label(row: Sequence[Cell], usual: float) -> bool:
    first = next((cell for cell in row if not is_blank([cell])), None)
    label = TOTAL_LABEL.fullmatch(first.strip()) if isinstance(first, str) else None
    # "Account Total" is a label, but in a row as full as the others it may be a product's name.
    return label is not None and (not label["subject"] or _count_filled(row) < usual)
