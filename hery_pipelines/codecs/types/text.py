"""Parses text, which is kept as it is written."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from typing import Any

from hery_pipelines.codecs.base import CellError, Locale, ValueType
from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.damage import digits_kept
from hery_pipelines.codecs.types.numeric import sheet_number
from hery_pipelines.formats.base import BadCell, Cell, ProtectedText, ShownNumber
from hery_pipelines.formats.cell_text import cell_text, sheet_text

_AS_TEXT = " If they are codes, format the column as text and type them again."
_ERROR_TEXT = re.compile(r"(?<![^\0])#(?:N/A|(?:DIV/0|VALUE|REF|NUM|NULL)!|NAME\?|##+)(?![^\0])")
_SHORTENED = re.compile(r"(?<![^\0])[1-9](?:[.,][0-9]+)?E\+[1-9][0-9](?![^\0])")


def read_text(cell: Cell) -> str:
    """Returns a cell as text, in the way that a spreadsheet shows it."""
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float):
        number = sheet_number(cell)
        return cell.text if isinstance(cell, ShownNumber) else format(number, "f")
    if isinstance(cell, datetime) and cell.timetz() == time():
        return cell.date().isoformat()
    return cell_text(cell)


def joined_by(gap: str, parts: Sequence[Cell]) -> Cell:
    """Joins cells as texts. The result is a `BadCell` if one of them has no text."""
    try:
        return gap.join(read_text(part).strip() for part in parts)
    except CellError as error:
        return BadCell(gap.join(map(sheet_text, parts)), error.reason)


class Text(ValueType):
    kind, native = "text", str

    def parse(self, cell: Cell, locale: Locale) -> str:
        return read_text(cell)

    def plain_cells(self, cells: Sequence[Cell]) -> Sequence[Cell]:
        # Only a text that looks like a damaged one needs to show that it is meant.
        return [cell.text if isinstance(cell, ProtectedText) and not digits_kept(cell.text) else cell for cell in cells]

    def join(self, parts: Sequence[Cell]) -> Cell:
        return joined_by(" ", parts)

    def warnings(self, cells: Sequence[Cell], joined: str, all_text: bool) -> Iterator[str]:
        if not all_text and any(isinstance(cell, date) for cell in cells):
            yield "has cells that the spreadsheet holds as dates; they were read as 2020-03-25." + _AS_TEXT
        if not all_text and any(type(cell) is float and not cell.is_integer() for cell in cells):
            yield "has cells that the spreadsheet holds as numbers, so 1.10 was read as 1.1." + _AS_TEXT
        if not all_text and any(isinstance(cell, ShownNumber) and cell_text(cell) != cell.text for cell in cells):
            yield "has numbers with more digits than the spreadsheet shows; they were read as shown." + _AS_TEXT
        if "E+" in joined and _SHORTENED.search(joined):
            yield "has values such as 1.23E+15, which a spreadsheet may have made of long numbers." + _AS_TEXT
        if "#" in joined and _ERROR_TEXT.search(joined):
            yield "has texts such as #N/A. They were read as text; if they mean empty, set null_values."

    def coerce(self, value: Any, locale: Locale) -> str:
        return self.to_schema(value)

    def to_schema(self, value: Any) -> str:
        return cell_text(to_cell(value))
