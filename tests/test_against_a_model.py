"""Random imports, resumes, outside edits and undos, compared with a model that shares no code with the engine.

For a longer search, set MODEL_EXAMPLES.
"""

import io
import itertools
import math
import os
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime

import hypothesis
import pytest
import sqlalchemy as sa
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from pydantic import BaseModel, model_validator

from hery_pipelines import (
    ImportFailedError,
    ImportOptions,
    Lookup,
    Resource,
    get_import,
    import_file,
    resume_import,
    undo_import,
)

metadata = sa.MetaData()


def tenant_table(name, *parts):
    columns = sa.Column("id", sa.Integer, primary_key=True), sa.Column("tenant", sa.Integer, nullable=False)
    return sa.Table(name, metadata, *columns, *parts, sqlite_autoincrement=True)


teams = tenant_table("teams", sa.Column("name", sa.Text, nullable=False))
tags = tenant_table("tags", sa.Column("name", sa.Text, nullable=False))
people = tenant_table(
    "people",
    sa.Column("code", sa.Text, nullable=False),
    sa.Column("low", sa.Integer),
    sa.Column("high", sa.Integer),
    sa.Column("team_id", sa.ForeignKey("teams.id")),
    sa.Column("boss_id", sa.ForeignKey("people.id", ondelete="CASCADE")),
    sa.Column("changed_at", sa.DateTime, onupdate=datetime.now),
    sa.UniqueConstraint("tenant", "code"),
)
tagged = sa.Table(
    "tagged",
    metadata,
    sa.Column("person_id", sa.ForeignKey("people.id"), primary_key=True),
    sa.Column("tag_id", sa.ForeignKey("tags.id"), primary_key=True),
)
notes = sa.Table("notes", metadata, sa.Column("person_id", sa.ForeignKey("people.id", ondelete="CASCADE")))


class PersonIn(BaseModel):
    code: str
    low: int | None = None
    high: int | None = None
    team: str | None = None
    boss: str | None = None
    tags: list[str] = []


class OrderedPersonIn(PersonIn):
    @model_validator(mode="after")
    def low_is_not_above_high(self):
        if None not in (self.low, self.high) and self.low > self.high:
            raise ValueError("low is above high")
        return self


LOOKUPS = {
    "team": Lookup(teams.c.name),
    "boss": Lookup(people.c.code, create=False),
    "tags": Lookup(tags.c.name, separator="|"),
}
RESOURCES = {
    ordered: Resource(people, schema, key="code", scope="tenant", lookups=LOOKUPS)
    for ordered, schema in [(False, PersonIn), (True, OrderedPersonIn)]
}


@dataclass(frozen=True)
class Record:
    """A team, a tag, or the identity of a person. One that is deleted and made again is another."""

    kind: str
    tenant: int
    name: str
    serial: int = field(default_factory=itertools.count().__next__)


@dataclass(frozen=True)
class Details:
    low: int | None = None
    high: int | None = None
    team: Record | None = None
    boss: Record | None = None
    tags: frozenset = frozenset()

    def refers_to(self):
        return {self.team, self.boss, *self.tags} - {None}

    def texts(self):
        return {
            "low": None if self.low is None else str(self.low),
            "high": None if self.high is None else str(self.high),
            "team": self.team and self.team.name,
            "boss": self.boss and self.boss.name,
            "tags": "| ".join(sorted(tag.name for tag in self.tags)) or None,
        }


@dataclass
class World:
    people: dict = field(default_factory=dict)
    parents: set = field(default_factory=set)
    noted: set = field(default_factory=set)

    def copy(self):
        return World(dict(self.people), set(self.parents), set(self.noted))

    def find(self, kind, tenant, name):
        records = [*self.people, *self.parents]
        return next((each for each in records if (each.kind, each.tenant, each.name) == (kind, tenant, name)), None)

    def parent(self, kind, tenant, name):
        record = self.find(kind, tenant, name.lower()) or Record(kind, tenant, name.lower())
        self.parents.add(record)
        return record

    def is_referred_to(self, record):
        others = [details for person, details in self.people.items() if person != record]
        return record in self.noted or any(record in details.refers_to() for details in others)

    def can_hold(self, person, details):
        return details.refers_to() <= {person, *self.people, *self.parents}

    def delete_unreferred(self, candidates):
        """Returns those that stay."""
        staying = set(candidates)
        while free := [person for person in staying if not self.is_referred_to(person)]:
            staying.remove(free[0])
            del self.people[free[0]]
        return staying


