"""Any page of an import's errors or changes, filtered, without reading the whole list again.

The list's file is read once, to note where each line begins. A page is then a few seeks.
"""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Generic

from hery_pipelines.formats.cell_text import unescape_formula
from hery_pipelines.importing.report.result_files import Item, ListReader
from hery_pipelines.importing.workspace import ImportFolder
from hery_pipelines.outcome import LISTED, Change, Outcome, RowError

PAGE_SIZE = 50

Group = tuple[str, str]
"""A column, or "" for none; and an error's code or a change's action."""


@dataclass(frozen=True)
class Page(Generic[Item]):
    lines: list[Item]
    number: int
    pages: int
    total: int
    """Of the lines that pass the filter."""
    columns: dict[str, int]
    """How many lines each column has of the chosen kind."""
    kinds: dict[str, int]
    """How many lines each kind has in the chosen column."""


class Listing(Generic[Item]):
    def __init__(self, model: type[Item], kind: str, first: list[Item], path: Path) -> None:
        """`first` is what the outcome lists. The file is used only if it may hold more, and has not been pruned."""
        self._model: type[Item] = model
        self._first: list[Item] = first
        self._path: Path | None = path if len(first) >= LISTED and path.exists() else None
        self._places: dict[Group, array[int]] = {}
        if self._path:
            stat = path.stat()
            self._places = _index(path, model, kind, (stat.st_mtime_ns, stat.st_size))
        else:
            for place, line in enumerate(first):
                self._places.setdefault((line.column or "", getattr(line, kind)), array("Q")).append(place)

    def page(self, number: int = 1, column: str | None = None, kind: str | None = None) -> Page[Item]:
        """A number past the end gives the last page."""
        columns, kinds, chosen = Counter[str](), Counter[str](), []
        for (its_column, its_kind), places in self._places.items():
            column_fits, kind_fits = column in (None, its_column), kind in (None, its_kind)
            columns[its_column] += len(places) * kind_fits
            kinds[its_kind] += len(places) * column_fits
            chosen += [places] if column_fits and kind_fits else []
        ordered = chosen[0] if len(chosen) == 1 else sorted(chain.from_iterable(chosen))
        pages = max(1, -(-len(ordered) // PAGE_SIZE))
        number = min(max(number, 1), pages)
        lines = self._read(ordered[(number - 1) * PAGE_SIZE : number * PAGE_SIZE])
        return Page(lines, number, pages, len(ordered), dict(+columns), dict(+kinds))

    def first_of_each_column(self, kind: str) -> list[Item]:
        groups = (places[:PAGE_SIZE] for (_, its_kind), places in self._places.items() if its_kind == kind)
        return self._read(sorted(chain.from_iterable(groups)))

    def _read(self, places: Sequence[int]) -> list[Item]:
        if self._path is None:
            return [self._first[place] for place in places]
        lines = []
        with self._path.open("rb") as file:
            items = iter(ListReader(file, self._model))
            for place in places:
                file.seek(place)
                lines.append(next(items))
        return lines


def errors_of(outcome: Outcome) -> Listing[RowError]:
    return Listing(RowError, "code", outcome.errors, ImportFolder(outcome.id).errors)


def changes_of(outcome: Outcome) -> Listing[Change]:
    return Listing(Change, "action", outcome.changes, ImportFolder(outcome.id).changes)


@lru_cache(maxsize=8)
def _index(path: Path, model: type[Item], kind: str, version: object) -> "dict[Group, array[int]]":
    """Eight bytes a line. `version` keeps a list that a resumed import has rewritten from being taken for the old."""
    places: dict[Group, array[int]] = {}
    with path.open("rb") as file:
        reader = ListReader(file, model)
        column_at, kind_at, start = reader.titles.index("column"), reader.titles.index(kind), file.tell()
        for cells in reader.records:
            if (group := (cells[column_at], cells[kind_at])) not in places:
                places[group] = array("Q")
            places[group].append(start)
            start = file.tell()
    return {(unescape_formula(column), unescape_formula(code)): each for (column, code), each in places.items()}
