"""Random imports, outside edits and undos, compared with a model that shares no code with the engine.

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
import sqlalchemy as sa
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from pydantic import BaseModel, model_validator

from hery_pipelines import ImportFailedError, ImportOptions, Lookup, Resource, import_file, resume_import, undo_import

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


def expected_import(before, rows, ordered, options):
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
        effect.spared = effect.after.delete_unreferred(person for code, person in stored.items() if code not in kept)
        if len(effect.deleted) > {"100%": len(stored), "50%": math.ceil(len(stored) / 2), 1: 1}[options["max_deleted"]]:
            return Effect(before, before, refusal="too_many_deleted")
    return effect


def expected_undo(world, effect):
    """Changes the world, and returns the counts of restored rows, removed rows and conflicts."""
    old, new = effect.before.people, effect.after.people
    restored = set()
    for person in list(effect.deleted) * len(effect.deleted):
        if not world.find("person", person.tenant, person.name) and world.can_hold(person, old[person]):
            world.people[person] = old[person]
            restored.add(person)
    for person in effect.updated:
        if world.people.get(person) == new[person] and world.can_hold(person, old[person]):
            world.people[person] = old[person]
            restored.add(person)
    present = effect.created & world.people.keys()
    world.delete_unreferred(person for person in present if world.people[person] == new[person])
    world.parents -= {parent for parent in effect.new_parents if not world.is_referred_to(parent)}
    staying = present & world.people.keys()
    conflicts = (effect.deleted | effect.updated) - restored | staying | effect.new_parents & world.parents
    return len(restored), len(present - staying), len(conflicts)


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

    def check_import(self, rows, absent, options, ordered, preview, break_at):
        columns = [column for column in PersonIn.model_fields if column not in absent]
        rows = [{column: row[column] for column in columns} for row in rows]
        content = "".join(",".join(line) + "\n" for line in [columns, *(row.values() for row in rows)]).encode()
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
        self.world = effect.after.copy()
        if not effect.refusal:
            self.history.append((outcome.id, effect))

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
    @rule(back=st.sampled_from([1, 1, 2, 3]))
    def undo(self, back):
        import_id, effect = self.history.pop(-min(back, len(self.history)))
        outcome = undo_import(RESOURCES[False], import_id, self.engine)
        assert (outcome.restored, outcome.removed, outcome.conflict_count) == expected_undo(self.world, effect)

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


def spelled(text):
    """A new parent takes the spelling of whichever row is written first."""
    return text and "| ".join(sorted(text.lower().split("| ")))


def test_imports_edits_and_undos_do_what_the_model_does(engine):
    metadata.create_all(engine)
    settings = hypothesis.settings(max_examples=int(os.environ.get("MODEL_EXAMPLES", "12")), stateful_step_count=15)
    run_state_machine_as_test(lambda: Machine(engine), settings=settings)
