"""Files as people save them give the clean file's result, or a message that names the cause."""

import csv
import io
import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest
import sqlalchemy as sa
from pydantic import BaseModel, Field, create_model
from sheets import as_xlsx
from shop import Product, counts, faults

from hery_pipelines import ImportOptions, OptionsError, Resource


def refusal(outcome):
    assert outcome.status == "refused"
    return outcome.errors[0].code, outcome.errors[0].message


@pytest.mark.parametrize(
    "text",
    [
        'sku,title,price,blurb\nA1,Lamp,1234.5,"x\ny"',
        '\ufeff"sku","title","price","blurb"\r\n"A1","Lamp","1,234.50","x\r\ny"\r\n\r\n',
        'sku;title;price;blurb\rA1;Lamp;1.234,5;"x\ry"\r',
        'sku|title|price|blurb\nA1|Lamp|1234,5|"x\ny"\n',
        'sku\ttitle\tprice\tblurb\t\t\nA1\tLamp\t1234.5\t"x\ny"\t\t\n\t\t\t\t\t\n',
        'sep=:\nsku:title:price:blurb\nA1:Lamp:1234.5:"x\ny"\n',
        '\n\nPrice list, title and all;;\n\n BLURB ;Price;;sku\u200b;Title\u00a0\n"x\ny";1234,5;;A1;\u00a0Lamp\n',
        'sku, title, price, blurb\nA1 , "Lamp", 1234.5, "x\ny"\n',
        'sku , title , price , blurb\n"A1" , "Lamp" , 1234.5 , "x\ny" \n',
    ],
)
def test_saved_forms_give_one_result(shop, text):
    assert shop.load(text).errors == []
    assert shop.sql(sa.select(Product.sku, Product.title, Product.price, Product.blurb)) == [
        ("A1", "Lamp", Decimal("1234.50"), "x\ny")
    ]


def test_rows_are_numbered_as_a_spreadsheet_shows_them(shop):
    outcome = shop.load('sep=,\nTitle\n\nsku,title,blurb\nA,Lamp,"two\nlines"\n,,\n\nB,x,\n')
    assert [(error.row, error.sheet_row) for error in outcome.errors] == [(2, 7)]
    assert "row 3" in outcome.warnings[0]


def test_header_with_a_slip_is_not_passed_over_for_a_better_one_below(shop):
    outcome = shop.load("sku,title,prize\nA,Lamp,1\nsku,title,price\nB,Desk,2\n")
    assert refusal(outcome) == (
        "unknown_column",
        'Column "prize" is not part of products. Did you mean "price"? Rename the column, or set column_map.',
    )


@pytest.mark.parametrize("again", ["sku,title", "SKU,Title", "\ufeffsku,title", '\ufeff"sku","title"'])
def test_files_that_were_joined_add_no_record_for_the_second_header_or_the_end_mark(shop, again):
    assert faults(shop.load(f"sku,title\nA,Lamp\n{again}\nB,Desk\n\x1a")) == [(3, None, "invalid")]


def test_rows_between_two_stray_quotes_give_a_warning(shop):
    assert "look like rows" in shop.load('sku,title,blurb\nA,Lamp,"big\nB,Desk,\nC,Sofa,12"\n').warnings[-1]


def test_slip_in_a_column_of_whole_numbers_proves_no_decimal_mark(shop):
    outcome = shop.load("sku;title;price;stock\nA;Lamp;1;1.5\nB;Desk;2,500;5\n")
    assert faults(outcome) == [(2, "stock", "invalid"), (3, "price", "ambiguous_value")]


def test_rejected_thousands_stay_thousands_beside_a_column_with_the_other_mark(shop):
    outcome = shop.load('sku,title,price,stock\nA,Lamp,1.5,"2,0"\nB,x,"1,234","2,0"\n')
    shop.load(Path(outcome.rejected_file).read_text("utf-8-sig").replace("B,x", "B,Desk"))
    assert shop.column(Product.price) == [Decimal("1.5"), 1234]


