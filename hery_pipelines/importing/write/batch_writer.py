"""Writes one batch of a resource, inside a transaction that the caller commits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.constraint_errors import explain, isolate_bad_rows, try_in_savepoint
from hery_pipelines.database.insert import OMITTED, Inserter
from hery_pipelines.database.scope import scope_columns
from hery_pipelines.database.select import Key
from hery_pipelines.database.update import Updater
from hery_pipelines.importing.batch import Batch, Fault, Faults, take
from hery_pipelines.importing.context import Run
from hery_pipelines.importing.later_imports import EVERY_COLUMN
from hery_pipelines.importing.resolve.lookup_cache import LookupCache, Match, fold, is_own_id, names_in
from hery_pipelines.importing.resolve.lookup_errors import add_lookup_faults, not_written
from hery_pipelines.importing.resolve.matching import key_is_guarded, keys_of
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.row_errors import cell_fault, redacted_sentence
from hery_pipelines.importing.write.undo_capture import UndoCapture
from hery_pipelines.ledger.checkpoints import BatchRecord
from hery_pipelines.ledger.journal import Journal
from hery_pipelines.mapping.model import Association, Column, Field, has_insert_default

_LEFT_OUT = "was left out by a later sync, and that stands. To overrule it, import this row again."
_OVERTAKEN = "was in a later import too, or was deleted by one, and that stands. To overrule it, import this row again."


@dataclass
class _Landed:
    """What one savepoint wrote."""

    created: dict[int, Key] = field(default_factory=dict)
    parents: dict[str, list[Key]] = field(default_factory=dict)
    names: dict[LookupCache, dict[str, Match]] = field(default_factory=dict)


class NeedsCare(Exception):
    """Only `write` can do this batch."""


def _parents_are_found(run: Run, batch: Batch, plan: Plan) -> bool:
    lookups, new = run.planner.lookups, plan.new_values(batch)
    return all(
        match.state == "found"
        for each in lookups.fields
        for values in (new.part(each.name, plan.creates), [one.values.get(each.name) for one in plan.updates.values()])
        for match in lookups.match(each, values).values()
    )


class BatchWriter:
    def __init__(self, run: Run, connection: sa.Connection, batch: Batch, plan: Plan) -> None:
        self._run, self._connection, self._batch = run, connection, batch
        self._plan = replace(plan, faults=dict(plan.faults))  # A retried transaction starts from the original.
        self._mapping, self._planner, self._lookups = run.judge.mapping, run.planner, run.planner.lookups
        self._live, self._raw = run.live[self._mapping.table], run.planner.raw
        self._inserter = Inserter(self._mapping.table, self._mapping.identity, self._live, self._mapping.defaults)
        self._updater = Updater(self._mapping.table, self._mapping.identity, self._live)
        self._journal_maker, self._landed = UndoCapture(self._mapping, self._raw, connection, batch), _Landed()
        self._creates: set[int] = set()
        self._settled: set[Key] = set()
        """Rows that cannot change under a later plan, or that cannot be locked at all."""
        self._missed: set[Key] = set()
        self._all_found = False

    def write(self) -> tuple[BatchRecord, Journal]:
        if self._plan.creates or self._plan.updates:
            self._look_for_parents_again()
            guarded = key_is_guarded(self._mapping, self._live)
            if self._updates_are_stale() or (not guarded and self._new_keys_are_taken()):
                self._plan_again()
            self._reject_overtaken()
        self._read_old()
        if not self._write_all(hopeful=True):
            # Where a unique index guards the key, new keys are checked again only once the database has objected.
            if self._new_keys_are_taken():
                self._plan_again()
                self._reject_overtaken()
                self._read_old()
            self._write_all(hopeful=False)
        record = self._plan.record(self._batch, self._run.fields)
        record.counts.related.update(
            {self._run.fields[name].heading: len(ids) for name, ids in self._landed.parents.items()}
        )
        return record, self._journal()

    @staticmethod
    def can_make_ready(run: Run, batch: Batch, plan: Plan) -> bool:
        """Whether the batch depends on the one before it only in ways that the database's own locks guard."""
        mapping = run.judge.mapping
        live = run.live[mapping.table]
        if live.heeds_order or mapping.lists or batch.levels is not None or run.judge.resource.after_commit:
            return False
        if run.later is not None:  # What later imports wrote is read under the table's lock.
            return False
        return (not mapping.key or key_is_guarded(mapping, live)) and _parents_are_found(run, batch, plan)

    def make_ready(self) -> Callable[[], tuple[BatchRecord, Journal]]:
        """Runs the application's code and draws the ids. What it returns writes all rows or raises, on any thread."""
        plan, connection = self._plan, self._connection
        self._creates = set(plan.creates)
        ids = {each.name: self._ids(each, self._written_rows(), self._landed) for each in self._lookups.fields}
        changes = [(each.identity, self._changed_columns(n, ids)) for n, each in plan.updates.items()]
        statements, copy = self._updater.as_whole_statements(connection, changes), None
        if statements is not None and plan.creates:
            copy = self._inserter.as_one_copy(connection, self._new_columns(plan.creates, ids), len(plan.creates))
        if statements is None or (plan.creates and copy is None):
            raise NeedsCare

        def send() -> tuple[BatchRecord, Journal]:
            if self._updates_are_stale():
                raise NeedsCare
            self._read_old()
            for statement in statements:
                statement.send(connection)
            self._landed.created = dict(zip(plan.creates, copy.send(connection), strict=True)) if copy else {}
            return plan.record(self._batch, self._run.fields), self._journal()

        return send

    def _written_rows(self) -> list[int]:
        return sorted([*self._plan.creates, *self._plan.updates])

    def _look_for_parents_again(self) -> None:
        self._all_found = _parents_are_found(self._run, self._batch, self._plan)
        if self._all_found:
            return
        missing: dict[LookupCache, dict[Any, None]] = {}
        for _, each, name in self._lookups.missing(lambda name: self._plan.written_values(self._batch, name)):
            missing.setdefault(self._lookups.cache[each.name], {})[name] = None
        for cache, names in missing.items():
            cache.reload(self._connection, list(names), loosely=True)

    def _updates_are_stale(self) -> bool:
        """Locks the rows to be updated, and compares them with what the plan saw."""
        if not (updates := [each for each in self._plan.updates.values() if each.identity not in self._settled]):
            return False
        identities, before = [each.identity for each in updates], [each.place for each in updates]
        stored = self._planner.stored.by_identity(self._connection, identities, lock=True)
        places = {identity: place for place, identity in enumerate(stored.identities)}
        missed = set(identities).difference(places)
        # A row that is missed twice was read in between, so it is not gone: a policy bars its lock and its update.
        self._settled.update(places, missed & self._missed)
        self._missed |= missed
        if missed:
            return True
        now = take(places, identities)
        return any(take(stored.values[name], now) != take(seen, before) for name, seen in self._plan.stored.items())

    def _new_keys_are_taken(self) -> bool:
        if not (self._plan.creates and self._mapping.key):
            return False
        _, matches = self._planner.match(self._connection, self._batch.take(self._plan.creates))
        return bool(matches.stored.keys)

    def _reject_overtaken(self) -> None:
        """Rejects the rows of a resumed import that would overwrite a later import, or bring back what it deleted."""
        if (later := self._run.later) is None:
            return
        later.refresh(self._connection)
        if not later:
            return
        plan, keys = self._plan, keys_of(self._mapping, self._batch, self._lookups)
        raw_ids = self._raw.own.to_raw(self._connection, [each.identity for each in plan.updates.values()])
        positions = [*plan.updates, *plan.creates]
        theirs = later.columns_of([*raw_ids, *[None] * len(plan.creates)], take(keys, positions))
        overtaken = [
            n for n, columns in zip(positions, theirs, strict=True) if columns and self._writes_any(n, columns)
        ]
        reasons = dict.fromkeys(plan.creates if later.has_sync else (), _LEFT_OUT) | dict.fromkeys(
            overtaken, _OVERTAKEN
        )
        plan.reject({n: [self._planner.key_fault(self._batch, n, "conflict", why)] for n, why in reasons.items()})

    def _writes_any(self, position: int, columns: frozenset[str]) -> bool:
        if position not in self._plan.updates or EVERY_COLUMN in columns:
            return True
        fields = [self._mapping.fields[name].place for name in self._plan.updates[position].values]
        return not columns.isdisjoint([*fields, *(column.name for column in self._changed_columns(position, {}))])

    def _plan_again(self) -> None:
        """Another writer has come since `resolve`, and may come again until the new plan's rows are locked."""
        self._plan_open_rows()
        while self._updates_are_stale():
            self._plan_open_rows()

    def _plan_open_rows(self) -> None:
        creates, faults = set(self._plan.creates), self._plan.faults
        open_rows = [position for position in self._plan.positions if position not in faults]
        plan, matches = self._planner.plan(self._connection, self._batch, open_rows)
        kept = {"positions": self._plan.positions, "key_digests": self._plan.key_digests}
        self._plan = replace(plan, faults=faults | plan.faults, **kept)  # type: ignore[arg-type]
        if self._mapping.table.autoincrement_column in set(self._mapping.key_columns):
            # The database handed this number to some other record.
            reason = "was given to another record during this import. Check this row, and import it again."
            taken = creates & matches.places.keys()
            self._plan.reject({n: [self._planner.key_fault(self._batch, n, "already_exists", reason)] for n in taken})
        self._look_for_parents_again()

    def _write_all(self, hopeful: bool) -> bool:
        """With `hopeful`, writes all rows or none, and says which."""
        self._creates = set(self._plan.creates)
        positions = self._written_rows()
        if hopeful and self._batch.levels is not None:
            return not positions  # The levels are not one savepoint, so they could not be given up together.
        for level in self._by_level(positions):
            ready = level if self._all_found else self._with_usable_names(level)
            if hopeful:
                result = try_in_savepoint(self._connection, ready, self._write_rows) if ready else _Landed()
                if isinstance(result, Exception):
                    return False
                self._keep(result)
                continue
            for piece, result in isolate_bad_rows(self._connection, ready, self._write_rows):
                if isinstance(result, Exception):
                    self._plan.faults[piece[0]] = [self._refusal(piece[0], result)]
                else:
                    self._keep(result)
        self._plan.reject(dict(self._plan.faults))
        for cache in self._landed.names:
            cache.note_all_known(self._connection)
        return True

    def _by_level(self, positions: list[int]) -> list[list[int]]:
        if self._batch.levels is None:
            return [positions]
        return [list(group) for _, group in groupby(positions, self._batch.levels.__getitem__)]

    def _values(self, name: str, positions: Sequence[int]) -> dict[int, Any]:
        """What a field is set to in those of the rows that write it."""
        updates = self._plan.updates
        new = self._plan.new_values(self._batch)[name] if self._creates else ()
        if not updates:
            return dict(zip(positions, take(new, positions), strict=True))
        return {
            n: new[n] if n in self._creates else updates[n].values[name]
            for n in positions
            if n in self._creates or name in updates[n].values
        }

    def _with_usable_names(self, positions: list[int]) -> list[int]:
        """Rejects the rows whose parent in the same file did not land, or whose name has become ambiguous."""
        faults = Faults()
        for each in self._lookups.fields:
            values = self._values(each.name, positions)
            matches = self._lookups.match(each, values.values())
            if pending := [match.name for match in matches.values() if match.state == "pending"]:
                self._lookups.cache[each.name].reload(self._connection, pending)
                matches = self._lookups.match(each, values.values())
                for position, value in values.items():
                    for match in take(matches, names_in(each, [value])):
                        if match.state == "pending" and not is_own_id(each, match, self._batch.rows[position]):
                            faults.setdefault(position, []).append(not_written(each, match))
            add_lookup_faults(each, values, matches, faults)
        self._plan.faults.update(faults)
        return [position for position in positions if position not in faults] if faults else positions

    def _keep(self, landed: _Landed) -> None:
        self._landed.created.update(landed.created)
        for name, identities in landed.parents.items():
            self._landed.parents.setdefault(name, []).extend(identities)
        for cache, matches in landed.names.items():
            cache.add(matches.values())
            self._landed.names[cache] = {}

    def _write_rows(self, positions: Sequence[int]) -> _Landed:
        landed = _Landed()
        if not self._all_found:
            self._create_parents(positions, landed)
        ids = {each.name: self._ids(each, positions, landed) for each in self._lookups.fields}
        updates = {n: self._plan.updates[n] for n in positions if n not in self._creates}
        creates = [n for n in positions if n in self._creates] if updates else positions
        if updates:
            self._updater.update(
                self._connection, [(each.identity, self._changed_columns(n, ids)) for n, each in updates.items()]
            )
        if creates:
            identities = self._inserter.insert(self._connection, self._new_columns(creates, ids), len(creates))
            landed.created = dict(zip(creates, identities, strict=True))
        for each, association in self._mapping.lists:
            self._write_list(each.name, association, ids[each.name], landed)
        return landed

    def _write_list(self, name: str, association: Association, item_ids: dict[int, list[Any]], landed: _Landed) -> None:
        updates, stored = self._plan.updates, self._planner.stored
        identities = [landed.created[n] if n in self._creates else updates[n].identity for n in item_ids]
        owners = stored.values_of(self._connection, association.owner_referred, identities)
        added, removed = [], []
        for (n, items), owner in zip(item_ids.items(), owners, strict=True):
            before = frozenset() if n in self._creates else self._plan.stored[name][updates[n].place]
            added += [(owner, item) for item in dict.fromkeys(items) if item not in before]
            removed += [(owner, item) for item in before.difference(items)]
        stored.relink(self._connection, association, added, removed)

    def _create_parents(self, positions: Sequence[int], landed: _Landed) -> None:
        first: dict[tuple[LookupCache, str], tuple[Field, Any]] = {}
        for _, each, name in self._lookups.missing(lambda name: self._values(name, positions)):
            first.setdefault((self._lookups.cache[each.name], fold(name)), (each, name))
        for each, link in self._mapping.links:
            if names := [name for owner, name in first.values() if owner is each]:
                table, cache = link.target.table, self._lookups.cache[each.name]
                values = {
                    column: [value] * len(names) for column, value in scope_columns(table, self._run.scope).items()
                }
                inserter = Inserter(table, self._raw.parents[each.name].identity, self._run.live[table], link.defaults)
                landed.parents[each.name] = inserter.insert(self._connection, values | {link.target: names}, len(names))
                landed.names.setdefault(cache, {}).update(cache.ids_of_new(self._connection, names))

    def _ids(self, each: Field, positions: Sequence[int], landed: _Landed) -> dict[int, Any]:
        values, new = self._values(each.name, positions), landed.names.get(self._lookups.cache[each.name], {})
        ids = {}
        for name, match in self._lookups.match(each, values.values()).items():
            if match.state == "pending":  # Only a row's own id still is.
                ids[name] = name
            else:
                ids[name] = match.id if match.state == "found" else new[fold(name)].id
        if each.association:
            return {n: [ids[name] for name in names] for n, names in values.items()}
        return dict(zip(values, map(ids.get, values.values()), strict=True))

    def _changed_columns(self, position: int, ids: dict[str, dict[int, Any]]) -> dict[Column, Any]:
        changed = {
            column: ids[name][position] if name in ids else value
            for name, value in self._plan.updates[position].values.items()
            if (column := self._mapping.fields[name].column) is not None
        }
        return changed | {
            self._mapping.columns[name]: value for name, value in self._plan.prepared.get(position, {}).items()
        }

    def _new_columns(self, positions: Sequence[int], ids: dict[str, dict[int, Any]]) -> dict[Column, Any]:
        new = self._plan.new_values(self._batch)
        columns: dict[Column, Any] = {
            column: [self._run.scope[column.name]] * len(positions) for column in self._mapping.scope.values()
        }
        for each in self._mapping.stored_fields:
            if each.column is not None:
                values = take(ids[each.name], positions) if each.link else new.part(each.name, positions)
                # Only an empty cell of a field that takes null means null; any other gap is the column's to fill.
                if has_insert_default(each.column, self._mapping.defaults) and not (
                    each.takes_null and each.name in self._batch.cells
                ):
                    values = [OMITTED if value is None else value for value in values]
                columns[each.column] = values
        if not self._plan.prepared:
            return columns
        columns = {column: list(values) for column, values in columns.items()}
        for place, position in enumerate(positions):
            for name, value in self._plan.prepared.get(position, {}).items():
                if (column := self._mapping.columns[name]) not in columns:
                    columns[column] = [OMITTED] * len(positions)
                columns[column][place] = value
        return columns

    def _refusal(self, position: int, error: Exception) -> Fault:
        refusal = explain(error, self._mapping.table, self._live)
        blamed = [
            each
            for each in self._mapping.stored_fields
            if each.column is not None and each.column.name in refusal.columns
        ]
        message = redacted_sentence(refusal.message, self._run.judge.secrets(self._batch.cells, position))
        if not blamed:
            return Fault(None, "constraint", message)
        cell = self._batch.cells[blamed[0].name][position] if blamed[0].name in self._batch.cells else None
        return cell_fault(blamed[0], cell, "constraint", "")._replace(message=message)

    def _read_old(self) -> None:
        changing = {n: [column.name for column in self._changed_columns(n, {})] for n in self._plan.updates}
        self._journal_maker.read_before(self._plan, changing)

    def _journal(self) -> Journal:
        return self._journal_maker.journal(self._plan, self._landed.created, self._landed.parents)
