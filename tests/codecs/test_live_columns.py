"""On PostgreSQL both paths store the right value, whatever the columns, their defaults and their constraints."""

import enum
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa
from pydantic import create_model
from shop import Shop, counts, faults, keyed
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import DeclarativeBase, mapped_column, relationship

from hery_pipelines import DeclarationError, Lookup, Resource, undo_import


class Status(enum.Enum):
    OPEN = "open"
    DONE = "done"


IDS = [uuid.UUID(int=1), uuid.UUID(int=2**127)]
KINDS = {
    "aware": (
        sa.DateTime(timezone=True),
        {"2024-10-27 00:30Z": datetime(2024, 10, 27, 0, 30, tzinfo=UTC)},
        {"2024-10-27 02:30:00.25+01:00": datetime(2024, 10, 27, 1, 30, 0, 250_000, UTC)},
    ),
    "day": (sa.Date, {"2024-01-02": date(2024, 1, 2)}, {"0001-02-01": date(1, 2, 1)}),
    "time": (sa.Time, {"01:02:03": time(1, 2, 3)}, {"23:59:59.5": time(23, 59, 59, 500_000)}),
    "span": (sa.Interval, {"1:00:00": timedelta(hours=1)}, {"49:00:01": timedelta(hours=49, seconds=1)}),
    "float": (sa.Float, {"1e16": 1e16}, {"0.30000000000000004": 0.1 + 0.2}),
    "numeric": (sa.Numeric, {"1e2": Decimal(100)}, {"-0.0000000010": Decimal("-1e-9")}),
    "hex": (sa.Uuid(native_uuid=False), *({str(each): each} for each in IDS)),
    "enum": (sa.Enum(Status), {"open": Status.OPEN}, {"done": Status.DONE}),
    "bytes": (sa.LargeBinary, {"\\x00ff": b"\0\xff"}, {"\\x5c": b"\\"}),
    "text": (sa.Text, {"NULL": "NULL"}, {"a,{b}\t\\N\nc": "a,{b}\t\\N\nc"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_type_is_found_in_a_key_of_two_parts_and_is_changed_and_restored(tokyo, kind):
    column_type, first, second = KINDS[kind]
    (one, low), (two, high) = *first.items(), *second.items()
    key = sa.Column("k", column_type, primary_key=True), sa.Column("n", sa.Integer, primary_key=True)
    (table := sa.Table("t", sa.MetaData(), *key, sa.Column("v", column_type))).create(tokyo.engine)
    schema = create_model("Row", k=(type(low), ...), n=(int, ...), v=(type(low) | None, None))
    resource = Resource(table, schema, key=("k", "n"))

    def load(*cells):
        return tokyo.load("k,n,v\n" + "".join(f'"{one}",{n},"{cell}"\n' for n, cell in enumerate(cells)), resource)

    assert [counts(load(one, two, "")) for _ in range(2)] == [(3, 0, 0, 0), (0, 0, 3, 0)]
    changed = load(two, "", one)
    assert (counts(changed), tokyo.column(table.c.v)) == ((0, 3, 0, 0), [high, None, low])
    assert undo_import(resource, changed.id, tokyo.engine).restored == 3
    assert tokyo.column(table.c.v) == [low, high, None]


@pytest.mark.parametrize("declared", [sa.CHAR(8), sa.String(8)], ids=["declared so", "declared otherwise"])
@pytest.mark.parametrize("key", ["code", "k", ("code", "k")])
def test_row_whose_primary_key_is_padded_is_created_changed_and_undone(tokyo, key, declared):
    primary = "code, k" if isinstance(key, tuple) else "code"
    tokyo.sql(f"create table t (code char(8), k text not null unique, v text, primary key ({primary}))")
    columns = sa.Column("code", declared, primary_key=True), sa.Column("k", sa.Text, primary_key="k" in primary)
    table = sa.Table("t", sa.MetaData(), *columns, sa.Column("v", sa.Text))
    resource = Resource(table, create_model("Row", code=(str, ...), k=(str, ...), v=(str, ...)), key=key)

    outcomes = [tokyo.load(f"code,k,v\nC1,a,{cell}\n", resource) for cell in ("old", "old", "new")]
    assert list(map(counts, outcomes)) == [(1, 0, 0, 0), (0, 0, 1, 0), (0, 1, 0, 0)]
    assert tokyo.column(table.c.v) == ["new"]
    assert undo_import(resource, outcomes[2].id, tokyo.engine).restored == 1
    assert undo_import(resource, outcomes[0].id, tokyo.engine).removed == 1


@pytest.mark.parametrize("declared", [sa.CHAR(8), sa.String(8)], ids=["declared so", "declared otherwise"])
def test_exact_name_wins_among_padded_ones(tokyo, declared):
    tokyo.sql("create table kinds (id integer primary key, name char(8)); insert into kinds values (1, 'a'), (2, 'A')")
    metadata = sa.MetaData()
    kinds = sa.Table("kinds", metadata, sa.Column("id", sa.Integer, primary_key=True), sa.Column("name", declared))
    table = sa.Table(
        "t", metadata, sa.Column("k", sa.Text, primary_key=True), sa.Column("v_id", sa.ForeignKey(kinds.c.id))
    )
    table.create(tokyo.engine)
    schema = create_model("Row", k=(str, ...), v=(str, ...))
    resource = Resource(table, schema, key="k", lookups={"v": Lookup(kinds.c.name, create=False)})

    assert faults(tokyo.load("k,v\nx,a\ny,A\n", resource)) == []
    assert tokyo.column(table.c.v_id) == [1, 2]
    assert [(each.old, each.new) for each in tokyo.load("k,v\nx,A\n", resource).changes] == [("a", "A")]


def test_padded_codes_serve_as_names_and_as_owners_of_lists(tokyo):
    class Base(DeclarativeBase):
        pass

    class Land(Base):
        __tablename__ = "lands"
        code = mapped_column(sa.CHAR(3), primary_key=True)

    pair = [sa.Column(name, sa.ForeignKey(f"{name}s.code"), primary_key=True) for name in ("firm", "land")]

    class Firm(Base):
        __tablename__ = "firms"
        code = mapped_column(sa.CHAR(8), primary_key=True)
        seat_code = mapped_column(sa.ForeignKey(Land.code))
        seat = relationship(Land)
        markets = relationship(Land, secondary=sa.Table("markets", Base.metadata, *pair))

    Base.metadata.create_all(tokyo.engine)
    schema = create_model("Row", code=(str, ...), seat=(str, ...), markets=(list[str], ...))
    resource = Resource(Firm, schema, key="code", lookups=dict.fromkeys(["seat", "markets"], Lookup(Land.code)))

    loads = [tokyo.load(f'code,seat,markets\nA,US,"US,{land}"\n', resource) for land in ("DE", "DE", "FR")]
    assert list(map(counts, loads)) == [(1, 0, 0, 0), (0, 0, 1, 0), (0, 1, 0, 0)]
    assert tokyo.sql("select land::text from markets order by 1") == [("FR",), ("US",)]


@pytest.mark.parametrize(
    "declared, live, made, stored",
    [
        (sa.DateTime, "timestamp", datetime(2024, 1, 1, 12, tzinfo=UTC), "2024-01-01 21:00:00"),
        (sa.Date, "date", datetime(2024, 1, 1, 20, tzinfo=UTC), "2024-01-02"),
        (sa.BigInteger, "bigint", 1_700_000_000.25, "1700000000"),
        (sa.String(36), "varchar(36)", IDS[0], str(IDS[0])),
        (sa.Text, "text", "", ""),
        (sa.Text, "text", True, "true"),
        (sa.REAL, "double precision", 0.1, "0.1"),
        (sa.Enum("a", "b", native_enum=False), "text", "longer", "longer"),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 50])
def test_default_and_onupdate_store_what_they_do_in_the_application(tokyo, declared, live, made, stored, batch_size):
    tokyo.sql(f"create table t (id serial primary key, k text unique, v text, at {live})")
    tokyo.sql("insert into t (k, v) values ('a', 'old')")
    resource, _ = keyed(sa.Column("v", sa.Text), sa.Column("at", declared, default=lambda: made, onupdate=lambda: made))
    assert counts(tokyo.load("k,v\na,new\nb,new\n", resource, batch_size=batch_size)) == (1, 1, 0, 0)
    assert tokyo.sql("select at::text from t") == [(stored,)] * 2


def test_cell_is_not_cut_to_a_model_that_is_narrower_than_its_column(tokyo):
    tokyo.sql("create table t (id serial primary key, k text unique, v double precision)")
    tokyo.sql("insert into t (k, v) values ('a', 5)")
    tokyo.load("k,v\na,0.1\nb,0.1\n", keyed(sa.Column("v", sa.REAL), annotation=float)[0])
    assert tokyo.sql("select v from t") == [(0.1,)] * 2


@pytest.mark.parametrize("following", [sa.func.nextval("revisions"), sa.text("(select max(rev) + 1 from t)")])
def test_onupdate_in_sql_is_worked_out_row_by_row_in_the_order_of_the_file(tokyo, following):
    resource, table = keyed(sa.Column("v", sa.Text), sa.Column("rev", sa.Integer, onupdate=following))
    table.create(tokyo.engine)
    tokyo.sql("create sequence revisions; insert into t (k, rev) select n, 0 from generate_series(1, 4) n")
    tokyo.sql("alter table t add check (k <> '1' or v is null or pg_sleep(0.2) is not null)")  # A slow first batch.
    tokyo.load("k,v\n1,new\n2,new\n3,new\n4,new\n", resource, batch_size=2)
    assert tokyo.column(table.c.rev) == [1, 2, 3, 4]


@pytest.mark.parametrize("batch_size", [1, 50])
def test_key_that_its_domain_refuses_costs_one_row(tokyo, batch_size):
    tokyo.sql("create domain email as text check (value like '%@%')")
    tokyo.sql("create table t (id serial primary key, k email unique, v text)")
    outcome = tokyo.load("k,v\na@x,1\nbad,2\nc@x,3\n", keyed(sa.Column("v", sa.Text))[0], batch_size=batch_size)
    assert (counts(outcome), faults(outcome)) == ((2, 0, 0, 1), [(3, None, "constraint")])


@pytest.mark.parametrize("rule", ["unique (v) deferrable initially deferred", "exclude (v with =) deferrable"])
def test_swap_of_unique_values_is_rejected_since_no_undo_could_swap_them_back(tokyo, rule):
    tokyo.sql(f"create table t (id serial primary key, k text unique, v integer, {rule})")
    tokyo.sql("insert into t (k, v) values ('a', 1), ('b', 2)")
    resource, table = keyed(sa.Column("v", sa.Integer), annotation=int)
    assert counts(tokyo.load("k,v\na,2\nb,1\n", resource)) == (0, 0, 0, 2)
    assert tokyo.column(table.c.v) == [1, 2]


def test_change_that_a_trigger_passes_over_is_not_counted_as_written(engine):
    resource, table = keyed(sa.Column("v", sa.Text))
    table.create(engine)
    (shop := Shop(engine)).sql("insert into t (k, v) values ('a', 'old'), ('frozen', 'old'), ('c', 'old')")
    action = "begin select raise(ignore); end"
    if engine.dialect.name == "postgresql":
        shop.sql("create function skip() returns trigger language plpgsql as 'begin return null; end'")
        action = "execute function skip()"
    shop.sql(f"create trigger keep before update on t for each row when (old.k = 'frozen') {action}")

    outcome = shop.load("k,v\na,new\nfrozen,new\nc,new\n", resource)
    assert (counts(outcome), faults(outcome)) == ((0, 2, 0, 1), [(3, None, "constraint")])
    assert shop.column(table.c.v) == ["new", "old", "new"]


@pytest.mark.parametrize(
    "declared, annotation, live",
    [
        (sa.Text, str, "integer"),
        (sa.Text, str, "numeric(9, 2)"),
        (sa.Text, str, "date"),
        (sa.DateTime, datetime, "date"),
        (sa.Interval, timedelta, "time"),
    ],
)
def test_column_that_would_alter_what_the_model_gives_it_is_refused(tokyo, declared, annotation, live):
    tokyo.sql(f"create table t (id serial primary key, k text unique, v {live})")
    with pytest.raises(DeclarationError, match=r'"v" is .* in the database, which would alter its values'):
        tokyo.load("k,v\na,\n", keyed(sa.Column("v", declared), annotation=annotation)[0])


@pytest.mark.parametrize(
    "declared, annotation, live",
    [(sa.Time(timezone=True), time, "time"), (sa.Time, time, "timetz"), (sa.DateTime, datetime, "moment")],
)
def test_zone_setting_of_a_time_or_a_domain_must_be_the_models(postgres, declared, annotation, live):
    (shop := Shop(postgres)).sql("create domain moment as timestamptz")
    shop.sql(f"create table t (id serial primary key, k text unique, v {live})")
    with pytest.raises(DeclarationError, match="so its times would shift"):
        shop.load("k,v\na,\n", keyed(sa.Column("v", declared), annotation=annotation)[0])


def in_array(item_type):
    return sa.JSON().with_variant(postgresql.ARRAY(item_type), "postgresql")


@pytest.mark.parametrize(
    "declared, annotation, live, fitting, stored, too_fine",
    [
        (sa.Numeric, Decimal, "cash", "1.24", "1.24", "1.2391"),
        (sa.Numeric, Decimal, "wage", "1.24", "1.24", "1.2391"),
        (postgresql.DOMAIN("cash", sa.Numeric(9, 2)), Decimal, "cash", "1.24", "1.24", "1.2391"),
        (
            sa.DateTime(timezone=True),
            datetime,
            "moment",
            "2020-03-25",
            "2020-03-25 09:00:00+09",
            "2020-03-25 0:00:00.6",
        ),
        (sa.Interval, timedelta, "interval(0)", "0:00:02", "00:00:02", "0:00:01.6"),
        (sa.Interval, timedelta, "interval day", "48:00:00", "2 days", "26:30:00"),
        (sa.Interval, timedelta, "interval hour to minute", "0:30:00", "00:30:00", "0:30:01"),
        (sa.Interval, timedelta, "interval month", "0:00:00", "00:00:00", "720:00:00"),
        (in_array(sa.String(3)), list[str], "varchar(3)[]", '["abc"]', "{abc}", '["abcd"]'),
        (in_array(sa.Numeric(5, 2)), list[float], "numeric(5, 2)[]", "[1.24]", "{1.24}", "[1.239]"),
    ],
)
def test_value_that_postgresql_would_round_or_cut_is_rejected(
    tokyo, declared, annotation, live, fitting, stored, too_fine
):
    tokyo.sql("create domain cash as numeric(9, 2); create domain wage as cash; create domain moment as timestamptz(0)")
    tokyo.sql(f"create table t (id serial primary key, k text unique, v {live})")
    resource, _ = keyed(sa.Column("v", declared), annotation=annotation)
    outcome = tokyo.load(f"k;v\na;{fitting}\nb;{too_fine}\n", resource, decimal_mark=".")
    assert (faults(outcome), tokyo.sql("select v::text from t")) == ([(3, "v", "invalid")], [(stored,)])


def test_money_takes_two_places(tokyo):
    resource, column = tokyo.one_column(postgresql.MONEY, Decimal | None)
    assert faults(tokyo.load("k,v\na,1.24\nb,1.2391\n", resource)) == [(3, "v", "invalid")]
    assert tokyo.sql(f"select v::numeric from {column.table.name}") == [(Decimal("1.24"),)]


def test_text_over_a_column_that_sqlite_makes_numbers_in_is_refused(sqlite):
    (shop := Shop(sqlite)).sql("create table t (id integer primary key, k text unique, v string)")
    with pytest.raises(DeclarationError, match="would alter its values"):
        shop.load("k,v\na,007\n", keyed(sa.Column("v", sa.Text))[0])


@pytest.mark.parametrize("declared, annotation", [(sa.Float, float), (sa.Numeric(9, 2), Decimal)])
def test_column_of_whole_numbers_takes_those_whatever_number_is_declared(tokyo, declared, annotation):
    tokyo.sql("create table t (id serial primary key, k text unique, v integer); insert into t (k) values ('a')")
    outcome = tokyo.load("k,v\na,5.00\nb,6.00\nc,6.5\n", keyed(sa.Column("v", declared), annotation=annotation)[0])
    assert faults(outcome) == [(4, "v", "invalid")]
    assert tokyo.sql("select v from t order by k") == [(5,), (6,)]


def test_sqlite_view_is_written_through_its_triggers(sqlite):
    shop = Shop(sqlite)
    shop.sql("create table base (k text primary key, v text)")
    shop.sql("create view t as select * from base")
    shop.sql("create trigger i instead of insert on t begin insert into base values (new.k, new.v); end")
    shop.sql("create trigger u instead of update on t begin update base set v = new.v where k = old.k; end")
    table = sa.Table("t", sa.MetaData(), sa.Column("k", sa.Text, primary_key=True), sa.Column("v", sa.Text))
    resource = Resource(table, create_model("Row", k=(str, ...), v=(str, ...)), key="k")
    assert [counts(shop.load(f"k,v\na,{v}\n", resource)) for v in ("old", "new")] == [(1, 0, 0, 0), (0, 1, 0, 0)]
    assert shop.column(table.c.v) == ["new"]
