"""Lists, trees, and rows with several parents."""

import pytest
import sqlalchemy as sa
from firm import BOSSES, Person, Skill, Team, broken_off, changes, schema, staff, table
from pydantic import BaseModel, PositiveInt, model_validator
from shop import counts, faults

from hery_pipelines import DeclarationError, Lookup, Resource, resume_import, undo_import

SKILLS = "select code, skills.name, level from staff_skills, staff, skills"
SKILLS += " where staff.id = person_id and skills.id = skill_id order by 1, 2"


def test_list_is_replaced_and_the_links_that_stay_are_not_touched(firm):
    firm.load('code,skills\nann,"c, go"\nbob,go\n', staff)
    firm.sql("update staff_skills set level = 5")
    outcome = firm.load('code,skills\nann,"GO, sql, SQL"\nbob,\n', staff)
    assert changes(outcome) == [(2, "update", "skills", "c, go", "go, sql"), (3, "update", "skills", "go", None)]
    assert firm.sql(SKILLS) == [("ann", "go", 5), ("ann", "sql", 1)]


def test_links_are_deleted_together_and_exactly(firm):
    firm.load("code,skills\n" + "".join(f'p{n:02},"a,b,c"\n' for n in range(30)), staff)
    statements = []
    sa.event.listen(firm.engine, "before_cursor_execute", lambda *each: statements.append((each[2], each[5])))
    outcome = firm.load("code,skills\n" + "".join(f"p{n:02},{'abc'[n % 3]}\n" for n in range(30)), staff)
    assert [is_many for text, is_many in statements if text.startswith("DELETE")] == [False]
    assert [name for _, name, _ in firm.sql(SKILLS)] == list("abc" * 10)
    assert (undo_import(staff, outcome.id, firm.engine).restored, len(firm.sql(SKILLS))) == (30, 90)


def test_list_in_another_order_or_left_out_is_unchanged(firm):
    firm.load('code,skills\nann,"c, go"\n', staff)
    assert counts(firm.load('code,skills\nann,"Go,c,c"\n', staff)) == (0, 0, 1, 0)
    assert counts(firm.load("code,age\nann,30\n", staff)) == (0, 1, 0, 0)
    assert firm.sql(SKILLS) == [("ann", "c", 1), ("ann", "go", 1)]


def test_item_that_holds_the_separator_survives_an_export(firm):
    firm.load('code,skills\nann,"""tea, hot"", c"\n', staff)
    assert firm.column(Skill.name.expression) == ["tea, hot", "c"]
    assert counts(firm.load(firm.dump(staff), staff)) == (0, 0, 1, 0)


def test_row_that_the_database_refuses_leaves_no_items_behind(firm):
    assert faults(firm.load("code,age,skills\nann,200,c\nbob,20,go\n", staff)) == [(2, None, "constraint")]
    assert firm.column(Skill.name.expression) == ["go"]


def test_change_of_a_list_alone_stamps_the_row(app):
    metadata = sa.MetaData()
    tags = table(metadata, "tags", sa.Column("name", sa.Text))
    posts = sa.Table(
        "posts",
        metadata,
        sa.Column("id", sa.Integer, sa.Identity(always=True), primary_key=True),
        sa.Column("slug", sa.Text, unique=True),
        sa.Column("edits", sa.Integer, default=0, onupdate=sa.text("edits + 1")),
    )
    sa.Table("links", metadata, sa.Column("a", sa.ForeignKey("posts.id")), sa.Column("b", sa.ForeignKey("tags.id")))
    metadata.create_all(app.engine)
    resource = Resource(posts, schema(slug=str, tags=list[str]), key="slug", lookups={"tags": Lookup(tags.c.name)})
    app.load("slug,tags\none,a\ntwo,a\nthree,a\n", resource)
    assert counts(app.load("slug,tags\none,b\ntwo,a\nthree,\n", resource)) == (0, 2, 1, 0)
    assert app.column(posts.c.edits) == [1, 0, 1]


