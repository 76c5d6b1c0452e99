"""Models that inherit, in one table or in several."""

import pytest
import sqlalchemy as sa
from shop import counts, faults, new_base, schema
from sqlalchemy.orm import Session

from hery_pipelines import Lookup, Resource, undo_import


@pytest.fixture(params=["single", "joined"])
def staff(request, app):
    def own_table(name, parent):
        key = sa.Column(sa.ForeignKey(f"{parent}.id"), primary_key=True)
        return {"__tablename__": name, "id": key} if request.param == "joined" else {"__tablename__": None}

    def subclass(name, base, parent, **columns):
        members = own_table(f"{name.lower()}s", parent) | columns
        return type(name, (base,), members | {"__mapper_args__": {"polymorphic_identity": name.lower()}})

    model = new_base()

    class Person(model):
        kind = sa.Column(sa.Text, nullable=False)
        name = sa.Column(sa.String(20), unique=True)
        __mapper_args__ = {"polymorphic_on": kind, "polymorphic_identity": "person"}  # noqa: RUF012

    engineer = subclass("Engineer", Person, "persons", language=sa.Column(sa.Text))
    manager = subclass("Manager", Person, "persons", budget=sa.Column(sa.Integer))
    lead = subclass("Lead", engineer, "engineers", team=sa.Column(sa.Text))

    class Desk(model):
        code = sa.Column(sa.String(9), unique=True)
        user_id = sa.Column(sa.ForeignKey(engineer.id.property.columns[0]))

    app.create(Person)
    app.add = lambda *instances: _add(app.engine, instances)
    return Person, engineer, manager, lead, Desk


def _add(engine, instances):
    with Session(engine) as session, session.begin():
        session.add_all(instances)


def everyone(app, person):
    with Session(app.engine) as session:
        found = session.scalars(sa.select(person).order_by(person.name))
        return [(type(each).__name__, each.name, getattr(each, "language", None)) for each in found]


def test_import_sync_export_and_undo_see_only_the_models_own_rows(app, staff):
    person, engineer, manager, _, _ = staff
    engineers = Resource(engineer, schema(name=str, language=str), key="name")
    app.add(manager(name="Mo"))
    first = app.load("name,language\nAnn,C\nBo,Go\n", engineers)
    before = everyone(app, person)
    assert before == [("Engineer", "Ann", "C"), ("Engineer", "Bo", "Go"), ("Manager", "Mo", None)]
    assert app.text(engineers) == "name,language\nAnn,C\nBo,Go\n"
    assert app.dump(engineers, engineer.language == "Go").count(b"\n") == 2
    assert faults(app.load("name,language\nMo,C\n", engineers)) == [(2, "name", "constraint")]

    sync = app.load("name,language\nAnn,Rust\nCy,Lua\n", engineers, mode="sync", max_deleted=1)
    assert (counts(sync), sync.deleted) == ((1, 1, 0, 0), 1)
    assert undo_import(engineers, sync.id, app.engine).conflicts == []
    assert everyone(app, person) == before
    assert undo_import(engineers, first.id, app.engine).removed == 2
    assert everyone(app, person) == [("Manager", "Mo", None)]


def test_third_level_comes_back_whole_under_a_new_id(app, staff):
    person, _, manager, lead, _ = staff
    leads = Resource(lead, schema(name=str, language=str, team=str), key="name")
    app.load("name,language,team\nAnn,C,x\nBo,Go,y\n", leads)
    sync = app.load("name,language,team\nAnn,C,z\n", leads, mode="sync", max_deleted=1)
    app.add(manager(name="Mo"))
    assert undo_import(leads, sync.id, app.engine).conflicts == []
    assert app.text(leads) == "name,language,team\nAnn,C,x\nBo,Go,y\n"
    assert everyone(app, person)[2] == ("Manager", "Mo", None)


def test_lookup_finds_and_creates_only_its_own_kind_and_holds_a_deletion(app, staff):
    person, engineer, manager, _, desk = staff
    desks = Resource(desk, schema(code=str, user=str), key="code", lookups={"user": Lookup(engineer.name)})
    app.add(manager(name="Mo"), engineer(name="Ann"), engineer(name="Cy"))
    outcome = app.load("code,user\n1,ann\n2,Bo\n3,Mo\n", desks)
    assert (faults(outcome), app.text(desks)) == ([(4, None, "constraint")], "code,user\n1,Ann\n2,Bo\n")

    sync = app.load("name\nBo\n", Resource(engineer, schema(name=str), key="name"), mode="sync", max_deleted=2)
    assert (sync.deleted, [each.value for each in sync.errors]) == (1, ["Ann"])
    assert undo_import(desks, outcome.id, app.engine).conflicts == []
    assert [name for _, name, _ in everyone(app, person)] == ["Ann", "Mo"]


def test_base_model_stores_only_kinds_that_can_be_loaded_and_its_sync_deletes_any_kind(app, staff):
    person, engineer, *_ = staff
    people = Resource(person, schema(name=str, kind=str), key="name")
    app.add(engineer(name="Ann", language="C"))
    rejected = [each.sheet_row for each in app.load("name,kind\nBo,person\nCy,bogus\nDi,manager\n", people).errors]
    assert rejected == ([3] if sa.inspect(engineer).single else [3, 4])
    sync = app.load("name,kind\nBo,person\n", people, mode="sync", max_deleted=2)
    assert (sync.errors, everyone(app, person)) == ([], [("Person", "Bo", None)])
    undo_import(people, sync.id, app.engine)
    assert everyone(app, person)[0] == ("Engineer", "Ann", "C")
