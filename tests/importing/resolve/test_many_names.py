"""Lookups give the same matches whether the names or the records are many or few."""

import uuid

import pytest
import sqlalchemy as sa
from firm import schema, table

from hery_pipelines import Lookup, Resource

STORED = ["Ärzte  Nord", "tab\tbed", " INK  Co", "Kelvin", "twin", "TWIN"]


@pytest.fixture
def books(app):
    metadata = sa.MetaData()
    identity = sa.Column("id", sa.Uuid, primary_key=True, default=uuid.uuid4)
    authors = sa.Table("authors", metadata, identity, sa.Column("name", sa.Text))
    books = table(
        metadata, "books", sa.Column("code", sa.Text, unique=True), sa.Column("author_id", sa.ForeignKey(identity))
    )
    metadata.create_all(app.engine)
    app.add_authors = lambda names: app.sql(
        authors.insert().values([{"id": uuid.uuid4(), "name": each} for each in names])
    )
    return Resource(books, schema(code=str, author=str), key="code", lookups={"author": Lookup(authors.c.name)})


@pytest.mark.parametrize("names_per_query", [2, 4, 5000], ids=["a scan", "the whole table", "a filter"])
@pytest.mark.parametrize("added_meanwhile", [False, True])
def test_other_spellings_find_their_records(app, books, monkeypatch, names_per_query, added_meanwhile):
    monkeypatch.setattr("hery_pipelines.importing.resolve.lookup.cache.NAMES_PER_QUERY", names_per_query)

    def add(progress):
        if (progress.stage, progress.done) == ("write" if added_meanwhile else "resolve", 0):
            app.add_authors(STORED)

    names = ["New", "ärzte nord", "Tab bed", "ink co", "\N{KELVIN SIGN}ELVIN", "inkco", "Twin"]
    file = "code,author\n" + "".join(f"{n},{name}\n" for n, name in enumerate(names))
    outcome = app.load(file, books, on_progress=add, batch_size=2)
    assert [(each.value, each.code) for each in outcome.errors] == [("Twin", "ambiguous_match")]
    found = app.sql("select name from books join authors on authors.id = author_id order by code")
    assert [name for (name,) in found] == ["New", *STORED[:4], "inkco"]


def test_name_that_a_decorator_changes_on_reading_is_matched_as_it_is_read(app):
    class Spaced(sa.TypeDecorator):
        impl, cache_ok = sa.Text, True

        def process_result_value(self, value, dialect):
            return value and value.replace("_", " ")

    authors = table(metadata := sa.MetaData(), "authors", sa.Column("name", Spaced))
    books = table(metadata, "books", sa.Column("code", sa.Text), sa.Column("author_id", sa.ForeignKey(authors.c.id)))
    metadata.create_all(app.engine)
    app.sql("insert into authors (name) values ('Ann_Lee')")
    resource = Resource(books, schema(code=str, author=str), key=None, lookups={"author": Lookup(authors.c.name)})
    assert (app.load("code,author\na,ann lee\n", resource).created, app.column(authors.c.name)) == (1, ["Ann Lee"])
