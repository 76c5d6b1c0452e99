"""Reads Excel 97-2003 workbooks, through xlrd."""

import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from hery_pipelines.formats.archive import damaged
from hery_pipelines.formats.base import Area, Cell, FileRefusal, Upload
from hery_pipelines.formats.number_formats import BOOLEAN, BUILT_IN, number_class, temporal_kind
from hery_pipelines.formats.serial_dates import EPOCH_1900, EPOCH_1904, from_serial
from hery_pipelines.formats.sheets import (
    area_name,
    choose_sheet,
    error_cell,
    hidden_warning,
    linked,
    no_date,
    typed_text,
    warn_of_merged_cells,
)
from hery_pipelines.formats.signatures import PASSWORD, SAVE_AS_XLSX, require_kind
from hery_pipelines.formats.xlsx import XLSX
from hery_pipelines.messages import replace_surrogates
from hery_pipelines.settings import MEGABYTE, Settings

MAX_FILE_MB = 100
"""xlrd holds a whole sheet in memory. A sheet has at most 65,536 rows, and a file of that size is far smaller."""


def read(upload: Upload) -> Generator[list[Cell], None, None]:
    import xlrd

    with _open(upload.path) as book:
        sheet = book.sheet_by_index(choose_sheet(_sheets(book), upload))
        areas = [Area(top + 1, left, bottom, right - 1) for top, bottom, left, right in sheet.merged_cells]
        upload.epoch = epoch = EPOCH_1904 if book.datemode else EPOCH_1900
        upload.merged_areas = lambda: areas
        codes = [_code(book, each.format_key) for each in book.xf_list]

        def value(cell: Any, code: str) -> Cell:
            if cell.ctype == xlrd.XL_CELL_TEXT:
                return replace_surrogates(cell.value) if code == "@" else typed_text(replace_surrogates(cell.value))
            if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                return _number(cell.value, code, epoch)
            if cell.ctype == xlrd.XL_CELL_ERROR:
                return error_cell(xlrd.error_text_from_code.get(cell.value, "#VALUE!"))
            return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else ""

        hidden = []
        for index in range(sheet.nrows):
            cells = [
                linked(value(cell, codes[cell.xf_index]), _address(sheet.hyperlink_map.get((index, column))))
                for column, cell in enumerate(sheet.row(index))
            ]
            while cells and cells[-1] == "":
                cells.pop()
            if cells and getattr(sheet.rowinfo_map.get(index), "hidden", False):
                hidden.append(index + 1)
            yield cells
        if areas:
            warn_of_merged_cells(upload, area_name(areas[0]), len(areas))
        if hidden:
            upload.warnings.append(hidden_warning(hidden[0], len(hidden)))


def sheet_names(path: Path, settings: Settings) -> list[str]:
    with _open(path) as book:
        return [name for name, is_visible in _sheets(book) if is_visible]


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    import xlrd

    require_kind(path, "xls")
    if path.stat().st_size > MAX_FILE_MB * MEGABYTE:
        raise FileRefusal(f"This .xls file is larger than {MAX_FILE_MB} MB. {SAVE_AS_XLSX}", "too_large")
    try:
        with xlrd.open_workbook(path, io.StringIO(), formatting_info=True, on_demand=True, ragged_rows=True) as book:
            yield book
    except (FileRefusal, OSError, MemoryError):
        raise
    except Exception as error:  # xlrd raises whatever a damaged file makes its code raise.
        raise FileRefusal(PASSWORD) if "encrypted" in str(error) else damaged() from None


def _sheets(book: Any) -> list[tuple[str, bool]]:
    sheets = []
    for index, name in enumerate(book.sheet_names()):
        sheets.append((replace_surrogates(name), book.sheet_by_index(index).visibility == 0))
        if index:
            book.unload_sheet(index)
    return sheets


def _code(book: Any, number: int) -> str:
    stored = book.format_map[number].format_str if number in book.format_map else None
    return stored or BUILT_IN.get(number, "General")


def _number(number: float, code: str, epoch: datetime) -> Cell:
    if kind := temporal_kind(code):
        return no_date(repr(number)) if (moment := from_serial(number, kind, epoch)) is None else moment
    return bool(number) if code == BOOLEAN and number in (0, 1) else number_class(code)(number)


def _address(link: Any) -> str | None:
    if link is None or link.type != "url":
        return None
    return str(link.url_or_path) + (f"#{link.textmark}" if link.textmark else "")


XLS = replace(XLSX, name="xls", read=read, sheet_names=sheet_names)
