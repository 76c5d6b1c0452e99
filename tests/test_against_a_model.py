"""Random imports, resumes, outside edits and undos, compared with a model that shares no code with the engine.

For a longer search, set MODEL_EXAMPLES.
"""

import io
import itertools
import os
from collections import Counter
from dataclasses import replace

import hypothesis
import pytest
import sqlalchemy as sa
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from reference_model import (
    ABSENT,
    CODES,
    OPTIONS,
    PLAIN,
    PLAIN_ROWS,
    RESOURCES,
    ROW,
    ROWS,
    Details,
    Effect,
    Past,
    PersonIn,
    Record,
    World,
    expected_import,
    expected_resume,
    expected_undo,
    metadata,
    notes,
    people,
    tagged,
    tags,
    teams,
    with_row,
)

from hery_pipelines import (
    ImportFailedError,
    ImportOptions,
    get_import,
    import_file,
    resume_import,
    undo_import,
)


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
