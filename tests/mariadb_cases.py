"""Where MariaDB would give a wrong value in silence. The plugin `on_mariadb` runs these."""

from datetime import datetime, time, timedelta

import pytest
import sqlalchemy as sa
from firm import Base, schema, staff, table
from shop import Shop, counts, faults
from sqlalchemy.dialects.mysql import FLOAT

from hery_pipelines import DeclarationError, Lookup, Resource, undo_import
from hery_pipelines.database import select
from hery_pipelines.database.check import check_resource
from hery_pipelines.ledger.entries import recent_entries
from hery_pipelines.scaffold.generate import generate_declaration


def test_names_that_only_the_collation_holds_equal_are_different_records(shop):
    shop.load("sku,title,brand\nA,Lamp,Café\nB,Desk,Straße\n")
    assert shop.load("sku,title,brand\nC,Lamp,Cafe\nD,Desk,CAFÉ\nE,Sofa,Strase\n").related_created == {"brand": 2}
    brands = shop.dump(columns=["brand"], bom=False).decode().split()
    assert brands == ["brand", "Café", "Straße", "Cafe", "Café", "Strase"]


def test_key_ignores_case_as_its_collation_does_but_never_accents(shop):
    shop.load("sku,title\nabc,Lamp\né,Desk\n")
    assert faults(shop.load("sku,title\nABC,Other\ne,Other\n")) == [(3, "sku", "constraint")]
    assert faults(shop.load("sku,title\ne,Other\n", mode="update")) == [(2, "sku", "not_found")]
    assert shop.sql("select sku, title from products order by id") == [("abc", "Other"), ("é", "Desk")]


def test_table_whose_rows_the_collation_cannot_tell_apart_is_refused(app):
    codes = sa.Table("codes", sa.MetaData(), sa.Column("code", sa.String(9)), sa.Column("n", sa.Integer))
    codes.create(app.engine)
    resource = Resource(codes, schema(code=str, n=int), key="code")
    with pytest.raises(DeclarationError, match="would change both rows"):
        app.load("code,n\na,9\n", resource)
    app.sql("create unique index one_code on codes (code)")
    assert app.load("code,n\na,9\n", resource).created == 1


def test_table_that_cannot_roll_back_is_refused(app):
    (things := table(sa.MetaData(), "things", mysql_engine="MyISAM")).create(app.engine)
    with pytest.raises(DeclarationError, match="kept by MyISAM"):
        app.load("id\n1\n", Resource(things, schema(id=int), key="id"))


def test_value_that_only_the_server_refuses_costs_its_row(app):
    resource, column = app.one_column(sa.Text(collation="latin1_bin"), str | None)
    assert faults(app.load("k,v\na,名\nb,é\n", resource)) == [(2, None, "constraint")]
    assert app.column(column) == ["é"]
    resource, _ = app.one_column(sa.TIMESTAMP, datetime | None)
    assert faults(app.load("k,v\na,1960-01-01 10:00\nb,2020-01-01 10:00\n", resource)) == [(2, None, "constraint")]


def test_export_with_lists_goes_on_past_its_first_piece(app, monkeypatch):
    monkeypatch.setattr(select, "WHOLE_ROWS", 2)
    Base.metadata.create_all(app.engine)
    content = "code,skills\r\n" + "".join(f"p{n},s{n}\r\n" for n in range(5))
    app.load(content, staff)
    assert app.dump(staff, columns=["code", "skills"], bom=False).decode() == content


def test_export_has_the_list_items_whose_owner_is_spelled_in_another_case(app, monkeypatch):
    monkeypatch.setattr(select, "WHOLE_ROWS", 2)
    metadata = sa.MetaData()
    shops = sa.Table("shops", metadata, sa.Column("code", sa.String(9), primary_key=True))
    tags = table(metadata, "tags", sa.Column("name", sa.String(9)))
    sa.Table(
        "links", metadata, sa.Column("code", sa.ForeignKey(shops.c.code)), sa.Column("tag", sa.ForeignKey(tags.c.id))
    )
    metadata.create_all(app.engine)
    resource = Resource(shops, schema(code=str, tags=list[str]), key="code", lookups={"tags": Lookup(tags.c.name)})
    app.load("code,tags\na,x\nb,y\nc,z\n", resource)
    app.sql("update links set code = upper(code)")
    assert app.dump(resource, bom=False) == b"code,tags\r\na,x\r\nb,y\r\nc,z\r\n"


def test_sync_reads_more_than_one_piece_of_keys(shop):
    rows = [f"p{n},Lamp\n" for n in range(5003)]
    shop.load("sku,title\n" + "".join(rows))
    assert shop.load("sku,title\n" + "".join(rows[1:-1]), mode="sync").deleted == 2


