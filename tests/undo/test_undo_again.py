"""Undos in any order, rows that an undo left, and ids that other rows have taken since."""

import csv
from pathlib import Path

import pytest
import sqlalchemy as sa
from firm import BOSSES, Team, broken_off, contents, schema, staff, table
from shop import Shop

from hery_pipelines import Lookup, Resource, get_import, resume_import, undo_import

SYNC = {"mode": "sync", "max_deleted": "100%"}
TEAMS = "select code, teams.name from staff left join teams on teams.id = team_id order by code"
SKILLS = (
    "select code, skills.name from staff join staff_skills on person_id = staff.id join skills on skills.id = skill_id"
)
teams = Resource(Team, schema(name=str), key="name")


def undo(app, outcome, resource=staff):
    result = undo_import(resource, outcome.id, app.engine)
    return result.restored, result.removed, [(each.value, each.code) for each in result.conflicts]


def status(app, outcome):
    return get_import(outcome.id, app.engine).status


def test_import_of_which_nothing_was_taken_back_keeps_its_undo(firm):
    first, second = firm.load("code,age\nann,1\n", staff), firm.load("code,age\nann,2\n", staff)
    assert (undo(firm, first), status(firm, first)) == ((0, 0, [("ann", "edited")]), "completed")
    assert (undo(firm, second), undo(firm, first)) == ((1, 0, []), (0, 1, []))
    assert (status(firm, first), firm.sql("select code from staff")) == ("undone", [])


def test_row_that_a_later_sync_deleted_is_removed_once_that_is_undone(firm):
    first = firm.load("code\nann\n", staff)
    second = firm.load("code\n", staff, **SYNC)
    assert (undo(firm, first), status(firm, first)) == ((0, 0, [("ann", "edited")]), "completed")
    assert (undo(firm, second), undo(firm, first)) == ((1, 0, []), (0, 1, []))


def test_second_undo_tries_only_what_the_first_left(firm):
    firm.load("code,age\nann,1\nbob,1\n", staff)
    outcome = firm.load("code,age,team\nann,2,\nbob,2,Red\n", staff)
    firm.sql("update staff set name = 'Robert' where code = 'bob'")
    assert undo(firm, outcome) == (1, 0, [("bob", "edited"), ("Red", "referenced")])
    firm.sql("update staff set name = null, age = 2")  # Ann is again as the import left her, but not by its doing.
    assert undo(firm, outcome) == (2, 0, [])
    assert (firm.sql("select age from staff order by code"), firm.sql("select * from teams")) == ([(2,), (1,)], [])


def test_failed_import_of_which_nothing_was_taken_back_can_be_resumed(firm):
    import_id = broken_off(firm, "code,skills\nann,\nbob,\n", batches=1, batch_size=1)
    firm.sql("update staff set age = 5")
    assert undo_import(staff, import_id, firm.engine).conflict_count == 1
    assert resume_import(staff, import_id, firm.engine).created == 2


def test_conflicts_name_rows_by_their_key_even_when_they_are_gone(firm):
    by_team = Resource(
        staff.model, schema(team=str, code=str, age=int), key=("team", "code"), lookups={"team": Lookup(Team.name)}
    )
    firm.load("team,code,age\nRed,ann,1\nRed,bob,1\nRed,cy,1\n", by_team)
    outcome = firm.load("team,code,age\nRed,ann,2\nRed,bob,2\n", by_team, **SYNC)
    firm.sql("insert into staff (id, code) values (50, 'cy')")
    firm.sql("update staff set age = 3 where code = 'ann'")
    firm.sql("delete from staff where code = 'bob'")
    assert undo(firm, outcome, by_team)[2] == [
        ("Red, ann", "edited"),
        ("Red, bob", "edited"),
        ("Red, cy", "constraint"),
    ]


def test_every_conflict_is_in_the_file_until_it_is_settled(firm):
    codes = [f"p{n}" for n in range(1200)]
    outcome = firm.load("code\n" + "\n".join(codes), staff, batch_size=1100)
    firm.sql("update staff set age = 1")
    result = undo_import(staff, outcome.id, firm.engine)
    with (path := Path(result.conflicts_file)).open(encoding="utf-8-sig") as file:
        assert [line["value"] for line in csv.DictReader(file)] == codes
    assert (result.conflict_count, len(result.conflicts)) == (1200, 1000)
    firm.sql("update staff set age = null")
    assert (undo_import(staff, outcome.id, firm.engine).conflicts_file, path.exists()) == (None, False)


def take_id(app, table_name, row_id, column, value):
    """As SQLite does by itself for the next new row."""
    app.sql(f"insert into {table_name} (id, {column}) values ({row_id}, '{value}')")


def test_row_whose_id_was_reused_comes_back_with_its_lists_and_the_rows_that_refer_to_it(firm):
    firm.load("code\nann\n", staff)
    firm.load("code,boss,skills\nbob,,go\ncy,bob,c\nann,bob,\n", staff)
    outcome = firm.load("code,boss\nann,\n", staff, batch_size=1, **SYNC)
    take_id(firm, "staff", 2, "code", "new")
    assert undo(firm, outcome) == (3, 0, [])
    assert firm.sql(BOSSES) == [("ann", "bob"), ("bob", None), ("cy", "bob"), ("new", None)]
    assert sorted(firm.sql(SKILLS)) == [("bob", "go"), ("cy", "c")]
    assert firm.sql("select id from staff where code = 'cy'") == [(3,)]


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_earlier_import_is_undone_through_the_new_id(firm):
    first = firm.load("code,boss,skills\nann,,go\nbob,ann,c\n", staff)
    second = firm.load("code\n", staff, **SYNC)
    firm.load("code\nnew\n", staff)
    assert (undo(firm, second), undo(firm, first)) == ((2, 0, []), (0, 2, []))
    assert (firm.sql("select id, code from staff"), contents(firm)["skills"]) == ([(1, "new")], [])


