from pathlib import Path

import pytest
from places import ROOT
from shop import Product, counts

from hery_pipelines import UnknownFormatError


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """The docs' example, installed as a package would install it."""
    (info := tmp_path / "site" / "hery_jsonl-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: hery-jsonl\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[hery_pipelines.formats]\njsonl = hery_jsonl:JSONL\nbad = hery_jsonl:read\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.syspath_prepend(ROOT / "docs" / "examples")


def test_format_of_another_package_imports_exports_and_returns_rejected_rows(shop, plugin):
    (path := Path("in.JSONL")).write_text('["sku", "title", "price"]\n[7, "Lamp", 1.10]\n\n["B", "x", null]\n')
    outcome = shop.load(path)
    assert ([error.sheet_row for error in outcome.errors], shop.column(Product.sku)) == ([4], ["7"])
    assert Path(outcome.rejected_file).read_text().splitlines()[1].startswith('["B", "x", null, "title: ')
    assert counts(shop.load(shop.dump(format="jsonl"), format="jsonl")) == (0, 0, 1, 0)
    assert shop.load("{}", format="jsonl").errors[0].message == "Line 1 is not a JSON array. Write each row as one."


def test_option_outranks_the_suffix_and_the_default_serves_only_without_either(shop, plugin, monkeypatch):
    monkeypatch.setenv("HERY_DEFAULT_FORMAT", "jsonl")
    (path := Path("list.dat")).write_text("sku,title\nA,Lamp\n")
    assert shop.load(path, format="csv").created == 1
    assert shop.load('["sku", "title"]\n["B", "Desk"]\n').created == 1
    with pytest.raises(UnknownFormatError, match=r'no format "dat"\. The formats are csv, tsv, xlsx, bad, jsonl'):
        shop.load(path)


def test_format_that_cannot_be_used_says_why(shop, plugin, monkeypatch):
    with pytest.raises(UnknownFormatError, match='must be a Format named "bad"'):
        shop.load("", format="bad")
    with pytest.raises(UnknownFormatError, match=r"save it as \.xlsx"):
        shop.load("", format="xlsb")
    monkeypatch.setenv("HERY_DEFAULT_FORMAT", "parquet")
    with pytest.raises(UnknownFormatError, match="HERY_DEFAULT_FORMAT"):
        shop.load("")