@pytest.mark.parametrize("batch_size", [1, 2, 100])
def test_parents_may_stand_anywhere_in_the_file(firm, batch_size):
    firm.load("code\nold\n", staff)
    outcome = firm.load("code,boss\nold,cy\ncy,BOB\nbob,ann\nann,\ndi,ann\n", staff, batch_size=batch_size)
    assert counts(outcome) == (4, 1, 0, 0)
    assert firm.sql(BOSSES) == [("ann", None), ("bob", "ann"), ("cy", "bob"), ("di", "ann"), ("old", "cy")]


@pytest.mark.parametrize("dry_run", [False, True])
def test_cycle_is_reported_and_takes_only_its_own_descendants_along(firm, dry_run):
    outcome = firm.load("code,boss\ncy,ann\nann,bob\nbob,ann\ndi,di\ned,\n", staff, dry_run=dry_run)
    assert faults(outcome) == [
        (2, "boss", "not_found"),
        (3, "boss", "cycle"),
        (4, "boss", "cycle"),
        (5, "boss", "cycle"),
    ]
    assert outcome.errors[1].message == (
        '"bob" leads back to this row, so neither can be stored first. Leave one boss empty.'
    )
    assert outcome.created == 1


@pytest.mark.parametrize("batch_size", [1, 100])
def test_descendants_of_a_row_that_the_database_refuses_are_rejected(firm, batch_size):
    outcome = firm.load("code,age,boss\ncy,,bob\nbob,,ann\nann,200,\n", staff, batch_size=batch_size)
    assert faults(outcome) == [(2, "boss", "not_found"), (3, "boss", "not_found"), (4, None, "constraint")]


def test_chain_deeper_than_pythons_stack_is_written_from_the_top(firm):
    content = "code,boss\n" + "".join(f"p{n:04},p{n + 1:04}\n" for n in range(1100)) + "p1100,\n"
    assert counts(firm.load(content, staff, batch_size=400)) == (1101, 0, 0, 0)
    assert firm.sql(BOSSES) == [(f"p{n:04}", f"p{n + 1:04}") for n in range(1100)] + [("p1100", None)]


@pytest.mark.parametrize("batches", [1, 2, 3])
def test_tree_is_resumed_in_the_middle(firm, batches):
    content = "code,age,boss\ned,,di\ndi,,cy\ncy,,bob\nbob,,ann\nann,,\nkid,,bad\nbad,200,ann\n"
    outcome = resume_import(staff, broken_off(firm, content, batches=batches, batch_size=2), firm.engine)
    assert (counts(outcome), faults(outcome)) == ((5, 0, 0, 2), [(7, "boss", "not_found"), (8, None, "constraint")])
    assert firm.sql(BOSSES) == [("ann", None), ("bob", "ann"), ("cy", "bob"), ("di", "cy"), ("ed", "di")]


class Adult(BaseModel):
    code: str
    name: str
    age: int
    boss: str | None = None

    @model_validator(mode="after")
    def is_of_age(self):
        if self.age < 18:
            raise ValueError("too young")
        return self


adults = Resource(Person, Adult, key="code", lookups={"boss": Lookup(Person.name, create=False)})


def test_parent_that_a_model_validator_refuses_is_not_mistaken_for_a_like_named_one(firm):
    firm.load("code,name,age\nold,ANN,60\n", adults)
    outcome = firm.load("code,name,age,boss\nb,Bob,30,Ann\na,Ann,3,\n", adults)
    assert faults(outcome) == [(2, "boss", "not_found"), (3, None, "invalid")]


def test_parent_is_found_under_the_name_that_the_file_gives_it(firm):
    firm.load("code,name,age\na,Ann,60\nb,Bob,30\n", adults)
    assert counts(firm.load("code,name,boss\nb,Bob,Anne\na,Anne,\n", adults, mode="update")) == (0, 2, 0, 0)
    assert firm.sql(BOSSES) == [("a", None), ("b", "a")]


def test_plain_id_may_name_a_later_row(firm):
    by_id = Resource(Person, schema(id=int, code=str, boss_id=int | None), key="id")
    outcome = firm.load("id,code,boss_id\n1,cy,2\n2,bob,3\n3,ann,\n4,di,9\n", by_id, batch_size=1)
    assert faults(outcome) == [(5, "boss_id", "not_found")]
    assert firm.sql(BOSSES) == [("ann", None), ("bob", "ann"), ("cy", "bob")]