@dataclass
class Effect:
    before: World
    after: World
    rejected: set = field(default_factory=set)
    spared: set = field(default_factory=set)
    refusal: str | None = None

    @property
    def created(self):
        return self.after.people.keys() - self.before.people.keys()

    @property
    def deleted(self):
        return self.before.people.keys() - self.after.people.keys()

    @property
    def updated(self):
        return {each for each, old in self.before.people.items() if self.after.people.get(each, old) != old}

    @property
    def new_parents(self):
        return self.after.parents - self.before.parents

    def changes(self):
        found = [("delete", "code", person.name, None) for person in self.deleted]
        for person in self.updated:
            old, new = self.before.people[person].texts(), self.after.people[person].texts()
            found += [("update", column, old[column], new[column]) for column in old if old[column] != new[column]]
        return Counter(found)


def with_row(world, tenant, row, ordered):
    """The world with this row in it, or None if the row cannot be stored as things stand."""
    world = world.copy()
    person = world.find("person", tenant, row["code"])
    old = details = world.people.get(person, Details())
    for column in row.keys() & {"low", "high"}:
        if row[column] == "x":
            return None
        details = replace(details, **{column: int(row[column]) if row[column] else None})
    if "team" in row:
        details = replace(details, team=world.parent("team", tenant, row["team"]) if row["team"] else None)
    if "tags" in row:
        names = filter(None, row["tags"].split("|"))
        details = replace(details, tags=frozenset(world.parent("tags", tenant, name) for name in names))
    if "boss" in row:
        details = replace(details, boss=world.find("person", tenant, row["boss"]))
        if row["boss"] and details.boss is None:
            return None
    if ordered and details != old and None not in (details.low, details.high) and details.low > details.high:
        return None
    world.people[person or Record("person", tenant, row["code"])] = details
    return world


def expected_import(before, rows, ordered, options, newcomer=None):
    tenant, mode = options["scope"]["tenant"], options["mode"]
    numbered = list(enumerate(rows, 1))
    kept = {row["code"]: n for n, row in (numbered if options["on_duplicate"] == "keep_last" else numbered[::-1])}
    stored = {person.name: person for person in before.people if person.tenant == tenant}
    barred = {"create": stored.keys(), "update": kept.keys() - stored.keys()}.get(mode, ())
    allowed = [n for code, n in kept.items() if code not in barred]

    effect = Effect(before, before.copy(), rejected={n for n, _ in numbered})
    for n in allowed * len(allowed):  # Often enough for every row to come after its boss.
        if n in effect.rejected and (world := with_row(effect.after, tenant, rows[n - 1], ordered)):
            effect.after = world
            effect.rejected.remove(n)

    most_rejected = 0 if mode == "sync" else options["max_rejected"]
    if most_rejected is not None and len(effect.rejected) > most_rejected:
        return Effect(before, before, refusal="too_many_rejected")
    if mode == "sync":
        stored = {code: person for code, person in stored.items() if person != newcomer}
        effect.spared = effect.after.delete_unreferred(person for code, person in stored.items() if code not in kept)
        if len(effect.deleted) > {"100%": len(stored), "50%": math.ceil(len(stored) / 2), 1: 1}[options["max_deleted"]]:
            return Effect(before, before, refusal="too_many_deleted")
    return effect


