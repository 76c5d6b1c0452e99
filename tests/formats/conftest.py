import zipfile
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest

from hery_pipelines.formats.base import FileRefusal, Heading, Sheet, Upload
from hery_pipelines.formats.xlsx import XLSX
from hery_pipelines.options import ImportOptions
from hery_pipelines.settings import Settings

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIP = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


@dataclass
class Reading:
    rows: list
    warnings: list[str]
    epoch: datetime | None

    @property
    def exact(self):
        return Workbooks.exact(self.rows)


class Workbooks:
    """Makes workbooks, from their XML or with our writer, and reads them."""

    def __init__(self, folder: Path):
        self.folder = folder
        self._numbers = count()

    def save(self, content):
        """`content` is bytes, a mapping of part names to their text, or an openpyxl workbook."""
        path = self.folder / f"book{next(self._numbers)}.xlsx"
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif isinstance(content, dict):
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, text in content.items():
                    archive.writestr(name, text)
        else:
            content.save(path)
        return path

    def parts(self, rows="", *, strings="", formats=(), before="", after=""):
        """Style n has the nth of `formats`, a code or a built-in id. `before` and `after` surround the sheet list."""
        ids = [code if isinstance(code, int) else 200 + index for index, code in enumerate(formats)]
        codes = "".join(
            f'<numFmt numFmtId="{number}" formatCode={quoteattr(code)}/>'
            for number, code in zip(ids, formats, strict=True)
            if isinstance(code, str)
        )
        styles = "".join(f'<xf numFmtId="{number}"/>' for number in [0, *ids])
        return {
            "_rels/.rels": _relationships(officeDocument="xl/workbook.xml"),
            "xl/_rels/workbook.xml.rels": _relationships(
                worksheet="sheet.xml", sharedStrings="strings.xml", styles="styles.xml"
            ),
            "xl/workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{RELATIONSHIP}">{before}'
            f'<sheets><sheet name="Data" r:id="worksheet"/></sheets>{after}</workbook>',
            "xl/sheet.xml": f'<worksheet xmlns="{MAIN}"><sheetData>{rows}</sheetData></worksheet>',
            "xl/strings.xml": f'<sst xmlns="{MAIN}">{strings}</sst>',
            "xl/styles.xml": f"<styleSheet><numFmts>{codes}</numFmts><cellXfs>{styles}</cellXfs></styleSheet>",
        }

    def build(self, rows="", **others):
        return self.save(self.parts(rows, **others))

    def write(self, rows, headings=("a",), name="data", **others):
        headings = [Heading(heading) if isinstance(heading, str) else heading for heading in headings]
        return self.save(b"".join(XLSX.write(Sheet(name, headings, rows, **others))))

    def upload(self, path, sheet=None, **variables):
        return Upload(path, ImportOptions(sheet=sheet), Settings.model_validate(variables), lambda _: 0)

    def read(self, path, **options):
        upload = self.upload(path, **options)
        return Reading(list(XLSX.read(upload)), upload.warnings, upload.epoch)

    def refusal(self, path, **options):
        with pytest.raises(FileRefusal) as caught:
            self.read(path, **options)
        return caught.value.code, str(caught.value)

    @staticmethod
    def exact(rows):
        """For comparisons in which True is not 1.0, and a padded number's text counts."""
        return [[(type(cell), cell, getattr(cell, "text", None)) for cell in row] for row in rows]


def _relationships(**targets):
    items = (f'<Relationship Id="{kind}" Type="{RELATIONSHIP}/{kind}" Target="{to}"/>' for kind, to in targets.items())
    return f"<Relationships>{''.join(items)}</Relationships>"


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    return Workbooks(tmp_path_factory.mktemp("workbooks"))
