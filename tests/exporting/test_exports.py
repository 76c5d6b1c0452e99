import csv
import enum
import io
import shutil
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import JsonValue, create_model
from sheets import save_with_libreoffice
from shop import Brand, Product, Shop, catalogue, counts, products
from workbooks import opened, saved

from hery_pipelines import ExportError, ExportOptions, OptionsError, Resource, export_file, stream_export
from hery_pipelines.database.dialects.postgresql.copy_out import CopyOut
from hery_pipelines.exporting.api import template
from hery_pipelines.formats.registry import get_format


class Mood(enum.Enum):
    UP = "+"
    CODE = "007"


def lines(content):
    return content.decode("utf-8-sig").splitlines()


def test_export_names_parents_in_a_stable_order(shop):
    shop.load('sku,title,brand,launched,price,listed,blurb\nB,Desk,Acme,25/03/2020,-1.5,no,"a, ""b"""\nA,Lamp,,,,,\n')
    shop.sql("update products set stock = 3 where sku = 'B'")
    assert shop.dump() == (
        b"\xef\xbb\xbfsku,title,barcode,brand,launched,price,stock,listed,blurb\r\n"
        b'B,Desk,,Acme,2020-03-25,-1.50,3,false,"a, ""b"""\r\n'
        b"A,Lamp,,,,,,true,\r\n"
    )


def test_options_and_where_choose_what_is_written(shop):
    shop.load(catalogue(4, brands=2))
    content = shop.dump(where=Brand.name == "Brand 1", columns=["Brand", "sku"], delimiter="tab", bom=False)
    assert content == b"brand\tsku\r\nBrand 1\tp00001\r\nBrand 1\tp00003\r\n"
    with pytest.raises(OptionsError, match='Did you mean "title"'):
        shop.dump(columns=["titel"])
    with pytest.raises(OptionsError, match="not joined"):
        shop.dump(where=sa.table("other", sa.column("x")).c.x == 1)


@pytest.mark.parametrize(
    ("text", "cell"),
    [("=1+1", "'=1+1"), ("+44 20", "'+44 20"), ("@x", "'@x"), ("''-x", "'''-x"), ("'tis", "'tis"), ("a=b", "a=b")],
)
def test_text_that_a_spreadsheet_would_run_is_escaped_and_comes_back(shop, text, cell):
    shop.sql(sa.insert(Product).values(sku="A", title="Lamp", blurb=text))
    assert lines(shop.dump(columns=["blurb"]))[1] == cell
    assert lines(shop.dump(columns=["blurb"], escape_formulas=False))[1] == text
    content = shop.dump()
    shop.sql("delete from products")
    shop.load(content)
    assert shop.column(Product.blurb) == [text]


@pytest.mark.parametrize("format_name", ["csv", "xlsx"])
def test_export_of_rows_that_no_import_would_make_changes_nothing(shop, format_name):
    shop.sql("insert into brands (name) values ('Twin'), ('Twin'), (' Padded '), ('')")
    rows = [
        {"sku": f"p{n}", "title": "x", "brand_id": n + 1, "blurb": blurb, "price": 1}
        for n, blurb in enumerate(["", " a\r\n", "\t", "b\rc"])
    ]
    shop.sql(sa.insert(Product).values(rows))
    assert counts(shop.load(shop.dump(format=format_name), format=format_name)) == (0, 0, 4, 0)


