"""What becomes of each row: created, changed, left or rejected."""

import csv
import io
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, create_model, model_validator
from shop import Brand, Product, ProductIn, catalogue, counts, faults, products

from hery_pipelines import (
    DeclarationError,
    HeryError,
    Lookup,
    OptionsError,
    Resource,
    UnknownImportError,
    get_import,
    import_file,
)
from hery_pipelines.importing.validate import duplicates
from hery_pipelines.remedies import Remedy


def test_good_rows_land_and_each_bad_row_counts_once(shop):
    outcome = shop.load(
        "sku,title,brand,launched,price\n007,Lamp,Acme,2020-03-25,9.5\n008,x,Other,soon,1\n,Desk,Acme,,\n"
    )
    assert (outcome.status, counts(outcome), outcome.error_count) == ("completed", (1, 0, 0, 2), 3)
    assert faults(outcome) == [(3, "title", "invalid"), (3, "launched", "invalid"), (4, "sku", "required")]
    assert str(outcome.errors[0]) == 'Row 3, title: "x" is too short. Use at least 3 characters.'
    assert shop.sql(sa.select(Product.sku, Product.launched, Product.price, Product.listed)) == [
        ("007", date(2020, 3, 25), Decimal("9.50"), True)
    ]
    assert (shop.column(Brand.name), outcome.related_created) == (["Acme"], {"brand": 1})
    assert get_import(outcome.id, shop.engine) == outcome


def test_second_import_writes_only_what_differs(shop):
    shop.load("sku,title,price\nA,Lamp,1.5\nB,Desk,2\n")
    outcome = shop.load("sku,title,price\nA,Lamp,1.50\nB,Desk,3\nC,Sofa,\n")
    assert counts(outcome) == (1, 1, 1, 0)
    assert [(each.sheet_row, each.column, each.old, each.new) for each in outcome.changes] == [
        (3, "price", "2.00", "3")
    ]
    assert [stamp is not None for stamp in shop.column(Product.changed_at)] == [False, True, False]
    assert len(set(shop.column(Product.token))) == 3


def test_empty_cell_clears_unless_the_field_takes_no_null_and_an_absent_column_is_left(shop):
    shop.load("sku,title,stock,listed,blurb\nA,Lamp,3,no,bright\n")
    shop.load("sku,title,listed,blurb\nA,Lamp,,\nB,Desk,,\n")
    assert shop.sql("select stock, listed, blurb from products order by sku") == [(3, False, None), (None, True, None)]
    assert faults(shop.load("sku,title\nA,\n")) == [(2, "title", "required")]


@pytest.mark.parametrize("batch_size", [1, 2, 100])
@pytest.mark.parametrize(
    ("on_duplicate", "kept", "rejected"), [("keep_first", "First", [4, 5]), ("keep_last", "Third", [2, 4])]
)
def test_one_row_of_a_repeated_key_counts(shop, batch_size, on_duplicate, kept, rejected):
    outcome = shop.load(
        "sku,title\nA,First\nB,Other\n A,Second\nA,Third\n", batch_size=batch_size, on_duplicate=on_duplicate
    )
    assert faults(outcome) == [(row, "sku", "duplicate_key") for row in rejected]
    assert shop.sql("select title from products where sku = 'A'") == [(kept,)]


def test_repeats_are_found_across_the_parts_that_hashes_are_spilled_in(shop, monkeypatch):
    monkeypatch.setattr(duplicates, "HASHES_IN_MEMORY", 20)
    again = "".join(f"p{n:05},Again,\n" for n in range(0, 300, 7))
    assert counts(shop.load(catalogue(300) + again, batch_size=64)) == (300, 0, 0, 43)


def test_keys_whose_hashes_are_equal_are_still_told_apart(shop):
    assert hash(-1) == hash(-2)
    _, column = shop.one_column(sa.Integer, int, unique=True)
    assert shop.load("v\n-1\n-2\n", Resource(column.table, create_model("Row", v=(int, ...)), key="v")).created == 2


