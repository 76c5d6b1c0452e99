"""The examples about models, run as they are printed."""

import asyncio
import io
from pathlib import Path

import pytest
import sqlalchemy as sa
from manual.pages import run_python
from shop import Shop, new_base, schema
from sqlalchemy import orm

import hery_pipelines

PAGE = "docs/models.md"
NAMES = {name: getattr(hery_pipelines, name) for name in hery_pipelines.__all__}


@pytest.fixture
def app(sqlite):
    return Shop(sqlite)


def model(app, name, *columns, **members):
    return app.create(type(name, (new_base(),), {each: sa.Column(sa.Text) for each in columns} | members))


def test_validator_lowers_the_key(app):
    base = type("Base", (orm.DeclarativeBase,), {})
    tools = {name: getattr(orm, name) for name in ("Mapped", "mapped_column", "validates")}
    names = run_python(PAGE, "class Account", **NAMES, **tools, Base=base, AccountIn=schema(email=str))
    app.create(names["Account"])
    assert [app.load("email\nAnn@Example.org\n", names["accounts"]).created for _ in range(2)] == [1, 0]
    assert app.column(names["Account"].email) == ["ann@example.org"]


def test_field_is_left_out_and_another_renamed(app):
    client, fields = model(app, "Client", "code", "user_metadata"), schema(code=str, metadata=str, addresses=(list, []))
    app.load(
        "code,metadata\na,b\n", run_python(PAGE, "exclude=", **NAMES, Client=client, ClientCreate=fields)["clients"]
    )
    assert app.column(client.user_metadata) == ["b"]


def test_build_gives_the_session(app):
    tool = model(app, "Tool", "name", __init__=lambda self, session, name: session.connection())
    app.load("name\nsaw\n", run_python(PAGE, "build=", **NAMES, Tool=tool, ToolCreate=schema(name=str))["tools"])
    assert app.column(tool.name) == ["saw"]


def test_recipes_import_from_async_code_and_in_a_test(app):
    item = model(app, "Item", "title")
    names = NAMES | {"Item": item, "items": hery_pipelines.Resource(item, schema(title=str), key="title")}
    with orm.Session(app.engine) as session:
        run_python(PAGE, "def test_items", **names, io=io, select=sa.select)["test_items_import"](session)
    own = {"asyncio": asyncio, "create_engine": lambda url: app.engine, "DATABASE_URL": ""}
    asyncio.run(run_python(PAGE, "async def", **names, **own)["upload_items"](io.BytesIO(b"title\nTea\n")))
    assert app.column(item.title) == ["Tea"]


def test_prepare_notes_the_author(app):
    note = model(app, "Note", "title", "author")
    Path("notes.csv").write_text("title\na\n")
    run_python("docs/custom-code.md", "requested_by=", **NAMES, Note=note, NoteIn=schema(title=str), engine=app.engine)
    assert app.column(note.author) == ["ann"]


def test_column_of_another_name_marks_deleted_rows(app):
    thing = model(app, "Thing", "code", archived_at=sa.Column(sa.DateTime))
    things = run_python("docs/declarations.md", "soft_delete=Thing", **NAMES, Thing=thing, ThingIn=schema(code=str))[
        "things"
    ]
    app.load("code\na\nb\n", things)
    app.load("code\na\n", things, mode="sync")
    assert list(map(bool, app.column(thing.archived_at))) == [False, True]