TEXT = st.text(
    st.characters(exclude_characters="\0", exclude_categories=["Cs"]) | st.sampled_from("'=-\"\r\n\t ,;\\_x0D"),
    max_size=8,
)
JSON = st.recursive(
    st.booleans() | st.integers(-9, 9) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
TYPES = {
    "text": (sa.Text, str, TEXT),
    "whole": (sa.BigInteger, int, st.integers(-(2**63), 2**63 - 1)),
    "money": (sa.Numeric(15, 3), Decimal, st.decimals(-(10**11), 10**11, places=3) | st.decimals(1, 999, places=3)),
    "ratio": (sa.Double, float, st.floats(allow_nan=False, allow_infinity=False) | st.just(1.234)),
    "flag": (sa.Boolean, bool, st.booleans()),
    "day": (sa.Date, date, st.dates() | st.dates(date(1899, 12, 1), date(1900, 4, 1))),
    "moment": (sa.DateTime, datetime, st.datetimes() | st.datetimes().map(lambda each: each.replace(microsecond=0))),
    "instant": (
        sa.DateTime(timezone=True),
        datetime,
        st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=st.just(UTC)).map(
            lambda each: each.replace(microsecond=each.microsecond // 1000 * 1000)
        ),
    ),
    "clock": (sa.Time, time, st.times() | st.times().map(lambda each: each.replace(microsecond=0))),
    "span": (
        sa.Interval,
        timedelta,
        st.timedeltas(timedelta(days=-999), timedelta(days=999))
        | st.integers(0, 10**6).map(lambda each: timedelta(seconds=each)),
    ),
    "token": (sa.Uuid, uuid.UUID, st.uuids(version=4)),
    "mood": (sa.Enum(Mood), Mood, st.sampled_from(Mood)),
    "data": (sa.JSON(none_as_null=True), object, JSON),
    "blob": (sa.LargeBinary, bytes, st.binary(max_size=4)),
}
EVERYTHING = sa.Table(
    "everything",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    *(sa.Column(name, kind[0]) for name, kind in TYPES.items()),
)
SCHEMA = create_model(
    "Everything",
    id=(int, ...),
    **{name: ((JsonValue if kind[1] is object else kind[1]) | None, None) for name, kind in TYPES.items()},
)
ROWS = st.lists(
    st.fixed_dictionaries({name: st.none() | kind[2] for name, kind in TYPES.items()}), min_size=1, max_size=8
)


def fill(shop, rows):
    EVERYTHING.create(shop.engine, checkfirst=True)
    shop.sql(EVERYTHING.delete())
    shop.sql(EVERYTHING.insert().values([{"id": n, **row} for n, row in enumerate(rows, 1)]))
    return Resource(EVERYTHING, SCHEMA, key="id")


@pytest.mark.parametrize(
    "options", [{"format": "csv"}, {"format": "csv", "delimiter": ";"}, {"format": "xlsx"}], ids=str
)
@settings(max_examples=30)
@given(rows=ROWS)
def test_export_then_import_changes_nothing_and_rebuilds_the_table(engine, options, rows):
    resource, everything = fill(shop := Shop(engine), rows), EVERYTHING.select().order_by("id")
    content, before = shop.dump(resource, **options), shop.sql(everything)
    assert counts(shop.load(content, resource, format=options["format"])) == (0, 0, len(rows), 0)
    shop.sql(EVERYTHING.delete())
    assert shop.load(content, resource, format=options["format"]).errors == []
    # Text comes back trimmed, and with its line ends as LF.
    expected = [(key, (text or "").replace("\r\n", "\n").strip() or None, *rest) for key, text, *rest in before]
    assert repr(shop.sql(everything)).replace("-0.0", "0.0") == repr(expected).replace("-0.0", "0.0")


@settings(max_examples=30)
@given(rows=ROWS)
def test_value_of_any_type_is_known_again_by_its_digest(engine, rows):
    resource = fill(shop := Shop(engine), [*rows, *rows[:1]])
    first = shop.dump(resource, EVERYTHING.c.id == min(shop.column(EVERYTHING.c.id), default=0), bom=False)
    book = opened(shop.dump(resource, format="xlsx"))
    book.active.delete_rows(3, len(rows))
    outcome = shop.load(saved(book), resource, mode="sync", max_deleted="100%")
    assert (outcome.deleted, shop.dump(resource, bom=False)) == (len(rows), first)


@settings(max_examples=60)
@given(
    rows=ROWS,
    columns=st.lists(
        st.sampled_from(["text", "whole", "money", "flag", "day", "moment", "instant", "token", "mood"]),
        min_size=2,
        unique=True,
    ),
    options=st.fixed_dictionaries({"delimiter": st.sampled_from(",\t|;"), "escape_formulas": st.booleans()}),
    moods=st.lists(st.sampled_from(Mood), max_size=2),
)
def test_postgresqls_own_csv_is_the_portable_writers_byte_for_byte(postgres, rows, columns, options, moods):
    resource, statements = fill(shop := Shop(postgres.execution_options()), rows), []
    sa.event.listen(shop.engine, "before_cursor_execute", lambda *arguments: statements.append(arguments[2]))
    where = (
        EVERYTHING.c.mood.in_(moods) | (EVERYTHING.c.mood == Mood.UP) | EVERYTHING.c.text.like("%'%") if moods else None
    )
    quick = shop.dump(resource, where, columns=columns, **options)
    assert any("LIMIT" not in each and "set_config" not in each for each in statements) == (
        options["delimiter"] == ";" and "money" in columns
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CopyOut, "plan", lambda *_, **__: None)
        assert quick == shop.dump(resource, where, columns=columns, **options)


def test_error_late_in_postgresqls_own_csv_is_not_taken_for_its_end(postgres):
    Product.metadata.create_all(postgres)
    (shop := Shop(postgres)).load(catalogue(5))
    with pytest.raises(ExportError, match="division by zero"):
        shop.dump(where=1 // (Product.id - 4) < 9)
    assert len(lines(shop.dump())) == 6


def test_export_is_one_snapshot_and_frees_its_connection_when_abandoned(postgres):
    Product.metadata.create_all(postgres)
    (shop := Shop(postgres)).load(catalogue(30_000))
    chunks = stream_export(products, postgres)
    start = next(chunks) + next(chunks)
    shop.sql("update products set title = 'Changed'")
    assert (b"p29999" in start, b"Changed" in start + b"".join(chunks)) == (False, False)
    abandoned = stream_export(products, postgres)
    next(abandoned), next(abandoned)
    abandoned.close()
    assert (postgres.pool.checkedout(), shop.sql("select 1")) == (0, [(1,)])


class Broken:
    name, columns = "broken", ("a", "b")

    def rows(self):
        yield {"b": date(2020, 3, 25), "a": "=x"}
        yield [1, None]
        yield {"a": 1}


def test_export_that_fails_leaves_the_earlier_file_and_no_other(sqlite):
    (folder := Path("out")).mkdir()
    (target := folder / "broken.csv").write_text("earlier")
    with pytest.raises(ExportError, match="Row 3 of broken"):
        export_file(Broken(), target, sqlite)
    with pytest.raises(ExportError, match="products"):
        export_file(products, target, sqlite)
    with pytest.raises(ExportError, match="could not be written"):
        export_file(Broken(), folder / "absent" / "x.csv", sqlite)
    assert (list(folder.iterdir()), target.read_text()) == ([target], "earlier")


def test_select_is_exported_under_its_labels(shop):
    shop.load(catalogue(3, brands=2))
    query = (
        sa.select(Brand.name.label("Make"), sa.func.count().label("Products"))
        .join(Product)
        .group_by(Brand.name)
        .order_by(Brand.name)
    )
    assert export_file(query, buffer := io.BytesIO(), shop.engine, ExportOptions(format="tsv")) == 2
    assert lines(buffer.getvalue()) == ["Make\tProducts", "Brand 0\t2", "Brand 1\t1"]


def test_csv_template_is_the_header():
    assert list(csv.reader(lines(b"".join(template(products, get_format("csv")))))) == [
        list(products.schema.model_fields)
    ]


@pytest.mark.skipif(not shutil.which("soffice"), reason="`apt-get install libreoffice-calc`")
def test_export_filled_template_and_rejected_rows_import_after_libreoffice_saved_them(sqlite, tmp_path):
    Product.metadata.create_all(sqlite)
    (shop := Shop(sqlite)).load(
        'sku,title,brand,launched,price,listed,blurb\n007,=A1+1,Acme,2020-03-25,-1.50,no,"a\nb"\n'
    )
    export_file(products, "export.xlsx", sqlite)
    book = openpyxl.load_workbook(io.BytesIO(b"".join(template(products, get_format("xlsx")))))
    book.active.append(["0012", "Desk", None, "Acme", date(2021, 1, 2), 19.99, -3, True])
    book.save("filled.xlsx")
    shutil.copy(shop.load(Path("filled.xlsx")).rejected_file, "rejected.xlsx")
    names = ["export.xlsx", "filled.xlsx", "rejected.xlsx"]
    save_with_libreoffice(names, tmp_path / "saved")
    shop.sql("pragma ignore_check_constraints = on")
    assert [counts(shop.load(Path("saved", name))) for name in names] == [(0, 0, 1, 0), (1, 0, 0, 0), (0, 0, 1, 0)]
    assert lines(shop.dump())[-1] == "0012,Desk,,Acme,2021-01-02,19.99,-3,true,"