def test_key_is_the_schemas_form_of_it_but_a_stored_key_is_also_found_as_it_is_spelled(shop):
    class Upper(ProductIn):
        sku: Annotated[str, AfterValidator(str.upper)]

    resource = Resource(Product, Upper, key="sku", lookups=products.lookups)
    shop.sql(sa.insert(Product).values([{"sku": "old", "title": "Lamp"}, {"sku": " pad ", "title": "Desk"}]))
    assert counts(shop.load(shop.dump(resource), resource)) == (0, 0, 2, 0)
    outcome = shop.load("sku,title\nold,Lantern\nnew,Sofa\nNEW,Couch\n", resource)
    assert counts(outcome) == (1, 1, 0, 1)
    assert shop.sql("select sku, title from products order by id") == [
        ("old", "Lantern"),
        (" pad ", "Desk"),
        ("NEW", "Sofa"),
    ]


def test_rule_across_fields_judges_the_stored_row_with_the_files_cells_over_it(shop):
    class Priced(BaseModel):
        sku: str
        title: str
        price: Decimal | None = None
        stock: int | None = None

        @model_validator(mode="after")
        def stock_needs_a_price(self):
            if self.stock and self.price is None:
                raise ValueError("stock needs a price")
            return self

    resource = Resource(Product, Priced, key="sku")
    shop.load("sku,title,price\nA,Lamp,5\nB,Desk,\n", resource)
    outcome = shop.load("sku,title,stock\nA,Lamp,1\nB,Desk,1\nC,Sofa,1\n", resource)
    assert [str(error) for error in outcome.errors] == [
        f"Row {row}: This row is not accepted: stock needs a price." for row in (3, 4)
    ]
    assert shop.column(Product.stock) == [1, None]
    assert faults(shop.load("sku,title,price\nA,Lamp,\n", resource)) == [(2, None, "invalid")]


def test_resource_without_a_key_appends(shop):
    resource = Resource(Brand, create_model("BrandIn", name=(str, ...)), key=None)
    assert [shop.load("name\nAcme\nAcme\n", resource).created for _ in range(2)] == [2, 2]


def test_key_without_a_unique_index_warns_and_two_stored_rows_are_not_chosen_between(shop):
    shop.sql("insert into brands (name) values ('Acme'), ('Acme')")
    outcome = shop.load("name\nAcme\nBolt\n", Resource(Brand, create_model("BrandIn", name=(str, ...)), key="name"))
    assert (faults(outcome), outcome.created) == ([(2, "name", "ambiguous_match")], 1)
    assert "no unique index" in outcome.warnings[0]


def test_exact_name_wins_and_a_loose_one_must_fit_one_record(shop):
    shop.sql("insert into brands (name) values ('ACME'), ('Acme'), ('Crème Co')")
    outcome = shop.load("sku,title,brand\nA,Lamp,Acme\nB,Desk,acme\nC,Sofa,CRE\u0300ME\u00a0 co\n")
    assert faults(outcome) == [(3, "brand", "ambiguous_match")]
    assert shop.column(Product.brand_id) == [2, 3]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_missing_record_is_created_once_as_the_first_row_that_lands_spells_it(shop, batch_size):
    text = "sku,title,brand,stock\nA,x,NEW,1\nB,Desk,nEW,-1\nC,Sofa,New,1\nD,Lamp,new,1\nE,Bed,Lost,-1\n"
    outcome = shop.load(text, batch_size=batch_size)
    assert (shop.column(Brand.name), outcome.related_created, outcome.created) == (["New"], {"brand": 1}, 2)


def test_unknown_name_is_rejected_where_nothing_may_be_created(shop):
    resource = Resource(Product, ProductIn, key="sku", lookups={"brand": Lookup(Brand.name, create=False)})
    (error,) = shop.load("sku,title,brand\nA,Lamp,Acme\n", resource).errors
    assert (error.code, error.message) == (
        "not_found",
        '"Acme" is not in brands. Check the spelling, or add it there first. ' + Remedy.MAP_VALUE,
    )


