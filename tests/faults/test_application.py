"""The application inserts, edits and deletes the same rows and parents while an import runs."""

import io
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import sqlalchemy as sa
from faults.children import engine_at
from faults.size import seeded, sized
from firm import schema, table
from sheets import as_csv
from shop import Shop, counts
from waiting import until

from hery_pipelines import ImportOptions, Lookup, Resource, import_file, undo_import

ROWS, STORED, BATCH = 600, 300, 40

metadata = sa.MetaData()
table(metadata, "makers", sa.Column("name", sa.Text, unique=True), sqlite_autoincrement=True)
table(
    metadata,
    "parts",
    sa.Column("code", sa.Text, unique=True),
    sa.Column("title", sa.Text),
    sa.Column("sold", sa.Integer, server_default="0"),
    sa.Column("maker_id", sa.ForeignKey("makers.id", ondelete="SET NULL"), index=True),
    sqlite_autoincrement=True,
)
LOOKUPS = {"maker": Lookup(metadata.tables["makers"].c.name)}
parts = Resource(metadata.tables["parts"], schema(code=str, title=str, maker=str | None), key="code", lookups=LOOKUPS)
PARTS = "select code, title, sold, name from parts left join makers on makers.id = maker_id"


def line(n, title="New"):
    """Stored and new rows take turns, so that every batch has both."""
    return f"c{n}", f"{title} {n}", f"m{n % 300 // 15}"


def load(engine, rows, on_progress=None):
    content = io.BytesIO(as_csv(["code", "title", "maker"], rows))
    return import_file(parts, content, engine, ImportOptions(batch_size=BATCH), on_progress=on_progress)


class Application:
    """Works at random near where the import is, and keeps count of what it has committed."""

    def __init__(self, engine, draw):
        self.engine, self.draw, self.near = engine, draw, 0
        self.done, self.sold, self.touched = Counter(), Counter(), set()
        self.makers = {"insert maker": set(), "rename maker": set(), "delete maker": set()}

    def act(self):
        n = (self.near + self.draw.randrange(-BATCH, 2 * BATCH)) % ROWS
        code, _, maker = line(n)
        statements = {
            "insert": f"insert into parts (code, title) values ('{code}', 'Own') on conflict do nothing",
            "retitle": f"update parts set title = 'Own' where code = '{code}'",
            "sell": f"update parts set sold = sold + 1 where code = '{code}'",
            "delete": f"delete from parts where code = '{code}'",
            "insert maker": f"insert into makers (name) values ('{maker}') on conflict do nothing",
            "rename maker": f"update makers set name = name || ' no. ' || id where name = '{maker}'",
            "delete maker": f"delete from makers where name = '{maker}'",
        }
        (action,) = self.draw.choices(list(statements), [4, 2, 6, 3, 3, 0.3, 0.5])
        with suppress(sa.exc.OperationalError):  # It lost a deadlock.
            with self.engine.begin() as connection:
                changed = connection.exec_driver_sql(f"{statements[action]} returning id").all()
            if changed:
                self.done[action] += 1
                self.sold[code] = 0 if action == "delete" else self.sold[code] + (action == "sell")
                self.touched |= {code} if action in ("insert", "retitle", "delete") else set()
                self.makers.get(action, set()).add(maker)

    def keep_up(self, progress):
        """It also acts between two batches, so that even a starved thread has been heard."""
        self.near = progress.done
        before = self.done.total()
        until(lambda: self.done.total() > before)

    @contextmanager
    def at_work(self):
        over = threading.Event()

        def work():
            while not over.wait(0.002):
                self.act()

        with ThreadPoolExecutor(1) as thread:
            job = thread.submit(work)
            try:
                yield
            finally:
                over.set()
        job.result()


@pytest.fixture
def app(engine):
    metadata.create_all(engine)
    load(engine, [(*line(n, "Old" if n % 4 else "New")[:2], None) for n in range(0, ROWS, 2)])
    with engine_at(engine.url) as own:
        if own.name == "sqlite":
            pragmas = "pragma foreign_keys = on; pragma synchronous = off; pragma journal_mode = wal"
            sa.event.listen(own, "connect", lambda connection, _: connection.executescript(pragmas))
        yield Shop(own)


