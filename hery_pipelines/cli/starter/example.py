"""An example to try, and then to delete. Every module in this folder is searched for declarations.

Your own import the application's models and schemas, where this one defines them. For a table that has neither,
`hery make TABLE` writes a declaration.
"""

from datetime import date

import sqlalchemy as sa
from pydantic import BaseModel, EmailStr
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from hery_pipelines import Lookup, Resource


class Base(DeclarativeBase):
    pass


class Group(Base):
    __tablename__ = "example_groups"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(sa.String(60), unique=True)


class Contact(Base):
    __tablename__ = "example_contacts"

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(sa.String(254), unique=True)
    name: Mapped[str] = mapped_column(sa.String(120))
    group_id: Mapped[int | None] = mapped_column(sa.ForeignKey("example_groups.id"))
    birthday: Mapped[date | None]


class ContactIn(BaseModel):
    email: EmailStr
    name: str
    group: str | None = None
    birthday: date | None = None


contacts = Resource(
    Contact,  # where rows are stored
    ContactIn,  # the file's columns, and their rules
    key="email",  # a stored row with this key is updated
    lookups={"group": Lookup(Group.name)},  # the file has names, the table has ids
    name="contacts",
)
