import json
from pathlib import Path

import pytest
from firm import Payslip, Person, Team, contents, schema, staff
from sheets import as_workbook
from shop import counts, faults

from hery_pipelines import ImportOptions, Lookup, OptionsError, Resource, import_workbook, undo_import

teams = Resource(Team, schema(name=str), key="name")
payslips = Resource(
    Payslip, schema(id=int, person=str), key="id", lookups={"person": Lookup(Person.code, create=False)}
)


def workbook(**sheets):
    cells = {name: [row.split(",") for row in rows.split()] for name, rows in sheets.items()}
    Path("book.xlsx").write_bytes(as_workbook(**cells))
    return Path("book.xlsx")


def load(app, resources, path, **options):
    return import_workbook(resources, path, app.engine, ImportOptions(**options))


def test_sheets_go_parents_first_as_the_dry_run_foretells_and_are_undone_one_by_one(firm):
    path = workbook(Payslips="id,person 1,ANN 2,cy", Staff="code,age,team ann,1,red bob,2,Blue cy,x,", Teams="name Red")
    empty = contents(firm)
    for dry_run in (True, False):
        assert contents(firm) == empty
        outcomes = load(firm, [payslips, staff, teams], path, dry_run=dry_run)
        assert [(name, counts(each), each.related_created) for name, each in outcomes.items()] == [
            ("teams", (1, 0, 0, 0), {}),
            ("staff", (2, 0, 0, 1), {"team": 1}),
            ("payslips", (1, 0, 0, 1), {}),
        ]
    for resource in (payslips, staff, teams):
        undo_import(resource, outcomes[resource.name].id, firm.engine)
    assert contents(firm) == empty
    assert not list(Path(".hery").rglob("foreseen"))


@pytest.mark.parametrize("dry_run", [True, False])
def test_name_that_an_earlier_sheet_brings_twice_is_ambiguous(firm, dry_run):
    appended = Resource(Team, schema(name=str), key=None)
    outcomes = load(firm, [staff, appended], workbook(staff="code,team ann,Red", teams="name Red Red"), dry_run=dry_run)
    assert faults(outcomes["staff"]) == [(2, "team", "ambiguous_match")]


@pytest.mark.parametrize("dry_run", [True, False])
def test_name_that_prepare_makes_is_found_by_a_later_sheet(firm, dry_run):
    coded = Resource(Person, schema(name=str), key="name", prepare=lambda row: {"code": row.name[:2]})
    outcomes = load(firm, [payslips, coded], workbook(staff="name ann", payslips="id,person 1,an"), dry_run=dry_run)
    assert counts(outcomes["payslips"]) == (1, 0, 0, 0)


def test_missing_sheet_is_refused_and_the_others_are_told(firm):
    outcomes = load(firm, [staff, teams], workbook(staff="code ann", Notes="hello"))
    assert [each.status for each in outcomes.values()] == ["refused", "completed"]
    assert outcomes["staff"].warnings[:2] == [
        'These sheets are named after no resource, and were not read: "Notes".',
        "The sheet for teams was refused, so its rows were not there to be found.",
    ]


def test_scope_is_checked_for_every_sheet_before_the_first_is_written(firm):
    scoped = Resource(Person, schema(code=str, team=str), key="code", scope="age", lookups={"team": Lookup(Team.name)})
    path = workbook(staff="code,team ann,Red", teams="name Red")
    with pytest.raises(OptionsError, match="staff is scoped"):
        load(firm, [scoped, teams], path)
    assert firm.sql("select name from teams") == []
    load(firm, [scoped, teams], path, scope={"age": 7})
    assert firm.sql("select code, age, team_id from staff") == [("ann", 7, 1)]


def test_workbook_command_imports_the_resources_that_have_a_sheet(firm, hery):
    (hery.folder / "more.py").write_text(
        "from firm import Skill, Team, schema\nfrom hery_pipelines import Resource\n"
        "teams, skills = (Resource(each, schema(name=str), key='name') for each in (Team, Skill))\n"
    )
    result = hery("workbook", workbook(staff="code,age,team ann,1,red bob,x,", teams="name Red"), "--json")
    outcomes = [(name, each["created"], each["rejected"]) for name, each in json.loads(result.stdout).items()]
    assert (result.exit_code, outcomes) == (3, [("teams", 1, 0), ("staff", 1, 1)])
    assert firm.sql("select name from teams") == [("Red",)]
