"""A stored row is found by its key in whatever form the database holds that key, so it is never doubled."""

from datetime import UTC, datetime
from typing import Annotated

import pytest
import sqlalchemy as sa
from pydantic import AfterValidator, create_model
from shop import Shop, counts

from hery_pipelines import Lookup, Resource, undo_import

EVERY_MODE = pytest.mark.parametrize("mode", ["upsert", "sync"])


def made(app, *columns, metadata=None):
    identity = [] if columns[0].primary_key else [sa.Column("id", sa.Integer, primary_key=True)]
    table = sa.Table("t", metadata or sa.MetaData(), *identity, *columns, sa.Column("v", sa.Text))
    table.metadata.create_all(app.engine)
    return table


def row(**fields):
    return create_model("Row", **{name: (annotation, ...) for name, annotation in fields.items()}, v=(str, ...))


def edit_the_export(app, resource, mode):
    outcome = app.load(app.dump(resource).replace(b"old", b"new"), resource, mode=mode, max_deleted="100%")
    return outcome.created, outcome.updated, outcome.deleted


@EVERY_MODE
def test_empty_text_in_a_key_is_found_by_an_empty_cell_and_so_is_null(app, mode):
    table = made(app, sa.Column("sku", sa.Text), sa.Column("size", sa.Text), sa.Column("colour", sa.Text))
    app.sql(table.insert().values([(1, "a", "", None, "old"), (2, "b", None, "", "old"), (3, " c", "", "", "old")]))
    resource = Resource(table, row(sku=str, size=str | None, colour=str | None), key=("sku", "size", "colour"))
    assert edit_the_export(app, resource, mode) == (0, 3, 0)
    assert app.sql("select sku, size, colour from t order by id") == [("a", "", None), ("b", None, ""), (" c", "", "")]


@EVERY_MODE
@pytest.mark.parametrize("text", ["2020-03-25 10:00:00", "2020-03-25T10:00:00", "2020-03-25 10:00:00.250"])
def test_time_that_sqlite_itself_has_written_is_found(sqlite, mode, text):
    table = made(app := Shop(sqlite), sa.Column("at", sa.DateTime, unique=True))
    app.sql(table.insert().values(at=sa.literal(text), v="old"))
    assert edit_the_export(app, Resource(table, row(at=datetime), key="at"), mode) == (0, 1, 0)
    assert app.sql("select * from t") == [(1, text, "new")]


@EVERY_MODE
def test_parent_in_a_key_is_told_from_its_twin_by_the_spaces_around_its_name(app, mode):
    shops = sa.Table("shops", sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True), sa.Column("name", sa.Text))
    table = made(
        app, sa.Column("shop_id", sa.ForeignKey(shops.c.id)), sa.Column("sku", sa.Text), metadata=shops.metadata
    )
    app.sql("insert into shops values (1, 'Acme'), (2, 'Acme ')")
    app.sql("insert into t (shop_id, sku, v) values (2, 'x', 'old'), (1, 'y', 'old')")
    resource = Resource(table, row(shop=str, sku=str), key=("shop", "sku"), lookups={"shop": Lookup(shops.c.name)})
    assert edit_the_export(app, resource, mode) == (0, 2, 0)
    assert app.column(table.c.shop_id) == [2, 1]


def test_key_is_found_where_the_schema_respells_one_part_and_another_is_empty(app):
    table = made(app, sa.Column("sku", sa.Text), sa.Column("size", sa.Text))
    app.sql(table.insert().values(sku="AB", size="", v="old"))
    schema = row(sku=Annotated[str, AfterValidator(str.upper)], size=str | None)
    assert counts(app.load("sku,size,v\nab,,new\n", Resource(table, schema, key=("sku", "size")))) == (0, 1, 0, 0)


class Lower(sa.TypeDecorator):
    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value, dialect):
        return value and value.lower()


def test_key_is_matched_in_the_form_that_its_type_stores(app):
    resource = Resource(made(app, sa.Column("k", Lower)), row(k=str), key="k")
    assert counts(app.load("k,v\nAnn,1\nANN,2\n", resource)) == (1, 0, 0, 1)
    assert counts(app.load("k,v\nAnn,3\n", resource)) == (0, 1, 0, 0)
    assert app.sql("select k, v from t") == [("ann", "3")]


def test_zone_aware_primary_key_is_created_changed_deleted_and_restored(app):
    table = made(app, sa.Column("at", sa.DateTime(timezone=True), primary_key=True))
    resource = Resource(table, row(at=datetime), key="at")
    assert app.load("at,v\n2020-06-01 10:00Z,a\n2020-06-02 10:00Z,b\n", resource).created == 2
    outcome = app.load("at,v\n2020-06-01 12:00+02:00,c\n", resource, mode="sync", max_deleted="100%")
    assert (outcome.updated, outcome.deleted, app.column(table.c.v)) == (1, 1, ["c"])
    undo_import(resource, outcome.id, app.engine)
    assert app.column(table.c.v) == ["a", "b"]


class Epoch(sa.TypeDecorator):
    impl, cache_ok = sa.Integer, True

    def process_bind_param(self, value, dialect):
        return value and int(value.timestamp())

    def process_result_value(self, value, dialect):
        return value and datetime.fromtimestamp(value, UTC)


class Utc(sa.TypeDecorator):
    impl, cache_ok = sa.DateTime(timezone=True), True

    def process_bind_param(self, value, dialect):
        return value.astimezone(UTC) if value and value.tzinfo else value


class NaiveUtc(sa.TypeDecorator):
    impl, cache_ok = sa.DateTime, True

    def process_bind_param(self, value, dialect):
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value, dialect):
        return value and value.replace(tzinfo=UTC)


@pytest.mark.parametrize("column_type", [Epoch, Utc, NaiveUtc])
def test_type_decorator_that_deals_in_zones_is_given_the_moment_that_the_cell_means(app, column_type):
    table = made(app, sa.Column("at", column_type))
    resource = Resource(table, row(at=datetime), key="at")
    app.load("at,v\n2020-06-01 10:00Z,old\n2020-06-02 12:00,old\n", resource, timezone="Europe/Berlin")
    assert edit_the_export(app, resource, "upsert") == (0, 2, 0)
    assert app.dump(resource).splitlines()[1:] == [b"2020-06-01 10:00:00+00:00,new", b"2020-06-02 10:00:00+00:00,new"]


def test_type_decorator_of_clock_times_is_given_the_clock_time(app):
    class Clock(Utc):
        impl, cache_ok = sa.DateTime, True

    table = made(app, sa.Column("at", Clock))
    app.load("at,v\n2020-06-02 12:00,a\n", Resource(table, row(at=datetime), key="at"), timezone="Europe/Berlin")
    assert app.column(table.c.at) == [datetime(2020, 6, 2, 12)]


def test_type_decorator_that_leaves_the_zone_to_the_server_is_given_the_clock_time(tokyo):
    class ReadAsUtc(Utc):
        impl, cache_ok = sa.DateTime, True

        def process_result_value(self, value, dialect):
            return value and value.replace(tzinfo=UTC)

    resource, column = tokyo.one_column(ReadAsUtc, datetime | None)
    tokyo.load("k,v\na,2020-01-01 10:00\n", resource)
    assert tokyo.column(column) == [datetime(2020, 1, 1, 10, tzinfo=UTC)]
