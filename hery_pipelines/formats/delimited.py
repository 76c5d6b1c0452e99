"""CSV and TSV."""

import codecs
import csv
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import TextIO

from hery_pipelines.formats.base import Cell, Faulty, FileRefusal, Format, Sheet, Upload, cell_too_long
from hery_pipelines.formats.text import cell_text, escape_formula, unescape_formula
from hery_pipelines.settings import MEGABYTE, Settings

DELIMITERS = ",;\t|"
SAMPLE_LINES = 100
LINE_IN_CELLS = 8
"""A line may be this many times as long as a cell."""
CHUNK_ROWS = 1000

_SEP_LINE = re.compile(r'"?sep=([^"\r\n ])"?[,;\t|]*\s*', re.IGNORECASE)
_NEGATIVE_NUMBER = re.compile(r"-[0-9][0-9., ]*")
_LIKE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_SIGNATURES = {
    b"PK\x03\x04": "a workbook or a zip archive. If it is an Excel workbook, end its name in .xlsx",
    b"\xd0\xcf\x11\xe0": "an old or protected Excel workbook. Open it and save it as .xlsx or CSV, with no password",
    b"\x1f\x8b": "compressed. Unpack it first",
    b"%PDF": "a PDF document. Save the table itself as CSV or XLSX",
    b"\x89PNG": "a picture. Save the table itself as CSV or XLSX",
    b"\xff\xd8\xff": "a picture. Save the table itself as CSV or XLSX",
}


def read(upload: Upload, usual_delimiter: str) -> Generator[Sequence[Cell], None, None]:
    _refuse_other_formats(upload)
    # The limit is the process's own, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), upload.settings.max_cell_length))
    with upload.path.open(encoding=upload.options.encoding or "utf-8", newline="") as file:
        try:
            yield from _rows(_lines(file, upload), upload, usual_delimiter)
        except UnicodeError:
            raise _wrong_encoding(upload) from None


def _refuse_other_formats(upload: Upload) -> None:
    with upload.path.open("rb") as file:
        start = file.read(4)
    for signature, description in _SIGNATURES.items():
        if start.startswith(signature):
            raise FileRefusal(f"This file is not text but {description}.")


def _wrong_encoding(upload: Upload) -> FileRefusal:
    return FileRefusal(
        f'This file is not text in {upload.options.encoding or "UTF-8"}. Save it as "CSV UTF-8", or set encoding: '
        'cp1252 for a CSV from Excel on Windows, utf-16 for its "Unicode Text", mac_roman for an older Mac.'
    )


class _LineTooLong(Exception):
    pass


def _lines(file: TextIO, upload: Upload) -> Iterator[str]:
    longest = upload.settings.max_cell_length * LINE_IN_CELLS
    for line in iter(partial(file.readline, longest), ""):
        if len(line) == longest:
            raise _LineTooLong
        yield line


def _rows(lines: Iterator[str], upload: Upload, usual_delimiter: str) -> Iterator[Sequence[Cell]]:
    sample = _first_lines(lines, upload)
    if not sample:
        return
    stated = _SEP_LINE.fullmatch(sample[0])
    if stated:
        del sample[0]  # Excel does not show this line, so it has no row number.
    upload.delimiter = upload.options.delimiter or (stated[1] if stated else _find(sample, upload, usual_delimiter))
    lines = chain(sample, lines)
    if sample and all(line.endswith("\r") for line in sample[:-1] or sample):
        lines = (line[:-1] + "\n" if line.endswith("\r") else line for line in lines)  # Also inside cells.
    yield from _Records(lines, upload.delimiter, upload.settings)


def _first_lines(lines: Iterator[str], upload: Upload) -> list[str]:
    sample: list[str] = []
    size = 0
    try:
        while len(sample) < SAMPLE_LINES and size < MEGABYTE and (line := next(lines, None)) is not None:
            sample.append(line if sample else line.removeprefix("\ufeff"))
            size += len(line)
    except _LineTooLong:
        raise cell_too_long(len(sample) + 1, upload.settings) from None
    if sample and "\0" in sample[0]:
        raise _wrong_encoding(upload)
    return sample


