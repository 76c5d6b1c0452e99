"""Checks a plan again, since the application and other imports may have written after `resolve`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import sqlalchemy as sa

from hery_pipelines.database.locked_rows import locked_among
from hery_pipelines.importing.batch import Batch, Fault, take
from hery_pipelines.importing.later_imports import EVERY_COLUMN, LaterImports
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.write.rows import changed_columns
from hery_pipelines.sql_types import Key

LOCKED_FAULT = Fault(None, "locked", "The application has kept this record locked for a minute. Import the row again.")
_OVERTAKEN = "was in a later import too, or was deleted by one, and that stands. To overrule it, import this row again."
_LEFT_OUT = "was left out by a later sync, and that stands. To overrule it, import this row again."
_ID_TAKEN = "was given to another record during this import. Check this row, and import it again."


class Rechecker:
    """Brings a batch's plan up to date, inside the transaction that is to write it."""

    def __init__(self, planner: Planner, later: LaterImports | None, connection: sa.Connection, batch: Batch) -> None:
        self._planner, self._later, self._connection, self._batch = planner, later, connection, batch
        self._mapping = planner.tables.mapping
        self._checked: set[Key] = set()
        """The rows that need no further check: they are locked, or cannot be locked at all."""
        self._missed: set[Key] = set()

    def reject_locked(self, plan: Plan) -> None:
        """Rejects the updates of rows that the application still holds, once the batch has waited long enough."""

        def lock(positions: Sequence[int]) -> None:
            self._planner.stored.by_identity(self._connection, [plan.updates[n].identity for n in positions], lock=True)

        plan.reject({n: [LOCKED_FAULT] for n in locked_among(self._connection, list(plan.updates), lock)})

    def updates_are_stale(self, plan: Plan) -> bool:
        """Locks the rows to be updated, and returns whether any has changed since it was planned."""
        if not (updates := [each for each in plan.updates.values() if each.identity not in self._checked]):
            return False
        identities, before = [each.identity for each in updates], [each.index for each in updates]
        stored = self._planner.stored.by_identity(self._connection, identities, lock=True)
        indexes = {identity: index for index, identity in enumerate(stored.identities)}
        missed = set(identities).difference(indexes)
        # A row that is missed twice was read in between, so it is not gone: a policy bars its lock and its update.
        self._checked.update(indexes, missed & self._missed)
        self._missed |= missed
        if missed:
            return True
        now = take(indexes, identities)
        return any(take(stored.values[name], now) != take(seen, before) for name, seen in plan.stored.items())

    def new_keys_are_taken(self, plan: Plan) -> bool:
        if not (plan.creates and self._mapping.key):
            return False
        return bool(self._planner.match(self._connection, self._batch.take(plan.creates)).stored.keys)

    def replan(self, old: Plan) -> Plan:
        """Plans the rows that are not rejected again, against what is stored now."""
        remaining = [position for position in old.positions if position not in old.faults]
        new, matches = self._planner.plan(self._connection, self._batch, remaining)
        if old.children and new.children:
            new.children.rows.faults |= old.children.rows.faults
        new = replace(new, positions=old.positions, faults=old.faults | new.faults, key_digests=old.key_digests)
        self.reject_locked(new)
        if self._mapping.table.autoincrement_column in set(self._mapping.key_columns):
            self._reject(new, "already_exists", dict.fromkeys(matches.indexes.keys() & old.creates, _ID_TAKEN))
        return new

    def reject_overtaken(self, plan: Plan) -> None:
        """Rejects the rows of a resumed import that would overwrite a later import, or bring back what it deleted."""
        if (later := self._later) is not None:
            later.refresh(self._connection)
        if not later:
            return
        raw_ids = self._planner.raw.own.to_raw(self._connection, [each.identity for each in plan.updates.values()])
        positions = [*plan.updates, *plan.creates]
        theirs = later.columns_of(
            [*raw_ids, *[None] * len(plan.creates)], take(self._planner.keys(self._batch), positions)
        )
        overtaken = [n for n, columns in zip(positions, theirs, strict=True) if self._writes_any(plan, n, columns)]
        left_out = plan.creates if later.has_sync else []
        self._reject(plan, "conflict", dict.fromkeys(left_out, _LEFT_OUT) | dict.fromkeys(overtaken, _OVERTAKEN))

    def _writes_any(self, plan: Plan, position: int, columns: frozenset[str]) -> bool:
        if position not in plan.updates or EVERY_COLUMN in columns:
            return bool(columns)
        lists = [each.place for each, _ in self._mapping.lists if each.name in plan.updates[position].values]
        if self._mapping.children and plan.children and position in plan.children.changed:
            lists.append(self._mapping.children.mapping.table.name)
        changed = [column.name for column in changed_columns(self._mapping, plan, position, {})]
        return not columns.isdisjoint([*lists, *changed])

    def _reject(self, plan: Plan, code: str, reasons: Mapping[int, str]) -> None:
        plan.reject({n: [self._planner.key_fault(self._batch, n, code, reason)] for n, reason in reasons.items()})
