"""No error quotes a password that stands in another column."""

from pathlib import Path

import pytest
import sqlalchemy as sa
from pydantic import BaseModel, EmailStr, SecretStr, field_validator

from hery_pipelines import Lookup, Resource

metadata = sa.MetaData()
teams = sa.Table("teams", metadata, sa.Column("id", sa.Integer, primary_key=True), sa.Column("name", sa.Text))
users = sa.Table(
    "users",
    metadata,
    sa.Column("email", sa.String(120), primary_key=True),
    sa.Column("team_id", sa.ForeignKey(teams.c.id)),
    *(sa.Column(name, sa.Text) for name in ("name", "password", "note")),
    sa.Column("age", sa.Integer),
)


class UserIn(BaseModel):
    email: EmailStr
    team: str | None = None
    name: str | None = None
    password: SecretStr | None = None
    age: int | None = None
    note: str | None = None


accounts = Resource(users, UserIn, key="email", lookups={"team": Lookup(teams.c.name, create=False)})
HEAD = "email,team,name,password,age,note\n"


@pytest.fixture(autouse=True)
def tables(app):
    metadata.create_all(app.engine)
    app.sql("insert into teams (name) values ('Red')")


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ("ann@example.com,Red,Ann,,hunter2,", "age"),
        ("ann@example.com,Red,Ann,Jr,hunter2,30", "age"),
        ("ann@example.com,hunter2,Ann,,30,", "team"),
        ("ann@example.com,hunter2,30,x,,", "team"),
        ("ann@example.com,hunter2,Ann,red,30,x", "team"),
        ("hunter2,Red,Ann,ann@example.com,30,x", "email"),
    ],
)
def test_misplaced_password_is_not_quoted(app, row, column):
    outcome = app.load(HEAD + row + "\n", accounts)
    assert [(each.column, each.value, each.message[:10]) for each in outcome.errors] == [(column, None, "This value")]
    assert "hunter2" not in outcome.model_dump_json() + Path(outcome.errors_file).read_text()


def test_other_errors_beside_a_password_still_quote_their_cells(app):
    outcome = app.load(HEAD + "ann,Red,Ann,hunter2,30,x\nbo@example.com,Redd,Bo,hunter2,30,x\n", accounts)
    assert [each.value for each in outcome.errors] == ["ann", "Redd"]
    assert [(each.value, each.suggestions) for each in outcome.unmatched] == [("Redd", ["Red"])]


def test_application_neither_quotes_a_misplaced_password_nor_sees_one_in_its_place(app):
    seen = []

    class Strict(UserIn):
        @field_validator("name")
        @classmethod
        def is_known(cls, name):
            seen.append(name)
            raise ValueError(f"{name.lower()} is unknown")

    resource = Resource(users, Strict, key="email", lookups=accounts.lookups)
    outcome = app.load(HEAD + "ann@example.com,,Hunter2,,30,x\nbo@example.com,,Bo,letmein,30,x\n", resource)
    message = "This value is not accepted. It is not shown, since it may be a secret in the wrong column."
    assert ([each.message for each in outcome.errors], set(seen)) == ([message] * 2, {"Hunter2", "Bo"})