def test_row_waits_for_a_parent_that_a_sync_deleted_and_then_follows_it(firm):
    firm.load("code,team\nann,Red\n", staff)
    people, groups = firm.load("code\n", staff, **SYNC), firm.load("name\n", teams, **SYNC)
    take_id(firm, "teams", 1, "name", "Blue")
    assert undo(firm, people) == (0, 0, [("ann", "constraint")])
    assert (undo(firm, groups, teams), undo(firm, people)) == ((1, 0, []), (1, 0, []))
    assert firm.sql(TEAMS) == [("ann", "Red")]


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_old_value_is_not_linked_to_a_record_that_sqlite_gave_the_same_id(firm):
    firm.load("code,team,skills\nann,Red,\nbob,,go\n", staff)
    outcome = firm.load("code,team,skills\nann,,\nbob,,\n", staff)
    for name in ("teams", "skills"):
        firm.sql(f"delete from {name}")
        firm.sql(f"insert into {name} (name) values ('Other')")
    assert undo(firm, outcome) == (0, 0, [("ann", "constraint"), ("bob", "constraint")])
    assert (firm.sql(TEAMS), firm.sql(SKILLS)) == ([("ann", None), ("bob", None)], [])


def test_id_that_is_the_key_is_never_changed(app):
    things = table(sa.MetaData(), "things", sa.Column("name", sa.Text))
    things.create(app.engine)
    resource = Resource(things, schema(id=int, name=str), key="id")
    app.load("id,name\n1,Old\n", resource)
    outcome = app.load("id,name\n", resource, **SYNC)
    app.load("id,name\n1,New\n", resource)
    assert (undo(app, outcome, resource), app.column(things.c.name)) == ((0, 0, [("1", "constraint")]), ["New"])


def test_row_is_not_doubled_by_a_new_one_with_its_id_and_its_unguarded_key(firm):
    firm.load("name\nRed\n", teams)
    outcome = firm.load("name\n", teams, **SYNC)
    take_id(firm, "teams", 1, "name", "Red")
    assert (undo(firm, outcome, teams), firm.column(Team.name)) == ((0, 0, [("Red", "constraint")]), ["Red"])


@pytest.mark.parametrize("is_unique", [True, False])
def test_row_with_a_plain_foreign_key_is_not_given_to_the_new_holder_of_the_id(sqlite, is_unique):
    table(metadata := sa.MetaData(), "clients", sa.Column("name", sa.Text, unique=is_unique))
    orders = table(metadata, "orders", sa.Column("code", sa.Text), sa.Column("client_id", sa.ForeignKey("clients.id")))
    metadata.create_all(sqlite)
    resource, app = Resource(orders, schema(code=str, client_id=int), key="code"), Shop(sqlite)
    app.sql("insert into clients (name) values ('Ann'), ('Bob')")
    app.load("code,client_id\na,1\nb,2\n", resource)
    outcome = app.load("code,client_id\n", resource, **SYNC)
    app.sql("delete from clients where name = 'Bob'")
    app.sql("insert into clients (name) values ('Eve')")
    assert undo(app, outcome, resource) == (1, 0, [("b", "constraint")])
    assert app.sql("select code, client_id from orders") == [("a", 1)]


def test_created_row_that_the_application_deleted_is_not_sought_again(firm):
    first = firm.load("code\nann\n", staff)
    firm.sql("delete from staff")
    assert (undo(firm, first), status(firm, first)) == ((0, 0, []), "undone")
    firm.load("code\nann\n", staff)
    assert (undo(firm, first), firm.sql("select code from staff")) == ((0, 0, []), [("ann",)])


def test_row_with_a_natural_primary_key_that_a_later_sync_deleted_is_a_conflict(app):
    (codes := sa.Table("codes", sa.MetaData(), sa.Column("code", sa.String(9), primary_key=True))).create(app.engine)
    resource = Resource(codes, schema(code=str), key="code")
    first, second = app.load("code\na\nb\n", resource), app.load("code\na\n", resource, **SYNC)
    assert undo(app, first, resource) == (0, 1, [("b", "edited")])
    assert (undo(app, second, resource), undo(app, first, resource)) == ((1, 0, []), (0, 2, []))


def test_id_that_every_file_must_give_is_never_changed(app):
    (things := table(sa.MetaData(), "things", sa.Column("code", sa.String(9), unique=True))).create(app.engine)
    resource = Resource(things, schema(id=int, code=str), key="code")
    app.load("id,code\n1,a\n2,b\n", resource)
    outcome = app.load("id,code\n1,a\n", resource, **SYNC)
    app.load("id,code\n2,c\n", resource)
    assert undo(app, outcome, resource) == (0, 0, [("b", "constraint")])
