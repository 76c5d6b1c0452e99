"""Keeps a preview's rejected and new rows in a small database, in which any page of them is found at once."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.outcome import RowError

PAGE_ROWS = 20
_TABLES = """
create table rejected (sheet_row integer primary key, cells);
create table new (sheet_row integer primary key, cells);
create table errors (row, sheet_row, heading, code, message, value, option);
create index errors_by_row on errors (sheet_row);
"""
Cells = Mapping[str, str | None]
"""A row's texts by heading."""


class PreviewRow(BaseModel):
    sheet_row: int
    cells: dict[str, str | None]
    errors: list[RowError] = []


class Cause(BaseModel):
    """The errors that have the same column, code and option."""

    count: int
    first: RowError


class RowPage(BaseModel):
    rows: list[PreviewRow]
    page: int
    pages: int
    total: int


class ErrorFilter(NamedTuple):
    column: str | None = None
    code: str | None = None
    search: str | None = None
    """A sheet row's number, or a part of a value."""


class PreviewRows:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.create_function("fold", 1, lambda text: text and text.casefold(), deterministic=True)

    @classmethod
    @contextmanager
    def create(cls, path: Path) -> Iterator[Self]:
        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"pragma journal_mode = off; pragma synchronous = off; {_TABLES}")
            yield cls(connection)
            connection.commit()

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        """Opens the rows to read them. A preview that stopped before it planned any has none."""
        with closing(
            sqlite3.connect(f"{path.as_uri()}?mode=ro" if path.exists() else ":memory:", uri=True)
        ) as connection:
            if not path.exists():
                connection.executescript(_TABLES)
            yield cls(connection)

    def add(self, table: Literal["rejected", "new"], rows: Mapping[int, Cells]) -> None:
        pairs = ((sheet_row, json.dumps(cells)) for sheet_row, cells in rows.items())
        self._connection.executemany(f"replace into {table} values (?, ?)", pairs)

    def add_errors(self, errors: Iterable[ErrorLine]) -> None:
        self._connection.executemany("insert into errors values (?, ?, ?, ?, ?, ?, ?)", errors)

    def causes(self) -> list[Cause]:
        """Groups the errors, the most frequent first."""
        query = "select count(*), min(sheet_row), * from errors group by heading, code, option order by 1 desc, 2"
        return [Cause(count=count, first=_error(line)) for count, _, *line in self._connection.execute(query)]

    def rows_with(self, error: RowError, same_value: bool = False) -> list[int]:
        """Returns the sheet rows that have an error of the same cause, and perhaps of the same value."""
        query = "select distinct sheet_row from errors where (heading, code, option) is (?, ?, ?) and (? or value is ?)"
        cause = error.column, error.code, error.option
        return [n for (n,) in self._connection.execute(query, (*cause, not same_value, error.value))]

    def rejected(self, page: int, wanted: ErrorFilter) -> RowPage:
        condition = """sheet_row in (
            select sheet_row from errors where (:column is null or coalesce(heading, '') = :column)
            and (:code is null or code = :code)
        ) and (:search is null or cast(sheet_row as text) = :search or exists (
            select 1 from json_each(cells) where instr(fold(json_each.value), fold(:search))
        ))"""
        found = self._page(f"rejected where {condition}", page, wanted._asdict())
        for row in found.rows:
            lines = self._connection.execute("select * from errors where sheet_row = ?", (row.sheet_row,))
            row.errors = list(map(_error, lines))
        return found

    def new(self, page: int) -> RowPage:
        return self._page("new", page, {})

    def _page(self, source: str, page: int, parameters: Mapping[str, Any]) -> RowPage:
        (total,) = self._connection.execute(f"select count(*) from {source}", parameters).fetchone()
        page = min(page, pages := max(1, -(-total // PAGE_ROWS)))
        query = f"select * from {source} order by sheet_row limit {PAGE_ROWS} offset {(page - 1) * PAGE_ROWS}"
        rows = [
            PreviewRow(sheet_row=n, cells=json.loads(cells)) for n, cells in self._connection.execute(query, parameters)
        ]
        return RowPage(rows=rows, page=page, pages=pages, total=total)


def _error(line: Sequence[Any]) -> RowError:
    return RowError(**ErrorLine(*line)._asdict())
