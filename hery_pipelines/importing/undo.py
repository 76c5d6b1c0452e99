"""Takes an import back, batch by batch from its last, and leaves every row that has been edited since."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import sqlalchemy as sa

from hery_pipelines.database import checkpoints, ledger, refusals
from hery_pipelines.database.connection import first_line, persistently, prefer_indexes
from hery_pipelines.database.gate import Slot, lock_tables
from hery_pipelines.database.journal import Deleted, Journal, RawTables, Written
from hery_pipelines.database.ledger_tables import ensure_ledger
from hery_pipelines.database.live import LiveTable
from hery_pipelines.database.raw import RawTable
from hery_pipelines.database.references import Referrers
from hery_pipelines.database.requirements import usable_tables
from hery_pipelines.database.selecting import Key
from hery_pipelines.errors import DatabaseUnavailableError, DeclarationError, OptionsError
from hery_pipelines.importing.attempt import LOCK_PATIENCE
from hery_pipelines.importing.batch import take
from hery_pipelines.importing.calls import outcome_of
from hery_pipelines.importing.folder import ImportFolder
from hery_pipelines.importing.keys import key_is_guarded
from hery_pipelines.importing.report import running_outcome
from hery_pipelines.outcome import UNFINISHED, RowError, UndoOutcome, first_in_row_order
from hery_pipelines.resource import Importable, Resource, binding_of


def undo_import(resource: Resource | Importable, import_id: str, engine: sa.Engine) -> UndoOutcome:
    """Restores what an import changed or deleted, and removes what it created. Safe to call again."""
    if not isinstance(resource, Resource):
        raise OptionsError(f"{resource.name} writes its own rows, so its imports cannot be undone.")
    ensure_ledger(engine)
    entry = ledger.entry(engine, import_id, resource.name)
    if entry.pruned:
        raise OptionsError(f'The import "{import_id}" was pruned, so it can no longer be undone.')
    if entry.status == "refused" or entry.request.options.dry_run:
        return UndoOutcome(id=import_id)
    folder = ImportFolder(import_id)
    still_open = outcome_of(engine, entry).status in UNFINISHED
    folder.create()
    with folder.locked(LOCK_PATIENCE) as free:
        if still_open or not free:
            raise OptionsError(f'The import "{import_id}" is still queued or running. Wait for it, or cancel it.')
        try:
            return _undo(resource, import_id, engine)
        except (DatabaseUnavailableError, sa.exc.DBAPIError) as error:
            raise DatabaseUnavailableError(
                f"The undo of import {import_id} broke off. {first_line(error)}. Undo it again to take back the rest."
            ) from error


def _undo(resource: Resource, import_id: str, engine: sa.Engine) -> UndoOutcome:
    slot = Slot(engine)
    slot.take(lambda: None)
    try:
        persistently(engine, partial(lock_tables, declaration=resource), writing=True)
        numbers = checkpoints.batch_numbers(engine, import_id)
        undoer = persistently(engine, partial(_Undoer, resource, usable_tables(engine, resource), import_id, numbers))
        for number in reversed(numbers):
            slot.keep(lambda: None)
            refusals.commit_sifted(engine, partial(undoer.undo_batch, number))
    finally:
        slot.release()
    entry = ledger.entry(engine, import_id)
    undone = (entry.outcome or running_outcome(engine, entry)).model_copy(update={"status": "undone"})
    ledger.update(engine, import_id, status="undone", outcome=undone)
    return checkpoints.undo_outcome(engine, import_id)


class _Undoer:
    def __init__(
        self,
        resource: Resource,
        live: Mapping[sa.Table, LiveTable],
        import_id: str,
        numbers: Sequence[int],
        connection: sa.Connection,
    ) -> None:
        self._resource, self._id, self._numbers = resource, import_id, numbers
        self._binding = binding = binding_of(resource)
        self._key_is_guarded = not binding.key or key_is_guarded(binding, live[binding.table])
        self.raw = RawTables(connection, binding, live)
        self.referrers = {self.raw.own: Referrers(connection, self.raw.own, [each for _, each in binding.lists])}
        self.referrers |= {raw: Referrers(connection, raw) for raw in self.raw.parents.values()}

    def undo_batch(self, number: int, connection: sa.Connection) -> None:
        lock_tables(connection, self._resource)
        if checkpoints.batch_part(connection, self._id, number, "undo") is None:
            prefer_indexes(connection)
            refusals.check_constraints_at_once(connection)
            outcome = _BatchUndo(self, connection, UndoOutcome(id=self._id)).undo(self._journal(connection, number))
            checkpoints.change_batch(connection, self._id, number, undo=ledger.encode(outcome))

    def _journal(self, connection: sa.Connection, number: int) -> Journal:
        return Journal.from_json(checkpoints.batch_part(connection, self._id, number, "journal"))

    def displaced(self, connection: sa.Connection, deleted: Deleted) -> set[int]:
        """The places of the deleted rows whose key another has taken since, where no index would object."""
        if self._key_is_guarded or not deleted.ids:
            return set()
        own, names = self.raw.own, [column.name for column in self._binding.scoped_key]
        keys = {
            place: tuple(row.get(name) for name in names)
            for place, row in enumerate(deleted.old)
            if any(row.get(column.name) is not None for column in self._binding.key_columns)
        }
        holders = {
            tuple(row[column.name] for column in own.identity): tuple(row[name] for name in names)
            for row in own.read_where(connection, names, set(keys.values()))
        }
        if holders:  # Twins that this import deleted, and that are back already, have taken nothing.
            for number in self._numbers:
                for each in self._journal(connection, number).deleted.ids:
                    holders.pop(each, None)
        taken = set(holders.values())
        return {place for place, key in keys.items() if key in taken}


class _BatchUndo:
    def __init__(self, undoer: _Undoer, connection: sa.Connection, outcome: UndoOutcome) -> None:
        self._raw, self._referrers, self._connection, self._outcome = undoer.raw, undoer.referrers, connection, outcome
        self._displaced = undoer.displaced

    def undo(self, journal: Journal) -> UndoOutcome:
        own, created, updated = self._raw.own, journal.created, journal.updated
        self._bring_back(journal.deleted)
        restoring, removing = self._unedited(own, updated, must_exist=True), self._unedited(own, created)
        held: dict[Key, str] = {}
        # A changed row may refer to a created one, and a created row may hold a unique value that a changed one had.
        while restoring or removing:
            before = len(restoring) + len(removing)
            left = self._each_that_can(restoring, partial(self._restore, updated))
            self._outcome.restored += len(restoring) - len(left)
            restoring, count = left, len(removing)
            removing, held = self._remove(own, created, removing, partial(self._raw.remove, self._connection))
            self._outcome.removed += count - len(removing)
            if len(restoring) + len(removing) == before:
                break
        for place in restoring:
            self._conflict(own, updated, place, "constraint", "the database no longer takes its old values")
        self._report_held(own, created, removing, held)
        for name, parents in journal.parents.items():
            if name not in self._raw.parents:
                raise DeclarationError(
                    f'The import created records for the lookup "{name}", which is no longer declared.'
                )
            raw = self._raw.parents[name]
            staying, held = self._remove(
                raw, parents, self._unedited(raw, parents), partial(raw.delete, self._connection)
            )
            self._report_held(raw, parents, staying, held)
        self._outcome.conflicts = first_in_row_order(self._outcome.conflicts)
        return self._outcome

    def _unedited(self, raw: RawTable, written: Written, must_exist: bool = False) -> list[int]:
        """The places of the rows that are as the import left them, last first. The others become conflicts."""
        if not written.ids:
            return []
        if gone := set(written.watched) - set(raw.clause.c.keys()):
            raise DeclarationError(
                f'{raw.table.name} has lost the column "{gone.pop()}" since, so edits cannot be told.'
            )
        digests = raw.digests(self._connection, written.ids, written.watched, lock=True)
        lists = self._raw.read_lists(self._connection, written.ids) if raw is self._raw.own else []
        unedited = []
        for place, each in enumerate(written.ids):
            lists_alike = not written.new_lists or all(
                _same_rows(rows, lists[place].get(name, rows) if lists else rows)
                for name, rows in written.new_lists[place].items()
            )
            if digests.get(each) == written.digests[place] and lists_alike:
                unedited.append(place)
            elif each in digests:
                self._conflict(raw, written, place, "edited", "it was edited after the import")
            elif must_exist:
                self._conflict(raw, written, place, "edited", "it was deleted after the import")
        return unedited[::-1]

    def _each_that_can(self, places: Sequence[int], work: Callable[[Sequence[int]], None]) -> list[int]:
        """Returns those that the database refused."""
        pieces = refusals.sift(self._connection, places, work)
        return [piece[0] for piece, result in pieces if isinstance(result, Exception)]

    def _restore(self, updated: Written, places: Sequence[int]) -> None:
        self._raw.own.update(self._connection, [(updated.ids[place], updated.old[place]) for place in places])
        if updated.old_lists:
            self._raw.replace_lists(self._connection, take(updated.new_lists, places), take(updated.old_lists, places))

    def _remove(
        self, raw: RawTable, written: Written, places: list[int], delete: Callable[[list[Key]], None]
    ) -> tuple[list[int], dict[Key, str]]:
        """Returns the places of the rows that stay, and what refers to them."""
        held = self._referrers[raw].holding(self._connection, take(written.ids, places)) if places else {}
        free = [place for place in places if written.ids[place] not in held]
        refused = set(self._each_that_can(free, lambda piece: delete(take(written.ids, piece))))
        return [place for place in places if written.ids[place] in held or place in refused], held

    def _report_held(self, raw: RawTable, written: Written, places: list[int], held: dict[Key, str]) -> None:
        for place in places:
            if table := held.get(written.ids[place]):
                self._conflict(raw, written, place, "referenced", f"rows in {table} refer to it")
            else:
                self._conflict(raw, written, place, "constraint", "the database refuses to delete it")

    def _bring_back(self, deleted: Deleted) -> None:
        def insert(places: Sequence[int]) -> None:
            self._raw.own.insert(self._connection, take(deleted.old, places))
            self._raw.replace_lists(self._connection, [], take(deleted.old_lists, places) if deleted.old_lists else [])

        displaced = self._displaced(self._connection, deleted)
        parents_first = [place for place in reversed(range(len(deleted.ids))) if place not in displaced]
        refused = [*displaced, *self._each_that_can(parents_first, insert)]
        self._outcome.restored += len(deleted.ids) - len(refused)
        for place in refused:
            reason = "it cannot be brought back: another row has taken its key, or a record that it needs is gone"
            self._conflict(self._raw.own, Written(ids=deleted.ids), place, "constraint", reason)

    def _conflict(self, raw: RawTable, written: Written, place: int, code: str, reason: str) -> None:
        shown = ", ".join(map(str, written.ids[place]))
        names = ", ".join(column.name for column in raw.identity)
        message = f"The row of {raw.table.name} with {names} {shown} was left as it is, because {reason}."
        row, sheet_row = (written.rows[place], written.sheet_rows[place]) if written.rows else (None, None)
        self._outcome.conflict_count += 1
        self._outcome.conflicts.append(RowError(row, None, code, message, shown, sheet_row))


def _same_rows(then: list[dict[str, object]], now: list[dict[str, object]]) -> bool:
    """As far as the columns that the table had then."""
    return len(then) == len(now) and all(one.items() <= other.items() for one, other in zip(then, now, strict=True))
