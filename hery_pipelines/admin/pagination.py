"""Reads any page of an import's errors or changes, filtered, without reading the whole list again.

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
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.outcome import MAX_LISTED, Change, Outcome, RowError

PAGE_SIZE = 50

Group = tuple[str, str]
"""A column ("" for none) and a kind, which is an error's code or a change's action."""


@dataclass(frozen=True)
class Page(Generic[Item]):
    lines: list[Item]
    number: int
    pages: int
    total: int
    """How many lines pass the filter."""
    columns: dict[str, int]
    """How many lines each column has of the chosen kind."""
    kinds: dict[str, int]
    """How many lines each kind has in the chosen column."""


class Listing(Generic[Item]):
    """An import's errors or changes. `first` is what the outcome lists; the file is read only if it may hold more."""

    def __init__(self, model: type[Item], kind: str, first: list[Item], folder: ImportFolder, path: Path) -> None:
        self._model: type[Item] = model
        self._first: list[Item] = first
        self._kind = kind
        self._path = path if len(first) >= MAX_LISTED and folder.fetch(path).exists() else None

    def _positions(self, search: str | None) -> "dict[Group, array[int]]":
        if self._path:
            stat = self._path.stat()
            return _index(self._path, self._model, self._kind, search, (stat.st_mtime_ns, stat.st_size))
        positions: dict[Group, array[int]] = {}
        for position, line in enumerate(self._first):
            if search is None or _is_found(search, str(line.sheet_row), getattr(line, "value", None) or ""):
                positions.setdefault((line.column or "", getattr(line, self._kind)), array("Q")).append(position)
        return positions

    def page(
        self, number: int = 1, column: str | None = None, kind: str | None = None, search: str | None = None
    ) -> Page[Item]:
        """Returns one page of the lines that pass the filter. A number past the end gives the last page.

        `search` is an error's sheet row, or a part of its value.
        """
        columns, kinds, chosen = Counter[str](), Counter[str](), []
        for (group_column, group_kind), positions in self._positions(search).items():
            column_matches, kind_matches = column in (None, group_column), kind in (None, group_kind)
            columns[group_column] += len(positions) * kind_matches
            kinds[group_kind] += len(positions) * column_matches
            if column_matches and kind_matches:
                chosen.append(positions)
        ordered = chosen[0] if len(chosen) == 1 else sorted(chain.from_iterable(chosen))
        pages = max(1, -(-len(ordered) // PAGE_SIZE))
        number = min(max(number, 1), pages)
        lines = self._read(ordered[(number - 1) * PAGE_SIZE : number * PAGE_SIZE])
        return Page(lines, number, pages, len(ordered), dict(+columns), dict(+kinds))

    def _read(self, positions: Sequence[int]) -> list[Item]:
        if self._path is None:
            return [self._first[position] for position in positions]
        lines = []
        with self._path.open("rb") as file:
            items = iter(ListReader(file, self._model))
            for position in positions:
                file.seek(position)
                lines.append(next(items))
        return lines


def errors_of(outcome: Outcome) -> Listing[RowError]:
    folder = ImportFolder(outcome.id)
    return Listing(RowError, "code", outcome.errors, folder, folder.errors)


def changes_of(outcome: Outcome) -> Listing[Change]:
    folder = ImportFolder(outcome.id)
    return Listing(Change, "action", outcome.changes, folder, folder.changes)


def _is_found(search: str, sheet_row: str, value: str) -> bool:
    return search == sheet_row or search.casefold() in value.casefold()


@lru_cache(maxsize=8)
def _index(path: Path, model: type[Item], kind: str, search: str | None, version: object) -> "dict[Group, array[int]]":
    """Returns each group's line offsets, eight bytes a line. `version` renews the cache if the file is rewritten."""
    positions: dict[Group, array[int]] = {}
    with path.open("rb") as file:
        reader = ListReader(file, model)
        index_of = reader.titles.index
        column_index, kind_index = index_of("column"), index_of(kind)
        start = file.tell()
        for cells in reader.records:
            if search is None or _is_found(search, cells[index_of("sheet_row")], cells[index_of("value")]):
                if (group := (cells[column_index], cells[kind_index])) not in positions:
                    positions[group] = array("Q")
                positions[group].append(start)
            start = file.tell()
    return {(unescape_formula(column), unescape_formula(code)): each for (column, code), each in positions.items()}