class _Records:
    """The standard library's strict reader, but for spaces after a closing quote, which it would refuse."""

    def __init__(self, lines: Iterator[str], delimiter: str, settings: Settings) -> None:
        self._lines, self._delimiter, self._settings = lines, delimiter, settings
        ends = re.escape(delimiter)
        self._cell = re.compile(rf'( *"(?:[^"]++|"")*+"?)(?: +(?=[{ends}\r\n]|\Z))?|([^{ends}]+)')
        self._record_lines = 0
        self._has_apostrophe = False

    def _feed(self) -> Iterator[str]:
        for line in self._lines:
            if '" ' in line:
                opening = '"' if self._record_lines else ""  # A record's later lines begin inside quotes.
                line = self._cell.sub(lambda cell: cell[1] or cell[2], opening + line)[len(opening) :]
            if "'" in line:
                self._has_apostrophe = True
            self._record_lines += 1
            yield line

    def __iter__(self) -> Iterator[list[str]]:
        number = 1
        try:
            for row in csv.reader(self._feed(), delimiter=self._delimiter, skipinitialspace=True, strict=True):
                yield list(map(unescape_formula, row)) if self._has_apostrophe else row
                number, self._record_lines, self._has_apostrophe = number + 1, 0, False
        except _LineTooLong:
            raise cell_too_long(number, self._settings) from None
        except csv.Error as error:
            if "field limit" in str(error) and self._record_lines == 1:
                raise cell_too_long(number, self._settings) from None
            raise FileRefusal(
                f'Row {number} has a quotation mark (") that is not closed at the end of its cell. '
                'Close it there, and write a quotation mark inside the cell twice ("").'
            ) from None


def _find(sample: list[str], upload: Upload, usual_delimiter: str) -> str:
    """The delimiter under which some line holds most of the known headers."""

    def fit(delimiter: str) -> tuple[int, int]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # The real reading reports it, with its row.
            rows.extend(csv.reader(sample, delimiter=delimiter, skipinitialspace=True))
        filled = [row for row in rows if any(row)] or [[""]]
        header = max(filled, key=upload.count_known_headers)
        return upload.count_known_headers(header), len(header)

    return max(dict.fromkeys(usual_delimiter + DELIMITERS), key=fit)


def write(sheet: Sheet, usual_delimiter: str) -> Iterator[bytes]:
    delimiter = sheet.delimiter or usual_delimiter
    encoding = codecs.lookup(sheet.encoding or "utf-8").name
    encoder = codecs.getincrementalencoder("utf-8-sig" if encoding == "utf-8" and sheet.bom else encoding)("replace")
    # A reader skips the spaces before a cell unless they stand inside quotes.
    needs_quotes = re.compile(f'^ |["\r\n{re.escape(delimiter)}]').search

    def spell(cell: Cell | Faulty) -> str:
        if isinstance(cell, str):
            original_number = sheet.purpose == "rejected" and _NEGATIVE_NUMBER.fullmatch(cell)
            text = escape_formula(cell) if sheet.escape_formulas and not original_number else cell
        elif isinstance(cell, Faulty):
            return spell(cell.cell)
        else:
            text = cell_text(cell)
            if delimiter == ";" and _LIKE_THOUSANDS.fullmatch(text):
                text += "0"  # In a semicolon file 1.234 may be read as a thousand and more; 1.2340 may not.
        return '"' + text.replace('"', '""') + '"' if needs_quotes(text) else text

    def encode(rows: Iterable[Sequence[Cell | Faulty]]) -> bytes:
        return encoder.encode("".join((delimiter.join(map(spell, row)) or '""') + "\r\n" for row in rows))

    yield encode([[heading.title for heading in sheet.headings]])
    rows = iter(sheet.rows)
    while chunk := encode(islice(rows, CHUNK_ROWS)):
        yield chunk


CSV = Format("csv", partial(read, usual_delimiter=","), partial(write, usual_delimiter=","), "text/csv")
TSV = Format(
    "tsv", partial(read, usual_delimiter="\t"), partial(write, usual_delimiter="\t"), "text/tab-separated-values"
)
