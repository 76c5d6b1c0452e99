import gzip
import io
import zipfile
from pathlib import Path

import pytest
from shop import Product, Shop, faults
from workbooks import saved, workbook

ROWS = b"sku;title\na;Anvil\nb;x\n"


@pytest.fixture
def shop(sqlite):
    (shop := Shop(sqlite)).create(Product)
    return shop


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def file(name, content):
    Path(name).write_bytes(content)
    return Path(name)


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("list.TXT", ROWS, {}),
        ("list.csv.gz", gzip.compress(ROWS), {}),
        ("list.gz", gzip.compress(ROWS), {"format": "csv"}),
        ("list.zip", zipped({"a/list.txt": ROWS, "__MACOSX/a/._list.txt": "", "a/.DS_Store": ""}), {}),
        ("list.zip", zipped({"list.dat": ROWS}), {"format": "csv"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_packed_file_is_imported_and_its_rejected_rows_are_plain(shop, name, content, options):
    outcome = shop.load(file(name, content), **options)
    assert (outcome.created, faults(outcome)) == (1, [(3, "title", "invalid")])
    assert Path(outcome.rejected_file).read_text("utf-8-sig").startswith("sku;title;hery_errors\nb;x;")


def test_workbook_with_macros_or_in_an_archive(shop):
    book = saved(workbook(["sku", "title"], ["a", "Anvil"]), "list.xlsm")
    assert shop.load(book).created == 1
    assert shop.load(file("list.zip", zipped({"list.xlsx": book.read_bytes()}))).unchanged == 1


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.zip", zipped({"a.csv": ROWS, "b.csv": ROWS}), "holds 2 files"),
        ("a.zip", zipped({"a.pdf": ROWS}), 'no format "pdf"'),
        ("a.zip", zipped({"a.csv": ROWS})[:-30], "cut short"),
        ("a.csv.gz", gzip.compress(ROWS)[:-6], "cut short"),
        ("a.csv.gz", gzip.compress(gzip.compress(ROWS)), "compressed twice"),
        ("a.csv.gz", gzip.compress(ROWS * 100_000), "unpacks to more than 1 MB"),
        ("a.zip", zipped({"a.csv": ROWS * 100_000}), "unpacks to more than 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archive_that_cannot_be_used_is_refused(shop, monkeypatch, name, content, words):
    monkeypatch.setenv("HERY_MAX_UNPACKED_MB", "1")
    outcome = shop.load(file(name, content))
    assert (outcome.status, words in outcome.errors[0].message) == ("refused", True)
