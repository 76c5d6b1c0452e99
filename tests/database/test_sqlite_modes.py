"""SQLite through an application's own engine, with its own transaction mode and reflected tables."""

import sqlite3
import sys

import pytest
import sqlalchemy as sa
from firm import schema
from shop import Shop, faults

from hery_pipelines import Resource, undo_import


class AlwaysInTransaction(sqlite3.Connection):
    """Does on Python 3.11 what `autocommit=False` does from 3.12 on."""

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords | {"isolation_level": None})
        self.execute("begin")

    def commit(self):
        self.execute("commit")
        self.execute("begin")

    def rollback(self):
        self.execute("rollback")
        self.execute("begin")


MODES = [{}, {"isolation_level": None}, {"factory": AlwaysInTransaction}]
MODES += [{"autocommit": False}, {"autocommit": True}] if sys.version_info >= (3, 12) else []


@pytest.fixture(params=MODES, ids=str)
def app(request, tmp_path):
    app = Shop(sa.create_engine(f"sqlite:///{tmp_path / 'app.db'}", connect_args=request.param))
    app.sql("create table teams (id integer primary key)")
    app.sql("create table people (id integer primary key, code text unique, team_id integer references teams)")
    app.sql("insert into teams values (1)")
    yield app
    app.engine.dispose()


def reflected(app, key="code", **fields):
    return Resource(sa.Table("people", sa.MetaData(), autoload_with=app.engine), schema(code=str, **fields), key=key)


def test_dangling_foreign_key_is_rejected_and_the_connection_is_left_as_it_was(app):
    people = reflected(app, team_id=int)
    outcome = app.load("code,team_id\na,1\nb,2\nc,1\n", people)
    assert (faults(outcome), app.dump(people, bom=False)) == (
        [(3, None, "constraint")],
        b"code,team_id\r\na,1\r\nc,1\r\n",
    )
    assert app.sql("pragma foreign_keys") == [(0,)]
    app.engine.dispose()
    assert undo_import(people, outcome.id, app.engine).removed == 2


@pytest.mark.parametrize("key", ["code", "id"])
def test_reflected_integer_primary_key_is_generated_where_its_cell_is_empty(app, key):
    outcome = app.load("id,code\n,a\n7,b\n,c\n", reflected(app, key, id=int | None))
    assert (outcome.created, app.sql("select id, code from people order by id")) == (3, [(7, "b"), (8, "a"), (9, "c")])
