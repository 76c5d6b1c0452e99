"""prepare, after_commit, input-only fields, and validators of the whole row."""

import hashlib
import logging
import uuid
from datetime import date
from pathlib import Path

import pytest
import sqlalchemy as sa
from firm import changes, schema, table
from pydantic import BaseModel, Field, field_validator, model_validator
from shop import counts, faults

from hery_pipelines import ImportFailedError, Resource, resume_import, undo_import
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.entries import get_entry

metadata = sa.MetaData()
users = table(
    metadata,
    "users",
    sa.Column("login", sa.Text, unique=True),
    sa.Column("name", sa.Text),
    sa.Column("digest", sa.Text),
    sa.Column("low", sa.Integer),
    sa.Column("high", sa.Integer),
)


class UserIn(BaseModel):
    login: str
    name: str | None = None
    password: str | None = Field(default=None, min_length=8)

    @field_validator("password")
    @classmethod
    def is_uncommon(cls, password):
        if password and "common" in password:
            raise ValueError(f"{password!r} is too common, as is {password.upper()}")
        return password


def digest(password):
    return hashlib.sha256(password.encode()).hexdigest()


def hashing(row):
    if "leaked" in (row.password or ""):
        raise ValueError(f"{row.password} has leaked")
    return {"digest": digest(row.password)} if row.password else {}


accounts = Resource(users, UserIn, key="login", prepare=hashing)


@pytest.fixture
def app(app):
    metadata.create_all(app.engine)
    return app


def test_prepare_sees_new_and_changed_rows_whole_and_no_others(app):
    seen = []
    resource = Resource(users, schema(login=str, name=str, low=int | None), key="login", prepare=seen.append)
    app.load("login,name\nann,Ann\nbob,Bob\n", resource)
    app.load("login,low\nann,\nbob,3\n", resource, mode="update")
    assert [tuple(dict(row).values()) for row in seen] == [
        ("ann", "Ann", None),
        ("bob", "Bob", None),
        ("bob", "Bob", 3),
    ]


def test_input_only_field_updates_through_prepare_and_is_not_exported(app):
    app.load("login,name,password\nann,Ann,first-secret\n", accounts)
    assert counts(app.load("login,name,password\nann,Ann,other-secret\n", accounts)) == (0, 1, 0, 0)
    assert counts(app.load("login,name\nann,Anne\n", accounts)) == (0, 1, 0, 0)
    assert app.column(users.c.digest) == [digest("other-secret")]
    assert app.dump(accounts, bom=False) == b"login,name\r\nann,Anne\r\n"


def test_undo_restores_what_prepare_changed(app):
    app.load("login,name,password\nann,Ann,first-secret\n", accounts)
    outcome = app.load("login,name,password\nann,Anne,other-secret\n", accounts)
    assert app.column(users.c.digest) == [digest("other-secret")]
    undo_import(accounts, outcome.id, app.engine)
    assert app.sql("select name, digest from users") == [("Ann", digest("first-secret"))]


@pytest.mark.parametrize("dry_run", [False, True])
def test_input_only_values_are_left_only_in_the_rejected_rows(app, caplog, dry_run):
    caplog.set_level(logging.DEBUG)
    content = (
        "login,name,password\nann,Ann,xyzzy-is-fine\nbob,Bob,xyzzy\ncy,Cy,xyzzy-common\ndi,Di,xyzzy-leaked\n"
        "ann,Ann,xyzzy-again\ned,Ed,xyzzy-with,xyzzy-comma\n"
    )
    outcome = app.load(content, accounts, dry_run=dry_run)
    assert [(each.sheet_row, each.message) for each in outcome.errors[:3]] == [
        (3, "This value is too short. Use at least 8 characters."),
        (4, "This value is not accepted: '***' is too common, as is ***."),
        (5, "This row is not accepted: *** has leaked."),
    ]
    assert counts(outcome) == (1, 0, 0, 5)
    recorded = [get_entry(app.engine, outcome.id), *checkpoints.batch_documents(app.engine, outcome.id, "journal")]
    recorded += checkpoints.batch_records(app.engine, outcome.id)
    assert "xyzzy" not in f"{outcome.model_dump_json()} {recorded} {caplog.text}".lower()
    keeping = {path.name for path in Path().rglob("*") if path.is_file() and b"xyzzy" in path.read_bytes().lower()}
    assert keeping == {"rejected.csv"}


def test_ambiguous_input_only_date_is_not_spelled_out(app):
    resource = Resource(users, schema(login=str, born=date), key="login", prepare=lambda row: {"low": row.born.year})
    (error,) = app.load("login,born\nann,03/04/1987\n", resource).errors
    assert (error.code, error.value) == ("ambiguous_value", None)
    assert error.message == "This value can be read in more than one way. Set date_order to dmy, mdy or ymd."


