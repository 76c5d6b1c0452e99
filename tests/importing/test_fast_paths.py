"""Each short cut gives the rows, errors and changes of the long way."""

import itertools
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, StringConstraints, create_model, model_validator
from shop import Base, Brand, Product, Shop, counts, keyed, products
from sqlalchemy.dialects import postgresql, sqlite

from hery_pipelines import Lookup, Resource, undo_import
from hery_pipelines.codecs.base import FileLocale
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects import dialect_class
from hery_pipelines.database.dialects.postgresql.dialect import PostgreSQL
from hery_pipelines.errors import DeclarationError
from hery_pipelines.importing.batch import Columns
from hery_pipelines.importing.context import TargetTables
from hery_pipelines.importing.keys import KeySpelling
from hery_pipelines.importing.options import resolve_options
from hery_pipelines.importing.resolve.diff import RowDiffer
from hery_pipelines.importing.validate.converter import CellConverter
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.options import ImportOptions
from hery_pipelines.resource import ImportContext, mapping_of

CELLS = {
    "sku": st.sampled_from(["A", "B", "C", "D", "\\N", "é\\", "NULL", ""]),
    "title": st.sampled_from(["Lamp", "Lamp", "x", "a\tb\nc", "\\.\\.", "😀😀😀"]),
    "barcode": st.sampled_from(["", "", "1", "2"]),
    "brand": st.sampled_from(["", "Acme", "ACME", "Bolt\\"]),
    "launched": st.sampled_from(["", "0001-01-01", "2020-03-25"]),
    "price": st.sampled_from(["", "-0.00", "1e2", "100.00", "9999999.99"]),
    "stock": st.sampled_from(["", "", "-1", "0", "2147483647"]),
    "listed": st.sampled_from(["", "yes", "no"]),
    "blurb": st.sampled_from(["", "", "Fine", "a\x1fb", "a\x1eb", "{NULL}"]),
}
EDITS = [{"blurb": ""}, {"blurb": "Fine "}, {"blurb": "\x1f"}, {"blurb": "\x1e"}, {"title": "Lamp "}, {"stock": None}]
"""What the application may have stored, though no import would."""


@st.composite
def histories(draw):
    """Files of which each is the one before, with a few cells changed."""
    files = [draw(st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=7))]
    for _ in range(draw(st.integers(1, 2))):
        names = st.lists(st.sampled_from(list(CELLS)), max_size=2)
        files.append([row | {name: draw(CELLS[name]) for name in draw(names)} for row in files[-1]])
    return files


@settings(max_examples=30)
@given(files=histories(), edit=st.sampled_from(EDITS), batch_size=st.sampled_from([1, 2, 50]))
def test_fast_paths_and_the_portable_one_give_the_same_rows_errors_and_undo(postgres, files, edit, batch_size):
    def run(fast):
        Base.metadata.drop_all(postgres)
        Base.metadata.create_all(postgres)
        shop, results = Shop(postgres), []
        shop.sql(sa.insert(Brand).values(name="Acme"))
        with pytest.MonkeyPatch.context() as patch:
            if not fast:
                patch.setattr(PostgreSQL, "has_copy", False)
                patch.setattr(RowDiffer, "_can_reuse_validation", lambda *_: False)
                patch.setattr(RowValidator, "_as_packed", lambda *_: None)
            for rows in files:
                shop.sql(sa.update(Product).where(Product.sku < "C").values(edit))
                lines = [CELLS, *(row.values() for row in rows)]
                text = "".join(",".join(f'"{cell}"' for cell in line) + "\n" for line in lines)
                outcome = shop.load(text, batch_size=batch_size)
                results.append((counts(outcome), outcome.errors, outcome.changes, outcome.related_created, shop.dump()))
            return results, undo_import(products, outcome.id, postgres).model_dump(exclude={"id"}), shop.dump()

    assert run(fast=True) == run(fast=False)


@pytest.mark.parametrize("batch_size", [1, 50])
def test_rows_are_found_by_a_key_of_several_types_with_a_lookup_and_a_scope(engine, batch_size):
    metadata = sa.MetaData()
    identity = lambda: sa.Column("id", sa.Integer, primary_key=True)  # noqa: E731
    rooms = sa.Table("rooms", metadata, identity(), sa.Column("name", sa.Text))
    key = [
        sa.Column("tenant", sa.Integer, nullable=False),
        sa.Column("room_id", sa.ForeignKey(rooms.c.id), nullable=False),
        sa.Column("day", sa.Date, nullable=False),
        sa.Column("slot", sa.CHAR(3), nullable=False),
    ]
    table = sa.Table("uses", metadata, identity(), *key, sa.Column("guests", sa.Integer), sa.UniqueConstraint(*key))
    metadata.create_all(engine)
    schema = create_model("Use", room=(str, ...), day=(date, ...), slot=(str, ...), guests=(int, ...))
    lookups = {"room": Lookup(rooms.c.name)}
    resource = Resource(table, schema, key=("room", "day", "slot"), lookups=lookups, scope="tenant")

    def load(tenant, *guests):
        keys = itertools.product(["Hall", "Loft"], ["2020-03-25", "2020-03-26"], ["am"])
        text = "room,day,slot,guests\n" + "".join(f"{','.join(k)},{n}\n" for k, n in zip(keys, guests, strict=False))
        return counts(Shop(engine).load(text, resource, scope={"tenant": tenant}, batch_size=batch_size))

    assert [load(1, 1, 2, 3), load(2, 1, 2, 3), load(1, 1, 9, 3, 4)] == [(3, 0, 0, 0), (3, 0, 0, 0), (1, 1, 2, 0)]
    assert Shop(engine).column(table.c.guests) == [1, 9, 3, 1, 2, 3, 4]


