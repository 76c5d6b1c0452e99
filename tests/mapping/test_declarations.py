import dataclasses
import subprocess
import sys

import pytest
import sqlalchemy as sa
from pydantic import BaseModel, create_model
from shop import Brand, Product, ProductIn, products
from sqlalchemy.dialects.postgresql import CITEXT

from hery_pipelines import DeclarationError, Export, ImportOptions, Lookup, OptionsError, Resource
from hery_pipelines.settings import load_settings


def test_wrong_declaration_lists_every_problem_with_its_remedy():
    class Wrong(BaseModel):
        titel: str
        stock: int

    with pytest.raises(DeclarationError) as raised:
        Resource(Product, Wrong, key="code", lookups={"brand": Lookup(Brand.name)}, name="my products")
    assert [line.partition(".")[0] for line in str(raised.value).splitlines()] == [
        'The declaration of "my products" cannot be used:',
        '- The key "code" is not a field of Wrong',
        '- The lookup "brand" is not a field of Wrong',
        '- The field "titel" is not a column of products',
        '- The column "sku" must have a value, and nothing fills it',
        '- The column "title" must have a value, and nothing fills it',
        "- A name takes letters, digits and _",
    ]
    assert 'Did you mean "title"?' in str(raised.value)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Resource(ProductIn, ProductIn, key="sku"), "SQLAlchemy model or Table"),
        (lambda: Resource(Product, dict, key="sku"), "pydantic model class"),
        (lambda: Resource(Product, ProductIn, key=Product.sku), "given by name"),
        (lambda: Resource(Product, ProductIn, key="sku", lookups={"brand": Lookup("name")}), "must be given a column"),
        (
            lambda: Resource(
                sa.Table("picks", sa.MetaData(), sa.Column("best_id", sa.ForeignKey(Product.id), primary_key=True)),
                create_model("In", best=(str, ...)),
                key="best",
                lookups={"best": Lookup(Product.sku)},
            ),
            "create=False",
        ),
        (lambda: Export("report", "select 1"), "source must be"),
        (lambda: Export("report", sa.select(Product.sku), timezone="Paris"), "not a time zone"),
    ],
)
def test_part_of_the_wrong_kind_is_named(declare, message):
    with pytest.raises(DeclarationError, match=message):
        declare()


def test_resource_is_a_frozen_value_named_after_its_table():
    assert (products.name, products.key) == ("products", ("sku",))
    with pytest.raises(dataclasses.FrozenInstanceError):
        products.name = "other"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dryrun": True}, 'There is no option "dryrun". Did you mean "dry_run"'),
        ({"encoding": "klingon"}, "try utf-8, cp1252 or utf-16"),
        ({"encoding": "hex"}, "not a text encoding"),
        ({"timezone": "../etc"}, "Europe/Paris"),
        ({"delimiter": ";;"}, "one punctuation mark"),
        ({"max_rejected": "-1"}, "a count"),
        ({"batch_size": 0}, "batch_size cannot be used"),
    ],
)
def test_wrong_option_is_explained(options, message):
    with pytest.raises(OptionsError, match=message):
        ImportOptions(**options)


def test_wrong_setting_is_named(monkeypatch):
    monkeypatch.setenv("IMPORT_CONCURRENCY", "many")
    with pytest.raises(OptionsError, match="IMPORT_CONCURRENCY cannot be used"):
        load_settings()


def test_neither_the_package_nor_the_command_line_imports_dagster():
    program = "import sys, hery_pipelines.cli; sys.exit('dagster' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("loose", [sa.Text(collation="nocase"), CITEXT()], ids=["nocase", "citext"])
def test_key_that_ignores_case_must_be_unique_where_there_is_no_primary_key(loose):
    def declare(**arguments):
        table = sa.Table("codes", sa.MetaData(), sa.Column("code", loose, **arguments))
        return Resource(table, create_model("Code", code=(str, ...)), key="code")

    with pytest.raises(DeclarationError, match="changing one row could change another"):
        declare()
    assert declare(unique=True).key == declare(unique=True, index=True).key == declare(primary_key=True).key