def test_failed_lookup_rejects_the_row_and_creates_nothing(shop):
    def spoil(_connection, _cursor, statement, parameters, *_):
        return statement.replace("brands.name", "brands.gone"), parameters

    sa.event.listen(shop.engine, "before_cursor_execute", spoil, retval=True)
    outcome = shop.load("sku,title,brand\nA,Lamp,Acme\nB,Desk,\n")
    assert faults(outcome) == [(2, "brand", "lookup_failed")]
    assert (shop.sql("select * from brands"), shop.column(Product.sku)) == ([], ["B"])


def test_names_are_looked_up_once_however_many_batches_use_them(shop):
    shop.load(catalogue(5))
    statements = []
    sa.event.listen(shop.engine, "before_cursor_execute", lambda *arguments: statements.append(arguments[2]))
    shop.load(catalogue(500), batch_size=20)
    assert sum("FROM brands" in statement for statement in statements) == 1


def test_dry_run_gives_the_real_runs_counts_and_uses_up_no_id(shop):
    text = catalogue(20) + "z,x,Unused\n"
    dry = shop.load(text, dry_run=True, batch_size=3)
    assert (shop.column(Product.id), shop.column(Brand.id)) == ([], [])
    real = shop.load(text, batch_size=3)
    assert (counts(dry), dry.related_created, dry.errors) == (counts(real), real.related_created, real.errors)
    assert (shop.column(Product.id)[0], shop.column(Brand.id)[0], "cannot foresee" in dry.warnings[-1]) == (1, 1, True)


def test_outcome_lists_a_thousand_errors_and_its_file_all_of_them_as_text(shop):
    outcome = shop.load("sku,title\n" + "".join(f"p{n},=1\n" for n in range(1200)), batch_size=500)
    lines = list(csv.DictReader(io.StringIO(Path(outcome.errors_file).read_text("utf-8-sig"))))
    assert (outcome.error_count, len(outcome.errors)) == (1200, 1000)
    assert [(line["sheet_row"], line["value"]) for line in lines] == [(str(n), "'=1") for n in range(2, 1202)]


def test_progress_goes_through_the_stages_and_the_ledger_shows_it(shop):
    seen = []

    def watch(progress):
        seen.append((progress.stage, progress.done, progress.total))
        meanwhile = get_import(progress.import_id, shop.engine)
        assert (meanwhile.status, meanwhile.progress.stage) == ("running", progress.stage)

    shop.load(catalogue(5), on_progress=watch, batch_size=2)
    assert list(dict.fromkeys(stage for stage, _, _ in seen)) == ["parse", "validate", "resolve", "write", "report"]
    assert [step[1:] for step in seen if step[0] == "write"] == [(0, 5), (2, 5), (4, 5), (5, 5)]


def test_only_the_upload_and_the_reports_stay_on_disk(shop):
    outcome = shop.load("sku,title\nA,x\n")
    assert {path.name for path in Path(outcome.errors_file).parent.iterdir()} - {"lock"} == {
        "upload",
        "errors.csv",
        "rejected.csv",
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.csv", "There is no file"),
        (".", "is a folder"),
        (io.StringIO("sku"), "binary stream"),
        (b"sku", "binary stream"),
    ],
)
def test_source_that_is_no_file_raises_before_anything_is_written(engine, source, message):
    with pytest.raises(OptionsError, match=message):
        import_file(products, source, engine)
    assert (sa.inspect(engine).get_table_names(), Path(".hery").exists()) == ([], False)


def test_missing_table_is_named_with_the_remedy(engine):
    with pytest.raises(DeclarationError, match=r'no table "products".*hery check --create-tables'):
        import_file(products, io.BytesIO(b"sku,title\n"), engine)


def test_unknown_import_and_newer_ledger_are_refused_clearly(shop):
    with pytest.raises(UnknownImportError, match="hery runs"):
        get_import("../nothing", shop.engine)
    shop.sql("update hery_version set version = 99")
    with pytest.raises(HeryError, match="Upgrade hery-pipelines"):
        shop.load("sku,title\n")
