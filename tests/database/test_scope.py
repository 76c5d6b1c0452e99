"""Two tenants in one set of tables. Here even the ids repeat from one tenant to the next."""

from pathlib import Path

import pytest
import sqlalchemy as sa
from firm import contents, schema, table
from shop import counts, faults
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from hery_pipelines import DeclarationError, Lookup, OptionsError, Resource, undo_import
from hery_pipelines.exporting.sources import condition_for

ONE, TWO = {"scope": {"tenant": 1}}, {"scope": {"tenant": 2}}
metadata = sa.MetaData()


def within_tenant(column, parent):
    return sa.ForeignKeyConstraint(["tenant", column], [f"{parent}.tenant", f"{parent}.id"])


def numbered_by_tenant(name, *parts):
    key = sa.Column("id", sa.Integer, primary_key=True), sa.Column("tenant", sa.Integer, primary_key=True)
    as_referred_to = sa.UniqueConstraint("tenant", "id").ddl_if(dialect="mysql")
    return sa.Table(name, metadata, *key, as_referred_to, *parts)


labels = table(metadata, "labels", sa.Column("tenant", sa.Integer), sa.Column("name", sa.Text))
countries = table(metadata, "countries", sa.Column("name", sa.Text))
clients = numbered_by_tenant("clients", sa.Column("name", sa.Text))
jobs = numbered_by_tenant(
    "jobs",
    sa.Column("title", sa.Text),
    sa.Column("client_id", sa.Integer),
    sa.Column("after_id", sa.Integer),
    sa.Column("label_id", sa.ForeignKey("labels.id")),
    sa.Column("country_id", sa.ForeignKey("countries.id")),
    within_tenant("client_id", "clients"),
    sa.ForeignKeyConstraint(["after_id", "tenant"], ["jobs.id", "jobs.tenant"]),
)
job_labels = sa.Table(
    "job_labels",
    metadata,
    sa.Column("tenant", sa.Integer, primary_key=True),
    sa.Column("job_id", sa.Integer, primary_key=True),
    sa.Column("label_id", sa.ForeignKey("labels.id"), primary_key=True),
    within_tenant("job_id", "jobs"),
)
text, number = str | None, int | None
by_name = Resource(
    jobs,
    schema(id=int, title=text, client=text, label=text, country=text, labels=list[str] | None),
    key="id",
    scope="tenant",
    lookups={
        "client": Lookup(clients.c.name, create=False),
        "label": Lookup(labels.c.name),
        "country": Lookup(countries.c.name),
        "labels": Lookup(labels.c.name),
    },
)
by_id = Resource(jobs, schema(id=int, client_id=number, label_id=number, after_id=number), key="id", scope="tenant")


@pytest.fixture
def app(app):
    metadata.create_all(app.engine)
    app.sql("insert into clients (tenant, id, name) values (1, 1, 'Ours'), (2, 1, 'Theirs'), (2, 2, 'Ours')")
    return app


def test_same_key_in_another_tenant_is_another_row(app):
    app.load("id,title\n1,Theirs\n", by_name, **TWO)
    assert faults(app.load("id,title\n1,Ours\n", by_name, mode="update", **ONE)) == [(2, "id", "not_found")]
    assert counts(app.load("id,title\n1,Ours\n", by_name, mode="create", **ONE)) == (1, 0, 0, 0)
    assert counts(app.load("id,title\n1,Still ours\n", by_name, **ONE)) == (0, 1, 0, 0)
    assert app.sql("select tenant, title from jobs order by tenant") == [(1, "Still ours"), (2, "Theirs")]


def test_file_cannot_name_a_tenant(app):
    outcome = app.load("id,tenant\n1,2\n", by_name, **ONE)
    assert (outcome.status, faults(outcome)) == ("refused", [(None, "tenant", "unknown_column")])


def test_import_and_export_need_the_scope(app):
    for call in (lambda: app.load("id\n1\n", by_name), lambda: app.dump(by_name)):
        with pytest.raises(OptionsError, match="Set scope to a value for tenant"):
            call()


