"""What a workbook says of itself: its sheets, its epoch and its cells' number formats."""

import posixpath
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import unquote

from hery_pipelines.formats.base import FileRefusal
from hery_pipelines.formats.xlsx.archive import Archive, damaged, overgrown
from hery_pipelines.formats.xlsx.dates import EPOCH_1900, EPOCH_1904
from hery_pipelines.formats.xlsx.number_formats import BUILT_IN
from hery_pipelines.formats.xlsx.parsing import TRUE, Attributes, elements
from hery_pipelines.formats.xlsx.text import decode_escapes
from hery_pipelines.messages import legible, suggestion

_MOST_NAMES_SHOWN = 20
_MOST_PARTS = 20_000
_MOST_FORMATS = 250_000  # Excel allows 65,490.
_LONGEST_NAME = 255  # Excel allows 31.


@dataclass(frozen=True)
class Worksheet:
    name: str
    part: str
    visible: bool


@dataclass
class Workbook:
    sheets: list[Worksheet] = field(default_factory=list)
    epoch: datetime = EPOCH_1900
    uncalculated: bool = False
    """Whether its writer left the formulas to whoever opens it."""
    strings_part: str | None = None
    number_formats: list[str] = field(default_factory=lambda: ["General"])
    """The format of each cell style."""


def load_workbook(archive: Archive) -> Workbook:
    part = _first(_relationships(archive, ""), "officeDocument") or "xl/workbook.xml"
    if part not in archive or part.endswith(".bin"):
        raise archive.not_a_workbook()
    related = _relationships(archive, part)
    workbook = Workbook(strings_part=_companion(archive, part, related, "sharedStrings"))
    for path, attributes in elements(archive, part):
        if not path.startswith("workbook"):
            raise archive.not_a_workbook()
        if path == "workbook/workbookPr" and attributes.get("date1904") in TRUE:
            workbook.epoch = EPOCH_1904
        elif path == "workbook/calcPr":
            workbook.uncalculated = attributes.get("fullCalcOnLoad") in TRUE
        elif path == "workbook/sheets/sheet" and (sheet := _worksheet(attributes, related)):
            workbook.sheets.append(sheet)
            if len(workbook.sheets) > _MOST_PARTS:
                raise overgrown()
    if styles := _companion(archive, part, related, "styles"):
        workbook.number_formats = _number_formats(archive, styles) or workbook.number_formats
    return workbook


def choose_sheet(sheets: list[Worksheet], wanted: str | None) -> Worksheet:
    if not sheets:
        raise FileRefusal("The workbook has no sheet with cells. Put the rows on an ordinary sheet and save it again.")
    if wanted is None:
        matches = [sheet for sheet in sheets if sheet.visible][:1]
        problem = "Every sheet of the workbook is hidden."
    else:
        matches = [sheet for sheet in sheets if sheet.name == wanted] or [
            sheet for sheet in sheets if sheet.name.strip().casefold() == wanted.strip().casefold()
        ]
        problem = f'The workbook has no sheet "{wanted}".{suggestion(wanted, (sheet.name for sheet in sheets))}'
    if len(matches) > 1:
        problem = f'More than one sheet has a name like "{wanted}".'
    if len(matches) != 1:
        raise FileRefusal(f"{problem} Set sheet to one of {quoted_names(sheets)}.", option="sheet")
    return matches[0]


def quoted_names(sheets: list[Worksheet]) -> str:
    names = ", ".join(f'"{sheet.name}"' for sheet in sheets[:_MOST_NAMES_SHOWN])
    return names + (f" and {len(sheets) - _MOST_NAMES_SHOWN:,} more" if len(sheets) > _MOST_NAMES_SHOWN else "")


_Related = dict[str, tuple[str, str]]
"""The kind and the name of each related part, by the relationship's id."""


def _relationships(archive: Archive, part: str) -> _Related:
    folder, name = posixpath.split(part)
    listing = posixpath.join(folder, "_rels", f"{name}.rels")
    related: _Related = {}
    for path, attributes in elements(archive, listing) if listing in archive else ():
        if path == "Relationships/Relationship":
            target = posixpath.normpath(posixpath.join(folder, attributes.get("Target", "").replace("\\", "/")))
            kind = attributes.get("Type", "").rpartition("/")[2]
            related[attributes.get("Id", "")] = kind, target if target in archive else unquote(target)
            if len(related) > _MOST_PARTS:
                raise overgrown()
    return related


def _first(related: _Related, wanted: str) -> str | None:
    return next((part for kind, part in related.values() if kind == wanted), None)


def _companion(archive: Archive, workbook_part: str, related: _Related, kind: str) -> str | None:
    """Some writers list a part that they leave out, or the reverse. A cell that needs a missing one is refused."""
    part = _first(related, kind) or posixpath.join(posixpath.dirname(workbook_part), f"{kind}.xml")
    return part if part in archive else None


def _worksheet(attributes: Attributes, related: _Related) -> Worksheet | None:
    """None for a chart sheet and the like. A sheet whose part is unknown stays, so that no other is read for it."""
    relationship = next((value for name, value in attributes.items() if name.endswith(":id")), "")
    kind, part = related.get(relationship, ("worksheet", ""))
    if kind in ("chartsheet", "dialogsheet", "xlMacrosheet", "xlIntlMacrosheet"):
        return None
    visible = attributes.get("state") not in ("hidden", "veryHidden")
    name = legible(decode_escapes(attributes.get("name", "")[:_LONGEST_NAME]))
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
            if max(len(codes), len(used)) > _MOST_FORMATS:
                raise overgrown()
    except ValueError:
        raise damaged() from None
    return [codes.get(number, "General") for number in used]
