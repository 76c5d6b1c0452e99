"""The CSV files that list all of an import's errors or changes."""

import csv
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

from hery_pipelines.formats.base import Heading, Sheet
from hery_pipelines.formats.delimited import CSV, allow_cells_of
from hery_pipelines.formats.text import unescape_formula
from hery_pipelines.outcome import Change, RowError
from hery_pipelines.whole_file import write_whole

Item = TypeVar("Item", RowError, Change)


def write_list(path: Path, titles: Sequence[str], lines: Iterable[Any]) -> str:
    write_whole(path, CSV.write(Sheet(path.stem, [Heading(title) for title in titles], lines)))
    return str(path)


class ListReader(Generic[Item]):
    """Reads on from the file's position, and leaves that at the start of the next line."""

    def __init__(self, file: BinaryIO, model: type[Item]) -> None:
        allow_cells_of(os.fstat(file.fileno()).st_size)
        self._model: type[Item] = model
        self.titles = file.readline().decode("utf-8-sig").strip().split(",")
        self.records = csv.reader(map(bytes.decode, file))

    def __iter__(self) -> Iterator[Item]:
        for cells in self.records:
            pairs = zip(self.titles, map(unescape_formula, cells), strict=True)
            values: dict[str, Any] = {title: text if title == "message" else text or None for title, text in pairs}
            yield self._model(**values)