def test_root_may_be_its_own_parent_by_plain_id(firm):
    by_id = Resource(Person, schema(id=int, code=str, boss_id=int), key="id")
    assert counts(firm.load("id,code,boss_id\n2,bob,1\n1,ann,1\n", by_id)) == (2, 0, 0, 0)
    assert firm.sql(BOSSES) == [("ann", "ann"), ("bob", "ann")]


def test_blank_id_is_not_one_that_a_waiting_child_gives(firm):
    row = schema(id=int | None, code=str, boss=str | None)
    resource = Resource(Person, row, key="id", lookups={"boss": Lookup(Person.code, create=False)})
    assert counts(firm.load("id,code,boss\n,di,\n3,cy,bob\n2,bob,ann\n1,ann,\n", resource)) == (4, 0, 0, 0)
    assert firm.column(Person.code.expression) == ["ann", "bob", "cy", "di"]


def test_foreign_key_to_an_undeclared_table_is_a_plain_column_unless_there_is_a_scope(app):
    app.sql("create table notes (id integer primary key, tenant integer, user_id integer)")
    user_id = sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"))
    notes, row = table(sa.MetaData(), "notes", sa.Column("tenant", sa.Integer), user_id), schema(id=int, user_id=int)
    with pytest.raises(DeclarationError, match="Import that table's model first"):
        Resource(notes, row, key="id", scope="tenant")
    app.load("id,user_id\n1,5\n", Resource(notes, row, key="id"))
    assert app.load("id,user_id\n", Resource(notes, row, key="id"), mode="sync").deleted == 1


def test_two_foreign_keys_to_one_table_share_their_new_records(app):
    metadata = sa.MetaData()
    cities = table(metadata, "cities", sa.Column("name", sa.Text))
    ends = sa.Column("start_id", sa.ForeignKey("cities.id")), sa.Column("end_id", sa.ForeignKey("cities.id"))
    trips = table(metadata, "trips", *ends)
    metadata.create_all(app.engine)
    row, city = schema(start=str, to=str), Lookup(cities.c.name)
    with pytest.raises(DeclarationError, match='Give it via="start_id" or via="end_id"'):
        Resource(trips, row, key=None, lookups={"start": city, "to": city})

    lookups = {"start": city, "to": Lookup(cities.c.name, via="end_id")}
    resource = Resource(trips, row, key=("start", "to"), lookups=lookups)
    for dry_run in (True, False):
        outcome = app.load("start,to\nOslo,Rome\nrome,oslo\nOSLO,rome\n", resource, dry_run=dry_run)
        assert (outcome.related_created, faults(outcome)) == ({"start": 1, "to": 1}, [(4, "start", "duplicate_key")])
    assert app.dump(resource, bom=False) == b"start,to\r\nOslo,Rome\r\nRome,Oslo\r\n"


def test_schema_with_id_fields_is_filled_by_name_and_sees_ids(firm):
    seen = []
    resource = Resource(
        Person,
        schema(code=str, team_id=PositiveInt, skill_ids=list[PositiveInt]),
        key="code",
        lookups={"team_id": Lookup(Team.name), "skill_ids": Lookup(Skill.name)},
        prepare=seen.append,
    )
    firm.sql("insert into teams (id, name) values (40, 'Red')")
    firm.sql("insert into skills (id, name) values (50, 'c')")
    outcome = firm.load("code,team,skills\nann,red,C\nbob,Blue,\ncy,,\n", resource)
    assert faults(outcome) == [(4, "team", "required")]
    assert (seen[0].team_id, seen[0].skill_ids) == (40, [50])
    assert firm.dump(resource, bom=False) == b"code,team,skills\r\nann,Red,c\r\nbob,Blue,\r\n"
    moved = firm.load("code,team\nann,Blue\nbob,blue\n", resource, mode="update")
    assert changes(moved) == [(2, "update", "team", "Red", "Blue")]
    assert firm.dump(resource, bom=False) == b"code,team,skills\r\nann,Blue,c\r\nbob,Blue,\r\n"
