"""Reads OpenDocument spreadsheets. odfdo reads each cell, and lxml streams the rows to it."""

import re
from collections.abc import Generator, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from hery_pipelines.formats.archive import damaged, open_archive
from hery_pipelines.formats.base import Area, Cell, FileRefusal, Upload, cell_too_long, too_many_columns
from hery_pipelines.formats.number_formats import code_showing, in_format
from hery_pipelines.formats.serial_dates import EPOCH_1900, from_iso
from hery_pipelines.formats.sheet_limits import MAX_ROWS, TextBudget
from hery_pipelines.formats.sheets import (
    address_in,
    area_name,
    choose_sheet,
    error_cell,
    hidden_warning,
    linked,
    no_date,
    no_number,
    typed_text,
    uncalculated_cell,
    warn_of_merged_cells,
)
from hery_pipelines.formats.signatures import PASSWORD, require_kind
from hery_pipelines.formats.xlsx import XLSX
from hery_pipelines.settings import MEGABYTE, Settings

_URN = "{urn:oasis:names:tc:opendocument:xmlns:"
_TABLE, _OFFICE, _STYLE, _TEXT = (f"{_URN}{name}:1.0}}" for name in ("table", "office", "style", "text"))
_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
_ADDRESS = "{http://www.w3.org/1999/xlink}href"
_MAX_ROW_BYTES = 32 * MEGABYTE
"""The most XML between two rows. All of it is held in memory."""


def read(upload: Upload) -> Generator[list[Cell], None, None]:
    chosen = choose_sheet(_sheets(upload.path, upload.settings), upload)
    areas: list[Area] = []
    upload.epoch = EPOCH_1900
    upload.merged_areas = lambda: areas
    budget = TextBudget(upload.settings)
    number = blanks = first_hidden = hidden_count = 0
    for index, row in _elements(upload.path, upload.settings):
        if index != chosen or row.tag != f"{_TABLE}table-row":
            continue
        cells = _cells(row, number + blanks + 1, areas, upload.settings)
        repeats = _count(row, "number-rows-repeated")
        if not cells:
            blanks += repeats
            continue
        if number + blanks + repeats > MAX_ROWS:
            raise FileRefusal(f"The sheet has more than {MAX_ROWS:,} rows. Save it as CSV.", "too_large")
        yield from ([] for _ in range(blanks))
        if row.get(f"{_TABLE}visibility", "visible") != "visible":
            first_hidden = first_hidden or number + blanks + 1
            hidden_count += repeats
        number, blanks = number + blanks + repeats, 0
        for _ in range(repeats):
            budget.add(sum(len(cell) if isinstance(cell, str) else 8 for cell in cells), number)
            budget.end_row()
            yield cells
    if areas:
        warn_of_merged_cells(upload, area_name(areas[0]), len(areas))
    if first_hidden:
        upload.warnings.append(hidden_warning(first_hidden, hidden_count))


def sheet_names(path: Path, settings: Settings) -> list[str]:
    return [name for name, is_visible in _sheets(path, settings) if is_visible]


def _sheets(path: Path, settings: Settings) -> list[tuple[str, bool]]:
    sheets, hidden_styles = [], set()
    for _, element in _elements(path, settings):
        if element.tag == f"{_STYLE}table-properties" and element.get(f"{_TABLE}display") == "false":
            hidden_styles.add(element.getparent().get(f"{_STYLE}name"))
        elif element.tag == f"{_TABLE}table":
            sheets.append((element.get(f"{_TABLE}name", ""), element.get(f"{_TABLE}style-name") not in hidden_styles))
    return sheets


