"""An edited export is merged, cell by cell, with what the application has changed since."""

import functools
from pathlib import Path

import orders as model
import pytest
import sqlalchemy as sa
from edited import Edited
from firm import Person, changes, staff
from orders import HEAD, lines, orders
from pydantic import SecretStr
from shop import Shop, counts, faults, new_base, schema
from workbooks import opened

from hery_pipelines import ImportFailedError, OptionsError, Resource, resume_import, undo_import

PEOPLE = 'code,name,age,team,skills\na,Ann,30,Red,"C, Go"\nb,Bo,40,Red,\nc,Cy,50,Blue,C\n'


@pytest.fixture(params=["csv", "xlsx"])
def export(request, app):
    return functools.partial(Edited, app, file_format=request.param)


@pytest.fixture
def file(firm, export):
    firm.load(PEOPLE, staff)
    return export(staff)


def people(app):
    return " ".join(
        f"{code}:{name}:{age}" for code, name, age in app.sql("select code, name, age from staff order by 1")
    )


def warned(outcome, text):
    return [each for each in outcome.warnings if text in each]


def test_preview_shows_what_is_written_kept_and_in_conflict(firm, file):
    file.rows[0]["name"], file.rows[1]["age"], file.rows[2]["age"] = "Anna", 41, 51
    firm.sql("update staff set age = age + 1 + (case code when 'c' then 1 else 0 end)")
    preview = file.load(dry_run=True)
    assert changes(preview) == [(2, "update", "name", "Ann", "Anna"), (2, "keep", "age", "31", "30")]
    assert (faults(preview), preview.errors[0].option) == ([(4, "age", "conflict")], "on_conflict")
    assert '"51"' in preview.errors[0].message and '"52"' in preview.errors[0].message
    outcome = file.load()
    assert (counts(outcome), people(firm)) == ((0, 1, 1, 1), "a:Anna:31 b:Bo:41 c:Cy:52")
    assert "in 1 cell" in warned(outcome, "on_conflict")[0]
    undo_import(staff, outcome.id, firm.engine)
    assert people(firm) == "a:Ann:31 b:Bo:41 c:Cy:52"


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("reject", "a:Al:30 b:Bo:9"), ("keep", "a:Al:31 b:Bo:9"), ("overwrite", "a:Anna:31 b:Bo:40 c:Cy:50")],
)
def test_on_conflict_chooses_the_side(firm, file, choice, expected):
    file.rows[0] |= {"name": "Anna", "age": 31}
    firm.load("code,name,age\na,Al,30\nb,Bo,9\n", staff, mode="sync", max_deleted=1)
    assert (file.load(on_conflict=choice).rejected, people(firm)) == (2 * (choice == "reject"), expected)


def test_names_and_lists_are_merged_as_they_are_shown(firm, file):
    file.rows[0]["skills"], file.rows[1]["team"] = "Go, C", "Blue"
    firm.sql("update teams set name = 'Crimson' where name = 'Red'")
    firm.load("code,skills\na,Rust\n", staff)
    assert faults(file.load()) == [(3, "team", "conflict")]
    assert firm.text(staff, columns=["team", "skills"]) == "team,skills\nCrimson,Rust\nCrimson,\nBlue,C\n"


def test_sorted_copied_and_deleted_rows_and_columns_still_merge(firm, file):
    file.rows = [file.rows[2], file.rows[0] | {"code": "d"}, file.rows[0] | {"age": 31}]
    for row in file.rows:
        del row["team"], row["desk"]
    firm.sql("update staff set name = upper(name)")
    assert (file.load().errors, people(firm)) == ([], "a:ANN:31 b:BO:40 c:CY:50 d:Ann:30")


def test_row_that_both_sides_have_added_is_a_conflict_where_it_differs(firm, file):
    file.rows += [{"code": "d", "name": "Di"}, {"code": "e", "name": "Ed"}]
    firm.load("code,name\nd,Dee\ne,Ed\n", staff)
    assert faults(file.load()) == [(5, "name", "conflict")]


def test_column_that_the_export_lacked_is_written(firm, export):
    firm.load(PEOPLE, staff)
    file = export(staff, columns=["name", "code"], where=Person.code != "c")
    file.rows[0]["age"], file.rows[1]["age"] = 1, 2
    assert (file.sync().deleted, people(firm)) == (0, "a:Ann:1 b:Bo:2 c:Cy:50")


def test_importing_twice_changes_nothing_more(file):
    file.rows = [file.rows[0] | {"age": 31}, file.rows[1], {"code": "d"}]
    assert (file.sync().deleted, counts(again := file.sync()), again.errors) == (1, (0, 0, 3, 0), [])


