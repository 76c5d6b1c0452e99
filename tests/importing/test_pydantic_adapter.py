"""The short cuts through validation give exactly pydantic's values and errors."""

from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, EmailStr, Field, field_validator, model_validator, networks

from hery_pipelines.importing.pydantic_adapter import UNSET, SchemaAdapter

LOCAL_PARTS = st.sampled_from(
    ["ann", "Ann", "Info", "POSTMASTER", "a.B", "1", "a..b", ".a", "é", "a" * 65, "A <a", '"a"']
)
DOMAINS = st.sampled_from(
    [
        "firm.com",
        "Firm.com",
        "xn--bcher-kva.de",
        "xn--a.de",
        "bücher.de",
        "a.test",
        "a.1",
        "a",
        "a-.com",
        "a--b.com",
        "a.com.",
        "a.com>",
    ]
)
NOISE = st.text("aZ0._+-@ \n", max_size=4)
ADDRESSES = st.builds("{}{}@{}{}".format, LOCAL_PARTS, st.just("") | NOISE, st.just("") | NOISE, DOMAINS) | NOISE


class Plain(BaseModel):
    email: EmailStr
    age: int = 3


class Api(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, extra="forbid")
    email: Annotated[EmailStr, AfterValidator(str.upper)] | None = Field(alias="e-mail")
    age: int = 3

    @model_validator(mode="before")
    @classmethod
    def without_zero(cls, given):
        return given if given.get("age") != 0 else {"e-mail": given.pop("e-mail", None)}

    @field_validator("age")
    @classmethod
    def is_known(cls, age, info):
        return {1: 10, 2: len(info.data)}[age]

    @model_validator(mode="after")
    def child_has_no_address(self):
        if self.email and self.age == 1:
            raise ValueError("too young")
        return self


class Tree(BaseModel):
    email: EmailStr
    age: int = 3
    parent: "Tree | None" = None


class OwnWay(Plain):
    @classmethod
    def model_validate(cls, given, **_):
        return cls.model_construct(email="own")


def comparable(result):
    return (type(result), vars(result), result.model_fields_set) if isinstance(result, BaseModel) else repr(result)


@pytest.mark.parametrize("schema", [Plain, Api, Tree, OwnWay])
def test_rows_together_are_validated_as_pydantic_validates_each(schema):
    adapter = SchemaAdapter(schema)

    @settings(max_examples=100)
    @given(
        st.lists(
            st.tuples(ADDRESSES | st.sampled_from([None, UNSET]), st.sampled_from([0, 1, 2, 9, "x", UNSET])), max_size=5
        )
    )
    def compare(rows):
        together = list(adapter.rows({"email": [each for each, _ in rows], "age": [each for _, each in rows]}))
        alone = [adapter.row({"email": email, "age": age}) for email, age in rows]
        assert list(map(comparable, together)) == list(map(comparable, alone))

    compare()


def test_column_of_addresses_is_validated_as_pydantic_validates_each():
    adapter = SchemaAdapter(Plain)

    @settings(max_examples=300)
    @given(ADDRESSES)
    def compare(address):
        (value,), errors = adapter.column("email", [address], set())
        whole = adapter.row({"email": address})
        assert (errors[0][0]["msg"] if errors else value) == (
            whole[0][1]["msg"] if isinstance(whole, list) else whole.email
        )

    compare()


def test_pydantic_is_asked_once_about_a_domain(monkeypatch):
    asked, real = [], networks.validate_email
    monkeypatch.setattr(networks, "validate_email", lambda address: asked.append(address) or real(address))
    addresses = ["ann@firm.com", "Bo.Li@firm.com"]
    assert SchemaAdapter(Plain).column("email", addresses, set()) == (addresses, {})
    assert [each.email for each in SchemaAdapter(Api).rows({"email": addresses})] == list(map(str.upper, addresses))
    assert asked == ["a@firm.com"] * 2


def test_validator_that_changes_its_input_runs_once_on_a_row_that_it_refuses():
    class Order(BaseModel):
        lines: list[Plain]

        @model_validator(mode="after")
        def is_within_limit(self):
            self.lines[0].age -= 10
            if self.lines[0].age > 100:
                raise ValueError("over the limit")
            return self

    ((error,),) = SchemaAdapter(Order).rows({"lines": [[Plain(email="a@firm.com", age=115)]]})
    assert "over the limit" in error[1]["msg"]
