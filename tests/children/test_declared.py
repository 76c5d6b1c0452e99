"""Children under an application's own schemas, models and scopes."""

import orders as model
import pytest
import sqlalchemy as sa
from firm import contents
from orders import HEAD, LineIn, OrderIn, lines, orders
from pydantic import Field, model_validator
from shop import counts, faults, new_base, schema
from sqlalchemy.orm import relationship, validates

from hery_pipelines import Children, DeclarationError, Resource, undo_import
from hery_pipelines.database.check import check_resource


class Limited(OrderIn):
    lines: list[LineIn] = Field(min_length=1)

    @model_validator(mode="after")
    def within_credit(self):
        if sum(each.price for each in self.lines) > 10:
            raise ValueError("The lines come to more than 10")
        return self


class Counted(OrderIn):
    @model_validator(mode="after")
    def count(self):
        self.note = f"{len(self.lines)} lines"
        return self


@pytest.mark.parametrize("orm", [False, True])
def test_schema_judges_the_record_with_its_stored_children(app, orm):
    app.create(model.Order)
    resource = orders(Limited, orm=orm)
    assert faults(app.load(HEAD + "A,Ann,x,4\nA,Ann,y,5\nB,Bo,,\n", resource)) == [(4, None, "invalid")]
    assert "more than 10" in app.load(HEAD + "A,Ann,z,2\n", resource).errors[0].message
    assert counts(app.load(HEAD + "A,Ann,z,2\nA,Ann,x,3\n", resource)) == (1, 1, 0, 0)
    assert counts(app.load("number,buyer\nA,Al\n", resource)) == (0, 1, 0, 0)
    assert app.load(HEAD + "A,Al,z,9\n", orders(Limited, replace=True, orm=orm), max_deleted=2).deleted == 2
    assert lines(app) == "A:z=9"


def test_parents_value_that_follows_its_children_is_kept_true(app):
    app.create(model.Order)
    app.load(HEAD + "A,Ann,x,4\nA,Ann,y,5\n", orders(Counted))
    app.load(HEAD + "A,Ann,z,1\n", orders(Counted))
    assert app.column(model.Order.note) == ["3 lines"]


def baskets(app, with_code=False):
    Model = new_base()

    class Basket(Model):
        __table_args__ = (sa.UniqueConstraint("shop", "code"),)
        shop, code, size = sa.Column(sa.Integer), sa.Column(sa.String(9)), sa.Column(sa.Integer, default=0)
        items = relationship("Item", back_populates="basket")

    class Item(Model):
        shop, name, deleted_at = sa.Column(sa.Integer), sa.Column(sa.String(9)), sa.Column(sa.DateTime)
        basket_id, grams = sa.Column(sa.ForeignKey("baskets.id"), nullable=False), sa.Column(sa.Integer)
        basket = relationship(Basket, back_populates="items")

        @property
        def kilos(self):
            return self.grams // 1000

        @kilos.setter
        def kilos(self, value):
            self.grams = value * 1000

        if with_code:

            @validates("name")
            def check(self, _, name):
                if name == "bad":
                    raise ValueError("Not sold here")
                return name.upper()

    app.create(Basket)
    item = schema(name=str, **{"kilos" if with_code else "grams": int})
    children = {"items": Children(key="name", replace=True)}
    return Resource(Basket, schema(code=str, items=(list[item], [])), key="code", scope="shop", children=children)


def test_children_take_their_parents_scope_and_are_only_marked_as_deleted(app):
    resource = baskets(app)
    for shop in (1, 2):
        app.load("code,name,grams\na,fig,1\na,nut,2\n", resource, scope={"shop": shop})
    before = contents(app, resource.model.metadata)
    outcome = app.load("code,name,grams\na,fig,5\n", resource, scope={"shop": 1})
    marked = app.sql("select shop, name from items where deleted_at is not null")
    assert (marked, app.text(resource, scope={"shop": 1})) == ([(1, "nut")], "code,items.name,items.grams\na,fig,5\n")
    assert app.text(resource, scope={"shop": 2}).count("\n") == 3
    undo_import(resource, outcome.id, app.engine)
    assert contents(app, resource.model.metadata) == before


def test_childs_own_code_runs_and_can_reject_its_record(app):
    resource, scope = baskets(app, with_code=True), {"shop": 1}
    outcome = app.load("code,name,kilos\na,fig,1\nb,nut,2\nb,bad,2\nc,,\n", resource, scope=scope)
    assert (outcome.rejected, app.sql("select name, grams from items")) == (2, [("FIG", 1000)])
    assert counts(app.load("code,name,kilos\na,fig,3\n", resource, scope=scope)) == (0, 1, 0, 0)
    assert app.text(resource, scope=scope) == "code,items.name,items.kilos\na,FIG,3\nc,,\n"


def test_prepare_sees_the_children(app):
    app.create(model.Order)
    resource = orders(prepare=lambda order: {"note": "+".join(each.sku for each in order.lines)})
    app.load(HEAD + "A,Ann,x,4\nA,Ann,y,5\n", resource)
    app.load(HEAD + "A,Ann,z,1\n", resource)
    assert app.column(model.Order.note) == ["x+y+z"]


@pytest.mark.parametrize(
    ("children", "cause"),
    [
        ({"rows": Children(key="sku")}, 'has "rows"'),
        ({"buyer": Children(key="sku")}, "must be a list of a pydantic model"),
        ({"lines": Children(key=())}, "need a key"),
        ({"lines": Children(key="code")}, "In lines: "),
        ({"lines": Children(key="sku"), "buyer": Children(key="sku")}, "one list of children"),
    ],
)
def test_declaration_that_cannot_work_names_its_cause(children, cause):
    with pytest.raises(DeclarationError, match=cause):
        Resource(model.Order, OrderIn, key="number", children=children)


def test_check_looks_at_the_childrens_table(app):
    app.create(model.Order)
    app.sql("alter table order_lines drop column note")
    with app.engine.connect() as connection:
        assert "note" in str(check_resource(connection, orders()))
