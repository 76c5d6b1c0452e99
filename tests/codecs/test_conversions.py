"""Columns and schemas that change a value on its way in or out."""

import enum
import hashlib
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from decorators import Cents, Slug, decorator
from firm import changes, schema, table
from pydantic import AfterValidator, BaseModel, model_validator
from shop import Shop, counts, faults, keyed

from hery_pipelines import DeclarationError, ExportError, Lookup, Resource, undo_import

Hashed = decorator(sa.Text, lambda text: hashlib.sha256(text.encode()).hexdigest())


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(("annotation", "cut"), [(Decimal, "12.349"), (float, "0.29")])
def test_number_that_a_decorator_would_cut_is_rejected(app, annotation, cut):
    resource, column = app.one_column(Cents, annotation)
    assert faults(app.load(f"k,v\na,{cut}\nb,12.5\n", resource)) == [(2, "v", "invalid")]
    assert app.column(column) == [Decimal("12.5")]


def test_column_that_normalises_is_found_by_any_spelling(app):
    firms = table(metadata := sa.MetaData(), "firms", sa.Column("name", Slug))
    people = table(metadata, "people", sa.Column("code", Slug), sa.Column("firm_id", sa.ForeignKey("firms.id")))
    metadata.create_all(app.engine)
    resource = Resource(people, schema(code=str, firm=str), key="code", lookups={"firm": Lookup(firms.c.name)})
    app.load("code,firm\nA 1,Big Corp\n", resource)
    assert counts(app.load("code,firm\nA-1,BIG-CORP\nB,big corp\n", resource)) == (1, 0, 1, 0)
    assert app.column(firms.c.name) == ["big-corp"]


def test_decorator_that_only_masks_on_reading_does_not_get_its_mask_stored(app):
    resource, column = app.one_column(decorator(sa.Text, None, lambda text: "****" + text[-2:]), str)
    app.load("k,v\na,123456\n", resource)
    assert app.sql(f"select v from {column.table.name}") == [("123456",)]


def test_zone_that_a_decorator_adds_on_reading_is_heeded(app):
    paris = ZoneInfo("Europe/Paris")
    resource, column = app.one_column(decorator(sa.DateTime, None, lambda each: each.replace(tzinfo=paris)), datetime)
    outcome = app.load("k,v\na,2020-07-01T10:00:00Z\nb,2020-10-25T01:30:00Z\n", resource)
    assert (app.column(column), faults(outcome)) == ([datetime(2020, 7, 1, 10, tzinfo=UTC)], [(3, "v", "invalid")])


def test_hash_is_neither_exported_nor_shown_and_is_no_key(app):
    resource, _ = app.one_column(Hashed, str)
    app.load("k,v\na,secret\n", resource)
    assert changes(app.load("k,v\na,other\n", resource)) == [(2, "update", "v", "***", "***")]
    assert app.dump(resource, bom=False) == b"k\r\na\r\n"
    with pytest.raises(DeclarationError, match='The key "k" must be a plain column'):
        keyed(sa.Column("v", sa.Text), key=Hashed)


def test_update_that_a_trigger_skips_as_redundant_is_no_error(postgres):
    resource, column = (app := Shop(postgres)).one_column(Hashed, str)
    function = "suppress_redundant_updates_trigger()"
    app.sql(f"create trigger quiet before update on {column.table.name} for each row execute function {function}")
    app.load("k,v\na,one\nb,two\n", resource)
    outcome = app.load("k,v\na,one\nb,three\n", resource)
    assert (outcome.errors, undo_import(resource, outcome.id, postgres).conflicts) == ([], [])


@pytest.mark.parametrize("name", ["csv", "xlsx"])
def test_stored_choice_that_the_enum_has_lost_is_exported_and_can_be_replaced(app, name):
    resource, column = app.one_column(sa.Enum(Colour, native_enum=False, length=9), Colour)
    app.sql(f"insert into {column.table.name} (k, v) values ('a', 'PUCE')")
    assert app.load(app.dump(resource, format=name), resource, format=name).unchanged == 1
    assert changes(app.load("k,v\na,red\n", resource)) == [(2, "update", "v", "PUCE", "red")]
    assert app.column(column) == [Colour.RED]


def test_text_field_over_json_refuses_to_export_a_document(app):
    resource, column = app.one_column(sa.JSON, str)
    app.sql(column.table.insert().values(k="a", v={"size": 1}))
    with pytest.raises(ExportError, match="A stored value of v cannot be exported"):
        app.dump(resource)


def test_field_whose_column_cannot_hold_it_is_refused():
    with pytest.raises(DeclarationError, match='"v" takes datetime values, and its column holds integer values'):
        keyed(sa.Column("v", sa.Integer), annotation=datetime)


class InEuros(BaseModel):
    k: str
    v: int

    @model_validator(mode="after")
    def to_cents(self):
        self.v *= 100
        return self


@pytest.mark.parametrize("model", [InEuros, schema(k=str, v=Annotated[int, AfterValidator(lambda euros: euros * 100)])])
def test_euros_that_equal_the_stored_cents_are_ambiguous(app, model):
    _, column = app.one_column(sa.Integer, int)
    resource = Resource(column.table, model, key="k")
    app.load("k,v\na,1\nb,0\nc,1\n", resource)
    outcome = app.load("k,v\na,100\nb,0\nc,1\n", resource)
    assert (faults(outcome), outcome.unchanged, app.column(column)) == ([(2, "v", "ambiguous_value")], 2, [100, 0, 100])


def test_stored_number_that_a_validator_would_only_round_is_unchanged(app):
    resource, column = app.one_column(sa.Integer, Annotated[int, AfterValidator(lambda number: round(number, -1))])
    app.sql(column.table.insert().values(k="a", v=14))
    assert app.load("k,v\na,14\n", resource).unchanged == 1
