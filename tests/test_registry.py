"""How the declarations in `HERY_RESOURCES` are found and loaded."""

import sys
import uuid
from pathlib import Path

import pytest
from shop import products

from hery_pipelines import DeclarationError, UnknownResourceError
from hery_pipelines.registry import load_registry


@pytest.fixture
def declare(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(folder, **modules):
        Path(folder).mkdir()
        for name, source in modules.items():
            Path(folder, f"{name}.py").write_text(source)
        monkeypatch.setenv("HERY_RESOURCES", folder)

    return write


@pytest.mark.parametrize("folder", [f"f{uuid.uuid4().hex}", "json", "with space"], ids=["plain", "taken", "space"])
def test_folder_of_any_name_gives_its_top_level_declarations(declare, folder):
    declare(
        folder,
        first="from shop import products",
        email="from .first import products\nclass Sink: name, columns, consume = 'sink', ['a'], print\nsink = Sink()",
    )
    registry = load_registry()
    assert (sorted(registry.imports), list(registry.exports)) == (["products", "sink"], ["products"])
    with pytest.raises(UnknownResourceError, match='Did you mean "products"'):
        registry.importable("product")


def test_object_that_makes_up_any_attribute_is_no_declaration(declare):
    declare(f"f{uuid.uuid4().hex}", report="from sqlalchemy import func\nfrom shop import products")
    assert load_registry().names == ["products"]


def test_module_name_serves_in_place_of_a_folder(monkeypatch):
    monkeypatch.setenv("HERY_RESOURCES", "shop")
    assert load_registry().importable("products") is products


def test_declarations_that_do_not_load_are_reported_in_a_line(declare, monkeypatch):
    declare("faulty", bad="\nimport nowhere_to_be_found")
    with pytest.raises(DeclarationError, match=r"bad\.py, line 2: ModuleNotFoundError"):
        load_registry()
    declare("twice", a="from shop import *\nagain = Resource(Product, ProductIn, key='sku', lookups=products.lookups)")
    with pytest.raises(DeclarationError, match='Two declarations are named "products"'):
        load_registry()
    monkeypatch.setenv("HERY_RESOURCES", "no/such")
    with pytest.raises(DeclarationError, match="set HERY_RESOURCES"):
        load_registry()
