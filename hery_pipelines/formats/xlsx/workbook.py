"""Reads a workbook's metadata: its sheets, its epoch and its cells' number formats."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from hery_pipelines.formats.archive import Archive, damaged, open_archive, too_complex
from hery_pipelines.formats.number_formats import BUILT_IN
from hery_pipelines.formats.serial_dates import EPOCH_1900, EPOCH_1904
from hery_pipelines.formats.signatures import require_kind
from hery_pipelines.formats.xlsx.parsing import TRUE, Attributes, elements, refuse_doctypes
from hery_pipelines.formats.xlsx.text import decode_escapes
from hery_pipelines.messages import replace_surrogates
from hery_pipelines.settings import Settings

APPLICATION = "hery"
_MAX_PARTS = 20_000
_MAX_FORMATS = 250_000  # Excel allows 65,490.
_MAX_NAME_LENGTH = 255  # Excel allows 31.


@dataclass(frozen=True)
class Worksheet:
    name: str
    part: str
    visible: bool


@dataclass
class Workbook:
    archive: Archive
    sheets: list[Worksheet] = field(default_factory=list)
    epoch: datetime = EPOCH_1900
    uncalculated: bool = False
    """Whether the program that wrote the workbook left its formulas to be calculated on opening."""
    is_own: bool = False
    """Whether this package wrote it, and no other program has saved it since."""
    strings_part: str | None = None
    number_formats: list[str] = field(default_factory=lambda: ["General"])
    """The format of each cell style."""


@contextmanager
def open_workbook(path: Path, settings: Settings) -> Iterator[Workbook]:
    require_kind(path, "xlsx")
    with path.open("rb") as file, open_archive(file, settings) as archive:
        refuse_doctypes(archive)
        yield _load_workbook(archive)


def _load_workbook(archive: Archive) -> Workbook:
    part = _first_of_kind(_relationships(archive, ""), "officeDocument") or "xl/workbook.xml"
    if part not in archive or part.endswith(".bin"):
        raise archive.not_a_workbook()
    related = _relationships(archive, part)
    workbook = Workbook(archive, strings_part=_find_part(archive, part, related, "sharedStrings"))
    for path, attributes in elements(archive, part):
        if not path.startswith("workbook"):
            raise archive.not_a_workbook()
        if path == "workbook/workbookPr" and attributes.get("date1904") in TRUE:
            workbook.epoch = EPOCH_1904
        elif path == "workbook/fileVersion":
            workbook.is_own = attributes.get("appName") == APPLICATION
        elif path == "workbook/calcPr":
            workbook.uncalculated = attributes.get("fullCalcOnLoad") in TRUE
        elif path == "workbook/sheets/sheet" and (sheet := _worksheet(attributes, related)):
            workbook.sheets.append(sheet)
            if len(workbook.sheets) > _MAX_PARTS:
                raise too_complex()
    if styles := _find_part(archive, part, related, "styles"):
        workbook.number_formats = _number_formats(archive, styles) or workbook.number_formats
    return workbook


_Related = dict[str, tuple[str, str]]
"""The kind and the name of each related part, by the relationship's id."""


def relationships(archive: Archive, part: str) -> Iterator[tuple[str, str, str]]:
    """Yields the id, the kind and the target of each of a part's relationships: another part, or a link's address."""
    folder, name = posixpath.split(part)
    rels_part = posixpath.join(folder, "_rels", f"{name}.rels")
    if rels_part not in archive:
        return
    for path, attributes in elements(archive, rels_part):
        if path == "Relationships/Relationship":
            kind, target = attributes.get("Type", "").rpartition("/")[2], attributes.get("Target", "")
            if kind != "hyperlink":
                target = posixpath.normpath(posixpath.join(folder, target.replace("\\", "/")))
                target = target if target in archive else unquote(target)
            yield attributes.get("Id", ""), kind, target


def _relationships(archive: Archive, part: str) -> _Related:
    found = list(islice(relationships(archive, part), _MAX_PARTS + 1))
    if len(found) > _MAX_PARTS:
        raise too_complex()
    return {name: (kind, target) for name, kind, target in found}


def _first_of_kind(related: _Related, wanted: str) -> str | None:
    return next((part for kind, part in related.values() if kind == wanted), None)


def _find_part(archive: Archive, workbook_part: str, related: _Related, kind: str) -> str | None:
    """Returns the related part of this kind, if it exists. Some programs list a part that they omit, or the reverse.

    A cell that needs a missing part is refused later.
    """
    part = _first_of_kind(related, kind) or posixpath.join(posixpath.dirname(workbook_part), f"{kind}.xml")
    return part if part in archive else None


def _worksheet(attributes: Attributes, related: _Related) -> Worksheet | None:
    """Returns the sheet that an element describes, or None for a chart sheet or the like.

    A sheet whose part is unknown is kept, so that no other sheet is read in its place.
    """
    relationship = next((value for name, value in attributes.items() if name.endswith(":id")), "")
    kind, part = related.get(relationship, ("worksheet", ""))
    if kind in ("chartsheet", "dialogsheet", "xlMacrosheet", "xlIntlMacrosheet"):
        return None
    visible = attributes.get("state") not in ("hidden", "veryHidden")
    name = replace_surrogates(decode_escapes(attributes.get("name", "")[:_MAX_NAME_LENGTH]))
    return Worksheet(name, part, visible)


def _number_formats(archive: Archive, part: str) -> list[str]:
    codes = dict(BUILT_IN)
    used = []
    try:
        for path, attributes in elements(archive, part):
            if path == "styleSheet/numFmts/numFmt":
                codes[int(attributes.get("numFmtId", ""))] = attributes.get("formatCode", "")
            elif path == "styleSheet/cellXfs/xf":
                used.append(int(attributes.get("numFmtId") or 0))
            if max(len(codes), len(used)) > _MAX_FORMATS:
                raise too_complex()
    except ValueError:
        raise damaged() from None
    return [codes.get(number, "General") for number in used]