def test_lookup_through_a_composite_foreign_key_finds_only_the_tenants_records(app):
    outcome = app.load("id,client\n1,Ours\n2,Theirs\n3,theirs\n", by_name, **ONE)
    assert faults(outcome) == [(3, "client", "not_found"), (4, "client", "not_found")]
    assert app.sql("select tenant, id, client_id from jobs") == [(1, 1, 1)]


def test_each_tenant_gets_its_own_parents_and_shares_those_with_no_tenant(app):
    for scope in (ONE, TWO):
        app.load("id,label,labels,country\n1,Hot,hot,Peru\n", by_name, **scope)
    assert app.sql("select id, tenant, name from labels order by id") == [(1, 1, "Hot"), (2, 2, "Hot")]
    assert app.sql("select tenant, label_id, country_id from jobs order by tenant") == [(1, 1, 1), (2, 2, 1)]
    assert app.sql("select tenant, job_id, label_id from job_labels order by tenant") == [(1, 1, 1), (2, 1, 2)]


def test_plain_id_of_another_tenants_record_is_not_found(app):
    app.sql("insert into labels (id, tenant, name) values (1, 1, 'Ours'), (2, 2, 'Theirs')")
    outcome = app.load("id,client_id,label_id\n1,1,1\n2,2,1\n3,1,2\n", by_id, **ONE)
    assert faults(outcome) == [(3, "client_id", "not_found"), (4, "label_id", "not_found")]
    assert faults(app.load("id,label_id\n1,2\n", by_id, **ONE)) == [(2, "label_id", "not_found")]
    assert app.sql("select id, client_id, label_id from jobs") == [(1, 1, 1)]


def test_primary_key_of_another_tenants_row_cannot_take_it_over(app):
    app.sql("insert into labels (id, tenant, name) values (7, 2, 'Theirs')")
    resource = Resource(labels, schema(id=int, name=str), key="id", scope="tenant")
    outcome = app.load("id,name\n7,Ours\n", resource, **ONE)
    assert faults(outcome) == [(2, "id", "constraint")]
    assert app.sql("select id, tenant, name from labels") == [(7, 2, "Theirs")]


def test_export_holds_one_tenants_rows_and_names(app):
    app.load("id,client,labels\n1,Ours,a\n", by_name, **ONE)
    app.load("id,client,labels\n1,Theirs,b\n2,,\n", by_name, **TWO)
    app.sql("update jobs set label_id = 2 where tenant = 1")
    assert app.dump(by_name, bom=False, **ONE) == b"id,title,client,label,country,labels\r\n1,,Ours,,,a\r\n"


def test_sync_and_its_undo_leave_the_other_tenants_rows_and_lists(app):
    app.load("id,labels\n1,b\n2,b\n", by_name, **TWO)
    theirs = contents(app, metadata)
    first = app.load("id,labels\n1,a\n2,a\n", by_name, **ONE)
    both = contents(app, metadata)

    synced = app.load("id\n2\n", by_name, mode="sync", max_deleted=1, **ONE)
    assert synced.deleted == 1
    assert app.sql("select tenant, job_id from job_labels order by 1, 2") == [(1, 2), (2, 1), (2, 2)]
    assert undo_import(by_name, synced.id, app.engine).conflicts == []
    assert contents(app, metadata) == both
    assert undo_import(by_name, first.id, app.engine).conflicts == []
    assert contents(app, metadata) == theirs


def test_other_tenants_list_is_no_edit_of_ours(app):
    ours = app.load("id,labels\n1,a\n", by_name, **ONE)
    app.load("id,labels\n1,b\n", by_name, **TWO)
    undone = undo_import(by_name, ours.id, app.engine)
    assert (undone.removed, undone.conflicts) == (1, [])
    assert app.sql("select tenant, job_id, label_id from job_labels") == [(2, 1, 2)]


def test_max_deleted_is_a_share_of_the_tenants_rows(app):
    app.load("id\n" + "".join(f"{n}\n" for n in range(50)), by_name, **TWO)
    app.load("id\n1\n2\n3\n", by_name, **ONE)
    assert "would delete 2 of 3 stored rows" in app.load("id\n1\n", by_name, mode="sync", **ONE).errors[0].message


