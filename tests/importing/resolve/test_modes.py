"""Modes, guards and the preview."""

import csv
from pathlib import Path

import pytest
from firm import changes, contents, staff
from shop import counts, faults

from hery_pipelines import ImportOptions, Resource


@pytest.fixture
def firm(firm):
    firm.load("code,age,team,skills\nann,30,Red,c\nbob,40,Red,\n", staff)
    return firm


def test_create_mode_rejects_stored_keys_even_if_nothing_differs(firm):
    outcome = firm.load("code,age\nann,30\nbob,41\ncy,50\n", staff, mode="create")
    assert faults(outcome) == [(2, "code", "already_exists"), (3, "code", "already_exists")]
    assert firm.sql("select code, age from staff order by id") == [("ann", 30), ("bob", 40), ("cy", 50)]


def test_update_mode_creates_neither_rows_nor_their_parents(firm):
    outcome = firm.load("code,team\nann,\ncy,Blue\n,Green\n", staff, mode="update")
    assert faults(outcome) == [(3, "code", "not_found"), (4, "code", "required")]
    assert firm.sql("select code, age, team_id from staff order by id") == [("ann", 30, None), ("bob", 40, 1)]
    assert firm.sql("select name from teams") == [("Red",)]


@pytest.mark.parametrize(("policy", "age", "rows"), [("keep_first", 1, [3, 4]), ("keep_last", 3, [2, 3])])
def test_on_duplicate_chooses_the_row_that_counts(firm, policy, age, rows):
    outcome = firm.load("code,age\nann,1\nann,2\nann,3\n", staff, on_duplicate=policy, batch_size=1)
    assert faults(outcome) == [(row, "code", "duplicate_key") for row in rows]
    assert firm.sql("select age from staff where code = 'ann'") == [(age,)]


@pytest.mark.parametrize(("limit", "refused"), [(0, True), (1, False), ("24.9%", True), ("25%", False)])
def test_max_rejected_refuses_before_the_first_batch_is_written(firm, limit, refused):
    before = contents(firm)
    content = "code,team,boss\nann,New,\ncy,New,\ndi,,\ned,,nobody\n"
    outcome = firm.load(content, staff, max_rejected=limit, batch_size=1)
    assert faults(outcome) == [(None, None, "too_many_rejected")] * refused + [(5, "boss", "not_found")]
    assert (outcome.status == "refused", contents(firm) == before) == (refused, refused)


def test_guard_of_the_declaration_holds_unless_the_call_gives_another(firm):
    strict = Resource(
        staff.model, staff.schema, key="code", lookups=staff.lookups, options=ImportOptions(max_rejected=0)
    )
    assert firm.load("code,age\ncy,x\n", strict).status == "refused"
    assert firm.load("code,age\ncy,x\n", strict, max_rejected=1).status == "completed"


def test_dry_run_shows_by_name_what_the_real_run_then_does(firm):
    before, content = contents(firm), 'code,age,team,skills,boss\nann,,Blue,"go,c",cy\ncy,5,blue,go,\n'
    dry = firm.load(content, staff, mode="sync", dry_run=True)
    assert changes(dry) == [
        (2, "update", "age", "30", None),
        (2, "update", "team", "Red", "Blue"),
        (2, "update", "boss", None, "cy"),
        (2, "update", "skills", "c", "c, go"),
        (None, "delete", "code", "bob", None),
    ]
    assert (counts(dry), dry.deleted, dry.related_created) == ((1, 1, 0, 0), 1, {"team": 1, "skills": 1})
    assert contents(firm) == before
    real = firm.load(content, staff, mode="sync")
    differing = {"id", "dry_run", "warnings", "changes_file"}
    assert real.model_dump(exclude=differing) == dry.model_dump(exclude=differing)


def test_file_of_changes_holds_those_past_the_first_thousand(firm):
    firm.load("code,age\n" + "".join(f"p{n},1\n" for n in range(1200)), staff)
    outcome = firm.load("code,age\n" + "".join(f"p{n},2\n" for n in range(1200)), staff, dry_run=True)
    lines = list(csv.reader(Path(outcome.changes_file).read_text(encoding="utf-8-sig").splitlines()))
    assert (len(outcome.changes), len(lines), lines[-1]) == (
        1000,
        1201,
        ["1200", "1201", "update", "age", "1", "2", "p1199"],
    )
