"""A query's values stand under their own headings, and its rows once each, or there is no export."""

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.orm import Mapped, mapped_column

from hery_pipelines import ExportError, OptionsError


class Base(orm.DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class Note(Base):
    __tablename__ = "notes"
    body: Mapped[str] = mapped_column(deferred=True)
    post_id: Mapped[int] = mapped_column(sa.ForeignKey("posts.id"))
    post = orm.relationship("Post", lazy="joined", back_populates="notes")


class Post(Base):
    __tablename__ = "posts"
    slug: Mapped[str]
    notes = orm.relationship(Note, lazy="joined", back_populates="post")


@pytest.fixture
def app(app):
    Base.metadata.create_all(app.engine)
    with orm.Session(app.engine) as session, session.begin():
        session.add(Post(slug="a", notes=[Note(body="x"), Note(body="y")]))
    return app


@pytest.mark.parametrize("model", [Post, orm.aliased(Post)], ids=["model", "alias"])
def test_model_that_loads_its_children_by_a_join_gives_each_row_once(app, model):
    assert app.dump(sa.select(model), bom=False) == b"id,slug\r\n1,a\r\n"


@pytest.mark.parametrize(
    "query",
    [
        sa.select(Note),
        sa.select(Post).options(orm.defer(Post.slug)),
        sa.select(Post).options(orm.joinedload(Post.notes)),
        sa.select(sa.text("count(*) as n"), Post.slug).group_by(Post.slug),
        sa.select(sa.literal_column("*")).select_from(Post),
    ],
    ids=["deferred", "deferred here", "joined here", "text", "star"],
)
def test_query_that_gives_other_columns_than_it_names_is_refused(app, query):
    with pytest.raises(ExportError, match="Select each column by itself"):
        app.dump(query)


def test_where_may_not_multiply_the_rows_by_another_tables(app):
    with pytest.raises(OptionsError, match="not joined to"):
        app.dump(sa.select(Post.slug), Note.body != "")
    assert app.dump(sa.select(Post.slug).join(Note), Note.body == "x", bom=False) == b"slug\r\na\r\n"
