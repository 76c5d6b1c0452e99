"""Writes a workbook as a stream of bytes."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from hery_pipelines.errors import FormatLimitError
from hery_pipelines.formats.base import BASE_COLUMN, BASE_SHEET, Heading, Sheet
from hery_pipelines.formats.serial_dates import EPOCH_1904
from hery_pipelines.formats.sheet_limits import MAX_SHEET_BYTES
from hery_pipelines.formats.xlsx.sheet_xml import CHOICES_SHEET, USE_CSV, choices_sheet, sheet_xml
from hery_pipelines.formats.xlsx.styles import Styles
from hery_pipelines.formats.xlsx.text import attribute_text, shorten
from hery_pipelines.formats.xlsx.workbook import APPLICATION

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONSHIP = f"{_SCHEMAS}/officeDocument/2006/relationships"
_CONTENT = "application/vnd.openxmlformats-officedocument.spreadsheetml"
MEDIA_TYPE = f"{_CONTENT}.sheet"

_NOT_IN_A_NAME = re.compile(r"[\[\]:*?/\\\x00-\x1f]")
_MAX_NAME = 31
_HIDDEN = CHOICES_SHEET, BASE_SHEET


class _Sink(io.RawIOBase):
    """Buffers what zipfile writes until it is taken. It cannot seek, so zipfile writes sizes after each part's data."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def write(self, data: Any) -> int:
        self._buffer += data
        return len(data)

    def take(self) -> bytes:
        data = bytes(self._buffer)
        self._buffer.clear()
        return data


def write(sheet: Sheet) -> Iterator[bytes]:
    sink = _Sink()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, pieces in _parts(sheet):
            with archive.open(name, "w") as part:
                size = 0
                for piece in pieces:
                    data = piece.encode()
                    size += len(data)
                    if size > MAX_SHEET_BYTES:
                        raise FormatLimitError(
                            f"The sheet would unpack to more than 2 GB, which is too large. {USE_CSV}"
                        )
                    part.write(data)
                    if compressed := sink.take():
                        yield compressed
    yield sink.take()


def _parts(sheet: Sheet) -> Iterator[tuple[str, Iterable[str]]]:
    sheets = {_sheet_name(sheet.name): sheet}
    if sheet.purpose == "template" and (choices := choices_sheet(sheet.headings)):
        sheets[CHOICES_SHEET] = choices
    if sheet.base is not None:
        sheets[BASE_SHEET] = Sheet(BASE_SHEET, [Heading(BASE_COLUMN, "text")], zip(sheet.base))
    paths = [f"worksheets/sheet{number}.xml" for number in range(1, len(sheets) + 1)]
    related = [*(("worksheet", path) for path in paths), ("styles", "styles.xml")]
    yield "[Content_Types].xml", _content_types([("sheet.main", "workbook.xml"), *related])
    yield "_rels/.rels", _relationships([("officeDocument", "xl/workbook.xml")])
    yield "xl/workbook.xml", _workbook(list(sheets), date1904=sheet.epoch == EPOCH_1904)
    yield "xl/_rels/workbook.xml.rels", _relationships(related)
    styles = Styles()
    for path, each in zip(paths, sheets.values(), strict=True):
        yield f"xl/{path}", _document("worksheet", _MAIN, sheet_xml(each, styles))
    # Last, because only now is it known which styles the cells need.
    yield "xl/styles.xml", _document("styleSheet", _MAIN, [styles.xml()])


def _sheet_name(name: str) -> str:
    name = shorten(_NOT_IN_A_NAME.sub("_", name), _MAX_NAME).strip("' ") or "Sheet1"
    # Excel keeps the name History for itself.
    return f"{name}_" if name.lower() in ("history", *_HIDDEN) else name


def _document(root: str, namespace: str, content: Iterable[str], attributes: str = "") -> Iterable[str]:
    start = f'<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n<{root} xmlns="{namespace}"{attributes}>'
    return chain([start], content, [f"</{root}>"])


def _content_types(parts: list[tuple[str, str]]) -> Iterable[str]:
    content = [
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>',
        '<Default Extension="xml" ContentType="application/xml"/>',
        *(f'<Override PartName="/xl/{path}" ContentType="{_CONTENT}.{kind}+xml"/>' for kind, path in parts),
    ]
    return _document("Types", f"{_SCHEMAS}/package/2006/content-types", content)


def _relationships(parts: list[tuple[str, str]]) -> Iterable[str]:
    content = (
        f'<Relationship Id="rId{number}" Type="{_RELATIONSHIP}/{kind}" Target="{path}"/>'
        for number, (kind, path) in enumerate(parts, 1)
    )
    return _document("Relationships", f"{_SCHEMAS}/package/2006/relationships", content)


def _workbook(names: list[str], *, date1904: bool) -> Iterable[str]:
    sheets = "".join(
        f'<sheet name="{attribute_text(name)}" sheetId="{number}" '
        f'state="{"hidden" if name in _HIDDEN else "visible"}" r:id="rId{number}"/>'
        for number, name in enumerate(names, 1)
    )
    content = f'<fileVersion appName="{APPLICATION}"/>'
    content += f'<workbookPr date1904="{date1904:d}"/><bookViews><workbookView/></bookViews><sheets>{sheets}</sheets>'
    return _document("workbook", _MAIN, [content], f' xmlns:r="{_RELATIONSHIP}"')
