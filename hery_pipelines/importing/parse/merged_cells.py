"""Fills the rows that a merged cell covers."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence

from hery_pipelines.formats.base import Area, Cell, Upload
from hery_pipelines.importing.parse.headers import Header


class MergedCells:
    """Repeats the value of a merged cell in each of its rows, as a sheet of parents and children means it."""

    def __init__(self, upload: Upload, header: Header) -> None:
        self._upload = upload
        self._columns = [position for positions in header.columns.values() for position in positions]
        self._areas: list[Area] | None = None
        self._seen = 0
        self._spans: dict[int, list[tuple[int, int]]] = {column: [] for column in self._columns}
        """By column, the first and last rows of its merged cells, in order."""

    def fill(self, rows: Iterable[Sequence[Cell]], first_row: int) -> Iterator[Sequence[Cell]]:
        above: Sequence[Cell] = ()
        for number, row in enumerate(rows, first_row):
            gaps = [n for n in self._columns if n < len(above) and above[n] != "" and (n >= len(row) or row[n] == "")]
            if covered := [n for n in gaps if self._is_covered(number, n)]:
                row = [*row, *[""] * (max(covered) + 1 - len(row))]
                for n in covered:
                    row[n] = above[n]
            yield (above := row)

    def _is_covered(self, row: int, column: int) -> bool:
        if self._areas is None:
            areas = self._upload.merged_areas()
            # A list may still grow, as the file is read.
            self._areas = areas if isinstance(areas, list) else [each for each in areas if each.left in self._spans]
        for area in self._areas[self._seen :]:
            insort(self._spans.get(area.left, []), (area.top, area.bottom))
        self._seen, spans = len(self._areas), self._spans[column]
        index = bisect_left(spans, (row, 0))
        return index > 0 and spans[index - 1][1] >= row
