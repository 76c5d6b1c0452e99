import itertools
import time
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from firm import broken_off, contents, schema, staff
from held_slot import HeldSlot

from hery_pipelines import OptionsError, Resource, get_import, resume_import, undo_import
from hery_pipelines.ledger import checkpoints, slots

CHANGING = "code,age,team,boss,skills\nbob,41,Blue,cy,go\ncy,5,Blue,di,go\ndi,6,Green,,c\ned,7,Red,ann,\n"


@pytest.fixture
def firm(firm):
    firm.load("code,age,desk,team,boss,skills\nann,30,d1,Red,,c\nbob,40,d2,Red,ann,c\n", staff)
    firm.sql("update staff_skills set level = 5")
    return firm


def undo(app, import_id, resource=staff):
    outcome = undo_import(resource, import_id, app.engine)
    return outcome.restored, outcome.removed, [(each.sheet_row, each.code) for each in outcome.conflicts]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_undo_leaves_every_table_as_it_was_and_says_the_same_when_repeated(firm, batch_size):
    before, outcome = contents(firm), firm.load(CHANGING, staff, batch_size=batch_size)
    assert undo(firm, outcome.id) == undo(firm, outcome.id) == (1, 3, [])
    assert (contents(firm), get_import(outcome.id, firm.engine).status) == (before, "undone")


def test_edited_and_referred_rows_stay_with_what_they_need(firm):
    outcome = firm.load(CHANGING, staff)
    firm.sql("update staff set name = 'Robert' where code = 'bob'")
    assert undo(firm, outcome.id) == (
        0,
        1,
        [(2, "edited"), (3, "referenced"), (4, "referenced"), *[(None, "referenced")] * 3],
    )
    assert firm.sql("select code, name, age from staff order by code") == [
        ("ann", None, 30),
        ("bob", "Robert", 41),
        ("cy", None, 5),
        ("di", None, 6),
    ]


def test_undo_does_not_cascade_into_later_records(firm):
    outcome = firm.load("code\ncy\n", staff)
    firm.sql("insert into payslips (person_id) select id from staff where code = 'cy'")
    assert undo(firm, outcome.id) == (0, 0, [(2, "referenced")])
    assert firm.sql("select count(*) from payslips") == [(1,)]


def test_edit_of_a_list_is_an_edit(firm):
    outcome = firm.load("code,age\nann,31\n", staff)
    firm.sql("update staff_skills set level = 6")
    assert undo(firm, outcome.id) == (0, 0, [(2, "edited")])


@pytest.mark.parametrize("batch_size", [1, 100])
def test_unique_values_that_were_handed_on_are_handed_back(firm, batch_size):
    before, outcome = contents(firm), firm.load("code,desk\nann,d3\nbob,d1\ncy,d2\n", staff, batch_size=batch_size)
    assert (undo(firm, outcome.id), contents(firm)) == ((2, 1, []), before)


def test_deleted_row_whose_key_was_taken_is_a_conflict(firm):
    outcome = firm.load("code\nann\n", staff, mode="sync")
    firm.sql("insert into staff (id, code) values (50, 'bob')")
    assert undo(firm, outcome.id) == (0, 0, [(None, "constraint")])


def test_deleted_row_is_not_doubled_where_no_index_guards_its_key(firm):
    by_name = Resource(staff.model, schema(name=str, code=str), key="name")
    firm.sql("delete from staff_skills")
    firm.sql("update staff set name = 'Twin'")
    firm.sql("insert into staff (id, code, name) values (40, 'cy', 'Cy')")
    outcome = firm.load("name,code\n", by_name, mode="sync", max_deleted=3, batch_size=1)
    firm.sql("insert into staff (id, code, name) values (50, 'again', 'Cy')")
    assert undo(firm, outcome.id, by_name) == (2, 0, [(None, "constraint")])
    assert firm.sql("select code from staff order by id") == [("ann",), ("bob",), ("again",)]


