"""`hery make`, on tables that were not made with it in mind."""

import runpy

import pytest
from shop import counts

from hery_pipelines import Resource


def run_script(app, script):
    serial = "serial primary key" if app.engine.name == "postgresql" else "integer primary key"
    with app.engine.begin() as connection:
        for statement in script.replace("$id", serial).split(";"):
            connection.exec_driver_sql(statement.replace("%", "%%") if app.engine.name == "postgresql" else statement)


def made(hery, *words):
    result = hery("make", *words, "made.py")
    assert result.exit_code == 0, result.output
    (resource,) = (each for each in runpy.run_path("made.py").values() if isinstance(each, Resource))
    return resource


def assert_round_trip(app, resource, rows):
    for name in ("csv", "xlsx"):
        outcome = app.load(app.dump(resource, format=name), resource, format=name, mode="sync")
        assert (outcome.errors, outcome.changes, counts(outcome)) == ([], [], (0, 0, rows, 0))


def test_declaration_is_plain_and_names_parents(app, hery):
    run_script(
        app,
        """create table teams (id $id, name varchar(20) not null unique);
        create table players (id $id, email text not null unique, born date, team_id integer references teams (id))""",
    )
    assert hery("make", "players", "-").stdout == (
        '''"""Imports and exports players. The application's own model and schema can take the place of these."""

import datetime as dt

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines import Lookup, Resource

metadata = sa.MetaData()
teams_table = sa.Table(
    "teams",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.String(length=20), nullable=False, unique=True),
)
players_table = sa.Table(
    "players",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("email", sa.Text, nullable=False, unique=True),
    sa.Column("born", sa.Date),
    sa.Column("team_id", sa.Integer, sa.ForeignKey("teams.id")),
)


class PlayersRow(BaseModel):
    email: str
    born: dt.date | None = None
    team: str | None = None


players = Resource(
    players_table,
    PlayersRow,
    key="email",
    lookups={
        "team": Lookup(teams_table.c.name, create=False),
    },
)
'''
    )


TABLES = {
    "odd names": """create table t (id $id, "class" text, "First Name" text, "firstName" text, first_name_3 text,
        "2nd" text, "json" text, "model_name" text, "_x" text, "a.b %" text, "hery_errors" text, "?" text, "dt" date);
        insert into t values (1, 'a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i', 'j', 'k', '2020-03-04')""",
    "odd values": """create table t (id $id, code text not null unique, note text not null, n numeric(12, 4),
        f double precision, ok boolean not null default true, at timestamp default current_timestamp, c char(4));
        insert into t (code, note, n, f, c) values (' =A ', '', 1.234, 1e-7, 'x')""",
    "link table": """create table a (id $id, name text not null unique); insert into a values (1, 'x'), (2, 'y');
        create table t (one integer references a (id), other integer references a (id), primary key (one, other));
        insert into t values (1, 2)""",
    "tree by name": """create table t (id $id, name text not null unique, parent_id integer references t (id),
        parent text); insert into t values (1, 'top', 1, 'x')""",
    "tree by id": "create table t (id $id, parent_id integer references t (id)); insert into t values (1, 1)",
    "text key": """create table a (code text primary key); insert into a values ('NA');
        create table t (id text primary key, a text references a (code)); insert into t values ('007', 'NA')""",
    "computed": """create table t (id $id, n integer, twice integer generated always as (n * 2) stored unique);
        insert into t (n) values (2)""",
    "composite reference": """create table a (x integer, y integer, primary key (x, y)); insert into a values (1, 2);
        create table t (id $id, x integer, y integer, foreign key (x, y) references a (x, y));
        insert into t values (1, 1, 2)""",
    "no primary key": """create table t (a text not null, b text, unique (a, b)); insert into t values ('x', null)""",
    "parents with parents": """create table g (id $id); create table "Odd.Parent" ("Id" $id,
        "values" text not null unique, g_id integer references g (id)); insert into "Odd.Parent" values (1, 'x', null);
        create table t (id $id, "OwnerID" integer references "Odd.Parent" ("Id")); insert into t values (1, 1)""",
}


@pytest.mark.parametrize("name", TABLES)
def test_declaration_imports_its_tables_export_unchanged(app, hery, name):
    run_script(app, TABLES[name])
    assert_round_trip(app, made(hery, "t"), 1)


def test_names_in_other_scripts_stay_readable(app, hery):
    run_script(
        app, """create table "Städte" (id $id, "Größe" integer, "名前" text); insert into "Städte" values (1, 2, 'x')"""
    )
    resource = made(hery, "Städte")
    assert (resource.name, app.dump(resource, bom=False).decode()) == ("stadte", "id,größe,名前\r\n1,2,x\r\n")
    assert_round_trip(app, resource, 1)


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
def test_postgresql_types_and_schemas_are_declared(app, hery):
    run_script(
        app,
        """create schema crm; create type crm.mood as enum ('glad', 'so "so"');
        create domain positive as integer check (value > 0);
        create table crm.t (id uuid primary key default gen_random_uuid(), n bigint generated always as identity,
            mood crm.mood, moods crm.mood[], tags text[], doc jsonb, at timestamptz, wait interval, ip inet, data bytea,
            size positive, span int4range, bits bit(3), spot point, words tsvector, cost money, r real,
            name text collate "C", clock timetz, any_size numeric);
        insert into crm.t values (default, default, 'glad', '{glad}', '{a,b}', '{"a": [1]}', now(), '1 day', '10.0.0.1',
            'ab', 3, '[1,5)', '101', '(1,2)', 'a b', 1.5, 0.1, 'x', '01:02+03', 1.50)""",
    )
    resource = made(hery, "--schema", "crm", "t")
    assert_round_trip(app, resource, 1)
    content, before = app.dump(resource), app.sql("select to_jsonb(t) - 'n' from crm.t")
    app.sql("delete from crm.t")
    assert app.load(content, resource).errors == []
    assert app.sql("select to_jsonb(t) - 'n' from crm.t") == before


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_sqlite_table_with_loose_types_and_references_is_declared(app, hery):
    run_script(
        app,
        """create table teams (id $id, name text not null unique); insert into teams values (1, 'Red');
        create table t (id $id, anything, n unsigned big int, lost integer references gone (id),
            team_id integer references TEAMS, data blob, doc json);
        insert into t values (1, 5, 6, null, 1, x'00', '[1]')""",
    )
    assert_round_trip(app, made(hery, "t"), 1)


def test_table_that_is_declared_already_gets_no_second_declaration(firm, hery):
    assert (hery("make", "staff").exit_code, hery("make", "teams").exit_code) == (2, 0)
    assert sorted(path.name for path in hery.folder.glob("*.py")) == ["staff.py", "teams.py"]


def test_unknown_or_keyless_table_is_explained(app, hery):
    run_script(app, "create table notes (body text)")
    assert 'The database has no table "note". Did you mean "notes"?' in hery("make", "note").output
    assert "notes has no primary key and no unique index" in hery("make", "notes").output
