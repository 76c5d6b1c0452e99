"""Turns raw rows into trimmed columns, and marks the rows that do not fit the header."""

import re
from collections.abc import Mapping, Sequence
from typing import cast

from hery_pipelines.formats.base import BadCell, Cell, Upload, column_letters
from hery_pipelines.formats.cell_text import UNSTORABLE, cell_text
from hery_pipelines.importing.batch import Batch, Columns, Fault, Faults, take
from hery_pipelines.importing.parse.headers import Header
from hery_pipelines.importing.parse.row_checks import check_size, is_blank
from hery_pipelines.importing.row_errors import LONGEST_VALUE
from hery_pipelines.mapping.fields import Field, header_key
from hery_pipelines.messages import counted, printable, quoted

_REPEATED_HEADER = Fault(None, "invalid", "This row repeats the header. Remove it.")
_SWALLOWED_ROWS = (
    "has a cell of several lines that look like rows. If they are, remove the quotation marks before and after them."
)
_MULTILINE = re.compile(r"\0([^\0\n]*+\n[^\0]*+)")


class BatchBuilder:
    def __init__(
        self, header: Header, header_row: int, fields: Mapping[str, Field], key: Sequence[str], upload: Upload
    ):
        self._header, self._fields, self._key, self._upload = header, fields, key, upload
        self._width, self._next_sheet_row = len(header.titles), header_row + 1
        self._hides_values = any(field.secret for field in fields.values())
        self._short_rows, self._first_short_row = 0, 0
        self._warnings: dict[str, None] = {}
        self.rows = self.characters = 0

    def build(self, rows: list[Sequence[Cell]]) -> Batch:
        """Returns the next rows of the file as a batch, without the blank ones."""
        start, width = self._next_sheet_row, self._width
        self._next_sheet_row += len(rows)
        lengths = set(map(len, rows))
        if max(lengths) > self._upload.settings.max_columns:
            check_size(rows, start, self._upload.settings)
        padded = rows if lengths == {width} else [[*row[:width], *[""] * (width - len(row))] for row in rows]
        raw: list[Sequence[Cell]] = list(zip(*padded, strict=True))
        cells = {name: self._clean(name, raw[index], rows, start) for name, index in self._header.positions.items()}
        untrimmed = {name: self._as_written(raw[self._header.positions[name]], cells[name]) for name in self._key}
        batch = Batch([], list(range(start, start + len(rows))), Columns(cells), Columns(untrimmed), {})

        if max(lengths) > width or any(not is_blank(raw[index]) for index in self._header.untitled):
            batch.broken = self._extra_cells(rows)
        name, column = next(iter(cells.items()))
        title = self._header.titles[self._header.positions[name]]
        titles = {title, title.lower(), title.upper(), title.capitalize(), f"\ufeff{title}", f'\ufeff"{title}"'}
        if len(cells) > 1 and not titles.isdisjoint(column):
            batch.broken |= {
                n: [_REPEATED_HEADER] for n, cell in enumerate(column) if cell in titles and self._is_header(rows[n])
            }
        empty = [n for n, cell in enumerate(column) if cell == ""] if "" in column else []
        if blank := {n for n in empty if self._is_blank(rows[n])}:
            present = [n for n in range(len(rows)) if n not in blank]
            batch.rows = batch.sheet_rows
            batch, rows = batch.take(present), take(rows, present)
        if min(lengths) < width and self._upload.delimiter:
            short = [sheet_row for sheet_row, row in zip(batch.sheet_rows, rows, strict=True) if len(row) < width]
            self._short_rows += len(short)
            self._first_short_row = self._first_short_row or next(iter(short), 0)
        batch.rows = list(range(self.rows + 1, self.rows + 1 + len(rows)))
        self.rows += len(rows)
        return batch

    def _clean(self, name: str, cells: Sequence[Cell], rows: Sequence[Sequence[Cell]], start: int) -> list[Cell]:
        try:
            joined, all_text = "\0".join(cast("Sequence[str]", cells)), True
        except TypeError:
            joined, all_text = "\0".join([cell for cell in cells if isinstance(cell, str)]), False
        self.characters += len(joined)
        if len(joined) > self._upload.settings.max_cell_length:
            check_size(rows, start, self._upload.settings)
        warnings = list(self._fields[name].codec.warnings(cells, joined, all_text))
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
        return [cell if isinstance(clean, str) and cell is not None else clean for cell, clean in pairs]

    def _holds_rows(self, cell: str) -> bool:
        """Whether a cell seems to contain whole rows, as happens between two stray quotes in one column."""
        delimiter = self._upload.delimiter
        return delimiter is not None and 0 < cell.count(delimiter) == cell.count("\n") * (self._width - 1)

    def _is_blank(self, row: Sequence[Cell]) -> bool:
        return is_blank(cell for index, cell in enumerate(row) if index != self._header.errors_position)

    def _is_header(self, row: Sequence[Cell]) -> bool:
        """Whether a row repeats the header, perhaps after a BOM, as in files that were joined."""
        keys = [header_key(cell_text(cell)).strip('"') for cell in row[: self._width]]
        return keys == list(map(header_key, self._header.titles))

    def _extra_cells(self, rows: Sequence[Sequence[Cell]]) -> Faults:
        faults = Faults()
        for position, row in enumerate(rows):
            indexes = [index for index in self._header.untitled if index < len(row)] + list(
                range(self._width, len(row))
            )
            index = next((index for index in indexes if not is_blank([row[index]])), None)
            if index is not None:
                text = None if self._hides_values else printable(cell_text(row[index]).strip()[:LONGEST_VALUE])
                remedy = "Remove it, or give that column a header."
                if self._upload.delimiter and index >= self._width:
                    remedy += f" If a cell holds {quoted(self._upload.delimiter)}, put that cell in quotes."
                value = quoted(text) if text else "a value"
                message = f"Column {column_letters(index)} holds {value} but has no header. {remedy}"
                faults[position] = [Fault(None, "extra_cells", message, text)]
        return faults

    def warnings(self) -> list[str]:
        short = (
            f"{counted(self._short_rows, 'row')} had fewer cells than the header, first row {self._first_short_row}. "
            "The missing cells were read as empty."
        )
        return [short] * bool(self._short_rows) + list(self._warnings)


def _is_encodable(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _clean_text(cell: str) -> Cell:
    if UNSTORABLE.search(cell):
        return BadCell(printable(cell), "holds a character that cannot be stored, such as NUL. Type the cell again.")
    return cell.replace("\r\n", "\n").strip()