def test_two_imports_are_undone_in_reverse_order(firm):
    states, ids = [], []
    for content in (CHANGING, "code,age,boss,skills\nbob,42,,sql\ned,8,,\n"):
        states.append(contents(firm))
        ids.append(firm.load(content, staff, mode="sync", max_deleted=9, batch_size=2).id)
    for import_id, state in zip(ids[::-1], states[::-1], strict=True):
        assert (undo(firm, import_id)[2], contents(firm)) == ([], state)


def test_earlier_import_does_not_undo_a_later_one(firm):
    first = firm.load("code,age\nann,31\nbob,41\n", staff)
    firm.load("code,age\nann,32\n", staff)
    assert undo(firm, first.id) == (1, 0, [(2, "edited")])
    assert firm.sql("select age from staff order by code") == [(32,), (40,)]


@pytest.mark.parametrize(("error", "status"), [(RuntimeError, "failed"), (KeyboardInterrupt, "cancelled")])
def test_broken_import_is_undone_and_then_cannot_be_resumed(firm, error, status):
    before, import_id = contents(firm), broken_off(firm, CHANGING, batches=2, error=error, batch_size=1)
    assert get_import(import_id, firm.engine).status == status
    assert (undo(firm, import_id), contents(firm)) == ((0, 2, []), before)
    with pytest.raises(OptionsError, match="is undone"):
        resume_import(staff, import_id, firm.engine)


def test_undo_carries_on_after_a_crash(firm, monkeypatch):
    before, outcome = contents(firm), firm.load(CHANGING, staff, batch_size=1)
    change_batch, calls = checkpoints.save_undo_record, itertools.count()

    def crash_in_the_third(*arguments, **values):
        if next(calls) == 2:
            raise SystemExit
        change_batch(*arguments, **values)

    monkeypatch.setattr(checkpoints, "save_undo_record", crash_in_the_third)
    with pytest.raises(SystemExit):
        undo(firm, outcome.id)
    assert firm.sql("select code from staff order by code") == [("ann",), ("bob",), ("di",), ("ed",)]
    assert (undo(firm, outcome.id), contents(firm)) == ((1, 3, []), before)


def test_running_import_cannot_be_undone(firm):
    refusals = []

    def try_undo(progress):
        if progress.stage == "write" and progress.done:
            with pytest.raises(OptionsError, match="still queued or running"):
                undo(firm, progress.import_id)
            refusals.append(progress.done)

    firm.load("code\ncy\n", staff, on_progress=try_undo)
    assert refusals == [1]


def test_undo_waits_for_the_gate(firm, monkeypatch):
    outcome, slot, seen_while_waiting = firm.load("code\ncy\n", staff), HeldSlot(firm.engine), []

    def look_and_make_way(_seconds):
        seen_while_waiting.extend(firm.sql("select code from staff where code = 'cy'"))
        slot.release()

    monkeypatch.setattr(slots, "time", SimpleNamespace(monotonic=time.monotonic, sleep=look_and_make_way))
    assert (undo(firm, outcome.id), seen_while_waiting) == ((0, 1, []), [("cy",)])


AWKWARD = {
    "sqlite": {
        "text": "' 007 ' || char(0, 13, 10, 128512)",
        "integer": "-9223372036854775808",
        "real": "0.1 + 0.2",
        "float": "9e999",
        "blob": "x'00ff'",
        "numeric(9, 2)": "1.005",
        "datetime": "'2020-03-25T01:02'",
        "date": "'not a date'",
        "json": '\'{ "b": 1,  "a": null }\'',
        "boolean": "2",
        "": "1.0",
    },
    "postgresql": {
        "text": "E' \\\\N \\r\\n'",
        "char(5)": "'a'",
        "bigint": "-9223372036854775807",
        "real": "0.1",
        "float8": "0.1::float8 + 0.2",
        "numeric": "1.500",
        "float": "'NaN'",
        "bytea": "'\\x00ff'",
        "timestamptz": "'2020-10-25 02:30:00.000001+02'",
        "timestamp": "'infinity'",
        "date": "'0044-03-15 BC'",
        "timetz": "'01:02:03+05:30'",
        "interval": "'1 month -2 days 00:00:03.5'",
        "json": '\'{ "b": 1,  "b": 1.0 }\'',
        "jsonb": "'null'",
        "text[]": "array['a,b', null, 'NULL']",
        "int[]": "'[0:1]={1,2}'",
        "boolean": "false",
        "uuid": "gen_random_uuid()",
        "inet": "'10.0.0.1'",
        "int4range": "'[1,5)'",
        "bit(3)": "B'101'",
        "money": "12.34",
        "point": "'(1,2.5)'",
        "tsvector": "to_tsvector('simple', 'a b')",
        "mood": "'glad'",
    },
}


