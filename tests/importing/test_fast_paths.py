"""Each short cut gives the rows, errors and changes of the long way."""

import itertools
from datetime import date

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import create_model
from shop import Base, Brand, Product, Shop, counts, products

from hery_pipelines import Lookup, Resource, undo_import
from hery_pipelines.database import connection
from hery_pipelines.importing.compare import Comparer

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
                patch.setattr(connection, "COPY_DRIVER", None)
                patch.setattr(Comparer, "_verdict_stands", lambda *_: False)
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
