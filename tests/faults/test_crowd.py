"""Fifty imports, each in a process of its own, are started at one moment."""

import io
import time
from contextlib import ExitStack
from itertools import accumulate

import pytest
import sqlalchemy as sa
from faults.children import Child, engine_at
from held_slot import HeldSlot
from waiting import until

from benchmarks import contacts as book
from benchmarks.crowd import content
from benchmarks.server import running_server
from hery_pipelines import ImportOptions, import_file

IMPORTS, ROWS, LIMIT = 50, 60, 3
OTHER_SESSIONS = "select count(*) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"


def one_of_the_crowd(pipe, url, source):
    """Says when it first waits. At the end, sends the time for which it surely held a slot."""
    stages, working = set(), []

    def note(progress):
        if progress.stage != "waiting":
            working.append(time.monotonic())
        elif not stages:
            pipe.send("waiting")
        stages.add(progress.stage)

    with engine_at(url) as engine:
        pipe.recv()
        outcome = import_file(book.declared, io.BytesIO(source), engine, ImportOptions(batch_size=20), on_progress=note)
    pipe.send((outcome.created, working[0], working[-1]))


@pytest.fixture
def small_server(postgres_server):
    settings = "fsync=off", "max_connections=20", "superuser_reserved_connections=0"
    with running_server(postgres_server.binaries, *settings) as server, server.database() as url:
        yield sa.create_engine(url, poolclass=sa.NullPool)


@pytest.mark.parametrize("database", ["sqlite", "small_server"])
def test_crowd_takes_turns_and_leaves_the_application_its_connections(request, database, monkeypatch):
    monkeypatch.setenv("IMPORT_CONCURRENCY", str(LIMIT))
    engine = request.getfixturevalue(database)
    book.metadata.create_all(engine)
    slots = [HeldSlot(engine) for _ in range(LIMIT)]

    with ExitStack() as stack:
        application = stack.enter_context(engine.connect().execution_options(isolation_level="AUTOCOMMIT"))
        for slot in slots:
            stack.callback(slot.release)
        sources = (content(f"owner{n}", ROWS).getvalue() for n in range(IMPORTS))
        children = [stack.enter_context(Child(one_of_the_crowd, engine.url, each)) for each in sources]
        for child in children:
            child.pipe.send("go")
        assert [next(child.messages()) for child in children] == ["waiting"] * IMPORTS
        if database == "small_server":
            until(lambda: application.exec_driver_sql(OTHER_SESSIONS).scalar() == LIMIT)
        assert application.exec_driver_sql("select count(*) from contacts").scalar() == 0

        for slot in slots:
            slot.release()
        created, starts, ends = zip(*(next(child.messages()) for child in children), strict=True)
        counts = [application.scalar(sa.select(sa.func.count()).select_from(t)) for t in (book.contacts, book.groups)]

    assert created == (ROWS,) * IMPORTS
    assert counts == [IMPORTS * ROWS, ROWS]
    moments = sorted([(each, 1) for each in starts] + [(each, -1) for each in ends])
    assert 1 < max(accumulate(step for _, step in moments)) <= LIMIT