NUMBERS = ["0", "7", "-0", "007", "-12", "1.50", "1.234", "1,5", "0.0000001", "1e2", "99999", "9" * 15 + ".5"]
FIELDS = st.one_of(
    st.tuples(
        st.sampled_from(annotations), st.sampled_from(columns), st.lists(st.sampled_from([*cells, ""]), max_size=3)
    )
    for annotations, columns, cells in [
        (
            [str, Annotated[str, StringConstraints(to_lower=True)], Annotated[str, Field(min_length=2)]],
            [sa.Text(), sa.String(2), sa.Enum("a", "abc"), sa.Integer()],
            ["a", "Ab", "abc", "😀😀", "007"],
        ),
        ([int, Annotated[int, Field(gt=0)]], [sa.SmallInteger(), sa.Numeric(4, 1), sa.Float(), sa.Text()], NUMBERS),
        (
            [
                Decimal,
                Annotated[Decimal, Field(decimal_places=1)],
                Annotated[Decimal, AfterValidator(Decimal.normalize)],
            ],
            [sa.Numeric(), sa.Numeric(4, 1), sa.Numeric(9, 2, asdecimal=False), sa.Integer()],
            NUMBERS,
        ),
        (
            [date, Annotated[date, Field(gt=date(2000, 1, 1))]],
            [sa.Date(), sa.DateTime(), sa.Text()],
            ["2020-03-25", "0001-01-01", "2020-02-30", "20200325", "2020-W13-3", "25/03/2020"],
        ),
    ]
)


class RowWise(BaseModel):
    @model_validator(mode="after")
    def has_no_seven(self):
        assert self.v != 7
        return self


@pytest.mark.parametrize("base", [BaseModel, RowWise])
def test_column_that_is_kept_as_written_is_judged_as_it_would_be_value_by_value(base):
    kept = []

    @settings(max_examples=800)
    @given(
        field=FIELDS,
        gaps=st.tuples(st.booleans(), st.booleans()),
        mark=st.sampled_from([FileLocale(), FileLocale(marks={"v": ","}), FileLocale(marks={"v": ","}, stated={"v"})]),
        dialect=st.sampled_from([postgresql.dialect(), sqlite.dialect()]),
    )
    def compare(field, gaps, mark, dialect):
        (annotation, column_type, cells), (optional, nullable) = field, gaps
        _, table = keyed(sa.Column("v", column_type, nullable=nullable))
        schema = create_model("Row", __base__=base, v=(annotation | None if optional else annotation, ...))
        try:
            resource = Resource(table, schema, key=None)
        except DeclarationError:
            return
        tables = TargetTables(resource, mapping_of(resource), {table: ReflectedTable({})}, {}, KeySpelling({}))
        options, rules = resolve_options(resource, ImportOptions()), dialect_class(dialect.name)(dialect).rules
        validator = RowValidator(CellConverter(tables, options, mark, None, rules), ImportContext("", {}, None, False))
        (columns := Columns({"v": cells})).pack_texts()
        (values, faults), result = (
            validator.validate_new(columns, len(cells)),
            validator.validate({"v": cells}, len(cells)),
        )
        assert (repr(list(values["v"])), faults) == (repr(result.values["v"]), result.faults)
        kept.append(not isinstance(values.packed("v"), list))

    compare()
    assert 40 < sum(kept) < len(kept)


def test_change_to_a_bare_row_is_seen_though_a_blank_input_kept_the_schema_from_judging_it(engine):
    class Account(BaseModel):
        k: str
        v: str | None = None
        password: str

        @model_validator(mode="after")
        def differs(self):
            assert self.password != self.k
            return self

    _, table = keyed(sa.Column("v", sa.Text), sa.Column("digest", sa.Text))
    table.create(engine)
    (shop := Shop(engine)).sql("insert into t (k) values ('a')")
    resource = Resource(table, Account, key="k", prepare=lambda row: {"digest": row.password[::-1]})
    outcome = shop.load("k,v,password\na,new,\n", resource)
    assert (counts(outcome), [each.code for each in outcome.errors]) == ((0, 0, 0, 1), ["required"])
