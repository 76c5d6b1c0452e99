"""The benchmark's tables and declarations."""

from datetime import date
from decimal import Decimal
from typing import Any, Self

import sqlalchemy as sa
from pydantic import BaseModel, EmailStr, Field, create_model, field_validator, model_validator
from sqlalchemy.orm import registry, relationship, validates

from hery_pipelines import Children, Lookup, Resource

WIDE_COLUMNS = 200

metadata = sa.MetaData()
groups, companies = (
    sa.Table(
        name,
        metadata,
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(60), nullable=False, unique=True),
    )
    for name in ("groups", "companies")
)
contacts = sa.Table(
    "contacts",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("email", sa.String(120), nullable=False, unique=True),
    sa.Column("first_name", sa.String(60), nullable=False),
    sa.Column("last_name", sa.String(60), nullable=False),
    sa.Column("phone", sa.String(30)),
    sa.Column("group_id", sa.ForeignKey(groups.c.id)),
    sa.Column("company_id", sa.ForeignKey(companies.c.id)),
    sa.Column("birthday", sa.Date),
    sa.Column("balance", sa.Numeric(12, 2)),
    sa.Column("notes", sa.Text),
    sa.CheckConstraint("balance < 1000000", name="balance_within_credit"),
)
wide = sa.Table(
    "wide",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("code", sa.Text, nullable=False, unique=True),
    *(sa.Column(f"c{n}", sa.Integer if n % 2 else sa.Text) for n in range(1, WIDE_COLUMNS)),
)
orders = sa.Table(
    "orders",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("number", sa.String(20), nullable=False, unique=True),
    sa.Column("company_id", sa.ForeignKey(companies.c.id), nullable=False),
    sa.Column("placed", sa.Date, nullable=False),
)
order_lines = sa.Table(
    "order_lines",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("order_id", sa.ForeignKey(orders.c.id), nullable=False),
    sa.Column("sku", sa.String(20), nullable=False),
    sa.Column("quantity", sa.Integer, nullable=False),
    sa.Column("price", sa.Numeric(10, 2), nullable=False),
    sa.UniqueConstraint("order_id", "sku"),
)


class Contact(BaseModel):
    email: str = Field(pattern=r"^[^@\s]+@[^@\s]+\.[a-z]+$")
    first_name: str = Field(min_length=1)
    last_name: str = Field(min_length=1)
    phone: str | None = None
    group: str | None = None
    company: str | None = None
    birthday: date | None = None
    balance: Decimal | None = None
    notes: str | None = None


class ApiContact(Contact):
    """A schema as an API has it: with `EmailStr`, a field's validator, and a rule across fields."""

    email: EmailStr

    @field_validator("phone")
    @classmethod
    def is_dialled(cls, phone: str | None) -> str | None:
        if phone and not phone.lstrip("+").replace(" ", "").isdigit():
            raise ValueError("a phone number has only digits")
        return phone

    @model_validator(mode="after")
    def debtor_has_a_company(self) -> Self:
        if self.balance is not None and self.balance < 0 and self.company is None:
            raise ValueError("a contact in debt needs a company")
        return self


class CheckedContact:
    """A model with code of its own, which takes an import through the ORM."""

    def __init__(self, **values: Any) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    @validates("email")
    def lower(self, _: str, email: str) -> str:
        return email.lower()


class LineIn(BaseModel):
    sku: str
    quantity: int = Field(gt=0)
    price: Decimal = Field(ge=0)


class OrderIn(BaseModel):
    number: str
    company: str
    placed: date
    lines: list[LineIn] = []


class Order:
    pass


class Line:
    pass


_models = registry(metadata=metadata)
_models.map_imperatively(CheckedContact, contacts)
_models.map_imperatively(Line, order_lines)
_models.map_imperatively(Order, orders, properties={"lines": relationship(Line)})

_lookups = {"group": Lookup(groups.c.name), "company": Lookup(companies.c.name)}
_wide_fields: dict[str, Any] = {f"c{n}": ((int if n % 2 else str) | None, None) for n in range(1, WIDE_COLUMNS)}

RESOURCES = {
    "contacts": Resource(contacts, Contact, key="email", lookups=_lookups),
    "api": Resource(contacts, ApiContact, key="email", lookups=_lookups, name="api"),
    "checked": Resource(CheckedContact, Contact, key="email", lookups=_lookups, name="checked"),
    "orders": Resource(
        Order, OrderIn, key="number", lookups={"company": _lookups["company"]}, children={"lines": Children(key="sku")}
    ),
    "wide": Resource(wide, create_model("Wide", code=(str, ...), **_wide_fields), key="code"),
}
declared = RESOURCES["contacts"]
"""For `hery import`, which takes a module's top-level declarations."""

HEADER = list(Contact.model_fields)
COLUMNS = [column.name for column in contacts.columns if not column.primary_key]
ORDER_HEADER = ["number", "company", "placed", *LineIn.model_fields]
ORDER_TABLES = {table.name: [column.name for column in table.columns][1:] for table in (orders, order_lines)}
EXPORT_QUERY = (
    "select email, first_name, last_name, phone, g.name as group, m.name as company, birthday, balance, notes"
    " from contacts c left join groups g on g.id = group_id left join companies m on m.id = company_id order by c.id"
)
