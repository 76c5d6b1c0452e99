"""Parses a worksheet's rows. The handlers here define the result; `fast_rows` only gives it sooner."""

import re
from typing import ClassVar

from hery_pipelines.formats.archive import damaged
from hery_pipelines.formats.base import Cell, FileRefusal, cell_too_long, column_index, column_letters, too_many_columns
from hery_pipelines.formats.sheet_limits import MAX_ROWS, TextBudget
from hery_pipelines.formats.sheets import address_in, linked, uncalculated_cell
from hery_pipelines.formats.xlsx.cell_reader import CellTooLong, Converters
from hery_pipelines.formats.xlsx.fast_rows import MAX_WIDTH, read_plain_rows
from hery_pipelines.formats.xlsx.parsing import TRUE, Attributes, RecordParser
from hery_pipelines.settings import Settings

_REFERENCE = re.compile(r"\$?([A-Za-z]{1,3})\$?([0-9]{1,9})?")


class RowParser(RecordParser):
    """Collects in `rows` each row that has content, with its number."""

    record = "row"
    children: ClassVar = {
        "": ("worksheet",),
        "worksheet": ("sheetData", "mergeCells"),
        "mergeCells": ("mergeCell",),
        "sheetData": ("row",),
        "row": ("c",),
        "c": ("v", "f", "is"),
        "is": ("t", "r"),
        "r": ("t",),
    }
    lenient = ("worksheet", "mergeCells")

    def __init__(self, converters: Converters, settings: Settings, *, uncalculated: bool, long_strings: bool) -> None:
        super().__init__(settings.max_cell_length)
        self.rows: list[tuple[int, list[Cell]]] = []
        self.has_table = False
        self.merged_count = self.hidden_count = self.first_hidden = 0
        self.first_merged = ""
        self._converters = converters
        self._settings = settings
        self._uncalculated = uncalculated
        self._long_strings, self._budget = long_strings, TextBudget(settings)
        self._width = self._last_added = self._row_number = 0
        self._has_number = self._hidden = False
        self._cells: list[Cell] = []
        self._column = -1
        self._attributes: Attributes = {}
        self._content: dict[str, str] = {}
        self.on_start |= {
            "sheetData": self._start_table,
            "row": self._start_row,
            "c": self._start_cell,
            "mergeCell": self._count_merge,
        }
        self.on_end |= {
            "row": lambda: self._add_row(self._row_number, self._hidden, self._cells),
            "c": self._end_cell,
            "v": lambda: self._set_content("v", self.take_characters()),
            "f": lambda: self._set_content("f", self.take_characters()),
            "is": lambda: self._set_content("is", self.take_runs()),
        }

    def parse_fast(self, piece: str) -> bool:
        # The width is that of the rows so far, and so within the limit. expat reads a wider row, which raises it.
        width = min(self._width, MAX_WIDTH)
        rows = read_plain_rows(piece, width, self._converters, formulas=not self._uncalculated) if width else None
        if rows is None:
            return False
        for number, hidden, cells in rows:
            while cells and cells[-1] == "":
                cells.pop()
            if self._long_strings:  # Otherwise these rows hold little more than the piece does.
                self._budget.add(sum(len(cell) for cell in cells if isinstance(cell, str)), number)
            self._add_row(number, hidden, cells)
        return True

    def overflow(self) -> None:
        raise cell_too_long(self._row_number, self._settings)

    def _add_row(self, number: int, hidden: bool, cells: list[Cell]) -> None:
        self._row_number = number
        if not cells:
            return
        if number != self._last_added + 1 and not self._last_added < number <= MAX_ROWS:
            raise damaged(f"row {number} is repeated or out of order")
        self._last_added = number
        self.rows.append((number, cells))
        self._budget.end_row()
        if hidden:
            self.hidden_count += 1
            self.first_hidden = self.first_hidden or number

    def _start_table(self, _: Attributes) -> None:
        self.has_table = True

    def _count_merge(self, attributes: Attributes) -> None:
        self.merged_count += 1
        self.first_merged = self.first_merged or attributes.get("ref", "")[:30]

    def _start_row(self, attributes: Attributes) -> None:
        number = attributes.get("r", "")
        if number and not (number.isdecimal() and len(number) < 10):
            raise damaged(f"the row after row {self._row_number} has no proper number")
        self._has_number = bool(number)
        self._row_number = int(number) if number else self._row_number + 1
        self._hidden = attributes.get("hidden") in TRUE
        self._cells = []
        self._column = -1

    def _start_cell(self, attributes: Attributes) -> None:
        self._attributes = attributes
        self._content = {}
        self.text_length = 0
        if not (reference := attributes.get("r")):
            self._column += 1
            return
        if not (match := _REFERENCE.fullmatch(reference)):
            raise damaged(f"a cell of row {self._row_number} has no proper place")
        self._column = column_index(match[1].upper())
        if match[2]:
            if not self._has_number:
                self._row_number, self._has_number = int(match[2]), True
            elif int(match[2]) != self._row_number:
                raise damaged(f"cell {reference} is stored in row {self._row_number}")

    def _set_content(self, element: str, text: str) -> None:
        if element in self._content:
            raise self._damaged_cell("has two values")
        self._content[element] = text

    def _end_cell(self) -> None:
        if not self._content:
            return
        try:
            value = self._value()
        except CellTooLong:
            raise cell_too_long(self._row_number, self._settings) from None
        except ValueError:
            raise self._damaged_cell("refers to a text, a type or a format that the workbook lacks") from None
        if value == "":
            return
        if isinstance(value, str):
            self._budget.add(len(value), self._row_number)
        if self._column >= self._settings.max_columns:
            raise too_many_columns(self._row_number, self._settings)
        gap = self._column - len(self._cells)
        if gap < 0:
            raise self._damaged_cell("is repeated or out of order")
        if gap:
            self._cells += [""] * gap
        self._cells.append(value)
        if self._column >= self._width:
            self._width = self._column + 1

    def _value(self) -> Cell:
        content = self._content
        cell_type, text = self._attributes.get("t", ""), content.get("v")
        if content.get("is") or ("is" in content and not text):
            return self._converters.inline(content["is"], self._attributes.get("s", ""))
        if "f" in content:
            if text is None or (cell_type != "str" and not text.strip()):
                return uncalculated_cell(content["f"], "Excel or LibreOffice")
            # Programs that cannot calculate store 0 for every formula, and ask for a calculation on opening.
            # LibreOffice may ignore that, and save the 0 as the result.
            if self._uncalculated and text == "0":
                return uncalculated_cell(content["f"], "Excel")
        if not text:
            return ""
        value = self._converters[cell_type, self._attributes.get("s", "")](text)
        return linked(value, address_in(content["f"])) if "f" in content else value

    def _damaged_cell(self, detail: str) -> FileRefusal:
        return damaged(f"cell {column_letters(self._column)}{self._row_number} {detail}")