def _elements(path: Path, settings: Settings) -> Iterator[tuple[int, Any]]:
    """Yields each row, sheet and sheet's style when it ends, with the sheet's index, and then lets go of it."""
    from lxml import etree

    require_kind(path, "ods")
    tags = f"{_TABLE}table-row", f"{_TABLE}table", f"{_STYLE}table-properties"
    parser = etree.XMLPullParser(tag=tags, resolve_entities=False)
    index = pending = 0
    with path.open("rb") as file, open_archive(file, settings) as archive:
        if any(b"encryption-data" in block for block in archive.blocks("META-INF/manifest.xml")):
            raise FileRefusal(PASSWORD)
        try:
            for block in archive.blocks("content.xml"):
                if b"<!DOCTYPE" in block or (pending := pending + len(block)) > _MAX_ROW_BYTES:
                    raise damaged()
                parser.feed(block)
                for _, element in parser.read_events():
                    if not any(each.tag == f"{_TABLE}table-cell" for each in element.iterancestors()):
                        yield index, element
                        if element.tag == f"{_TABLE}table":
                            index += 1
                        pending = 0
                        element.getparent().remove(element)
            parser.close()
        except (etree.XMLSyntaxError, ValueError, ArithmeticError):
            raise damaged() from None


def _count(element: Any, attribute: str) -> int:
    text = element.get(_TABLE + attribute, "1")
    if not (text.isdecimal() and len(text) < 10):
        raise damaged()
    return int(text)


def _cells(row: Any, number: int, areas: list[Area], settings: Settings) -> list[Cell]:
    cells: list[Cell] = []
    column = 0
    for element in row.iterchildren(f"{_TABLE}table-cell", f"{_TABLE}covered-table-cell"):
        height, width = _count(element, "number-rows-spanned"), _count(element, "number-columns-spanned")
        if height * width > 1:
            areas.append(Area(number, column, number + height - 1, column + width - 1))
        repeats = _count(element, "number-columns-repeated")
        if element.tag == f"{_TABLE}table-cell" and (value := _value(element, number, settings)) != "":
            if column + repeats > settings.max_columns:
                raise too_many_columns(number, settings)
            cells += [""] * (column - len(cells)) + [value] * repeats
        column += repeats
    return cells


def _value(element: Any, number: int, settings: Settings) -> Cell:
    import odfdo
    from lxml import etree

    kind, formula = element.get(f"{_OFFICE}value-type"), element.get(f"{_TABLE}formula")
    if not (kind or formula or len(element)):
        return ""
    # Spaces are stored as a count.
    if sum(int(each.get(f"{_TEXT}c", "1")[:10]) for each in element.iter(f"{_TEXT}s")) > settings.max_cell_length:
        raise cell_too_long(number, settings)
    addresses = [each.get(_ADDRESS) for each in element.iterfind(f"{_TEXT}p//{_TEXT}a")]
    etree.strip_tags(element, f"{_TEXT}a")  # Or odfdo would write the address into the text.
    cell: Any = odfdo.Element.from_tag(element)
    shown = "\n".join(odfdo.Element.from_tag(each).inner_text for each in element.iterchildren(f"{_TEXT}p"))
    if element.get(_CALC_TYPE) == "error" or (formula and re.fullmatch(r"#[A-Z/0]+[!?]?|Err:[0-9]+", shown)):
        return error_cell(shown or "#VALUE!")
    if formula and not kind and not len(element):
        return uncalculated_cell(formula.removeprefix("of:").removeprefix("="), "LibreOffice")
    if kind in ("date", "time"):
        return _temporal(element.get(f"{_OFFICE}{kind}-value", ""), shown)
    if kind in (None, "string"):
        return linked(typed_text(shown), addresses[0] if addresses else address_in(formula or ""))
    try:
        if kind == "boolean":
            return cell.value  # type: ignore[no-any-return]
        value = float(cell.value)
        return in_format(value, code_showing(value, shown, kind == "percentage"))
    except (TypeError, ValueError):
        return no_number(shown or "?")


def _temporal(text: str, shown: str) -> Cell:
    value = from_iso(text, "utc" if shown.endswith("UTC") else None)
    if isinstance(value, timedelta) and value.days == 0:
        return (datetime.min + value).time()
    return no_date(shown or text) if value is None else value


ODS = replace(XLSX, name="ods", read=read, sheet_names=sheet_names)
