"""Reads a worksheet's merged cells, links and tables."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain

from hery_pipelines.formats.archive import Archive, too_complex
from hery_pipelines.formats.base import Area, column_index
from hery_pipelines.formats.xlsx.parsing import Attributes, elements, elements_in
from hery_pipelines.formats.xlsx.workbook import relationships

_END_OF_ROWS = re.compile(rb"</(\w{1,40}:)?sheetData\s{0,40}>")
_CORNER = re.compile(r"([A-Z]{1,3})\$?([0-9]{1,7})")
_MAX_LINKED_CELLS = 1_100_000


class SheetLayout:
    """Reads what follows a sheet's rows or stands beside them: merged cells, links and tables."""

    def __init__(self, archive: Archive, part: str) -> None:
        self._archive, self._part = archive, part
        self._addresses: dict[str, str] = {}
        self.totals_rows: set[int] = set()
        for name, kind, target in relationships(archive, part):
            if kind == "hyperlink":
                self._addresses[name] = target
            elif kind == "table" and target in archive:
                _, table = next(elements(archive, target))
                if table.get("totalsRowCount", "0") != "0" and (area := _area(table)):
                    self.totals_rows.add(area.bottom)

    def merged_areas(self) -> Iterator[Area]:
        return filter(None, map(_area, self._after_rows("mergeCell")))

    def links(self) -> dict[int, dict[int, str]]:
        """Returns each link's address, by sheet row and column."""
        if not self._addresses:
            return {}
        links: dict[int, dict[int, str]] = {}
        count = 0
        for link in self._after_rows("hyperlink"):
            address = next((self._addresses.get(value) for name, value in link.items() if name.endswith(":id")), None)
            if address and (area := _area(link)):
                address += f"#{link['location']}" if link.get("location") else ""
                count += (area.bottom - area.top + 1) * (area.right - area.left + 1)
                if count > _MAX_LINKED_CELLS:
                    raise too_complex()
                for row in range(area.top, area.bottom + 1):
                    links.setdefault(row, {}).update(dict.fromkeys(range(area.left, area.right + 1), address))
        return links

    def _after_rows(self, element: str) -> Iterator[Attributes]:
        """Yields the attributes of each such element. The rows are unpacked to get there, but not parsed."""
        with closing(self._archive.blocks(self._part)) as blocks:
            seen = b""
            for block in blocks:
                if match := _END_OF_ROWS.search(seen := seen[-100:] + block):
                    start_tag = b"<" + (match[1] or b"") + b"worksheet>"
                    found = elements_in(chain([start_tag, seen[match.end() :]], blocks))
                    yield from (attributes for path, attributes in found if path.endswith(f"/{element}"))
                    return


def _area(attributes: Attributes) -> Area | None:
    if not (corners := _CORNER.findall(attributes.get("ref", "")[:30].upper())):
        return None
    columns, rows = [column_index(letters) for letters, _ in corners], [int(row) for _, row in corners]
    return Area(min(rows), min(columns), max(rows), max(columns))
