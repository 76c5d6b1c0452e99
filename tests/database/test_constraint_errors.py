"""A row that the database refuses costs that row, and no other of its batch."""

import pytest
import sqlalchemy as sa
from pydantic import create_model
from shop import Base, Brand, Product, Shop, counts, faults

from hery_pipelines import Resource


@pytest.mark.parametrize("batch_size", [7, 1000])
def test_only_the_rows_that_the_database_refuses_are_rejected(shop, batch_size):
    rows = [f"p{n},Lamp,{-1 if n % 50 == 3 else 1},{'same' if n in (10, 120) else ''}\n" for n in range(200)]
    outcome = shop.load("sku,title,stock,barcode\n" + "".join(rows), batch_size=batch_size)
    assert [(error.row - 1, error.column) for error in outcome.errors] == [
        (3, None),
        (53, None),
        (103, None),
        (120, "barcode"),
        (153, None),
    ]
    assert '"stock_not_negative"' in outcome.errors[0].message
    assert outcome.errors[3].message.startswith("Another row already has this value")
    assert shop.column(Product.sku) == [f"p{n}" for n in range(200) if n % 50 != 3 and n != 120]


@pytest.mark.parametrize("refused", [[0], [599], [0, 1, 2], [7, 300, 301, 598], list(range(0, 600, 3))], ids=len)
def test_only_the_refused_rows_of_a_batch_are_lost_wherever_they_stand(shop, refused):
    resource, column = shop.one_column(sa.Integer, int, unique=True)
    shop.sql(column.table.insert().values([{"k": f"old {n}", "v": n} for n in refused]))
    outcome = shop.load("k,v\n" + "".join(f"{n},{n}\n" for n in range(600)), resource)
    assert faults(outcome) == [(n + 2, "v", "constraint") for n in refused]
    assert shop.column(column) == refused + [n for n in range(600) if n not in refused]


def test_refused_update_leaves_its_row_and_is_not_listed_as_a_change(shop):
    shop.load("sku,title,stock\nA,Lamp,1\nB,Desk,1\n")
    outcome = shop.load("sku,title,stock\nA,Lantern,-1\nB,Desk,2\n")
    assert (faults(outcome), [change.sheet_row for change in outcome.changes]) == ([(2, None, "constraint")], [3])
    assert shop.sql("select title, stock from products order by id") == [("Lamp", 1), ("Desk", 2)]


@pytest.mark.parametrize("deferred", [False, True])
def test_foreign_key_is_enforced_even_if_it_waits_for_the_commit(engine, deferred):
    metadata = sa.MetaData()
    parents = sa.Table("parents", metadata, sa.Column("id", sa.Integer, primary_key=True))
    key = sa.ForeignKey(parents.c.id, deferrable=deferred or None, initially="DEFERRED" if deferred else None)
    kids = sa.Table("kids", metadata, sa.Column("id", sa.Integer, primary_key=True), sa.Column("parent_id", key))
    metadata.create_all(engine)
    (shop := Shop(engine)).sql("insert into parents values (1)")
    outcome = shop.load("parent_id\n1\n2\n1\n", Resource(kids, create_model("Kid", parent_id=(int, ...)), key=None))
    assert [(error.sheet_row, error.code) for error in outcome.errors] == [(3, "constraint")]
    assert shop.column(kids.c.parent_id) == [1, 1]


def test_engine_that_commits_each_statement_still_gets_whole_batches(shop):
    eager = Shop(sa.create_engine(shop.engine.url, isolation_level="AUTOCOMMIT", pool_size=1, max_overflow=0))
    assert eager.load("sku,title,brand,stock\nA,Lamp,Acme,1\nB,Desk,Lost,-1\n").created == 1
    eager.engine.dispose()
    assert shop.column(Brand.name) == ["Acme"]


def test_trigger_that_raises_or_skips_costs_its_row(postgres):
    Base.metadata.create_all(postgres)
    (shop := Shop(postgres)).sql(
        "create function guard() returns trigger language plpgsql as $$ begin"
        " if new.sku = 'B' then raise exception 'no desks'; end if; if new.sku = 'C' then return null; end if;"
        " return new; end $$; create trigger guard before insert on products for each row execute function guard()"
    )
    outcome = shop.load("sku,title\nA,Lamp\nB,Desk\nC,Sofa\n")
    assert faults(outcome) == [(3, None, "constraint"), (4, None, "constraint")]
    assert "no desks" in outcome.errors[0].message


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
def test_row_that_a_policy_lets_be_read_but_not_locked_is_rejected(shop):
    shop.load("sku,title\nA,Lamp\nB,Desk\n")
    clerk = f"clerk_{shop.engine.url.database}"
    shop.sql(
        f"create role {clerk} login in role pg_read_all_data, pg_write_all_data;"
        "alter table products enable row level security;"
        "create policy reads on products for select using (true);"
        "create policy updates on products for update using (sku = 'B')"
    )
    restricted = Shop(sa.create_engine(shop.engine.url.set(username=clerk), poolclass=sa.NullPool))
    outcome = restricted.load("sku,title\nA,Lantern\nB,Bureau\n")
    assert (counts(outcome), faults(outcome)) == ((0, 1, 0, 1), [(2, None, "constraint")])
    assert shop.column(Product.title) == ["Lamp", "Bureau"]


def test_refused_row_leaves_the_exception_that_the_caller_is_handling_as_it_was(shop):
    try:
        raise KeyError("the application's own")
    except KeyError as error:
        assert shop.load("sku,title,stock\na,Lamp,-1\n").rejected == 1
        assert error.__traceback__ is not None
