"""Writes one worksheet's XML piece by piece, with the prompts and drop-down lists of a template."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from hery_pipelines.errors import FormatLimitError
from hery_pipelines.formats.base import BadCell, Cell, Faulty, Heading, LinkedText, Sheet, ShownNumber, column_letters
from hery_pipelines.formats.serial_dates import EPOCH_1900
from hery_pipelines.formats.sheet_limits import MAX_COLUMNS, MAX_ROWS
from hery_pipelines.formats.xlsx.cell_writer import Encoders, UnwritableCell
from hery_pipelines.formats.xlsx.styles import DATE, DATETIME, DURATION, GENERAL, TEXT, TIME, WHOLE, Fill, Styles
from hery_pipelines.formats.xlsx.text import attribute_text, excel_length, shorten

USE_CSV = "Use CSV, which has no such limit."
CHOICES_SHEET = "hery.choices"
"""The name of the hidden sheet of choices. No resource has this name, since it contains a full stop."""
_MAX_TITLE = 32
_MAX_PROMPT = 255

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
    """Yields the content of the worksheet element, in the order that ECMA-376 demands."""
    writer = _RowWriter(sheet, styles)
    header = writer.header()
    rows = iter(sheet.rows)
    sample = list(islice(rows, _SAMPLE_ROWS))
    yield f"{_FROZEN_HEADER}{_columns_xml(sheet, sample, styles)}<sheetData>{header}"
    pending: list[str] = []
    length = 0
    for number, row in enumerate(chain(sample, rows), 2):
        if number > MAX_ROWS:
            raise FormatLimitError(f"Row {number:,} is one too many: a sheet holds {MAX_ROWS:,} rows. {USE_CSV}")
        pending.append(xml := writer.row(number, row))
        length += len(xml)
        if length > _PIECE_LENGTH:
            yield "".join(pending)
            pending, length = [], 0
    yield "".join(pending) + "</sheetData>"
    if sheet.purpose == "template":
        yield _validations(sheet.headings)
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
            fill = Fill.REQUIRED if heading.required and self._sheet.purpose == "template" else Fill.HEADER
            try:
                rest = self._encoders[str](heading.title)[1] if heading.title else "/>"
            except UnwritableCell as error:
                raise FormatLimitError(f"Row 1, column {self._letters[index]} {error} {USE_CSV}") from None
            cells.append(f'<c r="{self._letters[index]}1" s="{self._styles[TEXT, fill]}"{rest}')
        return f'<row r="1">{"".join(cells)}</row>'

    def row(self, number: int, row: _Row) -> str:
        if len(row) > len(self._letters):
            self._widen(number, len(row))
        encoders, styles, plain, digits = self._encoders, self._styles, Fill.PLAIN, str(number)
        cells = []
        for letters, column_format, cell in zip(self._letters, self._formats, row, strict=False):
            fill = plain
            if isinstance(cell, Faulty):
                cell, fill = cell.cell, Fill.FAULTY
            if cell is None or (isinstance(cell, str) and not cell):
                if fill is plain:
                    continue
                code, rest = None, "/>"
            else:
                try:
                    code, rest = encoders[type(cell)](cell)
                except UnwritableCell as error:
                    raise FormatLimitError(f"Row {number}, {self._column_label(letters)} {error} {USE_CSV}") from None
            cells.append(f'<c r="{letters}{digits}" s="{styles[code or column_format, fill]}"{rest}')
        return f'<row r="{digits}">{"".join(cells)}</row>'

    def _widen(self, number: int, width: int) -> None:
        if width > MAX_COLUMNS:
            raise FormatLimitError(f"Row {number} has {width:,} columns, and a sheet holds {MAX_COLUMNS:,}. {USE_CSV}")
        self._letters += map(column_letters, range(len(self._letters), width))
        self._formats += [GENERAL] * (width - len(self._formats))

    def _column_label(self, letters: str) -> str:
        index = self._letters.index(letters)
        headings = self._sheet.headings
        return f'column "{headings[index].title}"' if index < len(headings) else f"column {letters}"


def _columns_xml(sheet: Sheet, sample: list[_Row], styles: Styles) -> str:
    columns = []
    for index, heading in enumerate(sheet.headings):
        widths = [_cell_width(row[index]) for row in sample if index < len(row)]
        # A number or a date that does not fit shows as #####, and later rows may be longer than the sample.
        min_width = _KIND_WIDTHS.get(heading.kind, _MIN_WIDTH) if not sample or heading.kind != "text" else _MIN_WIDTH
        width = min(max(min_width, len(heading.title) + 1, *widths, *map(len, heading.choices)), _MAX_WIDTH) + 2
        style = styles[_column_format(heading, sheet.purpose == "template"), Fill.PLAIN]
        columns.append(f'<col min="{index + 1}" max="{index + 1}" width="{width}" style="{style}" customWidth="1"/>')
    return f"<cols>{''.join(columns)}</cols>" if columns else ""


def _column_format(heading: Heading, is_template: bool) -> str:
    """Returns the number format for values that a person types into the column's empty cells."""
    if heading.kind == "text" or (is_template and heading.choices):
        return TEXT
    return _KIND_FORMATS.get(heading.kind, GENERAL) if is_template else GENERAL


def _cell_width(cell: Cell | Faulty) -> int:
    if isinstance(cell, Faulty):
        return _cell_width(cell.cell)
    if isinstance(cell, BadCell | ShownNumber | LinkedText):
        return len(cell.text)
    if isinstance(cell, int) and cell.bit_length() > 256:  # str() refuses very long ones.
        return _MAX_WIDTH
    return len(str(cell))


def choices_sheet(headings: Sequence[Heading]) -> Sheet | None:
    """Returns a sheet with every column's choices, one list below another. Inline lists cannot hold a comma or 01."""
    rows = [[choice] for heading in headings for choice in heading.choices]
    return Sheet(CHOICES_SHEET, [Heading("choices", "text")], rows) if rows else None


def _validations(headings: Sequence[Heading]) -> str:
    rules = []
    next_choice = 2
    for index, heading in enumerate(headings):
        column = column_letters(index)
        prompt = _prompt(heading)
        if heading.choices:
            first, next_choice = next_choice, next_choice + len(heading.choices)
            source, enforced = f"'{CHOICES_SHEET}'!$A${first}:$A${next_choice - 1}", 1
        elif heading.kind == "boolean":
            # Not enforced, since an import takes yes and no too, and each language has its own TRUE.
            source, enforced = '"TRUE,FALSE"', 0
        else:
            rules.append(f'<dataValidation {prompt} sqref="{column}1:{column}{MAX_ROWS}"/>')
            continue
        rules.append(
            f'<dataValidation type="list" showErrorMessage="{enforced}" {prompt} sqref="{column}2:{column}{MAX_ROWS}">'
            f"<formula1>{source}</formula1></dataValidation>"
        )
        rules.append(f'<dataValidation {prompt} sqref="{column}1"/>')
    return f'<dataValidations count="{len(rules)}">{"".join(rules)}</dataValidations>' if rules else ""


def _prompt(heading: Heading) -> str:
    text = f"{'Required' if heading.required else 'Optional'}. {heading.description or ''}".strip()
    title, text = _truncate(heading.title, _MAX_TITLE), _truncate(text, _MAX_PROMPT)
    return f'allowBlank="1" showInputMessage="1" promptTitle="{title}" prompt="{text}"'


def _truncate(text: str, limit: int) -> str:
    return attribute_text(text if excel_length(text) <= limit else shorten(text, limit - 1) + "…")