@pytest.mark.parametrize(
    ("column_type", "annotation", "kept", "altered"),
    [
        (sa.Float, float, "1.25", "1.23456789"),
        (sa.Float, float, "0.1", "1234567"),
        (FLOAT(5, 2, asdecimal=False), float, "1.25", "1.255"),
        (sa.Numeric, float, "2", "2.5"),
        (sa.Interval, timedelta, "1:00:01", "1:00:01.5"),
        (sa.Time(timezone=True), time, "10:00Z", "10:00+02:00"),
    ],
)
def test_value_that_would_be_rounded_or_shifted_is_rejected(app, column_type, annotation, kept, altered):
    resource, _ = app.one_column(column_type, annotation | None)
    assert faults(app.load(f"k,v\na,{kept}\nb,{altered}\n", resource)) == [(3, "v", "invalid")]
    assert counts(app.load(app.dump(resource), resource)) == (0, 0, 1, 0)


def test_lax_server_cuts_nothing_and_keeps_its_mode(engine):
    lax = sa.create_engine(engine.url, poolclass=sa.StaticPool, connect_args={"sql_mode": "NO_ENGINE_SUBSTITUTION"})
    resource, column = (app := Shop(lax)).one_column(sa.Text, str | None)
    assert faults(app.load(f"k,v\na,{'x' * 70_000}\nb,x\n", resource)) == [(2, None, "constraint")]
    assert (app.column(column), app.sql("select @@sql_mode")) == (["x"], [("NO_ENGINE_SUBSTITUTION",)])
    lax.dispose()


def test_id_of_zero_is_stored_as_zero(app):
    (things := table(sa.MetaData(), "things")).create(app.engine)
    app.load("id\n0\n", Resource(things, schema(id=int), key="id"))
    assert app.column(things.c.id) == [0]


def test_undo_brings_every_column_type_back_exactly(app):
    kinds = {
        "text": "' 007 \\r\\n😀'",
        "bigint unsigned": "18446744073709551615",
        "float": "1.2345678",
        "double": "0.1e0 + 0.2e0",
        "decimal(30, 10)": "12345678901234567890.0000000001",
        "blob": "x'00ff'",
        "datetime(6)": "'2020-03-25 01:02:03.000004'",
        "timestamp(3) null": "'2020-03-25 01:02:03.004'",
        "time(6)": "'-838:59:58.5'",
        "year": "1999",
        "json": '\'{ "b": 1,  "a": null }\'',
        "bit(3)": "b'101'",
        "set('a', 'b')": "'a,b'",
        "enum('2', '1')": "'1'",
        "uuid": "uuid()",
    }
    names = [f"c{n}" for n in range(len(kinds))]
    with app.engine.begin() as connection:
        columns = ", ".join(map(" ".join, zip(names, kinds, strict=True)))
        connection.exec_driver_sql(f"create table things (id serial primary key, code text, {columns})")
        connection.exec_driver_sql(f"insert into things values (1, 'full', {', '.join(kinds.values())})")
    things = Resource(table(sa.MetaData(), "things", sa.Column("code", sa.Text)), schema(code=str), key="code")
    before = app.sql("select *, c2 + 0e0 from things")
    outcome = app.load("code\n", things, mode="sync", max_deleted=1)
    assert (outcome.deleted, undo_import(things, outcome.id, app.engine).restored) == (1, 1)
    assert app.sql("select *, c2 + 0e0 from things") == before


def test_imports_of_one_second_are_listed_in_order(shop):
    ids = [shop.load("sku,title\n").id for _ in range(6)]
    assert [each.id for each in recent_entries(shop.engine, None, 6)] == ids[::-1]


def test_drafted_declaration_rebuilds_its_table_from_the_export(app):
    app.sql("create table teams (id serial primary key, name varchar(9) not null unique)")
    app.sql(
        "create table t (id serial primary key, code char(3) not null unique, team_id bigint unsigned references"
        " teams (id), flag boolean not null default 0, n bigint unsigned, mood enum('glad', 'sad'), doc json,"
        " at datetime(3), clock time(6), cost decimal(9, 2), ratio double, token uuid, data blob, essay mediumtext)"
    )
    app.sql("insert into teams values (1, 'Red')")
    app.sql(
        "insert into t values (1, 'a', 1, 1, 18446744073709551615, 'sad', '[1]', '2020-03-25 01:02:03.004',"
        " '01:02:03.000004', 1.5, 0.1e0 + 0.2e0, uuid(), x'00ff', 'x')"
    )
    with app.engine.connect() as connection:
        exec(generate_declaration(connection, "t")[1], declared := {})
        resource = declared["t"]
        assert check_resource(connection, resource) == []
    content, before = app.dump(resource), app.sql("select * from t")
    assert counts(app.load(content, resource)) == (0, 0, 1, 0)
    app.sql("delete from t")
    assert app.load(content, resource).errors == []
    assert [row[1:] for row in app.sql("select * from t")] == [row[1:] for row in before]
