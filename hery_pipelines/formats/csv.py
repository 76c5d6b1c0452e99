"""Reads and writes CSV and TSV."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, TextIO

from hery_pipelines.formats.base import (
    ERRORS_COLUMN,
    Cell,
    Faulty,
    FileRefusal,
    Format,
    ProtectedText,
    Sheet,
    Upload,
    cell_too_long,
    too_many_columns,
)
from hery_pipelines.formats.cell_text import (
    AMBIGUOUS_DECIMAL,
    TOTAL_LABEL,
    cell_text,
    escape_formula,
    unprotect,
)
from hery_pipelines.formats.csv_reader import CsvError, csv_reader, raise_field_size_limit
from hery_pipelines.formats.signatures import require_kind
from hery_pipelines.messages import listed, quoted
from hery_pipelines.remedies import Remedy
from hery_pipelines.settings import Settings
from hery_pipelines.storage.chunking import row_chunks

DELIMITERS = ",;\t|"
DEFAULT_DELIMITERS = {"csv": ",", "tsv": "\t"}
SAMPLE_LINES = 100
LINE_LENGTH_FACTOR = 8
"""A line may be this many times as long as the longest allowed cell."""
BLOCK_CHARACTERS = 128 * 1024
CHUNK_ROWS = 1000

_SEP_LINE = re.compile(r'"?sep=([^"\r\n ])"?[,;\t|]*\s*', re.IGNORECASE)
_END_OF_FILE = re.compile(r"(?<![^\r\n])\x1a\Z")
"""Matches the Ctrl-Z, on a line of its own, with which DOS programs end a file."""
_LONE_RETURN = re.compile(r"\r(?!\n)")
_ESCAPE = re.compile(r"'[=+\-@\t\r0-9]")
_NUMBER_LIKE = re.compile(r"[0-9][-0-9.,E+]*")
_NEGATIVE_NUMBER = re.compile(r"-[0-9][0-9., ]*")
_LIKE_THOUSANDS = re.compile(AMBIGUOUS_DECIMAL)


def read(upload: Upload, usual_delimiter: str) -> Generator[Sequence[Cell], None, None]:
    require_kind(upload.path, "text")
    raise_field_size_limit(upload.settings.max_cell_length)
    with upload.path.open(encoding=upload.options.encoding or "utf-8", newline="") as file:
        try:
            yield from _rows(_blocks(file, upload.settings), upload, usual_delimiter)
        except UnicodeError:
            raise _wrong_encoding(upload) from None


def _wrong_encoding(upload: Upload) -> FileRefusal:
    cause = f"This file is not text in {upload.options.encoding or 'UTF-8'}."
    return FileRefusal.with_remedy(cause, Remedy.SET_ENCODING)


class _LineTooLong(Exception):
    """A line or a record is longer than the limit."""


def _blocks(file: TextIO, settings: Settings) -> Iterator[str]:
    """Yields the text in blocks of whole lines."""
    max_length = settings.max_cell_length * LINE_LENGTH_FACTOR
    while block := file.read(min(BLOCK_CHARACTERS, max_length)):
        if len(rest := file.readline(max_length)) == max_length:
            yield block[: max(block.rfind("\n"), block.rfind("\r")) + 1]
            raise _LineTooLong
        yield _END_OF_FILE.sub("", block + rest) if (rest or block).endswith("\x1a") else block + rest


def _lines(block: str) -> Iterator[str]:
    return io.StringIO(block, newline="")


def _parse_lines(lines: Iterable[str], delimiter: str, *, strict: bool) -> Any:
    return csv_reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _rows(blocks: Iterator[str], upload: Upload, usual_delimiter: str) -> Iterator[Sequence[Cell]]:
    first = next(blocks, "").removeprefix("\ufeff")
    sample = list(islice(_lines(first), SAMPLE_LINES))
    if sample and "\0" in sample[0]:
        raise _wrong_encoding(upload)
    if stated := sample and _SEP_LINE.fullmatch(sample[0]):
        first = first.removeprefix(sample.pop(0))  # Excel does not show this line, so it has no row number.
    if upload.options.header_row == 0 and not (upload.options.delimiter or stated or ERRORS_COLUMN in first):
        _require_one_delimiter(sample)
    upload.delimiter = upload.options.delimiter or (stated[1] if stated else _sniff(sample, upload, usual_delimiter))
    blocks = chain([first], blocks)
    if sample and all(line.endswith("\r") for line in sample[:-1] or sample):
        blocks = (_LONE_RETURN.sub("\n", block) for block in blocks)  # Also inside cells.
    return iter(_RecordReader(_noting_quoted_total(blocks, upload), upload.delimiter, upload.settings))


def _noting_quoted_total(blocks: Iterator[str], upload: Upload) -> Iterator[str]:
    """Passes the blocks on, and then looks for the mark of `quoting_last_total`."""
    block = ""
    for block in blocks:
        yield block
    gap = f"\\r\\n{re.escape(upload.delimiter or '')}"
    needlessly_quoted = re.compile(f'"(?<![^{gap}]")([^ "{gap}][^"{gap}]*)"(?![^{gap}])').findall
    above, last_record = _split_last_record(block)
    labels = needlessly_quoted(last_record)
    # Other programs quote every text.
    upload.ends_with_record = bool(labels) and all(map(TOTAL_LABEL.fullmatch, labels)) and not needlessly_quoted(above)


class _RecordReader:
    """Parses rows with the standard library's strict reader, but allows spaces after a closing quote."""

    def __init__(self, blocks: Iterator[str], delimiter: str, settings: Settings) -> None:
        escaped = re.escape(delimiter)
        self._settings = settings
        space = " " if delimiter == "\t" else "[ \t]"  # Some banks add a tab, to keep a spreadsheet off a long number.
        self._space_after_quote = re.compile(rf'"{space}+(?:[{escaped}\r\n]|\Z)')
        self._cell = re.compile(rf'( *"(?:[^"]++|"")*+"?)(?:{space}+(?=[{escaped}\r\n]|\Z))?|([^{escaped}]+)')
        lines = chain.from_iterable(map(self._block_lines, blocks))
        self._reader = _parse_lines(lines, delimiter, strict=True)
        self._lines_done = self._lines_before_block = self._record_length = 0
        self._has_escapes = False

    def _block_lines(self, block: str) -> Iterator[str]:
        # Line breaks inside quotes let a record go on for longer than any line may.
        if self._lines_done > self._lines_before_block:
            self._record_length = 0
        if self._record_length > self._settings.max_cell_length * LINE_LENGTH_FACTOR + BLOCK_CHARACTERS:
            raise _LineTooLong
        self._record_length += len(block)
        self._lines_before_block = self._reader.line_num
        self._has_escapes = self._has_escapes or '="' in block or bool(_ESCAPE.search(block))
        return map(self._strip_after_quotes, _lines(block)) if self._space_after_quote.search(block) else _lines(block)

    def _strip_after_quotes(self, line: str) -> str:
        opening = '"' if self._reader.line_num > self._lines_done else ""  # A record's later lines begin in quotes.
        return self._cell.sub(lambda cell: cell[1] or cell[2], opening + line)[len(opening) :]

    def __iter__(self) -> Iterator[Sequence[Cell]]:
        reader, number, max_columns = self._reader, 0, self._settings.max_columns
        try:
            for number, row in enumerate(reader, 1):
                self._lines_done = reader.line_num
                if len(row) > max_columns:  # Even empty cells take memory, and an import holds many rows.
                    if "".join(row[max_columns:]).strip():
                        raise too_many_columns(number, self._settings)
                    del row[max_columns:]
                is_escaped = self._has_escapes and ("'" in (joined := "".join(row)) or '="' in joined)
                yield list(map(unprotect, row)) if is_escaped else row
        except _LineTooLong:
            raise cell_too_long(number + 1, self._settings) from None
        except CsvError as error:
            if "field limit" in str(error) and reader.line_num == self._lines_done + 1:
                raise cell_too_long(number + 1, self._settings) from None
            raise FileRefusal(
                f'Row {number + 1} has a quotation mark (") that is not closed at the end of its cell. '
                'Close it there, and write a quotation mark inside the cell twice ("").'
            ) from None