@dataclass(eq=False)
class Past:
    """An import that has run: what it has written that is not undone, and what a resumed import must not overwrite."""

    id: str
    tenant: int
    columns: set
    is_sync: bool
    codes: set = field(default_factory=set)
    created: dict = field(default_factory=dict)
    updated: dict = field(default_factory=dict)
    deleted: dict = field(default_factory=dict)
    parents: set = field(default_factory=set)
    restored: int = 0
    removed: int = 0
    took_back: bool = False
    is_undone: bool = False
    rest: list | None = None
    """The rows that it has not reached, while it can be resumed."""
    stock: set = field(default_factory=set)
    """The people that it would delete, if it is a sync."""

    def add(self, effect, rows):
        old, new = effect.before.people, effect.after.people
        self.created |= {each: new[each] for each in effect.created}
        self.updated |= {each: (old[each], new[each]) for each in effect.updated}
        self.deleted |= {each: old[each] for each in effect.deleted}
        self.parents |= effect.new_parents
        self.codes |= {row["code"] for n, row in enumerate(rows, 1) if n not in effect.rejected}
        self.codes |= {each.name for each in effect.deleted}

    def has_synced(self, tenant):
        return self.is_sync and self.tenant == tenant and self.rest is None and not self.is_undone

    def spoke_of(self, tenant, code, person):
        if person in self.created or person in self.updated:
            return True
        return not self.is_undone and self.tenant == tenant and code in self.codes


def expected_undo(world, past, history):
    """Changes the world and the import, and returns the counts of restored rows, removed rows and conflicts."""
    may_return = {person for each in history for person in each.deleted}
    past.created = {person: new for person, new in past.created.items() if person in {*world.people, *may_return}}
    before = len(past.deleted) + len(past.updated), len(past.created), len(past.parents)
    for person, old in list(past.deleted.items()) * len(past.deleted):
        if (
            person in past.deleted
            and not world.find("person", person.tenant, person.name)
            and world.can_hold(person, old)
        ):
            world.people[person] = past.deleted.pop(person)
    for person, (old, new) in list(past.updated.items()):
        if world.people.get(person) == new and world.can_hold(person, old):
            world.people[person] = past.updated.pop(person)[0]
    unedited = {person for person, new in past.created.items() if world.people.get(person) == new}
    for person in unedited - world.delete_unreferred(unedited):
        del past.created[person]
    free = {parent for parent in past.parents if not world.is_referred_to(parent)}
    world.parents -= free
    past.parents -= free
    after = len(past.deleted) + len(past.updated), len(past.created), len(past.parents)
    past.restored, past.removed = past.restored + before[0] - after[0], past.removed + before[1] - after[1]
    past.took_back |= after != before
    past.is_undone = past.took_back or not any(after)
    return past.restored, past.removed, sum(after)


def expected_resume(before, past, later):
    """The effect of the rows that are left, and the codes of those that meet a later import."""
    effect, conflicts = Effect(before, before.copy()), set()
    for n, row in enumerate(past.rest, 1):
        world = with_row(effect.after, past.tenant, row, ordered=False)
        person = world.find("person", past.tenant, row["code"])
        old, new = effect.after.people.get(person), world.people[person]
        changed = {name for name in row if old is None or getattr(old, name, None) != getattr(new, name, None)}
        is_left_out = old is None and any(each.has_synced(past.tenant) for each in later)
        if is_left_out or any(
            each.spoke_of(past.tenant, row["code"], person) and changed & each.columns for each in later
        ):
            effect.rejected.add(n)
            conflicts.add(row["code"])
        else:
            effect.after = world
    if not conflicts:
        lacking = past.stock & before.people.keys()
        conflicts = {p.name for p in lacking if any(each.spoke_of(p.tenant, p.name, p) for each in later)}
        effect.after.delete_unreferred(person for person in lacking if person.name not in conflicts)
    return effect, conflicts


