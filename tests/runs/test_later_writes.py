"""A sync or a resumed import leaves alone what the application and other imports have written since it began."""

from datetime import timedelta
from pathlib import Path

import pytest
from firm import broken_off, schema, staff
from shop import counts

from hery_pipelines import OptionsError, Resource, resume_import, undo_import
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.runs.prune import prune

SYNC = {"mode": "sync", "max_deleted": "100%"}
MONDAY = "code,age\nann,1\nbob,1\ncy,1\n"


@pytest.fixture
def firm(firm):
    firm.load("code,age\nann,0\nbob,0\ncy,0\ndi,0\n", staff)
    return firm


def ages(app):
    return dict(app.sql("select code, age from staff"))


def monday_failed(app, **options):
    """After its first row."""
    return broken_off(app, MONDAY, batches=1, batch_size=1, **options)


def resumed(app, import_id):
    outcome = resume_import(staff, import_id, app.engine)
    return outcome, [(each.value, each.code) for each in outcome.errors]


@pytest.mark.parametrize("stage", ["parse", "validate", "resolve", "write"])
def test_sync_spares_a_row_that_is_inserted_while_it_runs(firm, stage):
    def sign_up(progress):
        if progress.stage == stage and "new" not in ages(firm):
            firm.sql("insert into staff (code, age) values ('new', 9)")

    outcome = firm.load(MONDAY, staff, sign_up, **SYNC)
    assert (outcome.deleted, outcome.errors, ages(firm)) == (1, [], {"ann": 1, "bob": 1, "cy": 1, "new": 9})


def test_resumed_sync_spares_new_rows_with_their_parents_and_says_so(firm):
    import_id = monday_failed(firm, **SYNC)
    firm.sql("insert into staff (code, boss_id) select 'new', id from staff where code = 'di'")
    outcome, errors = resumed(firm, import_id)
    assert (outcome.deleted, errors, len(ages(firm))) == (0, [("di", "constraint")], 5)
    assert "Not deleted: 1 row that this sync did not find when it first began." in outcome.warnings


def test_new_row_that_reuses_an_id_is_not_taken_for_the_old_one(firm):
    import_id = monday_failed(firm, **SYNC)
    firm.sql("delete from staff where code = 'di'")
    firm.sql("insert into staff (id, code) values (4, 'new')")
    assert (resumed(firm, import_id)[0].deleted, "new" in ages(firm)) == (0, True)


def test_sync_that_began_without_a_list_of_stored_rows_deletes_nothing(firm):
    import_id = monday_failed(firm, **SYNC)
    ImportFolder(import_id).baseline.unlink()
    assert (resumed(firm, import_id)[0].deleted, ages(firm)) == (0, {"ann": 1, "bob": 1, "cy": 1, "di": 0})


@pytest.mark.parametrize(("tuesday", "age"), [("bob,2", 2), ("bob,0", 0)], ids=["changed", "found unchanged"])
def test_resume_leaves_a_row_as_a_later_import_has_it(firm, tuesday, age):
    import_id = monday_failed(firm)
    firm.load(f"code,age\n{tuesday}\n", staff)
    outcome, errors = resumed(firm, import_id)
    assert (counts(outcome), errors) == ((0, 2, 0, 1), [("bob", "conflict")])
    assert ages(firm) == {"ann": 1, "bob": age, "cy": 1, "di": 0}


def test_conflicting_row_can_be_imported_again_on_purpose(firm):
    import_id = monday_failed(firm)
    firm.load("code,age\nbob,2\n", staff)
    rejected = Path(resumed(firm, import_id)[0].rejected_file)
    assert firm.load(rejected, staff, amends=import_id).updated == 1


@pytest.mark.parametrize("tuesday", ["code,name\nbob,Robert\n", "code,age\nbob,1\n"], ids=["other column", "agrees"])
def test_later_import_that_says_nothing_else_of_a_cell_is_no_conflict(firm, tuesday):
    import_id = monday_failed(firm)
    firm.load(tuesday, staff)
    assert (resumed(firm, import_id)[1], ages(firm)["bob"]) == ([], 1)


def test_later_import_that_was_undone_or_a_dry_run_is_no_conflict(firm):
    import_id = monday_failed(firm)
    undo_import(staff, firm.load("code,age\nbob,2\ncy,0\n", staff).id, firm.engine)
    firm.load("code,age\ncy,5\n", staff, dry_run=True)
    assert (resumed(firm, import_id)[1], ages(firm)) == ([], {"ann": 1, "bob": 1, "cy": 1, "di": 0})


def test_later_import_through_another_resource_and_key_counts(firm):
    import_id = monday_failed(firm)
    by_id = Resource(staff.model, schema(id=int, age=int, code=str), key="id", name="ages")
    firm.load("id,age\n2,2\n", by_id, mode="update")
    assert (resumed(firm, import_id)[1], ages(firm)["bob"]) == ([("bob", "conflict")], 2)


def test_resume_does_not_bring_back_what_a_later_sync_deleted(firm):
    import_id = monday_failed(firm)
    firm.load("code\nann\ncy\n", staff, **SYNC)
    assert (resumed(firm, import_id)[1], ages(firm)) == ([("bob", "conflict")], {"ann": 1, "cy": 1})


def test_resumed_sync_does_not_delete_what_a_later_import_has(firm):
    import_id = monday_failed(firm, **SYNC)
    firm.load("code,age\ndi,0\n", staff)
    assert (resumed(firm, import_id)[1], ages(firm)["di"]) == ([("di", "conflict")], 0)


def test_import_that_runs_beside_the_resume_is_not_overwritten(firm, monkeypatch):
    monkeypatch.setenv("IMPORT_CONCURRENCY", "2")
    import_id = monday_failed(firm)

    def tuesday(progress):
        if (progress.stage, progress.done) == ("write", 2):
            firm.load("code,age\ncy,2\n", staff)

    outcome = resume_import(staff, import_id, firm.engine, on_progress=tuesday)
    assert ([each.value for each in outcome.errors], ages(firm)["cy"]) == (["cy"], 2)


def test_import_cannot_be_resumed_once_a_later_one_is_pruned(firm):
    import_id = monday_failed(firm)
    firm.load("code,age\nbob,2\n", staff)
    prune(firm.engine, timedelta(0))
    with pytest.raises(OptionsError, match="a later one has been pruned"):
        resume_import(staff, import_id, firm.engine)
    assert undo_import(staff, import_id, firm.engine).restored == 1


def test_resume_does_not_create_what_a_later_sync_left_out(firm):
    monday = broken_off(firm, "code\nann\nbob\ngone\n", batches=0, batch_size=1)
    firm.load("code\nann\nbob\n", staff, **SYNC)
    assert [(each.value, each.code) for each in resume_import(staff, monday, firm.engine).errors] == [
        ("gone", "conflict")
    ]
    assert firm.sql("select code from staff order by code") == [("ann",), ("bob",)]