def test_amending_file_is_read_in_the_first_files_zone_and_with_its_null_words(shop):
    resource, column = shop.one_column(sa.DateTime, datetime | None)
    first = shop.load("k,v\na,soon\n", resource, timezone="America/New_York", null_values=["NULL"])
    shop.load("k,v\na,2020-06-01T16:00Z\nb,NULL\n", resource, amends=first.id)
    assert shop.column(column) == [datetime(2020, 6, 1, 12), None]


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        (b"", "unreadable", "empty"),
        (b"\xef\xbb\xbf\r\n ,\r\n", "unreadable", "empty"),
        (b"\x89PNG\r\n\x1a\n", "unreadable", "picture"),
        (bytes(range(256)), "unreadable", "not text"),
        (as_xlsx(["sku"]), "unreadable", ".xlsx"),
        ("sku,title\nA,Café\n".encode("cp1252"), "unreadable", "cp1252"),
        ("sku,title\nA,Lamp\n".encode("utf-16"), "unreadable", "utf-16"),
        ("sku,title\nA,Lamp\n".encode("utf-16-le"), "unreadable", "utf-16"),
        (b'sku,title\nA,Lamp\nB,"Desk\nC,Sofa\n', "unreadable", "Row 3"),
        (b'sku,title\nA,"Lamp\nB,"Desk"\n', "unreadable", "Row 2"),
        (b"A,Lamp\nB,Desk\n", "unknown_column", "Is the header row missing"),
        (b"sku,price\nA,1\n", "missing_column", '"title"'),
        (b"sku,title,Title\nA,Lamp,Desk\n", "duplicate_column", 'Columns B ("title") and C ("Title")'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_that_cannot_be_used_is_refused_whole_with_its_cause(shop, content, code, cause):
    outcome = shop.load(content)
    assert refusal(outcome)[0] == code
    assert cause in outcome.errors[0].message
    assert (outcome.accepted, outcome.errors[0].row, shop.column(Product.sku)) == (0, None, [])


def test_fault_late_in_a_file_refuses_the_batches_before_it_too(shop):
    content = b"sku,title\n" + b"".join(b"p%d,Lamp\n" % n for n in range(3000)) + b"z,Caf\xe9\n"
    assert (shop.load(content, batch_size=100).status, shop.column(Product.sku)) == ("refused", [])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac_roman"])
def test_stated_encoding_is_used_for_the_file_and_its_rejected_rows(shop, encoding):
    outcome = shop.load("sku\ttitle\nA\tCafé\nB\té\n".encode(encoding), encoding=encoding)
    shop.load(
        Path(outcome.rejected_file).read_text(encoding).replace("\té\t", "\tThé\t").encode(encoding), encoding=encoding
    )
    assert shop.column(Product.title) == ["Café", "Thé"]


@pytest.mark.parametrize(
    ("variable", "limit", "content"),
    [
        ("HERY_MAX_FILE_MB", "1", "sku,title\n" + "A,Lamp\n" * 200_000),
        ("HERY_MAX_COLUMNS", "5", "sku,title,a,b,c,d\n"),
        ("HERY_MAX_COLUMNS", "5", "sku,title\nA,Lamp,1,2,3,4\n"),
        ("HERY_MAX_CELL_LENGTH", "20", "sku,title,blurb\nA,Lamp," + "x" * 21),
        ("HERY_MAX_CELL_LENGTH", "20", "x" * 1000),
    ],
    ids=range(5),
)
def test_file_past_a_limit_is_refused_with_the_setting_to_raise(shop, monkeypatch, variable, limit, content):
    monkeypatch.setenv(variable, limit)
    code, message = refusal(shop.load(content))
    assert (code, variable in message) == ("too_large", True)


def test_cell_longer_than_the_csv_modules_own_limit_is_read(shop):
    shop.load("sku,title,blurb\nA,Lamp," + "x" * 500_000)
    assert shop.column(Product.blurb) == ["x" * 500_000]


def test_short_rows_are_filled_with_one_warning_and_surplus_cells_reject_their_row(shop):
    outcome = shop.load(
        "sku,title,,blurb\nA,Lamp\nB,Desk\nC,Sofa,,soft, red\nD,Bed,x,\nE,Rug,,,,\nF,Cot,,,NULL\n", null_values=["NULL"]
    )
    assert faults(outcome) == [(4, None, "extra_cells"), (5, None, "extra_cells"), (7, None, "extra_cells")]
    assert [warning for warning in outcome.warnings if "fewer cells" in warning] == [
        "2 rows had fewer cells than the header, first row 2. The missing cells were read as empty."
    ]


def test_aliases_titles_and_the_options_name_columns(shop):
    class Aliased(BaseModel):
        sku: str = Field(alias="articleNo")
        title: str = Field(title="Product name")
        stock: int | None = None

    resource = Resource(
        Product, Aliased, key="sku", options=ImportOptions(ignore_columns=["Colour"], null_values=["-"])
    )
    shop.load("ARTICLENO,product-name,colour,Qty\nA,Lamp,red,3\nB,Desk,,-\n", resource, column_map={"qty": "stock"})
    assert shop.sql("select sku, title, stock from products order by 1") == [("A", "Lamp", 3), ("B", "Desk", None)]
    with pytest.raises(OptionsError, match='Did you mean "stock"'):
        shop.load("sku\n", resource, column_map={"qty": "stok"})


def test_ignoring_every_unknown_column_says_which_they_were(shop):
    assert 'passed over: "colour".' in shop.load("sku,title,colour\nA,Lamp,red\n", ignore_columns=["*"]).warnings[0]


@pytest.mark.parametrize(("cell", "warning"), [("#N/A", "set null_values"), ("1.23457E+15", "long numbers")])
def test_text_that_a_spreadsheet_seems_to_have_spoilt_stays_text_with_a_warning(shop, cell, warning):
    assert warning in shop.load(f"sku,title,barcode\nA,Lamp,{cell}\n").warnings[-1]
    assert shop.column(Product.barcode) == [cell]


def test_one_date_anywhere_in_the_file_settles_the_others_with_a_warning(shop):
    outcome = shop.load("sku,title,launched\nA,Lamp,03/04/2020\nB,Desk,2020-01-02\nC,Sofa,4/30/2020\n", batch_size=1)
    assert shop.column(Product.launched) == [date(2020, 3, 4), date(2020, 1, 2), date(2020, 4, 30)]
    assert 'month first, as in "4/30/2020"' in outcome.warnings[-1]


def test_conflicting_evidence_settles_nothing(shop):
    outcome = shop.load(
        'sku,title,launched,price\nA,Lamp,03/04/2020,1.250\nB,Desk,30/4/2020,"1,5"\nC,Sofa,4/30/2020,1.5\n'
    )
    assert faults(outcome) == [(2, "launched", "ambiguous_value"), (2, "price", "ambiguous_value")]


def test_column_without_evidence_follows_the_files_other_numbers(shop):
    outcome = shop.load("sku;title;price;stock\nA;Lamp;9,95;1.250\n")
    assert shop.column(Product.stock) == [1250]
    assert "Numbers in stock" in outcome.warnings[-1]


def test_rejected_rows_keep_their_cells_and_their_meaning_without_the_rows_that_proved_the_mark(shop):
    outcome = shop.load('sku,title,price,stock,blurb\nA,Lamp,"9,95",,\nB,x,1.250,-1,=1+1\nC,Sofa,,,a,b\n')
    text = Path(outcome.rejected_file).read_text("utf-8-sig")
    assert [row[:5] + row[6:] for row in csv.reader(io.StringIO(text))][1:] == [
        ["B", "x", "1.250,0", "-1", "'=1+1"],
        ["C", "Sofa", "", "", "a", "b"],
    ]
    again = shop.load(text.replace("B,x", "B,Desk").replace(",-1,", ",1,"))
    assert faults(again) == [(3, None, "extra_cells")]
    assert shop.sql(sa.select(Product.price, Product.blurb).filter_by(sku="B")) == [(1250, "=1+1")]
    assert Path(again.rejected_file).read_text("utf-8-sig").count("hery_errors") == 1


def test_workbook_cells_follow_the_fields_type(shop):
    content = as_xlsx(
        ["sku", "title", "launched", "price", "listed", "blurb"],
        [1234, "Lamp", datetime(2020, 3, 25), 19.9, 0, True],
        [1.5, "Desk", "25 Mar 2020", "7,5", True, date(2020, 9, 2)],
        ["C", "Sofa", 2020, date(2020, 1, 5), None, 1e17],
    )
    outcome = shop.load(content, format="xlsx")
    assert faults(outcome) == [(4, "launched", "invalid"), (4, "price", "invalid"), (4, "blurb", "invalid")]
    assert shop.sql(
        sa.select(Product.sku, Product.launched, Product.price, Product.listed, Product.blurb).order_by(Product.id)
    ) == [
        ("1234", date(2020, 3, 25), Decimal("19.90"), False, "TRUE"),
        ("1.5", date(2020, 3, 25), Decimal("7.50"), True, "2020-09-02"),
    ]
    assert any("blurb has cells that the spreadsheet holds as dates" in warning for warning in outcome.warnings)


@pytest.mark.parametrize(("number", "text", "warned"), [(1.1, "1.1", True), (12, "12", False)])
def test_fraction_in_a_text_field_of_a_workbook_gets_a_warning(shop, number, text, warned):
    outcome = shop.load(as_xlsx(["sku", "title"], [number, "Lamp"]), format="xlsx")
    assert shop.column(Product.sku) == [text]
    assert any("sku has cells that the spreadsheet holds as numbers" in each for each in outcome.warnings) == warned


def test_rejected_workbook_marks_the_faulty_cells_and_imports_once_mended(shop):
    outcome = shop.load(
        as_xlsx(["sku", "title", "price"], ["A", "Lamp", 1], ["007", "x", 2.5], ["C", "Sofa", "#DIV/0!"]),
        format="xlsx",
    )
    assert counts(shop.load(Path(outcome.rejected_file))) == (0, 0, 0, 2)
    sheet = (book := openpyxl.load_workbook(outcome.rejected_file)).active
    assert [cell.coordinate for row in sheet.iter_rows(min_row=2) for cell in row if cell.fill.fill_type] == [
        "B2",
        "C3",
    ]
    sheet["B2"], sheet["C3"] = "Desk", 3
    book.save("mended.xlsx")
    assert shop.load(Path("mended.xlsx")).created == 2
    assert shop.column(Product.sku) == ["A", "007", "C"]


def text_resource(engine, titles):
    names = [f"c{n}" for n in range(len(titles))]
    table = sa.Table(
        "sample",
        sa.MetaData(),
        sa.Column("id", sa.Integer, primary_key=True),
        *(sa.Column(each, sa.Text) for each in names),
    )
    table.drop(engine, checkfirst=True)
    table.create(engine)
    fields = {name: (str | None, Field(None, alias=title)) for name, title in zip(names, titles, strict=True)}
    return Resource(table, create_model("Sample", **fields), key=None), sa.select(*table.c[*names]).order_by(table.c.id)


def test_csv_spectrum_reads_as_its_json(shop, public_data):
    paths = sorted((public_data / "csv-spectrum" / "csvs").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text("utf-8"))
        resource, query = text_resource(shop.engine, list(expected[0]))
        assert shop.load(path, resource).errors == []
        assert shop.sql(query) == [
            tuple(cell.replace("\r\n", "\n") or None for cell in row.values()) for row in expected
        ]


def test_country_codes_keep_every_cell_in_six_languages(shop, public_data):
    path = public_data / "country-codes" / "country-codes.csv"
    titles, *rows = csv.reader(io.StringIO(path.read_text("utf-8")))
    resource, query = text_resource(shop.engine, titles)
    assert shop.load(path, resource).errors == []
    assert shop.sql(query) == [tuple(cell.strip() or None for cell in row) for row in rows]
