"""Rows that the application marks as deleted, and keeps."""

import pytest
import sqlalchemy as sa
from shop import changes, counts, faults, new_base, schema

from hery_pipelines import DeclarationError, Lookup, Resource, undo_import

MARKS = {
    "deleted_at": lambda: sa.Column(sa.DateTime(timezone=True)),
    "is_deleted": lambda: sa.Column(sa.Boolean, nullable=False, default=False),
}


def clients(app, mark="deleted_at", index="full", **arguments):
    columns = {"code": sa.Column(sa.String(9), unique=index == "full"), "name": sa.Column(sa.Text), mark: MARKS[mark]()}
    model = type("Client", (new_base(),), columns)
    if index == "partial":
        alive = model.deleted_at.is_(None)
        sa.Index("alive", model.code, unique=True, sqlite_where=alive, postgresql_where=alive)
    return Resource(app.create(model), schema(code=str, name=(str | None, None)), key="code", **arguments)


def delete(app, resource, *codes):
    kept = [line for line in app.text(resource).splitlines() if line.split(",")[0] not in codes]
    return app.load("\n".join(kept), resource, mode="sync", max_deleted=len(codes))


@pytest.mark.parametrize("orm", [None, True])
@pytest.mark.parametrize("mark", MARKS)
def test_sync_marks_rows_once_and_undo_takes_the_marks_back(app, mark, orm):
    resource = clients(app, mark, orm=orm)
    app.load("code\na\nb\nc\n", resource)
    outcome = delete(app, resource, "b")
    assert (outcome.deleted, app.text(resource)) == (1, "code,name\na,\nc,\n")
    assert list(map(bool, app.column(getattr(resource.model, mark)))) == [False, True, False]
    refusal = app.load("code\nx\n", resource, mode="sync").errors[0].message
    assert "would delete 2 of 2 stored rows" in refusal
    assert undo_import(resource, outcome.id, app.engine).restored == 1
    assert app.text(resource) == "code,name\na,\nb,\nc,\n"


@pytest.mark.parametrize("orm", [None, True])
@pytest.mark.parametrize("mode", ["upsert", "create"])
def test_key_of_a_deleted_row_restores_it_as_a_listed_change(app, mode, orm):
    resource = clients(app, "is_deleted", orm=orm)
    app.load("code,name\na,\nb,Bo\n", resource)
    delete(app, resource, "b")
    assert faults(app.load("code\nb\n", resource, mode="update")) == [(2, "code", "not_found")]
    outcome = app.load("code,name\nb,Bob\n", resource, mode=mode)
    assert (counts(outcome), changes(outcome)) == (
        (0, 1, 0, 0),
        [("name", "Bo", "Bob"), ("is_deleted", "true", "false")],
    )
    undo_import(resource, outcome.id, app.engine)
    assert app.sql("select name from clients where is_deleted") == [("Bo",)]


@pytest.mark.parametrize("index", ["partial", "none"])
def test_key_of_a_deleted_row_makes_a_new_one_if_the_index_allows_and_an_undo_makes_no_twin(app, index):
    resource = clients(app, index=index)
    app.load("code,name\na,\nb,Old\n", resource)
    sync = delete(app, resource, "b")
    outcome = app.load("code,name\nb,New\n", resource)
    assert (outcome.created, len(outcome.warnings)) == (1, index == "none")
    assert [each.value for each in undo_import(resource, sync.id, app.engine).conflicts] == ["b"]
    assert app.text(resource) == "code,name\na,\nb,New\n"


def test_soft_delete_false_and_a_mark_that_is_a_field_or_a_scope_mean_none(app):
    resource = clients(app, "is_deleted", soft_delete=False)
    app.load("code\na\nb\n", resource)
    delete(app, resource, "b")
    app.sql("update clients set is_deleted = true")
    assert (
        app.text(Resource(resource.model, schema(code=str, is_deleted=bool), key="code")) == "code,is_deleted\na,true\n"
    )
    scoped = Resource(resource.model, schema(code=str), key="code", scope="is_deleted")
    assert app.text(scoped, scope={"is_deleted": True}) == "code\na\n"


def test_column_of_another_name_is_declared_and_one_that_marks_live_rows_is_refused(app):
    class Item(new_base()):
        code = sa.Column(sa.Text)
        archived_on = sa.Column(sa.Date)
        active = sa.Column(sa.Boolean, default=True)

    resource = Resource(app.create(Item), schema(code=str), key="code", soft_delete=Item.archived_on)
    app.load("code\na\nb\n", resource)
    delete(app, resource, "a")
    assert list(map(bool, app.column(Item.archived_on))) == [True, False]
    for column, reason in ((Item.active, "true for a new row"), (Item.id, "a flag or a nullable time")):
        with pytest.raises(DeclarationError, match=reason):
            Resource(Item, schema(code=str), key="code", soft_delete=column)


@pytest.mark.parametrize("index", ["full", "none"])
def test_lookup_leaves_deleted_records_out_and_a_row_that_has_one_is_unchanged(app, index):
    client = (parents := clients(app, index=index)).model

    class Job(client.__base__):
        code = sa.Column(sa.String(9), unique=True)
        client_id = sa.Column(sa.ForeignKey("clients.id"))

    jobs = Resource(app.create(Job), schema(code=str, client=str), key="code", lookups={"client": Lookup(client.code)})
    app.load("code,client\n1,a\n2,b\n", jobs)
    assert delete(app, parents, "a").deleted == 1
    assert counts(app.load(app.dump(jobs), jobs)) == (0, 0, 2, 0)
    outcome = app.load("code,client\n3,a\n", jobs)
    if index == "full":
        assert outcome.errors[0].message.startswith('"a" was deleted from clients')
    else:
        assert (outcome.related_created, app.column(Job.client_id)) == ({"client": 1}, [1, 2, 3])
