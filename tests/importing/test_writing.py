"""The batch writer: guilty rows, defaults, other writers, lost connections and resuming."""

import dataclasses
import io
import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from places import ROOT
from pydantic import create_model
from shop import Base, Brand, Product, Shop, catalogue, counts, faults, products

from hery_pipelines import (
    Consumed,
    ImportFailedError,
    OptionsError,
    Resource,
    RowError,
    get_import,
    import_file,
    resume_import,
)


def before_writing(action):
    """An `on_progress` that acts between `resolve` and the first batch."""
    return lambda progress: action() if (progress.stage, progress.done) == ("write", 0) else None


def fail_at(stage, done, error=RuntimeError):
    def on_progress(progress):
        if progress.stage == stage and progress.done >= done:
            raise error

    return on_progress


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


def test_every_kind_of_default_acts_as_in_the_application(engine):
    numbers = itertools.count(1)
    table = sa.Table(
        "odd % name",
        sa.MetaData(),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("order", sa.Text, unique=True),
        sa.Column("plain", sa.Text, default="x", nullable=False),
        sa.Column("counted", sa.Integer, default=lambda: next(numbers)),
        sa.Column("served", sa.Text, server_default="s", nullable=False),
        sa.Column("stamped", sa.DateTime, default=sa.func.now()),
    )
    contextual = table.to_metadata(sa.MetaData(), name="contextual")
    contextual.append_column(
        sa.Column("twice", sa.Text, default=lambda context: context.get_current_parameters()["order"] * 2)
    )
    contextual.append_column(sa.Column("sum", sa.Integer, default=sa.literal_column("1 + 2")))
    schema = create_model("Row", order=(str, ...), plain=(str | None, None), served=(str | None, None))
    for each in (table, contextual):
        each.create(engine)
        (shop := Shop(engine)).load("order,plain,served\na,,\nb,y,t\n", Resource(each, schema, key="order", name="odd"))
        query = sa.select(each.c.plain, each.c.served, each.c.stamped.is_not(None)).order_by(each.c.order)
        assert shop.sql(query) == [("x", "s", True), ("y", "t", True)]
    assert sorted(shop.column(table.c.counted)) == [1, 2]
    assert sorted(shop.sql(sa.select(contextual.c.twice, contextual.c.sum))) == [("aa", 3), ("bb", 3)]


@pytest.mark.parametrize("default", [None, sa.func.lower("A")], ids=["copy", "insert"])
def test_given_id_overrides_one_that_is_always_generated(postgres, default):
    identity = sa.Column("id", sa.Integer, sa.Identity(always=True), primary_key=True)
    (table := sa.Table("things", sa.MetaData(), identity, sa.Column("x", sa.Text, default=default))).create(postgres)
    (shop := Shop(postgres)).load("id\n5\n", Resource(table, create_model("Row", id=(int, ...)), key="id"))
    shop.sql(table.insert())
    assert shop.column(identity) == [5, 6]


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


def test_row_and_parent_that_another_writer_adds_meanwhile_are_used(shop):
    def add():
        shop.sql("insert into brands (name) values ('ACME')")
        shop.sql(
            sa.insert(Product).values(
                [{"sku": "A", "title": "Theirs", "stock": 5}, {"sku": "B", "title": "Desk", "stock": None}]
            )
        )

    outcome = shop.load("sku,title,brand\nA,Lamp,Acme\nB,Desk,\nC,Sofa,acme\n", on_progress=before_writing(add))
    assert (counts(outcome), outcome.related_created) == ((1, 1, 1, 0), {})
    assert shop.sql("select title, brand_id, stock from products order by sku") == [
        ("Lamp", 1, 5),
        ("Desk", None, None),
        ("Sofa", 1, None),
    ]


def test_row_that_another_writer_edits_or_deletes_meanwhile_is_judged_again(shop):
    def meddle():
        shop.sql("delete from products where sku = 'A'")
        shop.sql("update products set title = 'Edited' where sku = 'B'")

    shop.load("sku,title\nA,Lamp\nB,Desk\n")
    outcome = shop.load("sku,title\nA,Lantern\nB,Bureau\n", on_progress=before_writing(meddle))
    assert (counts(outcome), [change.old for change in outcome.changes]) == ((1, 1, 0, 0), ["Edited"])


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("last_moment", "expected", "olds", "others"),
    [
        ("delete from products where sku = 'B'", (1, 1, 0, 0), ["Edited"], []),
        ("update products set sku = 'C' where sku = 'B'", (1, 1, 0, 0), ["Edited"], [("C", "Theirs")]),
        ("update products set title = 'Late' where sku = 'B'", (0, 2, 0, 0), ["Edited", "Late"], []),
    ],
    ids=["deleted", "given another key", "edited"],
)
def test_row_that_changes_between_its_second_judgement_and_its_lock_is_judged_once_more(
    shop, last_moment, expected, olds, others
):
    def meddle():
        shop.sql("update products set title = 'Edited' where sku = 'A'")
        shop.sql(sa.insert(Product).values(sku="B", title="Theirs"))

    locks = []

    def before_the_lock_of_both(connection, cursor, statement, ids, *_):
        if "FOR NO KEY UPDATE" in statement and ids not in locks:
            locks.append(ids)
            if len(locks) == 2:  # The first is of A alone.
                shop.sql(last_moment)

    shop.load("sku,title\nA,Lamp\n")
    sa.event.listen(shop.engine, "before_cursor_execute", before_the_lock_of_both)
    outcome = shop.load("sku,title\nA,Lantern\nB,Desk\n", on_progress=before_writing(meddle))
    assert shop.sql("select sku, title from products order by sku") == [("A", "Lantern"), ("B", "Desk"), *others]
    assert (counts(outcome), [change.old for change in outcome.changes]) == (expected, olds)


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


