"""The application whose databases are kept in `stored/`. Those were made with it, so add to it and change nothing."""

from datetime import date, datetime
from decimal import Decimal

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines import Lookup, Resource

metadata = sa.MetaData()


def _table(name, *columns):
    return sa.Table(name, metadata, sa.Column("id", sa.Integer, primary_key=True), *columns)


authors = _table("authors", sa.Column("name", sa.Text, unique=True))
tags = _table("tags", sa.Column("name", sa.Text, unique=True))
book_table = _table(
    "books",
    sa.Column("branch", sa.Integer, nullable=False),
    sa.Column("code", sa.Text, nullable=False),
    sa.Column("author_id", sa.ForeignKey("authors.id")),
    sa.Column("price", sa.Numeric(9, 2)),
    sa.Column("printed", sa.Date),
    sa.Column("seen_at", sa.DateTime(timezone=True)),
    sa.Column("cover", sa.LargeBinary),
    sa.UniqueConstraint("branch", "code"),
)
book_tags = sa.Table(
    "book_tags",
    metadata,
    sa.Column("book_id", sa.ForeignKey("books.id"), primary_key=True),
    sa.Column("tag_id", sa.ForeignKey("tags.id"), primary_key=True),
)
loan_table = _table("loans", sa.Column("reader", sa.Text), sa.Column("due", sa.Date))


class Book(BaseModel):
    code: str
    author: str | None = None
    tags: list[str] = []
    price: Decimal | None = None
    printed: date | None = None
    seen_at: datetime | None = None
    cover: bytes | None = None


class Loan(BaseModel):
    reader: str
    due: date


lookups = {"author": Lookup(authors.c.name), "tags": Lookup(tags.c.name)}
books = Resource(book_table, Book, key="code", scope="branch", lookups=lookups)
loans = Resource(loan_table, Loan, key=None)
"""With no key, so that a batch which is written twice shows."""
