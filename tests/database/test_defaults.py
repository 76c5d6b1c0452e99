"""Columns that the model or the database fills."""

import itertools

import pytest
import sqlalchemy as sa
from pydantic import create_model
from shop import Shop

from hery_pipelines import Resource


def test_every_kind_of_default_acts_as_in_the_application(engine):
    numbers = itertools.count(1)
    table = sa.Table(
        "odd % name",
        sa.MetaData(),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("order", sa.Text, unique=True),
        sa.Column("plain", sa.Text, default="x", nullable=False),
        sa.Column("counted", sa.Integer, default=lambda: next(numbers)),
        sa.Column("served", sa.Text, server_default="s", nullable=False),
        sa.Column("stamped", sa.DateTime, default=sa.func.now()),
    )
    contextual = table.to_metadata(sa.MetaData(), name="contextual")
    contextual.append_column(
        sa.Column("twice", sa.Text, default=lambda context: context.get_current_parameters()["order"] * 2)
    )
    contextual.append_column(sa.Column("sum", sa.Integer, default=sa.literal_column("1 + 2")))
    schema = create_model("Row", order=(str, ...), plain=(str | None, None), served=(str | None, None))
    for each in (table, contextual):
        each.create(engine)
        (shop := Shop(engine)).load("order,plain,served\na,,\nb,y,t\n", Resource(each, schema, key="order", name="odd"))
        query = sa.select(each.c.plain, each.c.served, each.c.stamped.is_not(None)).order_by(each.c.order)
        assert shop.sql(query) == [("x", "s", True), ("y", "t", True)]
    assert sorted(shop.column(table.c.counted)) == [1, 2]
    assert sorted(shop.sql(sa.select(contextual.c.twice, contextual.c.sum))) == [("aa", 3), ("bb", 3)]


@pytest.mark.parametrize("default", [None, sa.func.lower("A")], ids=["copy", "insert"])
def test_given_id_overrides_one_that_is_always_generated(postgres, default):
    identity = sa.Column("id", sa.Integer, sa.Identity(always=True), primary_key=True)
    (table := sa.Table("things", sa.MetaData(), identity, sa.Column("x", sa.Text, default=default))).create(postgres)
    (shop := Shop(postgres)).load("id\n5\n", Resource(table, create_model("Row", id=(int, ...)), key="id"))
    shop.sql(table.insert())
    assert shop.column(identity) == [5, 6]