def test_rejected_rows_still_merge(firm, file):
    file.rows[0] |= {"name": "Anna", "team": "Green", "age": "old"}
    first = file.load()
    firm.sql("update staff set desk = 'D1' where code = 'a'")
    rejected = Path(first.rejected_file)
    outcome = firm.load(rejected, staff, amends=first.id, value_map={"age": {"old": "99"}})
    assert (outcome.updated, firm.sql("select name, age, desk from staff where code = 'a'")) == (
        1,
        [("Anna", 99, "D1")],
    )


@pytest.mark.parametrize(
    ("meanwhile", "in_xlsx", "in_csv"),
    [
        ("select 1", "ab", "ab"),
        ("update staff set age = 1 where code = 'a'", "ab", "ab"),
        ("update staff set age = 1 where code = 'c'", "abc", None),
        ("insert into staff (code) values ('d')", "abd", None),
    ],
)
def test_sync_deletes_only_what_was_deleted_from_the_file(firm, file, meanwhile, in_xlsx, in_csv):
    del file.rows[2]
    firm.sql(meanwhile)
    before, outcome = people(firm), file.sync()
    if expected := in_xlsx if file.format == "xlsx" else in_csv:
        assert "".join(firm.column(Person.code)) == expected
        assert bool(warned(outcome, "Not deleted")) == (len(expected) > 2)
    else:
        assert (outcome.status, faults(outcome), people(firm)) == ("refused", [(None, None, "conflict")], before)


def stop_after(done):
    def on_progress(progress):
        if progress.stage == "write" and progress.done >= done:
            raise RuntimeError

    return on_progress


def test_resumed_restore_stays_a_plain_import(firm, file):
    firm.sql("delete from staff_skills")
    firm.sql("delete from staff")
    with pytest.raises(ImportFailedError) as raised:
        file.load(batch_size=1, on_progress=stop_after(1))
    outcome = resume_import(staff, raised.value.outcome.id, firm.engine)
    assert (counts(outcome), len(warned(outcome, "None of the rows"))) == ((3, 0, 0, 0), 1)


def test_change_between_planning_and_writing_is_merged_too(firm, file):
    file.rows[0]["name"], file.rows[1]["name"] = "Anna", "Bob"

    def meddle(progress):
        if (progress.stage, progress.done) == ("write", 0):
            firm.sql("update staff set age = 1, name = case code when 'b' then 'B' else name end")

    assert faults(file.load(on_progress=meddle)) == [(3, "name", "conflict")]
    assert people(firm) == "a:Anna:1 b:B:1 c:Cy:1"


def test_file_of_another_database_is_a_plain_one(file, tmp_path):
    other = Shop(sa.create_engine(f"sqlite:///{tmp_path / 'other.db'}", poolclass=sa.NullPool))
    other.create(Person)
    other.load("code,name\na,Other\n", staff)
    outcome = other.load(file.content(), staff, format=file.format)
    assert (people(other), len(warned(outcome, "another database"))) == ("a:Ann:30 b:Bo:40 c:Cy:50", 1)


@pytest.fixture
def accounts(app):
    class Account(new_base()):
        tenant, code, pin = sa.Column(sa.Integer), sa.Column(sa.String(9)), sa.Column(sa.String(9))
        deleted_at = sa.Column(sa.DateTime)
        __table_args__ = (sa.UniqueConstraint("tenant", "code"),)

    resource = Resource(app.create(Account), schema(code=str, pin=(SecretStr | None, None)), key="code", scope="tenant")
    for tenant in (1, 2):
        app.load("code,pin\na,1111\nb,2222\n", resource, scope={"tenant": tenant})
    return resource


def test_row_that_was_marked_as_deleted_is_not_restored_and_another_scope_is_foreign(app, export, accounts):
    file = export(accounts, scope={"tenant": 1})
    app.sql("update accounts set deleted_at = '2026-01-01' where code = 'a'")
    assert faults(file.load(scope={"tenant": 1})) == [(2, "code", "conflict")]
    assert counts(file.load(scope={"tenant": 2})) == (0, 1, 1, 0)


def test_base_tells_nothing_of_a_value_that_was_left_out(app, accounts):
    before = app.dump(accounts, scope={"tenant": 1}, editable=True)
    app.sql("update accounts set pin = '9', id = id + 100")
    assert app.dump(accounts, scope={"tenant": 1}, editable=True) == before


def test_conflict_shows_no_secret(app, export, accounts):
    file = export(accounts, scope={"tenant": 1}, columns=["code", "pin"])
    file.rows[0]["pin"] = "3333"
    app.sql("update accounts set pin = '4444'")
    outcome = file.load(scope={"tenant": 1}, dry_run=True)
    told = str([outcome.errors, outcome.changes])
    assert (faults(outcome), [each for each in "1234" if each * 4 in told]) == ([(2, "pin", "conflict")], [])


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: text.lower(), lambda text: "h2" + text[2:]])
def test_damaged_base_is_named_and_never_merged(firm, file, damage):
    if file.format == "csv":
        file.rows[0]["hery_base"] = damage(file.rows[0]["hery_base"])
    else:
        file.hidden["A2"] = damage(file.hidden["A2"].value)
    firm.sql("update staff set age = 1")
    (error,) = file.load().errors
    assert ("damaged" in error.message, error.option, firm.column(Person.age)) == (True, "on_conflict", [1, 1, 1])
    assert file.load(on_conflict="overwrite").updated == 3


