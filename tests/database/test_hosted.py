"""PostgreSQL as it is hosted: a role that owns nothing, row security, default grants and unusual settings."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from firm import Base, contents, schema, staff, table
from shop import Shop, faults

from hery_pipelines import HeryError, ImportFailedError, Resource, get_import, undo_import

pytestmark = pytest.mark.parametrize("engine", ["postgres"], indirect=True)

SYNC = {"mode": "sync", "max_deleted": "100%"}
LEDGER = "hery_version, hery_imports, hery_batches"


def new_role(owner):
    role = f"r{uuid.uuid4().hex}"
    owner.sql(f"create role {role} login")
    return role, Shop(sa.create_engine(owner.engine.url.set(username=role), poolclass=sa.NullPool))


def with_documented_grants(owner, tables="staff, teams, skills, staff_skills, payslips"):
    owner.load("code\n", staff)
    role, app = new_role(owner)
    owner.sql(f"grant select, insert, update, delete on {LEDGER}, {tables} to {role}")
    owner.sql(f"grant usage, select, update on all sequences in schema public to {role}")
    return app


def configured(app, *settings):
    for setting in settings:
        app.sql(f"alter database {app.engine.url.database} set {setting}")
    app.engine.dispose()


def spared(outcome):
    return [each.message.partition("because ")[2] for each in getattr(outcome, "conflicts", None) or outcome.errors]


DIARIES = {
    "no grant": [],
    "row security": ["grant select on diary to public", "alter table diary enable row level security"],
}


@pytest.mark.parametrize("action", ["cascade", "set null", "no action"])
@pytest.mark.parametrize("hidden_by", DIARIES)
def test_row_that_hidden_rows_refer_to_stays_and_the_others_go(firm, hidden_by, action):
    firm.sql(f"create table diary (person_id integer references staff on delete {action})")
    for statement in DIARIES[hidden_by]:
        firm.sql(statement)
    app = with_documented_grants(firm)
    created = app.load("code,skills\nann,c\nbob,c\ncy,c\ndi,c\n", staff)
    firm.sql("insert into diary select id from staff where code in ('ann', 'cy')")
    synced = app.load("code\ncy\ndi\n", staff, **SYNC)
    assert (synced.deleted, spared(synced)) == (1, ["rows in diary refer to it."])
    undone = undo_import(staff, created.id, app.engine)
    assert (undone.removed, [(each.value, each.code) for each in undone.conflicts if each.value in ("ann", "cy")]) == (
        1,
        [("ann", "referenced"), ("cy", "referenced")],
    )
    assert firm.sql("select count(person_id), (select count(*) from staff_skills) from diary") == [(2, 2)]


def test_cascade_into_a_partition_or_through_a_view_is_noticed(firm):
    firm.sql("create table diary (person_id integer references staff on delete cascade) partition by hash (person_id)")
    firm.sql("create table diary_0 partition of diary for values with (modulus 1, remainder 0)")
    firm.sql("create view people as select id, code from staff")
    people = Resource(table(sa.MetaData(), "people", sa.Column("code", sa.Text)), schema(code=str), key="code")
    firm.load("code\nann\nbob\n", staff)
    firm.sql("insert into diary values (1)")
    assert (firm.load("code\n", people, **SYNC).deleted, firm.sql("select * from diary")) == (1, [(1,)])


@pytest.mark.parametrize(
    ("hidden", "policy"), [("staff", "code <> 'bob'"), ("staff_skills", "false")], ids=["own table", "list"]
)
def test_hidden_rows_of_the_resources_own_tables_are_not_lost(firm, hidden, policy):
    firm.sql("alter table staff_skills add foreign key (person_id) references staff on delete cascade")
    firm.sql("alter table staff_skills drop constraint staff_skills_person_id_fkey")
    firm.load("code,boss,skills\nann,,c\nbob,ann,c\n", staff)
    firm.sql(f"alter table {hidden} enable row level security")
    firm.sql(f"create policy some_rows on {hidden} using ({policy})")
    before, outcome = contents(firm), with_documented_grants(firm).load("code\n", staff, **SYNC)
    assert (outcome.deleted, contents(firm)) == (0, before)


def test_nothing_is_deleted_where_a_cascade_could_not_be_noticed(firm):
    firm.sql("create table diary (person_id integer references staff on delete cascade)")
    firm.load("code\nann\n", staff)
    firm.sql("insert into diary values (1)")
    configured(firm, "track_counts = off")
    assert with_documented_grants(firm).load("code\n", staff, **SYNC).deleted == 0


def test_unreadable_table_whose_reference_is_only_declared_stops_the_sync_with_the_grant(firm):
    firm.sql("alter table payslips drop constraint payslips_person_id_fkey")
    app = with_documented_grants(firm, "staff, teams, skills, staff_skills")
    app.load("code\nann\n", staff)
    with pytest.raises(ImportFailedError, match=r"may not read payslips.*Grant select on its person_id"):
        app.load("code\n", staff, **SYNC)


SKIP_BOB = """create function skip() returns trigger language plpgsql as $$ begin return null; end $$;
create trigger skip before {} on staff for each row when ({}.code = 'bob') execute function skip()"""
GUARD_BOB = """alter table staff enable row level security; create policy anything on staff using (true);
create policy guard on staff as restrictive for {} using (code <> 'bob')"""


@pytest.mark.parametrize(
    "rule", [SKIP_BOB.format("delete", "old"), GUARD_BOB.format("delete"), GUARD_BOB.format("update")]
)
def test_deletion_that_the_database_skips_is_reported_and_keeps_its_lists(firm, rule):
    app = with_documented_grants(firm)
    created = app.load("code,skills\nann,c\nbob,c\ncy,c\n", staff)
    firm.sql(rule)
    synced = app.load("code\nann\n", staff, **SYNC)
    assert (synced.deleted, [each.value for each in synced.errors]) == (1, ["bob"])
    undone = undo_import(staff, created.id, app.engine)
    assert (undone.removed, undone.conflicts[0].value, firm.sql("select count(*) from staff_skills")) == (
        1,
        "bob",
        [(1,)],
    )


@pytest.mark.parametrize(("event", "content"), [("update", "code,age\nann,2\nbob,2\n"), ("insert", "code\n")])
def test_restoration_that_a_trigger_skips_is_not_counted(firm, event, content):
    firm.load("code,age\nann,1\nbob,1\n", staff)
    outcome = firm.load(content, staff, **SYNC)
    firm.sql(SKIP_BOB.format(event, "new"))
    undone = undo_import(staff, outcome.id, firm.engine)
    assert (undone.restored, [each.value for each in undone.conflicts]) == (1, ["bob"])


def test_list_item_that_a_policy_keeps_rejects_the_row(firm):
    firm.load("code,skills\nann,c\n", staff)
    firm.sql(
        "alter table staff_skills enable row level security; create policy see on staff_skills for select using (true)"
    )
    assert faults(with_documented_grants(firm).load("code,skills\nann,\n", staff)) == [(2, None, "constraint")]


@pytest.mark.parametrize("policy", ["using (true) with check (age < 9)", "using (age < 9) with check (true)"])
def test_row_that_a_policy_refuses_or_would_hide_costs_one_row(firm, policy):
    firm.sql(f"alter table staff enable row level security; create policy young on staff {policy}")
    app = with_documented_grants(firm)
    app.load("code,age\nann,1\n", staff)
    outcome = app.load("code,age\nann,9\nbob,9\ncy,1\n", staff)
    assert (outcome.created, faults(outcome)) == (1, [(2, None, "constraint"), (3, None, "constraint")])
    assert outcome.errors[0].message.startswith("A security policy")


def test_missing_privilege_fails_the_import_and_blames_no_row(firm):
    app = with_documented_grants(firm)
    firm.sql(f"revoke insert on staff from {app.engine.url.username}")
    with pytest.raises(ImportFailedError, match="permission denied"):
        app.load("code\nann\n", staff)


@pytest.mark.parametrize("client_encoding", ["LATIN1", "UTF8"])
def test_character_that_the_database_cannot_hold_costs_one_row(app, client_encoding):
    url = app.engine.url.set(database=f"latin_{uuid.uuid4().hex}", query={"client_encoding": client_encoding})
    with app.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"create database {url.database} encoding 'LATIN1' template template0")
    latin = Shop(sa.create_engine(url, poolclass=sa.NullPool))
    Base.metadata.create_all(latin.engine)
    content = "code,name,team,skills\n€,,,\nb,5 €,,\nc,,€,\nd,,,€\n\u2003é,Zoë,Käse,ß\n"
    for dry_run in (True, False):
        outcome = latin.load(content, staff, dry_run=dry_run)
        assert faults(outcome) == [(n, name, "invalid") for n, name in enumerate(["code", "name", "team", "skills"], 2)]
    assert latin.sql("select code, name from staff") == [("é", "Zoë")]


def can_read_ledger(app):
    return all(app.sql(f"select has_table_privilege('{name}', 'select')") == [(True,)] for name in LEDGER.split(", "))


@pytest.mark.parametrize("grant", ["all", "select", "select, insert, update, delete"])
def test_default_grants_do_not_open_a_new_ledger_and_a_later_grant_stays(firm, grant):
    role, stranger = new_role(firm)
    firm.sql(f"alter default privileges in schema public grant {grant} on tables to {role}, public")
    import_id = firm.load("code\nann\n", staff).id
    with pytest.raises(HeryError, match="grant select, insert, update and delete on hery_version"):
        get_import(import_id, stranger.engine)
    firm.sql(f"grant {grant} on {LEDGER} to {role}")
    firm.load("code\nbob\n", staff)
    assert get_import(import_id, stranger.engine).created == 1


def test_ledger_that_was_open_is_closed_to_all_but_those_given_it_on_purpose(firm):
    app, (role, stranger), (analyst_role, analyst) = with_documented_grants(firm), new_role(firm), new_role(firm)
    firm.sql(f"alter default privileges grant all on tables to {role}; grant all on {LEDGER} to {role}")
    firm.sql(f"grant select on {LEDGER} to {analyst_role}")
    for name in LEDGER.split(", "):
        firm.sql(f"comment on table {name} is null")  # As the first release left it.
    assert app.load("code\nann\n", staff).created == 1
    firm.load("code\nbob\n", staff)
    assert list(map(can_read_ledger, (app, analyst, stranger))) == [True, True, False]


ODD_SETTINGS = [
    "extra_float_digits = 0",
    "datestyle = 'SQL, DMY'",
    "intervalstyle = sql_standard",
    "bytea_output = escape",
    "standard_conforming_strings = off",
    "array_nulls = off",
    "quote_all_identifiers = on",
    "client_encoding = LATIN1",
]


def test_results_do_not_depend_on_how_the_server_writes_values(app):
    types = {"f": sa.Double, "t": sa.DateTime(timezone=True), "i": sa.Interval, "b": sa.LargeBinary, "s": sa.Text}
    things = table(
        sa.MetaData(), "things", sa.Column("k", sa.Text, unique=True), *(sa.Column(*each) for each in types.items())
    )
    things.create(app.engine)
    fields = {"f": float | None, "t": datetime | None, "i": timedelta | None, "b": bytes | None, "s": str | None}
    resource = Resource(things, schema(k=str, **fields), key="k")
    content = "k,f,t,i,b,s\r\na,0.30000000000000004,2020-03-04 01:02:03+00:00,49:00:00,\\x00ff,\\ €\r\nb,,,,,\r\n"
    configured(app, *ODD_SETTINGS)
    first = app.load(content, resource)
    assert (app.load(content, resource).unchanged, app.dump(resource, bom=False).decode()) == (2, content)
    second = app.load("k,f,t,i,b,s\na,,,,,\n", resource, **SYNC)
    assert undo_import(resource, second.id, app.engine).restored == 2
    configured(app, *(f"{each.split()[0]} to default" for each in ODD_SETTINGS))
    assert app.sql("select f, t from things where k = 'a'") == [(0.1 + 0.2, datetime(2020, 3, 4, 1, 2, 3, tzinfo=UTC))]
    assert undo_import(resource, first.id, app.engine).removed == 2


def test_undo_does_not_depend_on_the_sessions_time_zone(app):
    readings = sa.Table("readings", sa.MetaData(), sa.Column("at", sa.DateTime(timezone=True), primary_key=True))
    readings.create(app.engine)
    resource = Resource(readings, schema(at=datetime), key="at")
    outcome = app.load("at\n2020-03-04 01:02\n", resource)
    configured(app, "timezone = 'Asia/Tokyo'")
    assert undo_import(resource, outcome.id, app.engine).removed == 1


@pytest.mark.parametrize(
    ("default", "ids"),
    [("nextval('staff_id_seq') * 10 + 1", [11, 21, 31]), ("100 - nextval('staff_id_seq')", [99, 98, 97])],
)
def test_ids_come_from_the_columns_own_default_and_lists_go_to_the_right_rows(firm, default, ids):
    firm.sql(f"alter table staff alter id set default {default}")
    firm.load("code,skills\na,x\nb,y\nc,z\n", staff)
    joins = "join staff_skills on person_id = staff.id join skills on skills.id = skill_id"
    query = f"select person_id, code, skills.name from staff {joins}"
    assert firm.sql(f"{query} order by code") == list(zip(ids, "abc", "xyz", strict=True))


@pytest.mark.parametrize("sequence", ["public.numbers", '"Other\'s".numbers'])
def test_sequence_in_another_schema_is_drawn_from_and_advanced(app, sequence):
    app.sql(f"""create schema shop; create schema "Other's"; create sequence {sequence} start 7""")
    literal = sequence.replace("'", "''")
    app.sql(f"create table shop.things (id integer primary key default nextval('{literal}'), code text unique)")
    things = table(sa.MetaData(), "things", sa.Column("code", sa.Text), schema="shop")
    resource = Resource(things, schema(id=int | None, code=str), key="code")
    for content in ("code\na\n", "id,code\n20,b\n", "code\nc\n"):
        app.load(content, resource)
    assert app.column(things.c.id) == [7, 20, 21]


def test_created_row_that_a_policy_now_hides_is_a_conflict(firm):
    app = with_documented_grants(firm)
    outcome = app.load("code\nann\nbob\n", staff)
    firm.sql("alter table staff enable row level security; create policy only_ann on staff using (code <> 'bob')")
    undone = undo_import(staff, outcome.id, app.engine)
    assert (undone.removed, spared(undone)) == (
        1,
        ["it is gone, or a security policy hides it from this database user."],
    )
