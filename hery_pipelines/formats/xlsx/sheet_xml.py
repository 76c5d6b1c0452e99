"""The XML of one worksheet, piece by piece."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from hery_pipelines.errors import ExportError
from hery_pipelines.formats.base import BadCell, Cell, Faulty, Heading, PaddedNumber, Sheet, column_letters
from hery_pipelines.formats.xlsx.cell_writer import Encoders, Unwritable
from hery_pipelines.formats.xlsx.dates import EPOCH_1900
from hery_pipelines.formats.xlsx.limits import MAX_COLUMNS, MAX_ROWS
from hery_pipelines.formats.xlsx.styles import DATE, DATETIME, DURATION, GENERAL, TEXT, TIME, WHOLE, Look, Styles
from hery_pipelines.formats.xlsx.template import validations

USE_CSV = "Use CSV, which has no such limit."

_Row = Sequence[Cell | Faulty]

_PIECE_LENGTH = 256 * 1024
_SAMPLE_ROWS = 100
_MIN_WIDTH, _MAX_WIDTH = 8, 60
_KIND_WIDTHS = {"text": 16, "date": 10, "datetime": 19, "integer": 10, "decimal": 12, "float": 12}
_KIND_FORMATS = {"integer": WHOLE, "date": DATE, "datetime": DATETIME, "time": TIME, "duration": DURATION}
_FROZEN_HEADER = (
    '<sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
    '<selection pane="bottomLeft" activeCell="A2" sqref="A2"/></sheetView></sheetViews>'
)


def sheet_xml(sheet: Sheet, styles: Styles) -> Iterator[str]:
    """What the worksheet element holds, in the order that ECMA-376 demands."""
    writer = _RowWriter(sheet, styles)
    header = writer.header()
    rows = iter(sheet.rows)
    sample = list(islice(rows, _SAMPLE_ROWS))
    yield f"{_FROZEN_HEADER}{_columns(sheet, sample, styles)}<sheetData>{header}"
    pending: list[str] = []
    length = 0
    for number, row in enumerate(chain(sample, rows), 2):
        if number > MAX_ROWS:
            raise ExportError(f"Row {number:,} is one too many: a sheet holds {MAX_ROWS:,} rows. {USE_CSV}")
        pending.append(xml := writer.row(number, row))
        length += len(xml)
        if length > _PIECE_LENGTH:
            yield "".join(pending)
            pending, length = [], 0
    yield "".join(pending) + "</sheetData>"
    if sheet.purpose == "template":
        yield validations(sheet.headings)
    # Or Excel would mark every code such as 007, and offer to make a number of it.
    yield f'<ignoredErrors><ignoredError sqref="A1:XFD{MAX_ROWS}" numberStoredAsText="1"/></ignoredErrors>'


class _RowWriter:
    def __init__(self, sheet: Sheet, styles: Styles) -> None:
        self._sheet = sheet
        self._styles = styles
        self._encoders = Encoders(sheet.epoch or EPOCH_1900, verbatim=sheet.purpose == "rejected")
        self._letters: list[str] = []
        self._formats = [TEXT if heading.kind == "text" else GENERAL for heading in sheet.headings]

    def header(self) -> str:
        headings = self._sheet.headings
        self._widen(1, len(headings))
        cells = []
        for index, heading in enumerate(headings):
            look = Look.REQUIRED if heading.required and self._sheet.purpose == "template" else Look.HEADER
            try:
                rest = self._encoders[str](heading.title)[1] if heading.title else "/>"
            except Unwritable as problem:
                raise ExportError(f"Row 1, column {self._letters[index]} {problem} {USE_CSV}") from None
            cells.append(f'<c r="{self._letters[index]}1" s="{self._styles[TEXT, look]}"{rest}')
        return f'<row r="1">{"".join(cells)}</row>'

    def row(self, number: int, row: _Row) -> str:
        if len(row) > len(self._letters):
            self._widen(number, len(row))
        encoders, styles, plain, digits = self._encoders, self._styles, Look.PLAIN, str(number)
        cells = []
        for letters, column_format, cell in zip(self._letters, self._formats, row, strict=False):
            look = plain
            if isinstance(cell, Faulty):
                cell, look = cell.cell, Look.FAULTY
            if cell is None or (isinstance(cell, str) and not cell):
                if look is plain:
                    continue
                code, rest = None, "/>"
            else:
                try:
                    code, rest = encoders[type(cell)](cell)
                except Unwritable as problem:
                    raise ExportError(f"Row {number}, {self._name(letters)} {problem} {USE_CSV}") from None
            cells.append(f'<c r="{letters}{digits}" s="{styles[code or column_format, look]}"{rest}')
        return f'<row r="{digits}">{"".join(cells)}</row>'

    def _widen(self, number: int, width: int) -> None:
        if width > MAX_COLUMNS:
            raise ExportError(f"Row {number} has {width:,} columns, and a sheet holds {MAX_COLUMNS:,}. {USE_CSV}")
        self._letters += map(column_letters, range(len(self._letters), width))
        self._formats += [GENERAL] * (width - len(self._formats))

    def _name(self, letters: str) -> str:
        index = self._letters.index(letters)
        headings = self._sheet.headings
        return f'column "{headings[index].title}"' if index < len(headings) else f"column {letters}"


def _columns(sheet: Sheet, sample: list[_Row], styles: Styles) -> str:
    columns = []
    for index, heading in enumerate(sheet.headings):
        widths = [_width(row[index]) for row in sample if index < len(row)]
        # A number or a date that does not fit shows as #####, and later rows may be longer than the sample.
        least = _KIND_WIDTHS.get(heading.kind, _MIN_WIDTH) if not sample or heading.kind != "text" else _MIN_WIDTH
        width = min(max(least, len(heading.title) + 1, *widths, *map(len, heading.choices)), _MAX_WIDTH) + 2
        style = styles[_column_format(heading, sheet.purpose == "template"), Look.PLAIN]
        columns.append(f'<col min="{index + 1}" max="{index + 1}" width="{width}" style="{style}" customWidth="1"/>')
    return f"<cols>{''.join(columns)}</cols>" if columns else ""


def _column_format(heading: Heading, is_template: bool) -> str:
    """The format of what is typed into the column's empty cells."""
    if heading.kind == "text" or (is_template and heading.choices):
        return TEXT
    return _KIND_FORMATS.get(heading.kind, GENERAL) if is_template else GENERAL


def _width(cell: Cell | Faulty) -> int:
    if isinstance(cell, Faulty):
        return _width(cell.cell)
    if isinstance(cell, BadCell | PaddedNumber):
        return len(cell.text)
    if isinstance(cell, int) and cell.bit_length() > 256:  # str() refuses very long ones.
        return _MAX_WIDTH
    return len(str(cell))