def sizes(app):
    return app.sql("select (select count(*) from parts), (select count(*) from makers)")[0]


@pytest.mark.parametrize("round_number", range(sized(1, 15)))
def test_neither_the_import_nor_the_application_loses_a_write(engine, app, round_number, record_property):
    other, lines = Application(app.engine, seeded(engine.name, round_number)), list(map(line, range(ROWS)))
    with other.at_work():
        outcome = load(engine, lines, other.keep_up)
    done, stored = other.done, {code: rest for code, *rest in app.sql(PARTS)}
    record_property("writes of the application", dict(done))
    assert (outcome.status, sum(counts(outcome))) == ("completed", ROWS)
    assert sizes(app) == (
        STORED + outcome.created + done["insert"] - done["delete"],
        outcome.related_created.get("maker", 0) + done["insert maker"] - done["delete maker"],
    )
    assert +Counter({code: sold for code, (_, sold, _) in stored.items()}) == +other.sold
    rejected = {lines[error.row - 1][0]: error for error in outcome.errors}
    for code, title, maker in lines:
        if code in rejected:
            # Its maker is gone or has come a second time, or its key was taken in the very moment.
            assert rejected[code].code in ("constraint", "ambiguous_match")
            assert code in other.touched or any(maker in each for each in other.makers.values()), rejected[code]
        elif code not in other.touched:
            found_title, _, found_maker = stored[code]
            assert found_title == title
            assert found_maker.split()[0] == maker if found_maker else maker in other.makers["delete maker"]

    assert load(engine, lines).rejected == 0
    assert sorted((code, title, maker) for code, title, _, maker in app.sql(PARTS)) == sorted(lines)


@pytest.mark.parametrize("round_number", range(sized(1, 5)))
def test_undo_takes_back_nothing_that_the_application_wrote(engine, app, round_number):
    other = Application(app.engine, seeded(engine.name, round_number))
    outcome = load(engine, list(map(line, range(ROWS))))
    with other.at_work():
        until(lambda: other.done["sell"] > 5)
        undone = undo_import(parts, outcome.id, engine)
    assert undone.conflict_count > 0
    assert sizes(app)[0] == ROWS - undone.removed + other.done["insert"] - other.done["delete"]
    assert +Counter({code: sold for code, _, sold, _ in app.sql(PARTS)}) == +other.sold


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("first", "then", "expected", "makers"),
    [
        ("insert into parts (code, sold) values ('c1', 5)", "select 1", (1, 3, 0, 0), 1),
        ("delete from parts where code = 'c2'", "select 1", (3, 1, 0, 0), 1),
        ("update parts set title = 'Own', sold = 5 where code = 'c2'", "select 1", (2, 2, 0, 0), 1),
        ("insert into parts (code) values ('c1')", "update parts set sold = 5 where code = 'c2'", (1, 3, 0, 0), 1),
    ],
    ids=["same row", "deleted", "edited", "deadlock"],
)
def test_import_that_meets_an_open_transaction_waits_and_judges_again(engine, app, first, then, expected, makers):
    lines = list(map(line, range(4)))
    with ThreadPoolExecutor(1) as thread, app.engine.begin() as connection:
        connection.exec_driver_sql("set local deadlock_timeout = '1min'")  # So that the import is the one to lose.
        connection.exec_driver_sql(first)
        job = thread.submit(load, engine, lines)
        until(lambda: job.done() or app.sql("select 1 from pg_locks where not granted"))
        connection.exec_driver_sql(then)
    assert (counts(job.result()), job.result().related_created.get("maker", 0)) == (expected, makers)
    stored = app.sql(f"{PARTS} where code in ('c0', 'c1', 'c2', 'c3') order by code")
    assert [(code, title, maker) for code, title, _, maker in stored] == lines
    assert sum(sold for _, _, sold, _ in stored) == 5 * ("5" in first + then)
