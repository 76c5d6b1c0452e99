"""Two batches at once on PostgreSQL end as they would have one after the other."""

import os
import signal
import threading
import time

import pytest
import sqlalchemy as sa
from pydantic import create_model
from shop import Base, Product, Shop, catalogue, counts, faults, products
from waiting import soon

from hery_pipelines import ImportFailedError, Resource, resume_import, undo_import
from hery_pipelines.importing.write import pipelined

OTHERS = "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"


@pytest.fixture
def shop(postgres):
    Base.metadata.create_all(postgres)
    (shop := Shop(postgres)).sql("insert into brands (name) select 'Brand ' || n from generate_series(0, 4) n")
    return shop


@pytest.fixture
def observer(postgres):
    """The application, on connections that are not the import's."""
    return Shop(sa.create_engine(postgres.url, poolclass=sa.NullPool))


def writers(shop):
    """The server's process that wrote each row, in the order of the ids."""
    return [pid for (pid,) in shop.sql("select pid from products order by id")]


@pytest.fixture
def traced(shop):
    """Notes which connection wrote each row, by a default that lanes are told to allow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hery_pipelines.database.dialects.postgresql.catalog._ORDERLESS_CALLS", {"pg_backend_pid"})
        shop.sql("alter table products add pid integer default pg_backend_pid()")
        yield shop


def next_batch_is_written(observer):
    return observer.sql(f"select count(*) {OTHERS} and state = 'idle in transaction' and query ~ 'hery_batches'")[0][0]


def test_batches_alternate_between_two_connections_and_keep_the_order_of_the_file(traced, observer):
    seen = []

    def watch(progress):
        if progress.stage == "write":
            seen.append((progress.done, len(observer.column(Product.id))))

    outcome = traced.load(catalogue(12), on_progress=watch, batch_size=2)
    first, second = dict.fromkeys(writers(traced))
    assert writers(traced) == [first, first, second, second] * 3
    assert traced.column(Product.sku) == [f"p{n:05}" for n in range(12)]
    assert seen == [(n, n) for n in range(0, 13, 2)]
    assert undo_import(products, outcome.id, traced.engine).removed == 12


def test_no_third_connection_is_opened(shop, monkeypatch):
    monkeypatch.setattr("hery_pipelines.importing.progress.RECORD_PROGRESS_SECONDS", 0)
    engine, opened = sa.create_engine(shop.engine.url), []
    sa.event.listen(engine, "connect", lambda *_: opened.append(1))
    assert Shop(engine).load(catalogue(40), batch_size=2).created == 40
    engine.dispose()
    assert len(opened) == 2


@pytest.mark.parametrize("held_up", [False, True], ids=["either first", "younger first"])
def test_of_two_rows_that_share_a_second_unique_value_the_earlier_lands(shop, monkeypatch, held_up):
    monkeypatch.setattr(pipelined, "TURN_WAIT_SECONDS", 0.2)
    if held_up:
        shop.sql("alter table products add check (sku <> 'A' or pg_sleep(0.5) is not null)")
    outcome = shop.load("sku,title,barcode\nA,Lamp,\nB,Desk,1\nC,Sofa,1\nD,Bench,\nE,Stool,\n", batch_size=2)
    assert (faults(outcome), shop.column(Product.sku)) == ([(4, "barcode", "constraint")], list("ABDE"))


@pytest.mark.parametrize("has_gaps", [False, True], ids=["as text", "row by row"])
def test_rows_that_the_database_refuses_do_not_stop_the_overlap(traced, monkeypatch, has_gaps):
    if has_gaps:
        monkeypatch.setattr("hery_pipelines.database.dialects.postgresql.copy_in.pack_column", lambda _: None)
    monkeypatch.setattr(pipelined, "TURN_WAIT_SECONDS", 60)
    rows = [f'p{n:02},"Lamp\n{n}",{-1 if n in (0, 6, 7) else n},{8 if n == 10 else n}\n' for n in range(16)]
    outcome = traced.load("sku,title,stock,barcode\n" + "".join(rows), batch_size=4)
    assert faults(outcome) == [*((row, None, "constraint") for row in (2, 8, 9)), (12, "barcode", "constraint")]
    kept = [n for n in range(16) if n not in (0, 6, 7, 10)]
    assert traced.column(Product.title) == [f"Lamp\n{n}" for n in kept]
    first, second = dict.fromkeys(writers(traced))
    assert writers(traced) == [second if n // 4 % 2 else first for n in kept]
    assert undo_import(products, outcome.id, traced.engine).removed == 12


def test_row_that_the_application_makes_meanwhile_is_updated_whichever_index_objects(shop, observer):
    shop.sql("alter table products drop constraint products_sku_key, add unique (sku)")  # So that it is checked last.

    def meddle(progress):
        if (progress.stage, progress.done) == ("write", 0):
            observer.sql(sa.insert(Product).values(sku="B", title="Theirs", barcode="2"))

    outcome = shop.load("sku,title,barcode\nA,Lamp,1\nB,Desk,2\nC,Sofa,3\n", on_progress=meddle, batch_size=2)
    assert counts(outcome) == (2, 1, 0, 0)


def test_row_is_not_rejected_for_a_value_that_the_batch_before_gives_up(shop, monkeypatch):
    monkeypatch.setattr(pipelined, "TURN_WAIT_SECONDS", 60)
    shop.sql("alter table products add slug text generated always as (lower(title)) stored unique")
    shop.load("sku,title\nA,Lamp\n")
    shop.sql("alter table products add check (title <> 'Desk' or pg_sleep(0.3) is not null)")
    assert counts(shop.load("sku,title\nA,Desk\nB,LAMP\n", batch_size=1)) == (1, 1, 0, 0)


def test_batches_that_deadlock_end_as_one_after_the_other(shop):
    shop.sql("alter table products add check (sku not in ('B', 'D') or pg_sleep(0.3) is not null)")
    outcome = shop.load("sku,title,barcode\nA,Lamp,1\nB,Desk,2\nC,Sofa,2\nD,Bench,1\nE,Stool,3\n", batch_size=2)
    assert ([row for row, *_ in faults(outcome)], shop.column(Product.sku)) == ([4, 5], list("ABE"))


def test_value_that_an_earlier_batch_gives_up_is_free_and_one_that_a_later_gives_up_is_not(shop, monkeypatch):
    monkeypatch.setattr(pipelined, "TURN_WAIT_SECONDS", 0.2)
    shop.load("sku,title,barcode\nA,Lamp,1\nB,Desk,2\nC,Sofa,3\nD,Bench,4\n")
    outcome = shop.load("sku,title,barcode\nA,Lamp,9\nB,Desk,1\nC,Sofa,4\nD,Bench,8\n", batch_size=1)
    assert (faults(outcome), shop.column(Product.barcode)) == ([(4, "barcode", "constraint")], ["9", "1", "3", "8"])


def test_callback_that_needs_a_row_of_the_waiting_batch_is_not_held_up_for_ever(shop, observer):
    def meddle(progress):
        if (progress.stage, progress.done) == ("write", 2):
            soon(lambda: next_batch_is_written(observer))
            observer.sql(sa.insert(Product).values(sku="p00002", title="Theirs"))

    assert counts(shop.load(catalogue(6), on_progress=meddle, batch_size=2)) == (5, 1, 0, 0)


@pytest.mark.parametrize("done", [2, 4], ids=["pool", "second"])
def test_batch_that_waits_is_rolled_back_when_the_import_fails(shop, observer, monkeypatch, done):
    monkeypatch.setattr(pipelined, "TURN_WAIT_SECONDS", 60)

    def fail(progress):
        if (progress.stage, progress.done) == ("write", done):
            soon(lambda: next_batch_is_written(observer))
            raise RuntimeError

    with pytest.raises(ImportFailedError) as raised:
        shop.load(catalogue(10), on_progress=fail, batch_size=2)
    assert raised.value.outcome.created == len(shop.column(Product.id)) == done
    assert resume_import(products, raised.value.outcome.id, shop.engine).created == 10
    assert shop.column(Product.sku) == [f"p{n:05}" for n in range(10)]


def test_failing_import_does_not_wait_for_a_batch_that_the_application_holds_up(shop, observer):
    def hold_then_fail(progress):
        if (progress.stage, progress.done) == ("write", 0):
            theirs.execute(sa.insert(Product).values(sku="p00002", title="Theirs"))
        elif progress.stage == "write":
            soon(lambda: observer.sql(f"select count(*) {OTHERS} and wait_event_type = 'Lock'")[0][0])
            raise RuntimeError

    with observer.engine.connect() as theirs, pytest.raises(ImportFailedError) as raised:
        shop.load(catalogue(6), on_progress=hold_then_fail, batch_size=2)
    assert raised.value.outcome.created == 2


@pytest.mark.parametrize("done", [2, 4], ids=["pool", "second"])
def test_lost_connection_of_a_waiting_batch_costs_no_row_and_not_the_slot(shop, observer, monkeypatch, done):
    monkeypatch.setattr(pipelined, "TURN_WAIT_SECONDS", 60)
    slots, ended = [], []

    def cut(progress):
        if (progress.stage, progress.done) == ("write", done):
            soon(lambda: next_batch_is_written(observer))
            idle = f"{OTHERS} and state = 'idle in transaction'"
            ended.extend(observer.sql(f"select pg_terminate_backend(pid, 10000) {idle}"))
        elif progress.stage == "report":
            slots.extend(observer.sql("select count(slot_ticket) from hery_imports"))

    assert (shop.load(catalogue(12), on_progress=cut, batch_size=2).created, slots[0]) == (12, (1,))
    assert (True,) in ended
    assert shop.column(Product.sku) == [f"p{n:05}" for n in range(12)]


def test_defaults_and_stamps_are_made_on_the_thread_that_imports(postgres):
    def here():
        return threading.current_thread().name

    table = sa.Table(
        "notes",
        sa.MetaData(),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("k", sa.Text, unique=True),
        sa.Column("v", sa.Text),
        sa.Column("made", sa.Text, default=here),
        sa.Column("changed", sa.Text, onupdate=here),
    )
    table.create(postgres)
    shop, resource = Shop(postgres), Resource(table, create_model("Note", k=(str, ...), v=(str, ...)), key="k")
    for value in "xy":
        shop.load("k,v\n" + "".join(f"{n},{value}\n" for n in range(6)), resource, batch_size=2)
    assert shop.sql("select distinct v, made, changed from notes") == [("y", here(), here())]


@pytest.mark.parametrize(
    "change",
    [
        "alter table products add number serial",
        "alter table products add number integer generated always as identity",
        "alter table products add number integer; create function count_up() returns trigger language plpgsql as $$"
        " begin new.number := (select count(*) + 1 from products); return new; end $$;"
        " create trigger count_up before insert on products for each row execute function count_up()",
    ],
    ids=["serial", "identity", "trigger"],
)
def test_table_that_numbers_its_own_rows_gets_one_batch_at_a_time(shop, change):
    shop.sql(change)
    shop.sql("alter table products add check (sku <> 'p00000' or pg_sleep(0.2) is not null)")
    shop.load(catalogue(6), batch_size=2)
    assert shop.sql("select number from products order by sku") == [(n,) for n in range(1, 7)]


@pytest.mark.parametrize(
    "stage, lock",
    [
        ("validate", "lock table products"),
        ("write", "select from products where sku = 'p00000' for update"),
        ("write", "select from products where sku = 'p00002' for update"),
    ],
    ids=["reading ahead", "first connection", "second connection"],
)
def test_ctrl_c_ends_an_import_whose_statement_is_held_up_and_nothing_lands_afterwards(
    shop, observer, stage, lock, interruptible
):
    shop.load(catalogue(4))
    ended, in_time = threading.Event(), []

    def press():
        soon(lambda: observer.sql(f"select count(*) {OTHERS} and wait_event_type = 'Lock'")[0][0])
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)
        in_time.append(ended.wait(30))
        application.rollback()

    def hold_up(progress):
        if progress.stage == stage and (progress.done or stage == "write") and not thread.ident:
            application.execute(sa.text(lock))
            thread.start()

    thread = threading.Thread(target=press)
    with observer.engine.connect() as application:
        with pytest.raises(KeyboardInterrupt):
            shop.load(catalogue(8).replace("Product", "New"), on_progress=hold_up, batch_size=2)
        ended.set()
        thread.join()

    soon(lambda: observer.sql(f"select count(*) {OTHERS} and state <> 'idle'") == [(0,)])
    assert in_time == [True]
    landed = ["New 0", "New 1"] if "p00002" in lock else []
    assert [title for title in shop.column(Product.title) if title.startswith("New")] == landed