def test_crash_in_prepare_fails_the_import_before_any_write_and_hides_the_input(app):
    resource = Resource(users, UserIn, key="login", prepare=lambda row: {}[row.password] if row.password else {})
    with pytest.raises(ImportFailedError, match=r"The prepare function of users raised KeyError: '\*\*\*'"):
        app.load("login,password\nann,\nbob,xyzzy-secret\n", resource, batch_size=1)
    assert app.column(users.c.login) == []


@pytest.mark.parametrize("name", ["login", "low", "digets"])
def test_prepare_may_not_return_the_key_the_scope_or_an_unknown_column(app, name):
    resource = Resource(users, UserIn, key="login", scope="low", prepare=lambda row: {name: 2})
    with pytest.raises(ImportFailedError, match=f'returned "{name}"'):
        app.load("login\nann\n", resource, scope={"low": 1})


def test_primary_key_from_prepare_is_for_new_rows_only(app):
    numbers = iter([100, 200])
    resource = Resource(users, UserIn, key="login", prepare=lambda row: {"id": next(numbers)})
    app.load("login,name\nann,Ann\n", resource)
    assert counts(app.load("login,name\nann,Anne\n", resource)) == (0, 1, 0, 0)
    assert app.sql("select id, name from users") == [(100, "Anne")]


def test_preview_shows_the_value_that_prepare_puts_in_place_of_a_cell(app):
    resource = Resource(users, UserIn, key="login", prepare=lambda row: {"name": row.name.title()})
    app.load("login,name\nann,ann lee\nbob,bob\n", resource)
    outcome = app.load("login,name\nann,ann lee\nbob,bob ray\n", resource, dry_run=True)
    assert (counts(outcome), changes(outcome)) == ((0, 1, 1, 0), [(3, "update", "name", "Bob", "Bob Ray")])


def test_after_commit_gets_each_batchs_written_ids_once_others_can_see_them(app):
    app.load("login,name\nann,Ann\nbob,Bob\n", accounts)
    calls = []

    def note(ids):
        calls.append(app.sql(sa.select(users.c.name).where(users.c.id.in_(ids)).order_by(users.c.id)))

    resource = Resource(users, schema(login=str, name=str), key="login", after_commit=note)
    content = "login,name\nann,Ann\nbob,Rob\ncy,Cy\ndi,Di\ned,\n"
    app.load(content, resource, dry_run=True)
    undo_import(resource, app.load(content, resource, batch_size=2).id, app.engine)
    assert calls == [[("Rob",)], [("Cy",), ("Di",)]]


def test_after_commit_that_raised_is_called_again_on_resume(app):
    calls = []

    def note(ids):
        calls.append(ids)
        if len(calls) == 2:
            raise ConnectionError("The search index is down")

    resource = Resource(users, schema(login=str), key="login", after_commit=note)
    with pytest.raises(ImportFailedError, match="search index is down") as failure:
        app.load("login\nann\nbob\ncy\n", resource, batch_size=1)
    assert resume_import(resource, failure.value.outcome.id, app.engine).created == 3
    assert calls == [[1], [2], [2], [3]]


def test_after_commit_gets_uuids_and_composite_keys_in_their_own_types(app):
    key = sa.Column("id", sa.Uuid, primary_key=True), sa.Column("day", sa.Date, primary_key=True)
    visits, calls = sa.Table("visits", sa.MetaData(), *key), []
    visits.create(app.engine)
    resource = Resource(visits, schema(id=uuid.UUID, day=date), key=("id", "day"), after_commit=calls.append)
    app.load(f"id,day\n{uuid.UUID(int=5)},2020-03-25\n", resource)
    assert calls == [[(uuid.UUID(int=5), date(2020, 3, 25))]]


class Range(BaseModel):
    login: str
    low: int
    high: int
    name: str | None = None

    @model_validator(mode="after")
    def is_in_order(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        self.name = f"{self.low} to {self.high}"
        return self


def test_model_validator_judges_the_stored_row_overlaid_with_the_file(app):
    ranges = Resource(users, Range, key="login")
    app.load("login,low,high\nann,1,5\nbob,1,9\ncy,1,2\n", ranges)
    outcome = app.load("login,low\nann,7\nbob,7\ncy,1\n", ranges, mode="update")
    assert [str(error) for error in outcome.errors] == ["Row 2: This row is not accepted: low is above high."]
    assert changes(outcome) == [(3, "update", "low", "1", "7"), (3, "update", "name", "1 to 9", "7 to 9")]
    assert app.column(users.c.name) == ["1 to 5", "7 to 9", "1 to 2"]


def test_stored_value_makes_up_for_a_default_that_the_validator_would_refuse(app):
    class WithDefault(Range):
        high: int = 0

    ranges = Resource(users, WithDefault, key="login")
    app.load("login,low,high\nann,1,5\n", ranges)
    assert faults(app.load("login,low\nann,3\nbob,3\n", ranges)) == [(3, None, "invalid")]
    assert app.sql("select login, low, high from users") == [("ann", 3, 5)]
