"""The examples of the pages on children and on edited exports, run as they are printed."""

import shlex
from datetime import date
from decimal import Decimal

import pydantic
from manual.pages import block, run_python
from places import ROOT
from shop import Shop, counts, faults

from hery_pipelines import Children, Lookup, Resource
from resources.contacts import contacts
from resources.models import Company, Contact, Line, Order
from resources.orders import orders

NAMES = {"BaseModel": pydantic.BaseModel, "model_validator": pydantic.model_validator, "date": date, "Decimal": Decimal}
NAMES |= {each.__name__: each for each in (Children, Lookup, Resource, Company, Order)}
SAMPLES = ROOT / "resources" / "samples"


def test_orders_of_the_page_import_and_are_limited(sqlite):
    (app := Shop(sqlite)).create(Order)
    names = run_python("docs/children.md", "class LineIn", **NAMES)
    assert counts(app.load(block("docs/children.md", "SO-1,"), names["orders"])) == (3, 0, 0, 0)
    limited = run_python("docs/children.md", "within_limit", **names)["LimitedOrderIn"]
    resource = Resource(Order, limited, key="number", lookups=orders.lookups, children=orders.children)
    outcome = app.load("number,company,placed,sku,quantity,price\nSO-1,X,2026-03-02,SALT,50,5\n", resource)
    assert faults(outcome) == [(2, None, "invalid")]


def test_sample_orders_import(sqlite):
    (app := Shop(sqlite)).create(Order)
    assert (app.load(SAMPLES / "orders.csv", orders).errors, app.column(Line.order_id)) == ([], [1, 1, 1, 2, 3, 3])


def test_export_is_merged_and_then_restored(hery, engine, monkeypatch):
    monkeypatch.setenv("HERY_RESOURCES", str(ROOT / "resources"))
    (app := Shop(engine)).create(Contact)
    app.load(SAMPLES / "contacts.csv", contacts)
    export, preview, merge, restore = (
        shlex.split(line, comments=True)[1:]
        for text in ("--dry-run", "overwrite --mode")
        for line in block("docs/editing-exports.md", text).splitlines()
    )
    before = app.text(contacts)
    hery(*export)
    app.load("email,name\namara.okafor@example.com,Amara Obi\nnew@example.com,New Comer\n", contacts)
    after = app.text(contacts)
    assert "keep" in hery(*preview).output
    assert (hery(*merge).exit_code, app.text(contacts)) == (0, after)
    assert (hery(*restore).exit_code, app.text(contacts)) == (0, before)
