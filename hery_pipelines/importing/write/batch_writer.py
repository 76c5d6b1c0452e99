"""Writes one batch: checks its plan again, and then writes its parents, rows, lists and undo journal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby

import sqlalchemy as sa

from hery_pipelines.database.constraint_errors import explain, isolate_bad_rows, try_in_savepoint
from hery_pipelines.database.errors import LockedRowError
from hery_pipelines.database.insert import RefusedRow
from hery_pipelines.importing.batch import Batch, Fault, Faults
from hery_pipelines.importing.keys import key_is_guarded, keys_of
from hery_pipelines.importing.later_imports import LaterImports
from hery_pipelines.importing.resolve.batch_record import batch_record
from hery_pipelines.importing.resolve.misplaced_secrets import hide_misplaced_secrets
from hery_pipelines.importing.resolve.orm.errors import ModelRefusal, model_fault
from hery_pipelines.importing.resolve.orm.instances import LookupIds
from hery_pipelines.importing.resolve.orm.key_changes import KeysChanged
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.row_errors import redacted_sentence, required_fault, secret_texts, shown_value
from hery_pipelines.importing.write.parents import NewParents, ParentWriter
from hery_pipelines.importing.write.recheck import LOCKED_FAULT, Rechecker
from hery_pipelines.importing.write.rows import RowWriter
from hery_pipelines.importing.write.undo_capture import UndoCapture
from hery_pipelines.ledger.checkpoints import BatchRecord
from hery_pipelines.ledger.journal import Journal
from hery_pipelines.mapping.columns import needs_value
from hery_pipelines.sql_types import Key

_Written = tuple[dict[int, Key], list[NewParents]]
"""What one savepoint wrote: the new rows' identities by position, and their parents and those of their children."""


class CannotPrepareError(Exception):
    """The batch cannot be written on another thread."""


