"""SQLModel classes as models and as schemas."""

import uuid

import pytest
import sqlalchemy as sa
import sqlmodel
from pydantic import model_validator
from shop import counts, faults

from hery_pipelines import Resource


@pytest.mark.parametrize("orm", [None, True])
@pytest.mark.parametrize("table_as_schema", [False, True])
def test_sqlmodel_classes_are_validated_and_keep_their_defaults(app, table_as_schema, orm):
    class Own(sqlmodel.SQLModel, registry=sa.orm.registry()):
        pass

    class ItemCreate(Own):
        title: str = sqlmodel.Field(max_length=20, unique=True)
        stock: int = sqlmodel.Field(ge=0)

        @model_validator(mode="after")
        def has_a_real_title(self):
            assert self.title != "none"
            return self

    class Item(ItemCreate, table=True):
        id: uuid.UUID = sqlmodel.Field(default_factory=uuid.uuid4, primary_key=True)
        shelf: str = sqlmodel.Field(default="A", sa_column=sa.Column(sa.Text, nullable=False))

    items = Resource(app.create(Item), Item if table_as_schema else ItemCreate, key="title", orm=orm)
    outcome = app.load("title,stock\nMilk,3\nTea,-5\nnone,1\n", items)
    assert faults(outcome) == [(3, "stock", "invalid"), (4, None, "invalid")]
    assert counts(app.load("title,stock\nMilk,4\n", items)) == (0, 1, 0, 0)
    assert app.sql("select title, stock, shelf from item") == [("Milk", 4, "A")]