def test_hidden_sheet_that_lost_a_row_is_damaged(firm, monkeypatch):
    monkeypatch.setattr("hery_pipelines.exporting.editable.MAX_ENTRY_BYTES", 1)
    firm.load(PEOPLE, staff)
    file = Edited(firm, staff, "xlsx")
    assert file.load().unchanged == 3
    file.hidden.delete_rows(3)
    assert "damaged" in file.load().errors[0].message


def test_exports_with_different_columns_cannot_be_joined(firm):
    firm.load(PEOPLE, staff)
    one, other = Edited(firm, staff, "csv"), Edited(firm, staff, "csv", columns=["code", "age"])
    one.rows[2] = other.rows[2]
    assert "different columns" in one.load().errors[0].message


def test_only_a_workbook_of_a_keyed_resource_is_editable_unasked(firm):
    def sheets(source=staff, **options):
        return [(each.title, each.sheet_state) for each in opened(firm.dump(source, format="xlsx", **options))]

    assert sheets() == [("staff", "visible"), ("hery.base", "hidden")]
    assert len(sheets(editable=False) + sheets(columns=["name"]) + sheets(sa.select(Person.code))) == 3
    assert "hery_base" not in firm.text(staff)
    for source, options in ((staff, {"columns": ["name"]}), (sa.select(Person.code), {})):
        with pytest.raises(OptionsError, match="editable cannot be used"):
            firm.dump(source, editable=True, **options)


@pytest.fixture
def order_file(app, export):
    app.create(model.Order)
    app.load(HEAD + "A,Ann,x,1\nA,Ann,y,2\nB,Bo,x,3\nB,Bo,y,4\nC,Cy,x,5\nD,Di,,\n", orders())
    return export(orders(replace=True))


def test_children_are_merged_and_only_those_deleted_from_the_file_go(app, order_file):
    order_file.rows[0]["lines.price"] = 7
    del order_file.rows[4], order_file.rows[1]
    app.load("number,buyer,sku,price,lines.note\nA,Al,x,1,new\nB,Bo,y,8,\nB,Bo,z,9,\n", orders())
    assert (order_file.sync().errors, lines(app)) == ([], "A:x=7 B:x=3 B:y=8 B:z=9")
    assert (app.column(model.Order.buyer), app.column(model.Line.note)[0]) == (["Al", "Bo", "Di"], "new")


def test_child_that_the_application_deleted_does_not_come_back(app, order_file):
    app.sql("delete from order_lines where price = 2")
    assert faults(order_file.load()) == [(2, None, "with_record"), (3, "lines.sku", "conflict")]
    assert (order_file.load(on_conflict="keep").errors, lines(app)) == ([], "A:x=1 B:x=3 B:y=4 C:x=5")


def test_record_whose_child_has_changed_is_not_deleted(app, order_file):
    del order_file.rows[4], order_file.rows[1]
    app.sql("update order_lines set price = 9 where price in (2, 5)")
    outcome = order_file.sync()
    assert (outcome.deleted, outcome.status == "refused") == (0, order_file.format == "csv")
    assert lines(app) == "A:x=1 A:y=9 B:x=3 B:y=4 C:x=9"


def test_row_that_changes_while_the_sync_runs_is_spared(firm, file):
    del file.rows[2]

    def meddle(progress):
        if (progress.stage, progress.done) == ("write", 0):
            firm.sql("update staff set age = 1 where code = 'c'")

    assert (faults(file.sync(on_progress=meddle)), len(firm.column(Person.code))) == ([(None, "code", "conflict")], 3)


@pytest.mark.parametrize("code", ["c", "none"])
def test_export_that_has_no_stored_row_deletes_none(firm, export, code):
    firm.load(PEOPLE, staff)
    file = export(staff, where=Person.code == code)
    firm.load("code\na\nb\n", staff, mode="sync")
    file.rows = file.rows or [{"code": "d"} | ({"hery_base": ""} if file.format == "csv" else {})]
    assert (file.sync().deleted, firm.column(Person.code)[:2]) == (0, ["a", "b"])


def test_export_without_the_children_deletes_none_of_them(app, export, order_file):
    file, before = export(orders(replace=True), columns=["number", "buyer"]), lines(app)
    file.rows[0] |= {"sku": "x", "price": 1}
    assert (file.sync().deleted, lines(app)) == (0, before)
    del file.rows[3]
    assert file.sync().deleted == 1
    del file.rows[2]
    assert (file.sync().status, lines(app)) == ("refused", before)