class BatchWriter:
    """Writes one batch of a resource, inside a transaction that the caller commits."""

    def __init__(
        self,
        planner: Planner,
        rows: RowWriter,
        later: LaterImports | None,
        batch: Batch,
        plan: Plan,
        connection: sa.Connection,
    ) -> None:
        self._planner, self._rows, self._batch, self._connection = planner, rows, batch, connection
        self._plan = replace(plan, faults=dict(plan.faults))  # A retried transaction starts from the original.
        self._tables, self._mapping = planner.tables, planner.tables.mapping
        self._recheck = Rechecker(planner, later, connection, batch)
        self._parents = [ParentWriter(each, connection, rows) for each, rows, _ in planner.levels(batch, plan)]
        self._undo = UndoCapture(planner.tables, planner.raw, connection, batch)
        self._created: dict[int, Key] = {}
        self._refused: dict[int, RefusedRow] = {}

    def write(self) -> tuple[BatchRecord, Journal]:
        """Writes every row that the database takes, and rejects the others."""
        if self._plan.creates or self._plan.updates:
            self._recheck.reject_locked(self._plan)
            self._reload_missing()
            is_guarded = key_is_guarded(self._mapping, self._tables.live)
            is_stale = self._recheck.updates_are_stale(self._plan)
            if is_stale or (not is_guarded and self._recheck.new_keys_are_taken(self._plan)):
                self._replan()
            self._recheck.reject_overtaken(self._plan)
        self._undo.read_before(self._plan)
        if not self._write_all_or_none():
            # Where a unique index guards the key, new keys are checked again only once the database has objected.
            if self._recheck.new_keys_are_taken(self._plan):
                self._replan()
                self._recheck.reject_overtaken(self._plan)
                self._undo.read_before(self._plan)
            self._write_good_rows()
        for each in self._parents:
            each.finish()
        hide_misplaced_secrets(self._planner, self._connection, self._batch, self._plan)
        return self._result()

    def prepare(self) -> Callable[[], tuple[BatchRecord, Journal]]:
        """Runs the application's code and reserves ids. The result writes the batch or raises, on any thread."""
        plan = self._plan
        ids = [parents.ids(own, NewParents()) for parents, own in self._with_plans(plan)]
        send_rows = self._rows.prepare(self._connection, self._batch, plan, ids[0], ids[-1])
        if send_rows is None:
            raise CannotPrepareError

        def send() -> tuple[BatchRecord, Journal]:
            if self._recheck.updates_are_stale(plan):
                raise CannotPrepareError
            self._undo.read_before(plan)
            results = dict(zip(plan.creates, send_rows(), strict=True))
            self._refused = {n: each for n, each in results.items() if isinstance(each, RefusedRow)}
            self._created = {n: each for n, each in results.items() if not isinstance(each, RefusedRow)}
            if self._refused:
                self._reject_refused()
            return self._result()

        return send

    def _reject_refused(self) -> None:
        mapping = self._mapping
        # Hiding a secret, and finding a key's ids, can be done only on the import's own thread.
        if mapping.key_has_lookup or any(mapping.fields[name].confidential for name in self._batch.cells):
            raise CannotPrepareError
        keys = keys_of(mapping, self._batch.take(list(self._refused)))
        if self._planner.stored.by_key(self._connection, filter(None, keys)).keys:  # Another writer has made the row.
            raise CannotPrepareError
        self._plan.reject({n: [self._constraint_fault(n, each.error)] for n, each in self._refused.items()})

    def confirm_refusals(self) -> None:
        """Raises if the database takes a row that it refused before the earlier batches had committed."""
        if not all(each.is_still_refused(self._connection) for each in self._refused.values()):
            raise CannotPrepareError

    def _with_plans(self, plan: Plan) -> Iterator[tuple[ParentWriter, Plan]]:
        return zip(self._parents, (own for _, _, own in self._planner.levels(self._batch, plan)), strict=True)

    def _reload_missing(self) -> None:
        for parents, own in self._with_plans(self._plan):
            parents.reload_missing(own)

    def _unusable_names(self, plan: Plan) -> Faults:
        faults, *of_children = (parents.unusable_names(own) for parents, own in self._with_plans(plan))
        for n, found in of_children[0].items() if of_children else ():
            assert self._batch.members is not None
            faults.setdefault(self._batch.members.record_of(n), []).extend(each._replace(field=None) for each in found)
        return faults

    def _replan(self) -> None:
        """Plans again, and repeats that until no other writer has changed the rows before they are locked."""
        self._plan = self._recheck.replan(self._plan)
        while self._recheck.updates_are_stale(self._plan):
            self._plan = self._recheck.replan(self._plan)
        self._reload_missing()

    def _write_all_or_none(self) -> bool:
        # The levels are not one savepoint, so they could not be rolled back together.
        if self._batch.levels is not None:
            return not self._plan.written
        self._plan.reject(self._unusable_names(self._plan))
        while positions := self._plan.written:
            result = try_in_savepoint(self._connection, positions, self._write_rows)
            if not isinstance(result, Exception):
                self._keep(result)
                break
            if not (isinstance(result, ModelRefusal) and result.faults):
                return False
            self._plan.reject(result.faults)
        return True

    def _write_good_rows(self) -> None:
        levels, faults = self._batch.levels, Faults()
        for _, level in groupby(self._plan.written, levels.__getitem__ if levels else lambda _: 0):
            faults |= self._unusable_names(self._plan.part(positions := list(level)))
            usable = [position for position in positions if position not in faults]
            for piece, result in isolate_bad_rows(self._connection, usable, self._write_rows):
                if isinstance(result, Exception):
                    faults[piece[0]] = self._faults(piece[0], result)
                else:
                    self._keep(result)
        self._plan.reject(faults)

    def _write_rows(self, positions: Sequence[int]) -> _Written:
        plan = self._plan.part(positions)
        with self._planner.model.sessions.tentative():
            new_parents: list[NewParents] = []
            ids: list[LookupIds] = []
            for parents, own in self._with_plans(plan):
                new_parents.append(parents.create(own, *new_parents))
                ids.append(parents.ids(own, new_parents[-1]))
            identities = self._rows.write(self._connection, self._batch, plan, ids[0], ids[-1])
            self._write_lists(plan, ids[0], created := dict(zip(plan.creates, identities, strict=True)))
        return created, new_parents

    def _write_lists(self, plan: Plan, ids: LookupIds, created: dict[int, Key]) -> None:
        """Adds and removes the many-to-many links that differ. `created` has the identities of the new rows."""
        for field, association in self._mapping.lists:
            if field.name in self._rows.own_lists:
                continue
            item_ids, added, removed = ids[field.name], [], []
            identities = [created[n] if n in created else plan.updates[n].identity for n in item_ids]
            owners = self._planner.stored.values_of(self._connection, association.owner_referred, identities)
            for (n, items), owner in zip(item_ids.items(), owners, strict=True):
                before = frozenset() if n in created else plan.stored[field.name][plan.updates[n].index]
                added += [(owner, item) for item in dict.fromkeys(items) if item not in before]
                removed += [(owner, item) for item in before.difference(items)]
            self._planner.stored.relink(self._connection, association, added, removed)

    def _keep(self, written: _Written) -> None:
        self._created.update(written[0])
        for parents, new in zip(self._parents, written[1], strict=True):
            parents.keep(new)

    def _faults(self, position: int, error: Exception) -> list[Fault]:
        if isinstance(error, LockedRowError):
            return [LOCKED_FAULT]
        if not isinstance(error, ModelRefusal):
            return [self._constraint_fault(position, error)]
        if error.cause is None:
            return error.faults[position]
        return [model_fault(self._mapping, self._batch, position, error.cause, error.field)]

    def _constraint_fault(self, position: int, error: Exception) -> Fault:
        violation, cells = explain(error, self._mapping.table, self._tables.live), self._batch.cells
        message = redacted_sentence(violation.message, secret_texts(self._mapping.fields, cells, position))
        for each in self._mapping.stored_fields:
            if each.column is not None and each.column.name in violation.columns:
                cell = cells[each.name][position] if each.name in cells else None
                if violation.is_null and self._mapping.code_fills_columns and needs_value(each.column):
                    return required_fault(each, each.name in cells)
                return Fault(each.name, "constraint", message, shown_value(each, cell))
        return Fault(None, "constraint", message)

    def _result(self) -> tuple[BatchRecord, Journal]:
        fields, parents = self._mapping.file_fields, dict(self._parents[0].created)
        if (children := self._mapping.children) and len(self._parents) > 1:
            parents |= {children.prefix + name: ids for name, ids in self._parents[1].created.items()}
        record = batch_record(self._plan, self._batch, fields)
        record.counts.related.update({fields[name].heading: len(identities) for name, identities in parents.items()})
        return record, self._undo.journal(self._plan, self._created, parents)


def write_batch(
    planner: Planner, rows: RowWriter, later: LaterImports | None, batch: Batch, plan: Plan, connection: sa.Connection
) -> tuple[BatchRecord, Journal]:
    """Writes a batch, and starts over if the model turns out to give some of its rows other keys."""
    while True:
        try:
            with (
                connection.begin_nested() if planner.tables.uses_orm else nullcontext(),
                planner.model.sessions.tentative(),
            ):
                return BatchWriter(planner, rows, later, batch, plan, connection).write()
        except KeysChanged as change:
            planner.key_changes.add_late(batch, change, planner.keys)
            for cache in planner.lookups.caches:
                cache.begin()
            plan = Rechecker(planner, later, connection, batch).replan(plan)
