"""Every release opens, resumes and undoes what an earlier one left in the database and in `HERY_HOME`."""

import json
import shutil
import zlib
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from promises.application import authors, books, loan_table, loans, tags
from promises.keep import FIRST, HOME, STORED, SYNCED
from shop import counts, faults

from hery_pipelines import HeryError, get_import, resume_import, undo_import
from hery_pipelines.cli import main
from hery_pipelines.ledger.entries import amendments_of, recent_entries
from hery_pipelines.ledger.tables import VERSION, ensure_ledger


@pytest.fixture(params=sorted(each.name for each in STORED.iterdir()))
def ids(request, engine):
    """Restores a deployment, with none of the product's own code, and gives its imports' ids."""
    folder = STORED / request.param / engine.name
    shutil.copytree(folder / "home", ".hery")
    with closing(engine.raw_connection()) as connection:
        driver = connection.driver_connection
        (driver.executescript if engine.name == "sqlite" else driver.execute)(
            (folder / "database.sql").read_text("utf-8")
        )
        connection.commit()
    with engine.begin() as connection:
        for key, data in connection.exec_driver_sql("select id, outcome from hery_imports").all():
            here = data and zlib.compress(zlib.decompress(data).replace(HOME.encode(), bytes(Path(".hery").resolve())))
            connection.execute(
                sa.text("update hery_imports set outcome = :here where id = :id"), {"here": here, "id": key}
            )
    return json.loads((folder / "ids.json").read_text())


def branch(app, number):
    return app.dump(books, scope={"branch": number}, bom=False).decode()


def test_outcomes_and_their_files_are_read(app, ids):
    synced, faulty = get_import(ids["synced"], app.engine), get_import(ids["faulty"], app.engine)
    assert (synced.status, counts(synced), synced.deleted) == ("completed", (1, 1, 1, 0), 1)
    assert (synced.changes[0].column, synced.changes[0].old, synced.changes[0].new) == ("author", "Ann", "Zoë")
    assert faults(faulty) == [(3, "price", "invalid")]
    assert "\nY;dear;03/04/2020;" in Path(faulty.rejected_file).read_text("utf-8")
    assert [each.id for each in recent_entries(app.engine, None, 9)] == list(reversed(ids.values()))


def test_killed_import_resumes_after_its_last_batch_and_is_undone_whole(app, ids):
    before = get_import(ids["killed"], app.engine)
    assert (before.status, counts(before)) == ("failed", (3, 0, 0, 1))
    outcome = resume_import(loans, ids["killed"], app.engine)
    assert (outcome.status, counts(outcome), faults(outcome)) == ("completed", (6, 0, 0, 1), [(3, "due", "invalid")])
    assert app.column(loan_table.c.due) == [date(2020, 2, day) for day in (1, 3, 4, 5, 6, 7)]
    assert (undo_import(loans, ids["killed"], app.engine).removed, app.column(loan_table.c.id)) == (6, [])


def test_queued_import_runs_with_the_options_that_it_was_given(app, ids):
    outcome = resume_import(books, ids["queued"], app.engine)
    assert (outcome.requested_by, branch(app, 3).splitlines()[1:]) == ("ann", ["Q,,,,,,"])


def test_undo_brings_back_what_a_sync_changed_and_deleted(app, ids):
    assert branch(app, 1) == SYNCED
    undone = undo_import(books, ids["synced"], app.engine)
    assert (undone.restored, undone.removed, undone.conflicts, branch(app, 1)) == (2, 1, [], FIRST)
    undone = undo_import(books, ids["first"], app.engine)
    assert (undone.removed, undone.conflicts, app.column(authors.c.name), app.column(tags.c.name)) == (3, [], [], [])


def test_undo_still_sees_an_edit(app, ids):
    app.sql("update books set price = 1 where code = 'D'")
    conflicts = undo_import(books, ids["synced"], app.engine).conflicts
    assert [(each.sheet_row, each.code) for each in conflicts] == [(4, "edited"), (None, "referenced")]


def test_amending_file_is_read_as_the_old_one_was(app, ids):
    outcome = app.load("Ref;price;printed\nY;1.250;03/04/2020\nX;1;\n", books, amends=ids["faulty"])
    assert [each.code for each in outcome.errors] == ["duplicate_key"]
    assert branch(app, 2).splitlines()[1:] == ["X,,,1234.50,2020-03-25,,", "Y,,,1250.00,2020-04-03,,"]


def test_ledger_of_a_newer_release_is_refused_by_every_way_in(app, ids, monkeypatch):
    app.sql(f"update hery_version set version = {VERSION + 1}")
    message = f"of version {VERSION + 1}, and this release knows {VERSION}. Upgrade hery-pipelines."
    for call in (
        lambda: get_import(ids["first"], app.engine),
        lambda: resume_import(loans, ids["killed"], app.engine),
        lambda: undo_import(books, ids["synced"], app.engine),
        lambda: app.load("reader,due\n", loans),
    ):
        with pytest.raises(HeryError, match=message):
            call()
    monkeypatch.setenv("HERY_DATABASE_URL", str(app.engine.url))
    for words in (["runs"], ["prune", "--older-than", "0"]):
        result = CliRunner().invoke(main, words)
        assert (result.exit_code, message in result.output) == (1, True)
    assert branch(app, 1) == SYNCED


def test_first_use_marks_the_ledger_with_todays_version(app, ids):
    get_import(ids["first"], app.engine)
    assert app.sql("select version from hery_version") == [(VERSION,)]


def test_todays_ledger_version_has_been_kept():
    assert (STORED / f"ledger-{VERSION}").is_dir()


def test_upgrade_links_each_amendment_to_its_import(app, ids):
    request = zlib.decompress(app.sql(f"select request from hery_imports where id = '{ids['queued']}'")[0][0])
    amending = zlib.compress(request.replace(b'"amends":null', f'"amends":"{ids["faulty"]}"'.encode()))
    app.sql(sa.text("update hery_imports set request = :new where id = :id").bindparams(new=amending, id=ids["queued"]))
    app.sql("update hery_version set version = 1")
    ensure_ledger(app.engine)
    assert [each.id for each in amendments_of(app.engine, ids["faulty"])] == [ids["queued"]]
