"""LibreOffice opens each kind of workbook that we write, and what it saves reads as the original does."""

import shutil
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest
from sheets import save_with_libreoffice

from hery_pipelines.formats.base import BadCell, Faulty, Heading
from hery_pipelines.formats.number_formats import in_format

pytestmark = pytest.mark.skipif(not shutil.which("soffice"), reason="`apt-get install libreoffice-calc`")

VALUES = [
    *("007", "=1+1", " é😀 <&> ", "a\nb", "a\tb", "a\vb", "_x000D_", "pos_x1_y", "TRUE", "#N/A"),
    *(True, False, 999_999_999_999_999, 10**18, Decimal("-1.50"), 1.5e-7),
    *(date(1900, 3, 1), date(1850, 1, 1), datetime(2020, 3, 25, 1, 2, 3, 4000), datetime(2020, 3, 25, tzinfo=UTC)),
    *(datetime(9999, 12, 31, 23, 59, 59), time(0), time(23, 59, 59), timedelta(hours=36), timedelta(hours=-1)),
]
REJECTED = [Faulty(BadCell("#N/A", "")), Faulty(""), in_format(12345678, "000\\-00\\-0000"), datetime(2020, 3, 25), "x"]
HEADINGS = [Heading("level", "text", True, "A level", ("01", "a, b")), Heading("active", "boolean")]


@pytest.fixture(scope="module")
def saved_again(books):
    originals = {
        "export": books.write([[value] for value in VALUES]),
        "rejected": books.write([REJECTED], purpose="rejected", epoch=datetime(1904, 1, 1)),
        "template": books.write([], HEADINGS, purpose="template"),
    }
    folder = books.folder / "saved"
    save_with_libreoffice(originals.values(), folder)
    return {purpose: (path, folder / path.name) for purpose, path in originals.items()}


@pytest.mark.parametrize("purpose", ["export", "rejected", "template"])
def test_saved_copy_reads_as_the_original(books, saved_again, purpose):
    original, copy = map(books.read, saved_again[purpose])
    assert (copy.exact, copy.warnings, copy.epoch) == (original.exact, [], original.epoch)


def test_saved_template_keeps_its_drop_down_and_prompt(saved_again):
    rules = openpyxl.load_workbook(saved_again["template"][1]).active.data_validations.dataValidation
    assert ("'hery.choices'!$A$2:$A$3", "Required. A level") in [(rule.formula1, rule.prompt) for rule in rules]
