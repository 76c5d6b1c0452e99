"""On PostgreSQL both paths export what the application would read, whatever the columns really are."""

import threading
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from pydantic import create_model
from shop import Shop, keyed
from waiting import until

from hery_pipelines import ExportError, Resource


class ReadAsUtc(sa.TypeDecorator):
    impl, cache_ok = sa.DateTime, True

    def process_result_value(self, value, dialect):
        return value.replace(tzinfo=UTC)


class Masked(sa.TypeDecorator):
    impl, cache_ok = sa.Text, True

    def process_result_value(self, value, dialect):
        return "****" + value[-4:]


class Shouted(sa.TypeDecorator):
    impl, cache_ok = sa.Text, True

    def column_expression(self, column):
        return sa.func.upper(column)


@pytest.mark.parametrize(
    "declared, live, stored, cell",
    [
        (sa.DateTime, "timestamptz", "2024-01-01 12:00Z", "2024-01-01 12:00:00+00:00"),
        (sa.DateTime(timezone=True), "timestamp", "2024-01-01 12:00", "2024-01-01 12:00:00+00:00"),
        (ReadAsUtc, "timestamp", "2024-01-01 12:00", "2024-01-01 12:00:00+00:00"),
        (Masked, "text", "4111111111111111", "****1111"),
        (Shouted, "text", "ab", "AB"),
        (sa.String, "inet", "10.0.0.1", "10.0.0.1"),
        (sa.String, "char(5)", "ab", "ab   "),
        (sa.String, "text collate caseless", "(none)", "(none)"),
        (sa.String, "text collate caseless", "=1", "'=1"),
    ],
)
def test_cell_is_the_value_that_the_application_reads(tokyo, declared, live, stored, cell):
    tokyo.sql("create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    tokyo.sql(f"create table t (id serial primary key, k text unique, v {live})")
    tokyo.sql(f"insert into t (k, v) values ('a', '{stored}')")
    resource, _ = keyed(sa.Column("v", declared), annotation=datetime if "time" in live else str)
    assert tokyo.dump(resource, bom=False).decode() == f"k,v\r\na,{cell}\r\n"


def test_column_may_have_a_percent_sign_in_its_name(tokyo):
    columns = sa.Column("k", sa.Integer, primary_key=True), sa.Column("share %", sa.Integer, key="v")
    (table := sa.Table("t", sa.MetaData(), *columns)).create(tokyo.engine)
    tokyo.sql("insert into t values (1, 5)")
    resource = Resource(table, create_model("Row", k=(int, ...), v=(int, ...)), key="k")
    assert tokyo.dump(resource, bom=False) == b"k,v\r\n1,5\r\n"


def test_other_threads_run_while_an_export_waits_for_the_server(postgres):
    resource, table = keyed(sa.Column("v", sa.Text))
    table.create(postgres)
    (shop := Shop(postgres)).sql("insert into t (k, v) select n, repeat('x', 100) from generate_series(1, 3000) n")
    shop.sql(f"analyze t; alter database {postgres.url.database} set lock_timeout = '20s'")
    postgres.dispose()

    def let_go_once_awaited():
        until(lambda: shop.sql("select count(*) from pg_locks where not granted") != [(0,)])
        shop.sql("select pg_sleep(0.3)")  # So that the export has read all that was sent.
        value_column.execute(sa.text("select pg_advisory_unlock(7)"))

    with postgres.connect() as value_column:
        value_column.execute(sa.text("select pg_advisory_lock(7)"))
        (thread := threading.Thread(target=let_go_once_awaited)).start()
        try:
            text = shop.dump(resource, where=sa.text("(id <> 2500 or pg_advisory_xact_lock(7) is not null)"))
        finally:
            thread.join()
    assert text.count(b"\n") == 3001


def test_query_over_a_choice_that_the_enum_has_lost_names_it(app):
    _, column = app.one_column(sa.Enum("red", native_enum=False, length=9), str | None)
    app.sql(f"insert into {column.table.name} (k, v) values ('a', 'puce')")
    with pytest.raises(ExportError, match="'puce' is not among"):
        app.dump(sa.select(column), format="xlsx")
