"""A value that a file leaves alone changes if it follows from the row's other changes, and only then."""

import time
import uuid
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
import sqlalchemy as sa
from firm import changes, table
from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator
from shop import counts
from sqlalchemy.dialects import mysql

from hery_pipelines import Lookup, Resource

metadata = sa.MetaData()
sizes = table(metadata, "sizes", sa.Column("name", sa.Text))
orders = table(
    metadata,
    "orders",
    sa.Column("code", sa.Text, unique=True),
    sa.Column("qty", sa.Integer),
    sa.Column("price", sa.Integer),
    sa.Column("total", sa.Integer),
    sa.Column("text", sa.Text),
    sa.Column("prefs", sa.JSON),
    sa.Column("closed", sa.Date),
    sa.Column("seen", sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")),
    sa.Column("size_id", sa.ForeignKey("sizes.id")),
)
Cents = Annotated[Decimal, AfterValidator(lambda euros: euros * 100)]


@pytest.fixture
def app(app):
    metadata.create_all(app.engine)
    return app


class Order(BaseModel):
    code: str
    qty: int = Field(ge=0)

    def rule(self):
        pass

    @model_validator(mode="after")
    def follows_the_rule(self):
        self.rule()
        return self


def reorder(app, schema, qty=2, declared=None, **stored):
    """Changes a stored order's quantity to 3. With a `qty` of -1, the schema refuses the order as it is stored."""
    app.sql(orders.insert().values(code="a", qty=qty, **stored))
    return app.load("code,qty\na,3\n", Resource(orders, schema, key="code", **(declared or {})), mode="update")


def salted(text):
    return text and f"{uuid.uuid4()}:{text}"


class Prefs(BaseModel):
    theme: str = "light"


@pytest.mark.parametrize("qty", [2, -1])
def test_what_the_schema_only_tidies_stays_as_it_is_stored(app, qty):
    class Row(Order, str_strip_whitespace=True):
        text: str | None = None
        prefs: Prefs | None = None

    outcome = reorder(app, Row, qty, text="  code\n", prefs={"theme": "dark", "unknown": 1})
    assert changes(outcome) == [(2, "update", "qty", str(qty), "3")]
    assert (app.column(orders.c.text), app.column(orders.c.prefs)) == (["  code\n"], [{"theme": "dark", "unknown": 1}])


@pytest.mark.parametrize("qty", [2, -1])
@pytest.mark.parametrize("digest", [salted, lambda text: f"#{text}"], ids=["salted", "plain"])
def test_hash_that_a_fields_validator_made_is_not_hashed_again(app, digest, qty):
    class Row(Order):
        text: Annotated[str, AfterValidator(digest)]

    assert counts(reorder(app, Row, qty, text="hash")) == (0, 1, 0, 0)
    assert app.column(orders.c.text) == ["hash"]


@pytest.mark.parametrize(
    "digest, qty, rejected", [(lambda text: f"#{text}", 2, 0), (lambda text: f"#{text}", -1, 1), (salted, 2, 1)]
)
def test_hash_that_the_rows_validator_made_stays_or_else_the_row_is_rejected(app, digest, qty, rejected):
    class Row(Order):
        text: str

        def rule(self):
            self.text = digest(self.text)

    outcome = reorder(app, Row, qty, text="hash")
    assert ["belongs in prepare" in error.message for error in outcome.errors] == [True] * rejected
    assert app.sql("select qty, text from orders") == [(qty if rejected else 3, "hash")]


class Totalled(Order):
    total: Annotated[int, AfterValidator(abs)] = 0

    def rule(self):
        self.total = self.qty * 10


class TotalledByItsField(BaseModel):
    code: str
    qty: int = Field(ge=0)
    total: int = Field(0, validate_default=True)

    @field_validator("total")
    @classmethod
    def follows_the_quantity(cls, _, info):
        return info.data.get("qty", 0) * 10


@pytest.mark.parametrize("schema", [Totalled, TotalledByItsField])
@pytest.mark.parametrize("qty, total", [(2, 20), (2, 999), (2, None), (-1, 0)])
def test_total_follows_the_quantity(app, schema, qty, total):
    assert counts(reorder(app, schema, qty, total=total)) == (0, 1, 0, 0)
    assert app.column(orders.c.total) == [30]


def test_total_that_its_column_cannot_hold_rejects_the_row(app):
    class Row(Totalled):
        def rule(self):
            self.total = self.qty * 10**9

    (error,) = reorder(app, Row, total=2 * 10**9).errors
    assert error.message.startswith("The total made for this row is outside what this column holds")
    assert app.sql("select qty, total from orders") == [(2, 2 * 10**9)]


def test_validator_clears_a_value_stamps_a_time_and_picks_a_parent(app):
    class Row(Order):
        closed: date | None = None
        seen: datetime | None = None
        size: str | None = None

        def rule(self):
            self.seen = datetime.now()
            if self.qty > 2:
                self.closed, self.size = None, "Large"

    lookups = {"lookups": {"size": Lookup(sizes.c.name)}}
    reorder(app, Row, declared=lookups, closed=date(2020, 3, 25), seen=datetime(2020, 1, 1))
    assert app.sql("select closed, name from orders join sizes on sizes.id = size_id") == [(None, "Large")]
    assert app.column(orders.c.seen)[0].year > 2020


def test_default_does_not_fill_a_stored_null(app):
    class Row(Order):
        text: str = Field(default_factory=lambda: str(uuid.uuid4()))
        total: int = 5

    assert changes(reorder(app, Row)) == [(2, "update", "qty", "2", "3")]


def test_prepare_sees_stored_cents_and_not_a_hundred_times_as_many(app):
    class Row(BaseModel):
        code: str
        qty: int
        price: Cents

    reorder(app, Row, declared={"prepare": lambda row: {"total": row.qty * row.price}}, price=1250, total=2500)
    assert app.sql("select price, total from orders") == [(1250, 3750)]


def test_prepare_sees_a_stored_document_in_the_schemas_types(app):
    class Row(BaseModel):
        code: str
        qty: int
        prefs: dict[str, Decimal]

    lowest = {"prepare": lambda row: {"text": str(min(row.prefs.values()))}}
    reorder(app, Row, declared=lowest, prefs={"a": "9.50", "b": "12.00"})
    assert app.column(orders.c.text) == ["9.50"]


@pytest.mark.parametrize("qty", [2, 0])
def test_total_of_cents_that_were_converted_twice_is_never_stored(app, qty):
    class Row(Order):
        price: Cents
        total: Decimal = Decimal(0)

        def rule(self):
            self.total = self.qty * self.price

    assert counts(reorder(app, Row, qty, price=1250, total=qty * 1250)) == (0, 0, 0, 1)
    assert counts(app.load("code,qty,price\na,3,12.50\n", Resource(orders, Row, key="code"))) == (0, 1, 0, 0)
    assert app.sql("select price, total from orders") == [(1250, 3750)]


def test_alias_that_is_another_fields_name_fills_only_its_own_field(app):
    class Row(Order):
        price: int | None = Field(None, alias="unitPrice")
        total: int = Field(alias="price")

    app.load("code,qty,total\na,1,7\n", Resource(orders, Row, key="code"))
    assert app.sql("select price, total from orders") == [(None, 7)]


def test_stale_values_and_coarse_stamps_are_written_with_a_change_and_only_then(app):
    class Row(Order):
        text: str | None = None
        closed: date | None = None
        seen: datetime | None = None
        total: int = 0

        def rule(self):
            self.text, self.closed = "some" if self.qty else "none", date(2020, 3, 25)
            self.seen, self.total = datetime.now().replace(microsecond=0), int(time.time())

    outcome = reorder(app, Row, text="stale", closed=date(2020, 1, 1), seen=datetime(2020, 1, 1), total=1)
    assert [each.column for each in outcome.changes] == ["qty", "text", "closed", "seen", "total"]
    assert counts(app.load("code,qty\na,3.0\n", Resource(orders, Row, key="code"))) == (0, 0, 1, 0)


def test_rerun_of_a_cell_that_the_schema_respells_stamps_nothing(app):
    class Row(Order):
        text: Annotated[str, AfterValidator(str.lower)]
        seen: datetime | None = None

        def rule(self):
            self.seen = datetime.now()

    reorder(app, Row, text="ann")
    assert counts(app.load("code,text\na,Ann\n", Resource(orders, Row, key="code"), mode="update")) == (0, 0, 1, 0)


@pytest.mark.parametrize("qty, rejected", [(2, 0), (-1, 1)])
def test_time_is_not_shifted_again_though_the_schema_needs_an_input(app, qty, rejected):
    class Row(Order):
        seen: datetime
        pin: str

        def rule(self):
            self.seen -= timedelta(hours=9)

    app.sql(orders.insert().values(code="a", qty=qty, seen=datetime(2020, 1, 1, 12)))
    resource = Resource(orders, Row, key="code", prepare=lambda _: {})
    assert app.load("code,qty,pin\na,3,1234\n", resource, mode="update").rejected == rejected
    assert app.column(orders.c.seen) == [datetime(2020, 1, 1, 12)]


def test_validator_may_change_a_stored_document_in_place(app):
    class Row(Order):
        prefs: dict

        @model_validator(mode="before")
        @classmethod
        def marks_bulk_orders(cls, row):
            row["prefs"]["bulk"] = row["qty"] > 2
            return row

    reorder(app, Row, prefs={"bulk": False, "other": 1})
    assert app.column(orders.c.prefs) == [{"bulk": True, "other": 1}]
