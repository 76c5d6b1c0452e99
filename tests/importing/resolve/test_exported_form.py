"""A cell that is spelled as the stored value's export, and that an option or the file's evidence reads otherwise."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
import sqlalchemy as sa
from firm import schema
from shop import Shop, counts, faults, keyed

from hery_pipelines import ImportOptions, Resource

ONE_AND_A_QUARTER = Decimal("1.25")


@pytest.fixture
def shop(engine):
    return Shop(engine)


@pytest.fixture
def weights(shop):
    resource, column = shop.one_column(sa.Numeric(10, 3), Decimal | None)
    shop.load("k,v\na,1.250\n", resource)
    return resource, column


def with_defaults(resource, **options):
    return Resource(resource.model, resource.schema, key="k", options=ImportOptions(**options))


def test_importing_again_with_decimal_mark_corrects_a_misread_number(shop, weights):
    resource, column = weights
    assert counts(shop.load("k,v\na,1.250\nb,1.250\n", resource, decimal_mark=",")) == (1, 1, 0, 0)
    assert shop.column(column) == [1250, 1250]


def test_inferred_comma_asks_before_it_multiplies_a_stored_number(shop, weights):
    resource, column = weights
    outcome = shop.load('k,v\na,1.250\nb,"2,5"\n', resource)
    assert (faults(outcome), shop.column(column)) == ([(2, "v", "ambiguous_value")], [ONE_AND_A_QUARTER, 2.5])

    unmended = Path(outcome.rejected_file)
    assert faults(shop.load(unmended, resource, amends=outcome.id)) == [(2, "v", "ambiguous_value")]
    assert counts(shop.load(unmended, resource, amends=outcome.id, decimal_mark=",")) == (0, 1, 0, 0)
    assert shop.column(column) == [1250, 2.5]


def test_export_changes_nothing_under_the_resources_own_decimal_mark(shop, weights):
    resource = with_defaults(weights[0], decimal_mark=",")
    assert counts(shop.load(shop.dump(resource), resource)) == (0, 0, 1, 0)


@pytest.mark.parametrize("edit", ["0.500", '"0,75"\r\nc,0.250'], ids=["untouched", "edited"])
def test_export_that_proves_its_point_is_not_multiplied_under_a_given_comma(shop, weights, edit):
    resource, column = weights
    shop.load("k,v\nb,0.5\nc,0.25\n" if "c," in edit else "k,v\nb,0.5\n", resource)
    outcome = shop.load(f"k,v\na,1.250\nb,{edit}\n", resource, decimal_mark=",")
    assert (faults(outcome), shop.column(column)[0]) == ([(2, "v", "ambiguous_value")], ONE_AND_A_QUARTER)
    assert outcome.errors[0].message.endswith("Write it as 1,25 or 1250.")


def test_file_that_proves_the_resources_own_comma_is_not_taken_for_an_export(shop, weights):
    resource = with_defaults(weights[0], decimal_mark=",")
    assert faults(shop.load('k,v\na,1.250\nb,"2,5"\n', resource)) == [(2, "v", "ambiguous_value")]


def test_number_that_was_unchanged_in_a_rejected_row_is_unchanged_once_that_is_mended(shop):
    _, table = keyed(sa.Column("v", sa.Numeric(10, 3)), sa.Column("n", sa.Integer))
    table.create(shop.engine)
    resource = Resource(table, schema(k=str, v=Decimal, n=int), key="k", options=ImportOptions(decimal_mark=","))
    shop.load('k,v,n\na,"1,25",3\n', resource)
    spoilt = shop.load("k,v,n\na,1.250,x\n", resource)
    mended = Path(spoilt.rejected_file).read_bytes().replace(b",x,", b",4,")
    assert counts(shop.load(mended, resource, amends=spoilt.id)) == (0, 1, 0, 0)
    assert shop.sql(sa.select(table.c.v, table.c.n)) == [(ONE_AND_A_QUARTER, 4)]


def test_importing_again_with_null_values_clears_the_text_unless_they_are_the_resources_own(shop):
    resource, column = shop.one_column(sa.Text, str | None)
    shop.load(file := "k,v\na,#N/A\n", resource)
    assert counts(shop.load(file, with_defaults(resource, null_values=["#N/A"]))) == (0, 0, 1, 0)
    assert counts(shop.load(file, resource, null_values=["#N/A"])) == (0, 1, 0, 0)
    assert shop.column(column) == [None]


def test_number_that_was_rejected_for_another_reason_does_not_make_the_corrected_file_ambiguous(app):
    resource, _ = app.one_column(sa.Numeric(9, 3), Annotated[Decimal, pydantic.Field(lt=5)])
    rejected = Path(app.load("k,v\na,7.250\nb,8.250\n", resource).rejected_file).read_text("utf-8")
    outcome = app.load(rejected.replace("a,7.250", "a,1.250"), resource)
    assert (outcome.created, [each.code for each in outcome.errors]) == (1, ["invalid"])
