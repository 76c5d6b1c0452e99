"""Secrets and nested models are stored as they were given, and not as an API would show them."""

from dataclasses import dataclass
from decimal import Decimal

import pytest
import sqlalchemy as sa
from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    computed_field,
    field_serializer,
)
from sheets import as_csv
from shop import counts


def one_row(text):
    return as_csv(["k", "v"], [("a", text)])


class Reversed(sa.TypeDecorator):
    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value, dialect):
        return value and str(value)[::-1]

    def process_result_value(self, value, dialect):
        return value and value[::-1]


class Unwrapping(sa.TypeDecorator):
    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value, dialect):
        return value and value.get_secret_value()


class Login(BaseModel):
    password: SecretStr
    spare: "list[Login]" = []


@dataclass
class Token:
    text: SecretStr


@pytest.mark.parametrize(
    "column_type, annotation, cell, stored",
    [
        (sa.Text, Secret[str], "hunter2", "hunter2"),
        (sa.Integer, Secret[int], "1,234,567", 1234567),
        (sa.LargeBinary, SecretBytes, "\\x00ff", b"\0\xff"),
        (Reversed, SecretStr, "hunter2", "hunter2"),
        (Unwrapping, SecretStr, "hunter2", "hunter2"),
        (sa.JSON, dict[str, list[SecretStr]], '{"a": ["x"]}', {"a": ["x"]}),
        (
            sa.JSON,
            Login,
            '{"password": "x", "spare": [{"password": "y"}]}',
            {"password": "x", "spare": [{"password": "y", "spare": []}]},
        ),
        (sa.JSON, RootModel[list[SecretStr]], '["x"]', ["x"]),
        (sa.JSON, Token, '{"text": "x"}', {"text": "x"}),
    ],
)
def test_secret_is_stored_in_place_of_its_stars_and_is_not_exported_unasked(app, column_type, annotation, cell, stored):
    resource, column = app.one_column(column_type, annotation | None)
    assert [counts(app.load(one_row(cell), resource)) for _ in range(2)] == [(1, 0, 0, 0), (0, 0, 1, 0)]
    assert app.column(column) == [stored]
    assert app.dump(resource, bom=False) == b"k\r\na\r\n"


class Terms(BaseModel):
    model_config = ConfigDict(extra="allow")
    price: Decimal = Field(alias="netPrice")
    cost: int = Field(0, exclude=True)
    post_code: str | None = Field(None, serialization_alias="postCode")

    @computed_field
    @property
    def margin(self) -> Decimal:
        return self.price - self.cost


def test_nested_model_keeps_every_field_under_the_name_that_it_reads(app):
    resource, column = app.one_column(sa.JSON, Terms | None)
    app.load(one_row('{"netPrice": "5.10", "cost": 3, "post_code": "89073", "note": "old"}'), resource)
    assert counts(app.load(app.dump(resource).replace(b"old", b"new"), resource)) == (0, 1, 0, 0)
    assert app.column(column) == [
        {"netPrice": "5.10", "cost": 3, "post_code": "89073", "note": "new", "margin": "2.10"}
    ]


def test_nested_model_is_stored_as_it_dumps_itself_where_that_loses_nothing(app):
    class Account(BaseModel):
        post_code: str = Field(validation_alias=AliasChoices("zip", "post_code"))
        token: SecretStr

        @field_serializer("token")
        def encrypted(self, token):
            return token.get_secret_value()[::-1]

    resource, column = app.one_column(sa.JSON, Account | None)
    app.load(one_row('{"zip": "89073", "token": "abc"}'), resource)
    assert app.column(column) == [{"post_code": "89073", "token": "cba"}]