CODES = list("abcdef")
NUMBERS = ["", *"123" * 4, "x"]
ROW = st.fixed_dictionaries(
    {
        "code": st.sampled_from(CODES),
        "low": st.sampled_from(NUMBERS),
        "high": st.sampled_from(NUMBERS),
        "team": st.sampled_from(["red", "", "RED", "blue", "green"]),
        "boss": st.sampled_from([""] * 5 + CODES),
        "tags": st.sampled_from(["p", "", "p|q", "Q|p", "r|R"]),
    }
)
ROWS = st.lists(ROW, min_size=2, max_size=6, unique_by=lambda row: row["code"]) | st.lists(ROW, max_size=8)
PLAIN = ["code", "low", "high", "team", "tags"]
"""Without a boss, rows are written in the order of the file."""
PLAIN_ROWS = st.lists(
    ROW.map(lambda row: {column: row[column].replace("x", "") for column in PLAIN}),
    min_size=2,
    max_size=5,
    unique_by=lambda row: row["code"],
)
OPTIONS = st.fixed_dictionaries(
    {
        "scope": st.sampled_from([{"tenant": 1}, {"tenant": 1}, {"tenant": 2}]),
        "mode": st.sampled_from(["upsert", "sync", "upsert", "sync", "create", "update"]),
        "on_duplicate": st.sampled_from(["keep_first", "keep_last"]),
        "batch_size": st.sampled_from([1, 2, 3, 100]),
        "max_rejected": st.sampled_from([None, None, None, 1]),
        "max_deleted": st.sampled_from(["100%", "100%", "50%", 1]),
    }
)
ABSENT = st.sets(st.sampled_from(["low", "high", "team", "boss", "tags"]), max_size=3)


