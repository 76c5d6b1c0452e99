"""Lookups are confined by a tenant that is reached through other tables, and by `where`."""

import pytest
import sqlalchemy as sa
from shop import counts, faults, new_base, schema
from sqlalchemy.orm import relationship

from hery_pipelines import Consumed, DeclarationError, Lookup, OptionsError, Resource
from hery_pipelines.exporting.sources import condition_for

Model = new_base()
TENANT_2 = {"scope": {"tenant_id": 2}}


def required(target):
    return sa.Column(sa.ForeignKey(target), nullable=False)


class Project(Model):
    tenant_id = sa.Column(sa.Integer, nullable=False)


class Milestone(Model):
    project_id = required("projects.id")
    name = sa.Column(sa.Text)
    kind = sa.Column(sa.Text)
    project = relationship(Project)


class Step(Model):
    milestone_id = required("milestones.id")
    name = sa.Column(sa.Text)


class Handover(Model):
    giver_id, taker_id = required("projects.id"), required("projects.id")
    name = sa.Column(sa.Text)
    taker = relationship(Project, foreign_keys=taker_id)


class Task(Model):
    tenant_id = sa.Column(sa.Integer, nullable=False)
    code = sa.Column(sa.Text)
    milestone_id = sa.Column(sa.ForeignKey("milestones.id"))
    handover_id = sa.Column(sa.ForeignKey("handovers.id"))


sa.Table(
    "task_steps",
    Model.metadata,
    sa.Column("task", sa.ForeignKey("tasks.id")),
    sa.Column("step", sa.ForeignKey("steps.id")),
)


def tasks(name, annotation, lookup=None):
    lookups = {name: lookup} if lookup else {}
    return Resource(
        Task, schema(code=str, **{name: (annotation | None, None)}), key="code", scope="tenant_id", lookups=lookups
    )


@pytest.fixture
def firm(app):
    app.create(Task)
    for table, rows in {
        Project: [(1,), (2,)],
        Milestone: [(1, "Merger", "goal"), (1, "Launch", "goal"), (2, "Launch", "goal"), (2, "Audit", "chore")],
        Step: [(1, "Secret"), (3, "Plan")],
        Handover: [(1, 1, "Theirs"), (2, 2, "Ours")],
    }.items():
        names = [each.name for each in table.__table__.columns if each.name != "id"]
        app.sql(sa.insert(table).values([dict(zip(names, row, strict=True)) for row in rows]))
    return app


def test_name_id_and_list_item_of_another_tenant_are_not_found(firm):
    by_name = tasks("milestone", str, Lookup(Milestone.name, create=False))
    assert faults(firm.load("code,milestone\na,Merger\nb,Launch\n", by_name, **TENANT_2)) == [
        (2, "milestone", "not_found")
    ]
    assert firm.column(Task.milestone_id) == [3]
    by_id = tasks("milestone_id", int)
    assert faults(firm.load("code,milestone_id\na,1\nb,4\n", by_id, **TENANT_2)) == [(2, "milestone_id", "not_found")]
    by_list = tasks("steps", list[str], Lookup(Step.name, create=False))
    assert faults(firm.load("code,steps\na,Secret\nb,Plan\n", by_list, **TENANT_2)) == [(2, "steps", "not_found")]


def test_export_and_its_filter_show_no_name_of_another_tenant(firm):
    firm.sql("insert into tasks (id, tenant_id, code, milestone_id) values (1, 2, 'a', 1), (2, 2, 'b', 3)")
    firm.sql("insert into task_steps values (1, 1), (1, 2)")
    by_name = tasks("milestone", str, Lookup(Milestone.name, create=False))
    assert firm.text(by_name, **TENANT_2) == "code,milestone\na,\nb,Launch\n"
    assert (
        firm.text(tasks("steps", list[str], Lookup(Step.name, create=False)), **TENANT_2) == "code,steps\na,Plan\nb,\n"
    )
    for name, lines in (("Merger", 1), ("Launch", 2)):
        where = condition_for(by_name, {"milestone": name}, TENANT_2["scope"], firm.engine)
        assert firm.dump(by_name, where, **TENANT_2).count(b"\n") == lines