def _sniff(sample: list[str], upload: Upload, usual_delimiter: str) -> str:
    """Returns the delimiter that gives some line the most known headers, or else most lines the same many cells."""

    def score(delimiter: str) -> tuple[int, int]:
        rows = _sample_rows(sample, delimiter)
        known = max(map(upload.count_known_headers, rows))
        widths = Counter(map(len, rows))
        cells = max(width * count if width > 1 else 0 for width, count in widths.items())
        return known, len(max(rows, key=upload.count_known_headers)) if known else cells

    return max(dict.fromkeys(usual_delimiter + DELIMITERS), key=score)


def _require_one_delimiter(sample: list[str]) -> None:
    """Refuses a file without a header if its rows divide evenly in more than one way."""
    widths = {each: set(map(len, _sample_rows(sample, each))) for each in DELIMITERS}
    if len(fitting := [quoted(each) for each, found in widths.items() if len(found) == 1 and found != {1}]) > 1:
        raise FileRefusal.with_remedy(f"The cells may be separated by {listed(fitting, 'or')}.", Remedy.SET_DELIMITER)


def _sample_rows(sample: list[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(CsvError):  # The real reading reports it, with its row.
        rows.extend(_parse_lines((line[:BLOCK_CHARACTERS] for line in sample), delimiter, strict=False))
    return [row for row in rows if any(row)] or [[""]]


def sample_header(text: str, upload: Upload) -> tuple[str, list[str]]:
    """Guesses the delimiter and the header from the start of a file."""
    sample = list(islice(_lines(text.removeprefix("\ufeff")), SAMPLE_LINES))
    delimiter = upload.options.delimiter or _sniff(sample, upload, DEFAULT_DELIMITERS[upload.options.format or "csv"])
    return delimiter, max(_sample_rows(sample, delimiter), key=upload.count_known_headers)


def sample_last_row(text: str, delimiter: str) -> list[str] | None:
    """Returns the cells of a file's last line, or None if that line ends inside quotation marks."""
    line = re.split("[\r\n]", text)[-1].rstrip(" ")
    try:
        return list(next(_parse_lines([line], delimiter, strict=True)))
    except CsvError:
        return None


def write(sheet: Sheet, usual_delimiter: str) -> Iterator[bytes]:
    delimiter = sheet.delimiter or usual_delimiter
    encoding = codecs.lookup(sheet.encoding or "utf-8").name
    encoder = codecs.getincrementalencoder("utf-8-sig" if encoding == "utf-8" and sheet.bom else encoding)("replace")
    # A reader skips the spaces before a cell unless they stand inside quotes.
    needs_quotes = re.compile(f'^ |["\r\n{re.escape(delimiter)}]').search

    def to_text(cell: Cell | Faulty) -> str:
        if isinstance(cell, str):
            original_number = sheet.purpose == "rejected" and _NEGATIVE_NUMBER.fullmatch(cell)
            text = escape_formula(cell) if sheet.escape_formulas and not original_number else cell
        elif isinstance(cell, Faulty):
            return to_text(cell.cell)
        elif isinstance(cell, ProtectedText):
            if not _NUMBER_LIKE.fullmatch(cell.text):
                return to_text(cell.text)
            text = f'="{cell.text}"'
        else:
            text = cell_text(cell)
            if delimiter == ";" and _LIKE_THOUSANDS.fullmatch(text):
                text += "0"  # In a semicolon file 1.234 may be read as a thousand and more; 1.2340 may not.
        return '"' + text.replace('"', '""') + '"' if needs_quotes(text) else text

    def encode(rows: Iterable[Sequence[Cell | Faulty]]) -> bytes:
        return encoder.encode("".join((delimiter.join(map(to_text, row)) or '""') + "\r\n" for row in rows))

    yield encode([[heading.title for heading in sheet.headings]])
    yield from map(encode, row_chunks(sheet.rows, CHUNK_ROWS))


def _format(name: str, media_type: str) -> Format:
    usual = DEFAULT_DELIMITERS[name]
    return Format(name, partial(read, usual_delimiter=usual), partial(write, usual_delimiter=usual), media_type)


CSV, TSV = _format("csv", "text/csv"), _format("tsv", "text/tab-separated-values")


def quoting_last_total(chunks: Iterator[bytes], delimiter: str) -> Iterator[bytes]:
    """Quotes a word such as Total in the last row, so that an import does not take that row for a row of totals."""
    last = b""
    for chunk in chunks:
        if last:
            yield last
        last = chunk
    above, record = _split_last_record(last.decode())
    cells = re.compile(f'"[^"]*"|[^"\\r\\n{re.escape(delimiter)}]+')
    record = cells.sub(lambda cell: f'"{cell[0]}"' if TOTAL_LABEL.fullmatch(cell[0]) else cell[0], record)
    if text := above + record:
        yield text.encode()


def _split_last_record(text: str) -> tuple[str, str]:
    end = len(text.rstrip("\r\n"))
    start = text.rfind("\n", 0, end) + 1
    quotes = text.count('"', start)
    while quotes % 2 and start:  # The line begins inside a cell.
        start, end = text.rfind("\n", 0, start - 1) + 1, start
        quotes += text.count('"', start, end)
    return text[:start], text[start:]