def test_sync_foresees_a_new_reference_through_a_composite_foreign_key(app):
    app.load("id\n1\n", by_id, **ONE)
    for dry_run in (True, False):
        outcome = app.load("id,after_id\n2,1\n", by_id, mode="sync", dry_run=dry_run, **ONE)
        assert (outcome.created, outcome.deleted, faults(outcome)) == (1, 0, [(None, "id", "constraint")])


@pytest.mark.parametrize("lookup", [False, True])
def test_parent_whose_scope_column_has_another_name_is_refused(lookup):
    class Base(DeclarativeBase):
        pass

    class Client(Base):
        __tablename__ = "clients"
        id: Mapped[int] = mapped_column(primary_key=True)
        tenant: Mapped[int | None] = mapped_column("client_tenant")
        name: Mapped[str]

    class Job(Base):
        __tablename__ = "jobs"
        id: Mapped[int] = mapped_column(primary_key=True)
        tenant: Mapped[int] = mapped_column("job_tenant")
        client_id: Mapped[int] = mapped_column(sa.ForeignKey(Client.id))

    lookups = {"client_id": Lookup(Client.name)} if lookup else None
    with pytest.raises(DeclarationError, match='"job_tenant" in jobs but "client_tenant" in clients'):
        Resource(Job, schema(id=int, client_id=int), key="id", scope="tenant", lookups=lookups)


def test_command_line_takes_the_scope(app, hery):
    (hery.folder / "jobs.py").write_text("from database.test_scope import by_name\n")
    app.load("id,title\n1,Theirs\n", by_name, **TWO)
    Path("jobs.csv").write_text("id,title\n1,Ours\n")
    assert hery("import", "jobs", "jobs.csv").exit_code == 2
    assert hery("import", "jobs", "jobs.csv", "--scope", "tenant=1").exit_code == 0
    assert hery("export", "jobs", "-", "--scope", "tenant=1").stdout.splitlines()[1:] == ["1,Ours,,,,"]
    assert app.sql("select tenant, title from jobs order by tenant") == [(1, "Ours"), (2, "Theirs")]


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("client=Ours", ["2"]),
        ("client=Theirs", ["1"]),
        ("labels=a", ["2"]),
        ("labels=", ["1"]),
        ("country=Peru", ["1"]),
    ],
)
def test_where_goes_by_the_tenants_own_names_and_lists(app, hery, where, ids):
    (hery.folder / "jobs.py").write_text("from database.test_scope import by_name\n")
    app.load("id,client,labels,country\n1,Ours,a,Chile\n2,,,Peru\n", by_name, **ONE)
    app.load("id,client,labels,country\n1,Theirs,,Peru\n2,Ours,a,\n", by_name, **TWO)
    lines = hery("export", "jobs", "--scope", "tenant=2", "--where", where).stdout.splitlines()
    assert [line.partition(",")[0] for line in lines[1:]] == ids


@pytest.mark.parametrize(("resource", "where"), [(by_id, {"label_id": "3"}), (by_name, {"label": ""})])
def test_where_goes_by_the_exported_cell_of_a_parent_outside_the_scope(app, resource, where):
    app.sql("insert into labels (id, tenant, name) values (3, null, 'Shared'), (4, 1, 'Ours')")
    app.sql("insert into jobs (tenant, id, label_id) values (1, 1, 3), (1, 2, 4)")
    condition = condition_for(resource, where, ONE["scope"], app.engine)
    assert app.dump(resource, condition, columns=["id"], bom=False, **ONE) == b"id\r\n1\r\n"


def test_amending_file_takes_the_scope_and_cannot_name_another(app):
    first = app.load("id,client\n1,Nobody\n", by_name, **TWO)
    with pytest.raises(OptionsError, match="was of another scope"):
        app.load("id,client\n1,Ours\n", by_name, amends=first.id, **ONE)
    app.load("id,client\n1,Ours\n", by_name, amends=first.id)
    assert app.sql("select tenant, client_id from jobs") == [(2, 2)]
