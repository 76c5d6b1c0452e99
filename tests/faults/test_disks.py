"""A full disk, and a locked SQLite file."""

import re
import sqlite3
import threading
from collections import Counter
from contextlib import closing

import pytest
from faults import small_disk
from faults.cases import CASES, ROWS, Undisturbed, case_named
from faults.children import engine_at
from faults.size import seeded, sized
from faults.small_disk import on_small_disk

from hery_pipelines import ExportError, HeryError, ImportFailedError, export_file, get_import

STAGES = ("upload", "parse", "validate", "resolve", "write", "report")
KEPT = {"upload", "lock", "holder", "stock", "errors.csv", "changes.csv", "rejected.csv"}
EMBEDDED = None
"""As a URL: the default database, which lies in `HERY_HOME` and so on the full disk too."""


@pytest.mark.parametrize("name", sized(["mixed"], CASES))
@pytest.mark.parametrize("database", ["embedded", "postgres"])
def test_import_on_a_full_disk_says_so_and_carries_on_once_there_is_room(request, name, database, record_property):
    engine = request.getfixturevalue("sqlite" if database == "embedded" else database)
    case, draw = case_named(name), seeded(name, database)
    expected = Undisturbed.of(case, engine)
    moments = [(stage, 0, 0) for stage in STAGES]
    moments += [(draw.choice(STAGES), draw.randrange(5), draw.randrange(200_000)) for _ in range(sized(0, 10))]
    results = on_small_disk(small_disk.imports, case, EMBEDDED if database == "embedded" else engine.url, moments)
    for moment, (error, status, left, rows, outcome) in zip(moments, results, strict=True):
        print(moment, error)
        assert error is None or re.search("No space left on device|disk is full", error)
        assert status in (("failed", None) if error else ("completed",))
        assert {name.partition("-")[0] for name in left} <= KEPT
        assert (rows, outcome) == (expected.after, expected.outcome)
    record_property("full disks", dict(Counter("stopped the import" if error else "did not" for error, *_ in results)))
    assert all(error for error, *_ in results[:3])


def test_undo_on_a_full_disk_says_so_and_carries_on_once_there_is_room(sqlite):
    case = case_named("mixed")
    expected = Undisturbed.of(case, sqlite)
    error, outcome, rows = on_small_disk(small_disk.undoes, case, EMBEDDED, 200_000)
    assert re.search("disk is full.*Undo it again", error)
    assert (outcome, rows) == (expected.undo, expected.before)


@pytest.mark.parametrize(("name", "free"), [("contacts.csv", 50_000), ("contacts.xlsx", 0)])
def test_export_to_a_full_disk_leaves_the_earlier_file_as_it_was(engine, name, free):
    case = case_named("plain")
    case.set_up(engine)
    case.load(engine)
    error, left, rows = on_small_disk(small_disk.exports, case, engine.url, name, free)
    assert re.match("ExportError.*No space left on device", error)
    assert (left, rows) == ({name: b"yesterday's"}, 2 * ROWS)


LOCKS = {"writer": "begin immediate", "exclusive": "begin exclusive", "reader": "begin; select * from visits"}


@pytest.fixture
def application(sqlite):
    with closing(sqlite3.connect(sqlite.url.database, isolation_level=None, check_same_thread=False)) as connection:
        yield connection


def lock_at(stage, application, lock, then=lambda: None):
    locked = []

    def on_progress(progress):
        if not locked and progress.stage == stage and (progress.done or stage == "report"):
            locked.append(application.executescript(LOCKS[lock]))
            then()

    return on_progress


@pytest.mark.parametrize("lock", LOCKS)
@pytest.mark.parametrize("stage", sized(["write"], STAGES[1:]))
def test_sqlite_file_that_is_locked_for_a_while_changes_nothing(sqlite, application, stage, lock):
    case, release = case_named("appended"), threading.Timer(0.5, application.rollback)
    expected = Undisturbed.of(case, sqlite)
    with engine_at(sqlite.url.update_query_dict({"timeout": "0.05"})) as impatient:
        outcome = case.load(impatient, lock_at(stage, application, lock, release.start))
    release.join()
    expected.check_import(sqlite, outcome)


@pytest.mark.usefixtures("little_patience")
@pytest.mark.parametrize("lock", LOCKS)
@pytest.mark.parametrize("stage", sized(["write"], STAGES[1:]))
def test_sqlite_file_that_stays_locked_fails_with_the_cause_and_is_carried_on(sqlite, application, stage, lock):
    case = case_named("appended")
    expected = Undisturbed.of(case, sqlite)
    with engine_at(sqlite.url) as engine:
        with pytest.raises(ImportFailedError, match=r"database is locked.*can be resumed") as failure:
            case.load(engine, lock_at(stage, application, lock))
        application.rollback()
        import_id = failure.value.outcome.id
        assert get_import(import_id, engine).status == "failed"
        expected.check_import(sqlite, case.resume(engine, import_id))

        application.executescript(LOCKS[lock])
        for call in (lambda: case.undo(engine, import_id), lambda: case.load(engine)):
            with pytest.raises(HeryError, match=r"database is locked\. Check that .* nothing keeps it locked"):
                call()
        application.rollback()
        expected.check_undo(engine, import_id)


@pytest.mark.usefixtures("little_patience")
def test_export_from_a_locked_sqlite_file_leaves_no_file(sqlite, application, tmp_path):
    case = case_named("mixed")
    case.set_up(sqlite)
    application.executescript(LOCKS["exclusive"])
    with engine_at(sqlite.url) as engine, pytest.raises(ExportError, match="database is locked"):
        export_file(case.resource, tmp_path / "contacts.csv", engine)
    assert list(tmp_path.glob("*contacts*")) == []
