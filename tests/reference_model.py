"""What imports, resumes and undos should do to a small table, as plain dictionaries."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime

import sqlalchemy as sa
from hypothesis import strategies as st
from pydantic import BaseModel, model_validator

from hery_pipelines import (
    Lookup,
    Resource,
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
