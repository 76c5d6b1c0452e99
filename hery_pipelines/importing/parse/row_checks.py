"""Checks raw rows for being blank or too large."""

from collections.abc import Iterable, Sequence

from hery_pipelines.formats.base import Cell, cell_too_long, too_many_columns
from hery_pipelines.settings import Settings


def is_blank(cells: Iterable[Cell]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def check_size(rows: Sequence[Sequence[Cell]], first_sheet_row: int, settings: Settings) -> None:
    for sheet_row, row in enumerate(rows, first_sheet_row):
        if not is_blank(row[settings.max_columns :]):
            raise too_many_columns(sheet_row, settings)
        if any(isinstance(cell, str) and len(cell) > settings.max_cell_length for cell in row):
            raise cell_too_long(sheet_row, settings)
