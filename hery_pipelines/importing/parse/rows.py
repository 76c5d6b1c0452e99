"""Turns raw rows into trimmed columns, and marks the rows that do not fit the header."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from typing import cast

from hery_pipelines.formats.base import BadCell, Cell, FileRefusal, column_letters
from hery_pipelines.formats.cell_text import UNSTORABLE, cell_text
from hery_pipelines.importing.batch import Batch, Columns, Fault, Faults, take
from hery_pipelines.importing.parse.base_reader import BaseReader
from hery_pipelines.importing.parse.field_cells import CellRules
from hery_pipelines.importing.parse.headers import HeaderRules
from hery_pipelines.importing.parse.row_checks import check_size, is_blank
from hery_pipelines.importing.parse.table import Table
from hery_pipelines.importing.parse.tail import Tail
from hery_pipelines.importing.row_errors import LONGEST_VALUE
from hery_pipelines.mapping.fields import header_key
from hery_pipelines.messages import counted, listed, printable, quoted
from hery_pipelines.remedies import Remedy, option_of
from hery_pipelines.storage.chunking import LIST_ITEM_BYTES

_REPEATED_HEADER = Fault(
    None, "invalid", f"This row repeats the header. {Remedy.SKIP_ROW}", None, Remedy.SKIP_ROW.option
)
_DROPPED_ADDRESS = "has links whose text was read, and not their address. Only a field for a URL takes the address."
_SWALLOWED_ROWS = (
    "has a cell of several lines that look like rows. If they are, remove the quotation marks before and after them."
)
_MULTILINE = re.compile(r"\0([^\0\n]*+\n[^\0]*+)")


class BatchBuilder:
    def __init__(
        self, table: Table, rules: HeaderRules, cell_rules: CellRules, skip_rows: Iterable[int], base: BaseReader | None
    ) -> None:
        self._header, self._upload, self._fields, self._key = table.header, table.upload, rules.fields, rules.key
        self._cell_rules, self._skip_rows, self._base = cell_rules, set(skip_rows), base
        self._width, self._next_sheet_row = len(table.header.titles), table.header_row + 1
        self._hides_values = any(field.secret for field in self._fields.values())
        self._short_rows = self._first_short_row = 0
        self._warnings: dict[str, None] = {}
        self._unused_edits = set(cell_rules.edits)
        self.tail = Tail()
        self.rows = self.size = 0
        self.widest = self._width
        self._longest = max((n + 1 for n, title in enumerate(table.header.titles) if title), default=0)

    def build(self, rows: list[Sequence[Cell]]) -> tuple[Batch, Batch | None]:
        """Returns the next rows of the file as a batch, without the blank ones, and another of those to skip."""
        sheet_rows, width = range(self._next_sheet_row, self._next_sheet_row + len(rows)), self._width
        self._next_sheet_row = sheet_rows.stop
        lengths = set(map(len, rows))
        self._longest = max(self._longest, *lengths)
        if max(lengths) > self._upload.settings.max_columns:
            check_size(rows, sheet_rows.start, self._upload.settings)
        columns: list[Sequence[Cell]] = list(islice(zip_longest(*rows, fillvalue=""), width))
        columns += [("",) * len(rows)] * (width - len(columns))
        damaged = self._base.read_column(columns) if self._base else {}
        batch = self._to_batch(rows, columns, sheet_rows)
        if max(lengths) > width or any(not is_blank(columns[index]) for index in self._header.untitled):
            batch.broken = self._extra_cells(rows, sheet_rows)
        batch.broken = damaged | batch.broken
        first = next(iter(self._header.columns.values()))[0]
        batch.broken |= self._repeated_headers(rows, columns[first], self._header.titles[first])
        blank = {n for n in _blank_positions(columns[first]) if self._is_blank(rows[n])}
        skipped = [n for n in self._to_skip(sheet_rows) if n not in blank]
        left_out = batch.take(skipped) if skipped else None
        if blank or skipped:
            present = sorted(set(range(len(rows))).difference(blank, skipped))
            batch, rows = batch.take(present), take(rows, present)
        batch.rows = list(range(self.rows + 1, self.rows + 1 + len(rows)))
        self.rows += len(rows)
        self._note(batch.sheet_rows, rows, min(lengths) < width)
        self.tail.add(batch.sheet_rows, rows, {sheet_rows[n] for n in blank})
        return batch, left_out

    def _to_batch(self, rows: Sequence[Sequence[Cell]], columns: Sequence[Sequence[Cell]], sheet_rows: range) -> Batch:
        raw = {name: self._cell_rules.cells_of(name, self._header, columns, sheet_rows) for name in self._header.fields}
        cells = {name: self._clean(name, column, rows, sheet_rows.start) for name, column in raw.items()}
        untrimmed = {name: self._as_written(raw[name], cells[name]) for name in self._key if name in raw}
        for index in self._header.passed_over:
            if not is_blank(columns[index]):
                self._warnings[f"Column {column_letters(index)} has no header, and was passed over."] = None
        # Rows that are skipped keep these numbers, which no data row has.
        return Batch([-number for number in sheet_rows], list(sheet_rows), Columns(cells), Columns(untrimmed), {})

    def _to_skip(self, sheet_rows: range) -> list[int]:
        totals = {row for row in self._upload.totals_rows if row in sheet_rows}
        self._warnings |= {f"Row {row} is the totals row of a table, and was passed over.": None for row in totals}
        return sorted(row - sheet_rows.start for row in totals.union(self._skip_rows.intersection(sheet_rows)))

    def _repeated_headers(self, rows: Sequence[Sequence[Cell]], column: Sequence[Cell], title: str) -> Faults:
        titles = {title, title.lower(), title.upper(), title.capitalize(), f"\ufeff{title}", f'\ufeff"{title}"'}
        if not title or len(self._header.columns) == 1 or titles.isdisjoint(column):
            return {}
        return {n: [_REPEATED_HEADER] for n, cell in enumerate(column) if cell in titles and self._is_header(rows[n])}

    def _note(self, sheet_rows: list[int], rows: Sequence[Sequence[Cell]], any_short: bool) -> None:
        """Keeps what the warnings need to know of some data rows."""
        if any_short and self._upload.delimiter:
            short = [sheet_row for sheet_row, row in zip(sheet_rows, rows, strict=True) if len(row) < self._width]
            self._short_rows += len(short)
            self._first_short_row = self._first_short_row or next(iter(short), 0)
        self._unused_edits.difference_update(sheet_rows if self._unused_edits else ())

    def _clean(self, name: str, cells: Sequence[Cell], rows: Sequence[Sequence[Cell]], start: int) -> list[Cell]:
        try:
            joined, all_text, warnings = "\0".join(cast("Sequence[str]", cells)), True, []
        except TypeError:
            cells, drops_address = self._fields[name].codec.plain_cells(cells)
            warnings = [_DROPPED_ADDRESS] * drops_address
            joined, all_text = "\0".join([cell for cell in cells if isinstance(cell, str)]), False
        separator = self._fields[name].codec.separator
        self.size += len(joined) + (sum(map(joined.count, {separator, "\n"})) * LIST_ITEM_BYTES if separator else 0)
        if len(joined) > self._upload.settings.max_cell_length:
            check_size(rows, start, self._upload.settings)
        warnings += self._fields[name].codec.warnings(cells, joined, all_text)
        if "\n" in joined and any(map(self._holds_rows, _MULTILINE.findall("\0" + joined))):
            warnings.append(_SWALLOWED_ROWS)
        self._warnings.update((f"{self._fields[name].heading} {warning}", None) for warning in warnings)
        if all_text and joined.count("\0") < len(cells) and "\r" not in joined and _is_encodable(joined):
            return list(map(str.strip, cast("Sequence[str]", cells)))
        return [_clean_text(cell) if isinstance(cell, str) else "" if cell is None else cell for cell in cells]

    @staticmethod
    def _as_written(raw: Sequence[Cell], cleaned: list[Cell]) -> list[Cell]:
        if (written := list(raw)) == cleaned:
            return written
        pairs = zip(raw, cleaned, strict=True)
        return [cell if isinstance(clean, str) and isinstance(cell, str) else clean for cell, clean in pairs]

    def _holds_rows(self, cell: str) -> bool:
        """Whether a cell seems to contain whole rows, as happens between two stray quotes in one column."""
        delimiter = self._upload.delimiter
        return delimiter is not None and 0 < cell.count(delimiter) == cell.count("\n") * (self._width - 1)

    def _is_blank(self, row: Sequence[Cell]) -> bool:
        added = self._header.errors_position, self._header.base_position
        return is_blank(cell for index, cell in enumerate(row) if index not in added)

    def _is_header(self, row: Sequence[Cell]) -> bool:
        """Whether a row repeats the header, perhaps after a BOM, as in files that were joined."""
        keys = [header_key(cell_text(cell)).strip('"') for cell in row[: self._width]]
        return keys == list(map(header_key, self._header.titles))

    def _extra_cells(self, rows: Sequence[Sequence[Cell]], sheet_rows: range) -> Faults:
        faults = Faults()
        for position, row in enumerate(rows):
            indexes = [*(index for index in self._header.untitled if index < len(row)), *range(self._width, len(row))]
            index = next((index for index in indexes if not is_blank([row[index]])), None)
            if index is not None and sheet_rows[position] not in self._cell_rules.trimmed_rows:
                text = None if self._hides_values else printable(cell_text(row[index]).strip()[:LONGEST_VALUE])
                remedy: str = Remedy.IGNORE_LETTER
                if self._upload.delimiter and index >= self._width:
                    remedy = "Remove it, or give that column a header."
                    remedy += f" If a cell holds {quoted(self._upload.delimiter)}, put that cell in quotes."
                else:
                    self.widest = max(self.widest, len(row))
                value = quoted(text) if text else "a value"
                message = f"Column {column_letters(index)} holds {value} but has no header. {remedy}"
                faults[position] = [Fault(None, "extra_cells", message, text, option_of(remedy))]
        return faults

    def check_letters(self) -> None:
        """Refuses the file if `column_map` has named a column beyond its last. That would clear the stored values."""
        for positions in self._header.columns.values() if self.rows else ():
            if max(positions) >= self._longest:
                cause = f"The file has nothing in column {column_letters(max(positions))}, which column_map names."
                raise FileRefusal(f"{cause} Check its letters.", option="column_map")

    def warnings(self) -> list[str]:
        short = (
            f"{counted(self._short_rows, 'row')} had fewer cells than the header, first row {self._first_short_row}. "
            "The missing cells were read as empty."
        )
        unused = f"cell_edits names rows that are no data rows: {listed(list(map(str, sorted(self._unused_edits))))}."
        return [short] * bool(self._short_rows) + [unused] * bool(self._unused_edits) + list(self._warnings)


def _is_encodable(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _clean_text(cell: str) -> Cell:
    if UNSTORABLE.search(cell):
        return BadCell(printable(cell), "holds a character that cannot be stored, such as NUL. Type the cell again.")
    return cell.replace("\r\n", "\n").strip()


def _blank_positions(column: Sequence[Cell]) -> list[int]:
    return [n for n, cell in enumerate(column) if not cell or (type(cell) is str and cell.isspace())]