class Machine(RuleBasedStateMachine):
    def __init__(self, engine):
        super().__init__()
        self.engine, self.world, self.history = engine, World(), []
        with engine.begin() as connection:
            for table in reversed(metadata.sorted_tables):
                connection.execute(table.delete())

    @rule(rows=ROWS, absent=ABSENT, options=OPTIONS, ordered=st.booleans(), preview=st.booleans())
    def import_a_file(self, rows, absent, options, ordered, preview):
        self.check_import(rows, absent, options, ordered, preview, break_at=None)

    @rule(rows=ROWS, absent=ABSENT, options=OPTIONS, break_at=st.integers(1, 4))
    def import_and_resume(self, rows, absent, options, break_at):
        self.check_import(rows, absent, options, ordered=False, preview=False, break_at=break_at)

    @precondition(lambda self: self.world.people)
    @rule(data=st.data(), options=OPTIONS, preview=st.booleans())
    def sync_some_of_the_stored_rows(self, data, options, preview):
        """Random files are seldom clean enough to delete anything."""
        codes = sorted(each.name for each in self.world.people if each.tenant == options["scope"]["tenant"])
        staying = [code for code in codes if data.draw(st.booleans())]
        rows = [data.draw(ROW) | {"code": code, "boss": data.draw(st.sampled_from(["", *codes]))} for code in staying]
        absent = {"low", "high"} | data.draw(ABSENT)
        self.check_import(rows, absent, options | {"mode": "sync"}, False, preview, data.draw(st.integers(1, 9)))

    @rule(data=st.data(), options=OPTIONS, stage=st.sampled_from(["parse", "validate", "resolve", "write"]))
    def import_while_the_application_writes(self, data, options, stage):
        tenant, world = options["scope"]["tenant"], self.world.copy()
        rows = data.draw(PLAIN_ROWS)
        code = data.draw(st.sampled_from(CODES))
        if is_new := (person := world.find("person", tenant, code)) is None:
            person = Record("person", tenant, code)
            statement = people.insert().values(tenant=tenant, code=code, high=9)
        else:
            statement = people.update().filter_by(tenant=tenant, code=code).values(high=9)
        world.people[person] = replace(world.people.get(person, Details()), high=9)
        options |= {"mode": data.draw(st.sampled_from(["sync", "upsert"])), "max_deleted": "100%"}
        effect = expected_import(world, rows, False, options, person if is_new else None)
        unchanged = person not in expected_import(self.world, rows, False, options).updated and not is_new
        if stage == "write" and unchanged and code in [row["code"] for row in rows]:
            # The import has already found the row unchanged, so the application's write stands.
            effect = expected_import(self.world, rows, False, options)
            effect.before.people[person] = effect.after.people[person] = world.people[person]
        statements = [statement]

        def write(progress):
            while progress.stage == stage and statements:
                with self.engine.begin() as connection:
                    connection.execute(statements.pop())

        source = io.BytesIO(csv_of(PLAIN, rows))
        outcome = import_file(RESOURCES[False], source, self.engine, ImportOptions(**options), on_progress=write)
        self.check_outcome(outcome, effect, len(rows))
        self.remember(outcome.id, tenant, PLAIN, effect, rows, options["mode"])

    @rule(data=st.data(), tenant=st.sampled_from([1, 1, 2]), mode=st.sampled_from(["upsert", "sync"]), absent=ABSENT)
    def break_an_import_off(self, data, tenant, mode, absent):
        columns = [column for column in PLAIN if column not in absent]
        rows = [{column: row[column] for column in columns} for row in data.draw(PLAIN_ROWS)]
        done = data.draw(st.integers(0, len(rows)))

        def break_off(progress):
            if progress.stage == "write" and progress.done == done:
                raise RuntimeError("Broken off")

        options = ImportOptions(scope={"tenant": tenant}, mode=mode, max_deleted="100%", batch_size=1)
        with pytest.raises(ImportFailedError, match="Broken off") as failure:
            import_file(
                RESOURCES[False], io.BytesIO(csv_of(columns, rows)), self.engine, options, on_progress=break_off
            )
        # The next batch may have been written ahead, and committed.
        done, effect = failure.value.outcome.accepted, Effect(self.world, self.world)
        for row in rows[:done]:
            effect.after = with_row(effect.after, tenant, row, ordered=False)
        lacking = {p for p in self.world.people if p.tenant == tenant and p.name not in [row["code"] for row in rows]}
        past = self.remember(failure.value.outcome.id, tenant, columns, effect, rows[:done], mode)
        past.rest, past.stock = rows[done:], lacking if mode == "sync" else set()

    @precondition(lambda self: self.resumable())
    @rule(data=st.data())
    def resume_after_whatever_came_since(self, data):
        past = data.draw(st.sampled_from(self.resumable()))
        effect, conflicts = expected_resume(self.world, past, self.history[self.history.index(past) + 1 :])
        outcome = resume_import(RESOURCES[False], past.id, self.engine)
        assert {each.value for each in outcome.errors if each.code == "conflict"} == conflicts
        assert (outcome.status, outcome.rejected, outcome.deleted) == (
            "completed",
            len(effect.rejected),
            len(effect.deleted),
        )
        past.add(effect, past.rest)
        self.world, past.rest = effect.after.copy(), None

    def resumable(self):
        return [each for each in self.history if each.rest is not None and not each.is_undone]

    def remember(self, import_id, tenant, columns, effect, rows, mode):
        self.world = effect.after.copy()
        self.history.append(past := Past(import_id, tenant, set(columns), mode == "sync" and not effect.refusal))
        past.add(effect, rows)
        return past

    def check_import(self, rows, absent, options, ordered, preview, break_at):
        columns = [column for column in PersonIn.model_fields if column not in absent]
        rows = [{column: row[column] for column in columns} for row in rows]
        content = csv_of(columns, rows)
        effect, resource = expected_import(self.world, rows, ordered, options), RESOURCES[ordered]
        if preview:
            dry = import_file(resource, io.BytesIO(content), self.engine, ImportOptions(dry_run=True, **options))
            self.check_outcome(dry, effect, len(rows))
            self.the_database_is_the_model()
        writes = itertools.count()

        def break_off(progress):
            if progress.stage == "write" and next(writes) == break_at:
                raise RuntimeError("Broken off")

        try:
            source = io.BytesIO(content)
            outcome = import_file(resource, source, self.engine, ImportOptions(**options), on_progress=break_off)
        except ImportFailedError as failure:
            assert "Broken off" in str(failure)
            outcome = resume_import(resource, failure.outcome.id, self.engine)
        self.check_outcome(outcome, effect, len(rows))
        if not effect.refusal:
            self.remember(outcome.id, options["scope"]["tenant"], columns, effect, rows, options["mode"])

    def check_outcome(self, outcome, effect, total):
        if effect.refusal:
            assert (outcome.status, outcome.errors[0].code, outcome.rejected) == ("refused", effect.refusal, total)
            return
        written = len(effect.created), len(effect.updated), len(effect.deleted)
        assert (outcome.status, outcome.created, outcome.updated, outcome.deleted) == ("completed", *written)
        assert (outcome.rejected, outcome.accepted) == (len(effect.rejected), total - len(effect.rejected))
        assert outcome.unchanged == outcome.accepted - outcome.created - outcome.updated
        assert {error.row for error in outcome.errors if error.row} == effect.rejected
        assert sorted(each.value for each in outcome.errors if not each.row) == sorted(p.name for p in effect.spared)
        assert outcome.related_created == Counter(parent.kind for parent in effect.new_parents)
        changes = [(each.action, each.column, spelled(each.old), spelled(each.new)) for each in outcome.changes]
        assert Counter(changes) == effect.changes()

    @precondition(lambda self: self.history)
    @rule(backs=st.lists(st.integers(1, 4), min_size=1, max_size=3))
    def undo_in_any_order_and_again(self, backs):
        for past in (self.history[-min(back, len(self.history))] for back in backs):
            outcome = undo_import(RESOURCES[False], past.id, self.engine)
            assert (outcome.restored, outcome.removed, outcome.conflict_count) == expected_undo(
                self.world, past, self.history
            )
            assert (get_import(past.id, self.engine).status == "undone") == past.is_undone

    @precondition(lambda self: self.world.people)
    @rule(data=st.data(), action=st.sampled_from(["edit", "untag", "note", "delete"]))
    def change_from_outside(self, data, action):
        person = data.draw(st.sampled_from(sorted(self.world.people, key=lambda each: (each.tenant, each.name))))
        details = self.world.people[person]
        with self.engine.begin() as connection:
            row_id = connection.scalar(sa.select(people.c.id).filter_by(tenant=person.tenant, code=person.name))
            if action == "edit":
                connection.execute(people.update().filter_by(id=row_id).values(high=9))
                self.world.people[person] = replace(details, high=9)
            elif action == "untag":
                connection.execute(tagged.delete().filter_by(person_id=row_id))
                self.world.people[person] = replace(details, tags=frozenset())
            elif action == "note":
                connection.execute(notes.insert().values(person_id=row_id))
                self.world.noted.add(person)
            elif not self.world.is_referred_to(person):
                connection.execute(tagged.delete().filter_by(person_id=row_id))
                connection.execute(people.delete().filter_by(id=row_id))
                del self.world.people[person]

    @invariant()
    def the_database_is_the_model(self):
        with self.engine.connect() as connection:
            rows = {table: connection.execute(table.select()).all() for table in metadata.tables.values()}
        team, tag = ({row.id: (row.tenant, row.name.lower()) for row in rows[table]} for table in (teams, tags))
        person = {row.id: (row.tenant, row.code) for row in rows[people]}
        stored = {
            person[row.id]: (
                (row.low, row.high, row.team_id and team[row.team_id], row.boss_id and person[row.boss_id]),
                {tag[link.tag_id] for link in rows[tagged] if link.person_id == row.id},
            )
            for row in rows[people]
        }

        def named(record):
            return record and (record.tenant, record.name)

        assert stored == {
            named(record): ((each.low, each.high, named(each.team), named(each.boss)), set(map(named, each.tags)))
            for record, each in self.world.people.items()
        }
        for kind, names in (("team", team), ("tags", tag)):
            assert sorted(names.values()) == sorted(named(each) for each in self.world.parents if each.kind == kind)
        assert {person[row.person_id] for row in rows[notes]} == set(map(named, self.world.noted))
        assert {link.person_id for link in rows[tagged]} <= person.keys()


def csv_of(columns, rows):
    return "".join(",".join(line) + "\n" for line in [columns, *(row.values() for row in rows)]).encode()


def spelled(text):
    """A new parent takes the spelling of whichever row is written first."""
    return text and "| ".join(sorted(text.lower().split("| ")))


def test_imports_edits_and_undos_do_what_the_model_does(engine):
    metadata.create_all(engine)
    settings = hypothesis.settings(max_examples=int(os.environ.get("MODEL_EXAMPLES", "12")), stateful_step_count=15)
    run_state_machine_as_test(lambda: Machine(engine), settings=settings)
