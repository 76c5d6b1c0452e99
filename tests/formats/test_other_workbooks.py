"""A sheet gives the same rows whether it was saved as XLSX, XLS or ODS."""

from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest
import sqlalchemy as sa
from pydantic import HttpUrl
from shop import Shop, faults, new_base, schema
from workbooks import converted, needs_libreoffice, saved, workbook

from hery_pipelines import ImportOptions, Resource, import_workbook

pytestmark = needs_libreoffice


class Part(new_base()):
    code = sa.Column(sa.Text, unique=True)
    note = sa.Column(sa.Text)
    price = sa.Column(sa.Numeric(9, 2))
    share = sa.Column(sa.Numeric(5, 3))
    made = sa.Column(sa.Date)
    seen = sa.Column(sa.DateTime)
    opens = sa.Column(sa.Time)
    sold = sa.Column(sa.Boolean)
    page = sa.Column(sa.Text)


TYPES = {"note": str, "price": Decimal, "share": Decimal, "made": date, "seen": datetime, "opens": time, "sold": bool}
parts = Resource(
    Part,
    schema(code=str, **{name: (each | None, None) for name, each in (TYPES | {"page": HttpUrl}).items()}),
    key="code",
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, moment = tmp_path_factory.mktemp("workbooks"), datetime(2020, 3, 25, 14, 30)
    book = workbook(
        ["code", "Details", None, "share", "made", "seen", "opens", "sold", "page"],
        [None, "note", "price"],
        [417, "two  spaces\nand a line", 1234.5, 0.355, moment.date(), moment, moment.time(), True, "Details"],
        [],
        [1.1, 0.4, -2, None, None, None, None, False, '=HYPERLINK("https://example.com/b","More")'],
        ["c", "=1/0"],
        ["d", 1234567, "=1+1"],
        A3="00000",
        C3='"$"#,##0.00',
        D3="0.0%",
        A5="0.00",
        B5="0%",
        B7="#,##0",
    )
    sheet = book.active
    sheet.title, sheet["I3"].hyperlink = "parts", "https://example.com/a"
    for area in ("A1:A2", "B1:C1", *(f"{letter}1:{letter}2" for letter in "DEFGHI")):
        sheet.merge_cells(area)
    book.create_sheet("Read me", 0).append(["Prices are without tax"])
    book.create_sheet("Old", 0).sheet_state = "hidden"
    book.active = 1
    source = saved(book, folder / "parts.xlsx")
    return {suffix: converted([source], suffix, folder / "saved")[0] for suffix in ("xlsx", "xls", "ods")}


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_cells_are_read_alike(sqlite, files, suffix):
    (app := Shop(sqlite)).create(Part)
    outcome = app.load(
        files[suffix], parts, percent="fraction", cell_edits={5: {"page": ""}} if suffix == "xls" else None
    )
    assert [(each.sheet_row, each.message[:32]) for each in outcome.errors] == [(6, '"#DIV/0!" is an error in the spr')]
    assert app.text(parts).splitlines()[1:] == [
        '00417,"two  spaces',
        'and a line",1234.50,0.355,2020-03-25,2020-03-25 14:30:00,14:30:00,true,https://example.com/a',
        "1.10,40%,-2.00,,,,,false," + "https://example.com/b" * (suffix != "xls"),
        'd,"1,234,567",2.00,,,,,,',
    ]
    assert 'Only the sheet "parts" was read, not "Read me". Set sheet to read another.' in outcome.warnings
    assert faults(app.load(Path(outcome.rejected_file), parts, amends=outcome.id)) == [(2, "note", "invalid")]


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_whole_workbook_is_imported(sqlite, files, suffix):
    Shop(sqlite).create(Part)
    options = ImportOptions(percent="fraction", ignore_columns=["page"])
    assert import_workbook([parts], files[suffix], sqlite, options)["parts"].created == 3


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_cut_file_is_refused(sqlite, files, suffix):
    (app := Shop(sqlite)).create(Part)
    content = files[suffix].read_bytes()
    assert faults(app.load(content[: len(content) // 2], parts, format=suffix)) == [(None, None, "unreadable")]


@pytest.mark.parametrize(("suffix", "named"), [("xls", "xlsx"), ("ods", "xls"), ("xlsx", "csv")])
def test_file_under_another_suffix_is_told_its_own(sqlite, files, suffix, named):
    (app := Shop(sqlite)).create(Part)
    (error,) = app.load(files[suffix].read_bytes(), parts, format=named).errors
    assert (error.option, error.message.endswith(f"set format to {suffix}.")) == ("format", True)