def test_record_is_created_only_where_its_path_can_be_filled_and_stays_in_the_scope(firm):
    with pytest.raises(DeclarationError, match=r"nothing fills milestones\.project_id"):
        tasks("milestone", str, Lookup(Milestone.name))
    in_project = tasks("milestone", str, Lookup(Milestone.name, where=lambda scope: Milestone.project_id == 2))
    assert firm.load("code,milestone\na,New\n", in_project, **TENANT_2).related_created == {"milestone": 1}
    outcome = firm.load("code,milestone\na,Smuggled\n", in_project, scope={"tenant_id": 1})
    assert (faults(outcome), firm.column(Milestone.name)[4:]) == ([(2, "milestone", "invalid")], ["New"])


def test_paths_that_disagree_need_where(firm):
    resource = tasks("handover", str, Lookup(Handover.name, create=False))
    assert faults(firm.load("code,handover\na,Theirs\nb,Ours\n", resource, **TENANT_2)) == [
        (2, "handover", "not_found")
    ]
    firm.sql("insert into handovers (giver_id, taker_id, name) values (1, 2, 'Across')")
    with pytest.raises(DeclarationError, match=r"handovers\.giver_id and handovers\.taker_id.*where"):
        firm.load("code,handover\nc,Across\n", resource, **TENANT_2)
    taken = Lookup(Handover.name, create=False, where=lambda scope: Handover.taker.has(tenant_id=scope["tenant_id"]))
    outcome = firm.load("code,handover\na,Theirs\nc,Across\n", tasks("handover", str, taken), **TENANT_2)
    assert faults(outcome) == [(2, "handover", "not_found")]


def test_where_limits_the_names_and_fills_a_new_record_and_a_stored_link_stays(firm):
    goals = tasks(
        "milestone", str, Lookup(Milestone.name, where=(Milestone.kind == "goal") & (Milestone.project_id == 2))
    )
    firm.sql("insert into tasks (tenant_id, code, milestone_id) values (2, 'old', 4)")
    assert counts(firm.load(firm.dump(goals, **TENANT_2), goals, **TENANT_2)) == (0, 0, 1, 0)
    firm.load("code,milestone\na,Audit\n", goals, **TENANT_2)
    assert firm.sql("select kind from milestones where name = 'Audit' order by id") == [("chore",), ("goal",)]


@pytest.mark.parametrize(("where", "reason"), [(Project.tenant_id == 1, "another table"), (True, "a SQL condition")])
def test_where_that_cannot_work_is_refused(where, reason):
    with pytest.raises(DeclarationError, match=reason):
        tasks("milestone", str, Lookup(Milestone.name, create=False, where=where))


def test_importable_gets_its_scope_which_no_file_can_set(app):
    class Invitations:
        name, columns, scope = "invitations", ("email",), "tenant_id"

        def consume(self, rows, context):
            seen.append((rows, dict(context.scope)))
            return Consumed(len(rows))

    seen = []
    with pytest.raises(OptionsError, match="is scoped"):
        app.load("email\na\n", Invitations())
    assert app.load("email,tenant_id\na,1\n", Invitations(), **TENANT_2).status == "refused"
    assert (app.load("email\na\nb\n", Invitations(), dry_run=True, **TENANT_2).accepted, seen) == (2, [])
    app.load("email\na\n", Invitations(), **TENANT_2)
    assert seen == [([{"email": "a", "tenant_id": 2}], {"tenant_id": 2})]


def test_function_that_says_nothing_of_the_scope_still_finds_no_record_of_another_tenant(firm):
    named = Lookup(Handover.name, create=False, where=lambda scope: Handover.name.is_not(None))
    outcome = firm.load("code,handover\na,Theirs\nb,Ours\n", tasks("handover", str, named), **TENANT_2)
    assert faults(outcome) == [(2, "handover", "not_found")]


def test_required_key_to_the_tenants_table_confines_under_any_name(app):
    model = new_base()

    class Org(model):
        pass

    class Label(model):
        organisation_id, name = required("orgs.id"), sa.Column(sa.Text)

    class Note(model):
        org_id, label_id = required("orgs.id"), required("labels.id")

    notes = Resource(
        app.create(Note), schema(label=str), key=None, scope="org_id", lookups={"label": Lookup(Label.name)}
    )
    app.sql("insert into orgs values (1), (2)")
    for tenant in (1, 2):
        app.load("label\nred\n", notes, scope={"org_id": tenant})
    assert app.column(Label.organisation_id) == app.column(Note.label_id) == [1, 2]
