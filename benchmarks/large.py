"""The tables and declarations of the cases that are large in another way than their number of rows."""

import uuid
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, create_model
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from hery_pipelines import Lookup, Resource

SHEET_WIDTHS = 250, 1000


class Base(DeclarativeBase):
    pass


class Tag(Base):
    __tablename__ = "tags"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(sa.String(20), unique=True)


class Author(Base):
    __tablename__ = "authors"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
    name: Mapped[str] = mapped_column(sa.String(40), unique=True)


links = sa.Table(  # With no key and no index, as SQLAlchemy's own examples have it.
    "article_tags",
    Base.metadata,
    sa.Column("article_id", sa.ForeignKey("articles.id")),
    sa.Column("tag_id", sa.ForeignKey("tags.id")),
)


class Article(Base):
    __tablename__ = "articles"
    id: Mapped[int] = mapped_column(primary_key=True)
    code: Mapped[str] = mapped_column(sa.String(20), unique=True)
    author_id: Mapped[uuid.UUID | None] = mapped_column(sa.ForeignKey(Author.id))
    tags: Mapped[list[Tag]] = relationship(secondary=links)


class Document(Base):
    __tablename__ = "documents"
    id: Mapped[int] = mapped_column(primary_key=True)
    code: Mapped[str] = mapped_column(sa.String(20), unique=True)
    status: Mapped[str | None] = mapped_column(sa.String(20))
    body: Mapped[str | None] = mapped_column(sa.Text)
    scan: Mapped[bytes | None]


class Folder(Base):
    __tablename__ = "folders"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(sa.String(20), unique=True)
    parent_id: Mapped[int | None] = mapped_column(sa.ForeignKey("folders.id"))


class ArticleIn(BaseModel):
    code: str
    author: str | None = None
    tags: list[str] = []


class DocumentIn(BaseModel):
    code: str
    status: str | None = None
    body: str | None = None


class FolderIn(BaseModel):
    name: str
    parent: str | None = None


def _survey(width: int) -> Resource:
    answers = [f"q{n}" for n in range(1, width)]
    table = sa.Table(
        f"survey_{width}",
        Base.metadata,
        sa.Column("code", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.SmallInteger) for name in answers),
    )
    fields: dict[str, Any] = dict.fromkeys(answers, (int | None, None))
    return Resource(table, create_model("Survey", code=(int, ...), **fields), key="code")


RESOURCES = {
    "articles": Resource(
        Article, ArticleIn, key="code", lookups={"author": Lookup(Author.name), "tags": Lookup(Tag.name)}
    ),
    "documents": Resource(Document, DocumentIn, key="code"),
    "folders": Resource(Folder, FolderIn, key="name", lookups={"parent": Lookup(Folder.name)}),
    **{f"survey_{width}": _survey(width) for width in SHEET_WIDTHS},
}
