import pytest
import sqlalchemy as sa
from firm import BOSSES, broken_off, contents, schema, staff, table
from shop import faults

from hery_pipelines import Lookup, Resource, resume_import, undo_import

ANY_NUMBER = {"mode": "sync", "max_deleted": "100%"}


def codes(count):
    return "code\n" + "".join(f"p{n:02}\n" for n in range(count))


def previewed(app, content, resource=staff, **options):
    """A sync's deleted and spared keys, which its dry run must have foretold."""
    dry, real = (app.load(content, resource, dry_run=each, **ANY_NUMBER, **options) for each in (True, False))
    assert (dry.status, dry.deleted, dry.changes, dry.errors) == ("completed", real.deleted, real.changes, real.errors)
    deleted = [each.old for each in real.changes if each.action == "delete"]
    return sorted(deleted), sorted(each.value for each in real.errors)


@pytest.mark.parametrize(("left", "status", "stored"), [(9, "completed", 9), (8, "refused", 11)])
def test_default_limit_is_a_tenth_rounded_up(firm, left, status, stored):
    firm.load(codes(11), staff)
    assert firm.load(codes(left), staff, mode="sync").status == status
    assert firm.sql("select count(*) from staff") == [(stored,)]


@pytest.mark.parametrize(
    ("content", "options", "code"),
    [
        ("code,age\np00,1\nnew,x\n", {"max_rejected": 5, "max_deleted": 9}, "too_many_rejected"),
        ("code,hery_errors\nnew,\n", {"max_deleted": 9}, "partial_file"),
        ("code\n", {}, "too_many_deleted"),
        ("code\nnew\np00\np01\n", {"max_deleted": 0}, "too_many_deleted"),
    ],
)
def test_doubtful_file_is_refused_before_any_write(firm, content, options, code):
    firm.load(codes(3), staff)
    before = contents(firm)
    outcome = firm.load(content, staff, mode="sync", **options)
    assert (outcome.status, outcome.errors[0].code, contents(firm)) == ("refused", code, before)


def test_nothing_is_deleted_once_the_database_has_rejected_a_row(firm):
    firm.load(codes(2), staff)
    outcome = firm.load("code,age\np00,200\n", staff, **ANY_NUMBER)
    assert (outcome.deleted, faults(outcome)) == (0, [(None, None, "too_many_rejected"), (2, None, "constraint")])


@pytest.mark.parametrize("batch_size", [1, 100])
def test_referred_row_stays_with_its_ancestors_whatever_the_cascade(firm, batch_size):
    firm.load("code,boss,skills\nann,,c\nbob,ann,c\ncy,bob,c\ndi,ann,c\ned,di,c\n", staff)
    firm.sql("insert into payslips (person_id) select id from staff where code = 'bob'")
    assert previewed(firm, "code\n", batch_size=batch_size) == (["cy", "di", "ed"], ["ann", "bob"])
    assert firm.sql("select (select count(*) from payslips), count(*) from staff_skills") == [(1, 2)]


def test_reference_from_a_table_that_no_model_declares_holds_too(firm):
    firm.load(codes(1), staff)
    firm.sql("create table badges (holder text references staff (code) on delete set null)")
    firm.sql("insert into badges values ('p00')")
    (error,) = firm.load("code\n", staff, **ANY_NUMBER).errors
    assert error.message == '"p00" is not in the file, but it stays, because rows in badges refer to it.'


def test_boss_goes_if_the_file_moves_everyone_away_and_stays_if_it_moves_someone_in(firm):
    firm.load("code,boss\nann,\nbob,\ncy,ann\n", staff)
    assert previewed(firm, "code,boss\ncy,bob\n") == (["ann"], ["bob"])


@pytest.mark.parametrize("batch_size", [1, 100])
def test_rows_that_refer_to_each_other_stay_and_one_that_refers_to_itself_goes(firm, batch_size):
    firm.load("code\nann\nbob\ncy\n", staff)
    firm.load("code,boss\nann,bob\nbob,ann\ncy,cy\n", staff)
    assert previewed(firm, "code\n", batch_size=batch_size) == (["cy"], ["ann", "bob"])


def test_new_reference_by_a_column_other_than_the_primary_key_is_foreseen(app):
    above = sa.Column("above", sa.ForeignKey("nodes.code"))
    nodes = table(sa.MetaData(), "nodes", sa.Column("code", sa.Text, unique=True), above)
    nodes.create(app.engine)
    resource = Resource(nodes, schema(code=str, above=str | None), key="code")
    app.load("code\na\nb\n", resource)
    assert previewed(app, "code,above\nc,a\n", resource) == (["b"], ["a"])


@pytest.mark.parametrize("batch_size", [1, 100])
def test_list_of_rows_of_the_same_table_holds_only_what_stays_listed(app, batch_size):
    metadata = sa.MetaData()
    tasks = table(metadata, "tasks", sa.Column("code", sa.Text, unique=True))
    sa.Table("needs", metadata, *(sa.Column(name, sa.ForeignKey("tasks.id")) for name in ("task_id", "needed_id")))
    metadata.create_all(app.engine)
    lookups = {"needs": Lookup(tasks.c.code, via="needed_id", create=False, separator="|")}
    resource = Resource(tasks, schema(code=str, needs=list[str]), key="code", lookups=lookups)
    app.load("code,needs\na,dropped|kept\ndropped,\nkept,\nadded,\nold,older\nolder,\n", resource)
    before = contents(app, metadata)
    deleted, spared = previewed(app, "code,needs\na,kept|added\n", resource, batch_size=batch_size)
    assert (deleted, spared) == (["dropped", "old", "older"], ["added", "kept"])
    (last,) = app.sql("select id from hery_imports order by created_at desc limit 1")
    assert undo_import(resource, last[0], app.engine).conflicts == []
    assert contents(app, metadata) == before


def test_rows_that_arrive_or_gain_a_reference_during_a_sync_stay(firm):
    firm.load(codes(3), staff)

    def meddle(progress):
        if (progress.stage, progress.done) == ("write", 0):
            firm.sql("insert into staff (code) values ('late')")
            firm.sql("insert into payslips (person_id) select id from staff where code = 'p01'")

    assert firm.load(codes(1), staff, on_progress=meddle, **ANY_NUMBER).deleted == 1
    assert firm.sql(BOSSES) == [("late", None), ("p00", None), ("p01", None)]


@pytest.mark.parametrize("batches", [1, 2, 3, 4, 5])
def test_resumed_sync_ends_as_an_unbroken_one_would(firm, batches):
    firm.load("code,boss\nann,\nbob,ann\ncy,bob\ndi,\n", staff)
    firm.sql("insert into payslips (person_id) select id from staff where code = 'di'")
    import_id = broken_off(firm, "code\nann\nnew\n", batches=batches, mode="sync", max_deleted=2, batch_size=1)
    outcome = resume_import(staff, import_id, firm.engine)
    assert (outcome.created, outcome.deleted, [each.value for each in outcome.errors]) == (1, 2, ["di"])
    assert firm.sql(BOSSES) == [("ann", None), ("di", None), ("new", None)]


def test_resumed_sync_deletes_nothing_if_it_would_now_pass_the_limit(firm):
    firm.load(codes(3), staff)
    firm.sql("insert into payslips (person_id) select id from staff where code = 'p02'")
    import_id = broken_off(firm, "code\nnew\np00\n", batches=1, mode="sync", max_deleted=1, batch_size=1)
    firm.sql("delete from payslips")
    outcome = resume_import(staff, import_id, firm.engine)
    assert (outcome.deleted, faults(outcome)) == (0, [(None, None, "too_many_deleted")])