@pytest.mark.parametrize("stage", ["parse", "validate", "resolve", "write", "report"])
def test_import_that_fails_in_any_stage_resumes_to_the_undisturbed_result(shop, stage):
    text = catalogue(30).replace("Product 4,", "x,").replace("Product 25,", "y,") + "p00001,Again,\n"
    with pytest.raises(ImportFailedError) as raised:
        shop.load(text, on_progress=fail_at(stage, 0 if stage == "report" else 10), batch_size=5)
    failed = raised.value.outcome
    assert (failed.status, failed.created) == ("failed", len(shop.column(Product.sku)))
    assert get_import(failed.id, shop.engine) == failed
    outcome = resume_import(products, failed.id, shop.engine)
    assert (outcome.status, counts(outcome), outcome.related_created) == ("completed", (28, 0, 0, 3), {"brand": 5})
    assert faults(outcome) == [(6, "title", "invalid"), (27, "title", "invalid"), (32, "sku", "duplicate_key")]
    assert resume_import(products, failed.id, shop.engine) == outcome


def test_killed_process_frees_its_slot_and_shows_as_failed(shop):
    program = (
        "import os, sys, sqlalchemy, shop\n"
        "def die(p):\n"
        "    if (p.stage, p.done) == ('write', 20): print(p.import_id, flush=True); os.kill(os.getpid(), 9)\n"
        "shop.Shop(sqlalchemy.create_engine(sys.argv[1])).load(shop.catalogue(50), on_progress=die, batch_size=10)"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    killed = subprocess.run(
        [sys.executable, "-c", program, str(shop.engine.url)], env=environment, capture_output=True, text=True
    )
    outcome = get_import(killed.stdout.strip(), shop.engine)
    assert (killed.returncode, outcome.status, outcome.created, outcome.total) == (-9, "failed", 20, 50)
    assert resume_import(products, outcome.id, shop.engine).created == 50


def test_ctrl_c_in_a_batch_stops_at_its_edge(shop):
    seen = []
    resource = Resource(
        Product,
        products.schema,
        key="sku",
        lookups=products.lookups,
        after_commit=lambda ids: signal.raise_signal(signal.SIGINT),
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        shop.load(catalogue(9), resource, on_progress=seen.append, batch_size=4)
    signal.signal(signal.SIGINT, previous)
    outcome = get_import(seen[0].import_id, shop.engine)
    assert (outcome.status, outcome.created, shop.sql("select hook_pending from hery_batches")) == (
        "cancelled",
        4,
        [(False,)],
    )


def test_running_import_cannot_be_resumed_beside_itself(shop):
    def resume(progress):
        if (progress.stage, progress.done) == ("write", 0):
            with pytest.raises(OptionsError, match="still running"):
                resume_import(products, progress.import_id, shop.engine)

    assert shop.load(catalogue(3), on_progress=resume).created == 3


@pytest.mark.parametrize("landed", [False, True])
def test_connection_lost_around_a_commit_writes_the_batch_once(postgres, monkeypatch, landed):
    Base.metadata.create_all(postgres)
    commit, cuts = postgres.dialect.do_commit, []

    def cut_once(proxy):
        driver = proxy.dbapi_connection
        if cuts or driver.execute("select count(*) from products").fetchone() != (8,):
            return commit(proxy)
        cuts.append(landed and commit(proxy))
        return driver.execute("select pg_terminate_backend(pg_backend_pid())")

    monkeypatch.setattr(postgres.dialect, "do_commit", cut_once)
    outcome = (shop := Shop(postgres)).load(catalogue(12, brands=6) + "z,Last,BRAND 5\n", batch_size=4)
    assert (len(cuts), counts(outcome), outcome.related_created) == (1, (13, 0, 0, 0), {"brand": 6})
    assert (len(shop.column(Product.id)), len(shop.column(Brand.id))) == (13, 6)


def test_import_outlasts_a_restart_of_the_server(postgres, postgres_server):
    def restart(progress):
        if (progress.stage, progress.done) == ("write", 4):
            Shop(postgres).sql("checkpoint")
            postgres_server.stop()
            postgres_server.start()

    Base.metadata.create_all(postgres)
    assert Shop(postgres).load(catalogue(12), on_progress=restart, batch_size=4).created == 12


@dataclasses.dataclass
class Sink:
    consume: object
    name: str = "sink"
    columns: tuple = ("id", "note")


def test_importable_gets_trimmed_uncoerced_rows_and_adds_its_own_errors(shop):
    seen = []

    def consume(rows):
        seen.extend((row.row, row.sheet_row, dict(row)) for row in rows)
        return Consumed(1, 1, [RowError(rows[1].row, "note", "invalid", "A note is needed.")])

    outcome = shop.load("Note,id\n a ,01\n\n,02\nb,03,x\nc\0,04\n", Sink(consume))
    assert seen == [(1, 2, {"id": "01", "note": "a"}), (2, 4, {"id": "02", "note": None})]
    assert (outcome.accepted, faults(outcome)) == (
        1,
        [(4, "note", "invalid"), (5, None, "extra_cells"), (6, "note", "invalid")],
    )


def test_consume_that_raises_is_called_again_only_when_resumed(shop):
    calls = []

    def consume(rows):
        calls.append(rows[0]["id"])
        if calls == ["1", "2"]:
            raise ConnectionError("the service is down")
        return Consumed(len(rows))

    with pytest.raises(ImportFailedError, match="the service is down") as raised:
        shop.load("id,note\n1,a\n2,b\n3,c\n", Sink(consume), batch_size=1)
    assert (calls, raised.value.outcome.accepted) == (["1", "2"], 1)
    assert resume_import(Sink(consume), raised.value.outcome.id, shop.engine).accepted == 3
    assert calls == ["1", "2", "2", "3"]


def test_consume_whose_counts_do_not_add_up_fails_the_import(shop):
    with pytest.raises(ImportFailedError, match="add up to the 2 rows"):
        shop.load("id,note\n1,a\n2,b\n", Sink(lambda rows: Consumed(1)))


def test_second_import_waits_without_a_connection_while_an_export_goes_ahead(shop):
    inside, waiting, go, ids = threading.Event(), threading.Event(), threading.Event(), []

    def hold(rows):
        inside.set()
        assert go.wait(60)
        return Consumed(len(rows))

    def watch(progress):
        if progress.stage == "waiting" and not waiting.is_set():
            ids.append((progress.import_id, shop.engine.pool.checkedout()))
            waiting.set()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(shop.load, "id,note\n1,a\n", Sink(hold))
        assert inside.wait(60)
        second = pool.submit(import_file, products, io.BytesIO(catalogue(2).encode()), shop.engine, on_progress=watch)
        assert waiting.wait(60)
        queued, exported = get_import(ids[0][0], shop.engine), shop.dump()
        go.set()
    assert (queued.status, queued.progress.stage, ids[0][1], exported.count(b"\n")) == ("queued", "waiting", 0, 1)
    assert (first.result().accepted, second.result().created) == (1, 2)


def test_imports_side_by_side_make_each_row_and_parent_once(shop, monkeypatch):
    monkeypatch.setenv("IMPORT_CONCURRENCY", "3")
    barrier = threading.Barrier(3, timeout=60)
    header, *lines = catalogue(300, brands=40).splitlines(keepends=True)
    files = [
        "".join([header, *lines]),
        "".join([header, *reversed(lines)]),
        "".join([header, *lines]).replace("Brand", "BRAND"),
    ]
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(
            pool.map(lambda text: shop.load(text, on_progress=before_writing(barrier.wait), batch_size=25), files)
        )
    assert [sum(each) for each in zip(*map(counts, outcomes), strict=True)] == [300, 0, 600, 0]
    assert len(shop.column(Brand.name)) == 40


@pytest.mark.parametrize("refused", [[0], [599], [0, 1, 2], [7, 300, 301, 598], list(range(0, 600, 3))], ids=len)
def test_only_the_refused_rows_of_a_batch_are_lost_wherever_they_stand(shop, refused):
    resource, column = shop.one_column(sa.Integer, int, unique=True)
    shop.sql(column.table.insert().values([{"k": f"old {n}", "v": n} for n in refused]))
    outcome = shop.load("k,v\n" + "".join(f"{n},{n}\n" for n in range(600)), resource)
    assert faults(outcome) == [(n + 2, "v", "constraint") for n in refused]
    assert shop.column(column) == refused + [n for n in range(600) if n not in refused]


def test_refused_row_leaves_the_exception_that_the_caller_is_handling_as_it_was(shop):
    try:
        raise KeyError("the application's own")
    except KeyError as error:
        assert shop.load("sku,title,stock\na,Lamp,-1\n").rejected == 1
        assert error.__traceback__ is not None
