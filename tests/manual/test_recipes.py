"""The manual's recipes import their own files."""

from datetime import date
from decimal import Decimal
from pathlib import Path

import sqlalchemy as sa
from manual.pages import block, run_python
from pydantic import BaseModel, Field
from shop import new_base

import hery_pipelines
from resources.contacts import contacts


class Booking(new_base()):
    account, payee = sa.Column(sa.Text), sa.Column(sa.Text)
    day, amount = sa.Column(sa.Date), sa.Column(sa.Numeric(9, 2))


class Product(new_base()):
    sku, stock = sa.Column(sa.Text, unique=True), sa.Column(sa.Integer)
    price, discount = sa.Column(sa.Numeric(9, 2)), sa.Column(sa.Numeric(3, 2))


def follow(app, name, in_file, **names):
    Path(name).write_text(block("docs/recipes.md", in_file), "utf-8")
    common = {"BaseModel": BaseModel, "Field": Field, "date": date, "Decimal": Decimal, **vars(hery_pipelines)}
    assert run_python("docs/recipes.md", name, engine=app.engine, **common, **names)["outcome"].errors == []


def test_bank_statement(app):
    follow(app, "statement.csv", "Endsaldo", Booking=app.create(Booking))
    assert app.column(Booking.amount) == [Decimal("-1204.50"), 980]
    assert app.column(Booking.day) == [date(2026, 3, 2), date(2026, 3, 16)]


def test_price_list(app):
    app.sql(sa.insert(app.create(Product)).values([{"sku": sku, "price": 7} for sku in ("00417", "00418")]))
    follow(app, "prices.csv", '="00417"', Product=Product)
    assert [app.column(each) for each in (Product.price, Product.discount, Product.stock)] == [
        [Decimal("18.14"), 7],
        [Decimal("0.15"), Decimal("0.05")],
        [120, 1200],
    ]


def test_another_tools_contacts(app):
    app.create(contacts.model)
    follow(app, "audience.csv", "Member Rating", contacts=contacts)
    assert app.text(contacts, columns=["name", "subscribed", "group"]).splitlines()[1:] == [
        "Ann Lee,true,Newsletter",
        "Bo Ito,false,Newsletter",
    ]