def test_every_column_type_comes_back_exactly_though_the_model_does_not_know_it(app):
    kinds, postgres = AWKWARD[app.engine.name], app.engine.name == "postgresql"
    names = [f"c{n}" for n in range(len(kinds))]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, kinds, strict=True))
    identity = "generated always as identity" if postgres else ""
    with app.engine.begin() as connection:
        if postgres:
            connection.exec_driver_sql("create type mood as enum ('glad')")
        connection.exec_driver_sql(
            f"create table things (id integer {identity} primary key, code text unique, n integer,"
            f" twice integer generated always as (n * 2) stored, {columns})"
        )
        connection.exec_driver_sql(
            f"insert into things (code, n, {', '.join(names)}) values ('full', 4, {', '.join(kinds.values())})"
        )
        connection.exec_driver_sql("insert into things (code) values ('empty')")
    known = sa.Column("id", sa.Integer, primary_key=True), sa.Column("code", sa.Text)
    things = Resource(sa.Table("things", sa.MetaData(), *known), schema(code=str), key="code")
    exactly = "things::text" if postgres else "*, " + ", ".join(f"typeof({name})" for name in names)
    before = app.sql(f"select {exactly} from things order by id")

    outcome = app.load("code\n", things, mode="sync", max_deleted=2)
    assert (outcome.deleted, undo(app, outcome.id, things)) == (2, (2, 0, []))
    assert app.sql(f"select {exactly} from things order by id") == before


@pytest.mark.parametrize(
    ("column_type", "annotation", "stored", "cell"),
    [
        (sa.JSON, dict | None, '\'{"b":  1, "a": 2}\'', "{}"),
        (sa.JSON, dict | None, "'null'", "{}"),
        (sa.JSON, dict | None, "null", "{}"),
        (sa.Text, str | None, "''", "x"),
        (sa.Double, float | None, "0.30000000000000004", "1"),
        (sa.Numeric(20, 6), float | None, "1.000001", ""),
        (sa.DateTime(timezone=True), str | None, "'2020-03-25 01:02:03.000004'", ""),
        (sa.Boolean, bool | None, "true", "no"),
    ],
)
def test_overwritten_cell_comes_back_exactly(app, column_type, annotation, stored, cell):
    resource, column = app.one_column(column_type, annotation)
    app.sql(sa.text(f"insert into {column.table.name} (k, v) values ('a', {stored})".replace(":", r"\:")))
    exactly = sa.select(sa.cast(column, sa.Text))
    before, outcome = app.sql(exactly), app.load(f"k,v\na,{cell}\n", resource)
    assert (undo(app, outcome.id, resource), app.sql(exactly)) == ((1, 0, []), before)


def test_undo_command_lists_conflicts_and_exits_with_3(firm, hery):
    outcome = firm.load("code,age\nann,31\ncy,1\n", staff)
    firm.sql("update staff set age = 32 where code = 'ann'")
    result = hery("undo", outcome.id)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (3, "Restored 0, removed 1, left 1.")
    assert '"ann" in staff was left as it is, because it was edited after the import.' in result.stdout
    assert f"All conflicts: .hery/imports/{outcome.id}/conflicts.csv" in result.stdout


def test_undo_command_says_when_nothing_could_be_undone(firm, hery):
    first = firm.load("code\ncy\n", staff)
    firm.load("code\nann\nbob\n", staff, mode="sync")
    result = hery("undo", first.id)
    assert (result.exit_code, "Nothing could be undone." in result.stdout) == (3, True)
