"""What a spreadsheet makes of an exported cell is no edit."""

import subprocess
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest
import sqlalchemy as sa
from edited import Edited
from shop import counts, faults, new_base, schema
from workbooks import converted, needs_libreoffice

from hery_pipelines import Resource

TYPES = {str: sa.Text, int: sa.BigInteger, float: sa.Double, Decimal: sa.Numeric(14, 4), date: sa.Date}
TYPES |= {datetime: sa.DateTime, time: sa.Time}


def exported(app, *values):
    kind = type(values[0])
    resource, column = app.one_column(TYPES[kind], kind | None)
    app.sql(column.table.insert().values([{"k": f"k{n}", "v": value} for n, value in enumerate(values)]))
    return Edited(app, resource, "csv"), column


@pytest.mark.parametrize(
    ("value", "resaved", "edited"),
    [
        ("007", "7", '="7"'),
        ("+447700900123", "4.47701E+11", "447700900124"),
        ("1.10", "1.1", "1.2"),
        ("true", "TRUE", "FALSE"),
        ("SEPT2", "02-Sep", "03-Sep"),
        ("12 Mar", "12-Mar", "03-Dec"),
        ("1-2", "02-Jan", "2-1"),
        ("2024-01-05", "05/01/2024", "2024-05-01"),
        (1234567890123456789, "1.23457E+18", "1234567890123456780"),
        (0.1234567890123, "0.123456789", "0.12346"),
        (0.30000000000000004, "0.3", "0.31"),
        (Decimal("123456789.1234"), "123456789.1", "123456789.12"),
        (date(2024, 1, 5), "05/01/2024", "2024-05-01"),
        (datetime(2024, 1, 25, 13, 45, 30), "25/01/2024 13:45", "2024-01-25 13:45:00"),
        (time(13, 45, 30, 123456), "13:45:30", "13:45:31"),
    ],
)
def test_resaved_cell_is_unchanged_and_an_edit_is_written(app, value, resaved, edited):
    file, column = exported(app, value, value)
    file.rows[0]["v"], file.rows[1]["v"] = resaved, edited
    assert (counts(file.load()), app.column(column)[0]) == ((0, 1, 1, 0), value)


def test_lost_zeros_are_no_conflict_with_a_later_change(app):
    file, column = exported(app, "007")
    file.rows[0]["v"] = "7"
    app.sql(column.table.update().values(v="008"))
    assert (file.load().errors, app.column(column)) == ([], ["008"])


def test_keys_that_a_spreadsheet_has_shortened_are_restored(app):
    resource, column = app.one_column(sa.Text, str | None)
    app.load("k,v\n007,a\n447700900123,b\n447700900124,c\n447700900125,d\n", resource)
    file = Edited(app, resource, "csv")
    file.rows = [file.rows[0] | {"k": "7", "v": "new"}, *(row | {"k": "4.47701E+11"} for row in file.rows[1:])]
    file.rows[3]["v"] = "another person"  # With nothing of its own left, it may be a copy that got another key.
    outcome = file.load()
    assert (counts(outcome), faults(outcome)) == ((0, 1, 2, 1), [(5, "k", "ambiguous_value")])
    assert app.column(column) == ["new", "b", "c", "d"]


@pytest.fixture
def parts(app):
    kinds = {"phone": str, "weight": float, "price": Decimal, "serial": int, "seen": datetime, "made": date}
    columns = {name: sa.Column(TYPES[kind]) for name, kind in {"name": str, "note": str, **kinds}.items()}
    model = app.create(type("Part", (new_base(),), {"code": sa.Column(sa.Text, unique=True), **columns}))
    resource = Resource(model, schema(code=str, name=str, note=str, **kinds), key="code")
    rest = "+447700900123,0.1234567890123456,12.5,1234567890123456789,2024-01-25 13:45:30.123456,2024-01-05"
    rows = "".join(f"00{n},Part {n},old,{rest}\n" for n in range(1, 4))
    app.load(f"code,name,note,{','.join(kinds)}\n{rows}", resource)
    return resource


def check_merge(app, parts, path, name):
    app.sql("update parts set note = 'newer'")
    expected = app.text(parts).replace("Part 3", name)
    outcome = app.load(path, parts, mode="sync")
    assert (outcome.errors, app.text(parts)) == ([], expected)


@needs_libreoffice
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_file_merges_after_libreoffice_has_sorted_and_saved_it(app, parts, tmp_path, suffix):
    (path := tmp_path / f"parts.{suffix}").write_bytes(app.dump(parts, format=suffix, editable=True))
    script = Path(__file__).with_name("sort_in_libreoffice.py")
    subprocess.run(["/usr/bin/python3", script, path, "B2", "Edited"], check=True, timeout=120)
    check_merge(app, parts, path, "Edited")


@needs_libreoffice
@pytest.mark.parametrize("suffix", ["ods", "xls"])
def test_workbook_merges_in_another_format(app, parts, tmp_path, suffix):
    (path := tmp_path / "parts.xlsx").write_bytes(app.dump(parts, format="xlsx"))
    check_merge(app, parts, *converted([path], suffix, tmp_path), "Part 3")
