"""What all batches of one undo share: its tables, and what has become of the ids in its journal."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.preflight import own_table
from hery_pipelines.database.raw.delete import Deleter
from hery_pipelines.database.raw.foreign_keys import referred_columns
from hery_pipelines.database.raw.rows import RawTable
from hery_pipelines.database.raw.tables import RawTables
from hery_pipelines.database.scope import scope_values
from hery_pipelines.importing.keys import key_is_guarded
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.entries import LedgerEntry, later_entries
from hery_pipelines.ledger.journal import Journal
from hery_pipelines.resource import Resource, mapping_of
from hery_pipelines.runs.submit import target_of
from hery_pipelines.storage.disk_dict import DiskDict, Scratch
from hery_pipelines.undo.id_history import Deletion, IdHistory


class UndoContext:
    def __init__(
        self,
        resource: Resource,
        live: Mapping[sa.Table, ReflectedTable],
        entry: LedgerEntry,
        scratch: Scratch,
        connection: sa.Connection,
    ) -> None:
        self.resource, self.entry, self.mapping = resource, entry, mapping_of(resource)
        self.scope: dict[str, Any] = scope_values(resource, entry.request.options.scope, connection)
        self.key_is_guarded = not self.mapping.key or key_is_guarded(self.mapping, own_table(self.mapping, live))
        self.raw = raw = RawTables(connection, self.mapping, live)
        self.deleters = {each.owner: Deleter(connection, each) for each in (raw.owned, *raw.owned_by_parents)}
        self.returned: DiskDict[str, None] = scratch.dictionary()
        """The raw ids of the rows that this import deleted and that are back."""
        self.deleted_later: DiskDict[str, str] = scratch.dictionary()
        """By raw id, the keys of the rows that later syncs deleted and that are not back."""
        self._target = target_of(resource)
        self._id_columns = {each: _id_columns(connection, each) for each in (raw.own, *raw.parents.values())}
        for each in raw.owned.tables.values():
            owners = {own.name: (other.table.fullname, other.name) for own, other in each.owner_key.items()}
            self._id_columns[each.raw] = _id_columns(connection, each.raw) | owners
        wanted = {column for columns in self._id_columns.values() for column in columns.values()}
        self._histories = {column: IdHistory(scratch) for column in wanted}
        for sync in (entry, *later_entries(connection, entry)):
            if sync.request.options.mode == "sync":
                for number in checkpoints.read_batch_numbers(connection, sync.id):
                    self.load_deletions(connection, number, sync)

    @property
    def own_history(self) -> IdHistory | None:
        """The history of the resource's own ids, or None if the database does not generate them."""
        return self._histories.get((self._target.table, self._target.generated_id or ""))

    def histories(self, table: RawTable) -> dict[str, IdHistory]:
        """Returns the id history of each of the table's columns that holds ids of which a sync has deleted some."""
        return {name: self._histories[ids] for name, ids in self._id_columns[table].items() if self._histories[ids]}

    def load_deletions(self, connection: sa.Connection, number: int, entry: LedgerEntry | None = None) -> None:
        """Records which rows a batch deleted, and which of them are back. `entry` defaults to this import."""
        entry = entry or self.entry
        target = entry.request.target or (self._target if entry.resource == self.entry.resource else None)
        history = self._histories.get((target.table, target.generated_id or "")) if target else None
        counts = checkpoints.batch_document(connection, entry.id, number, "counts")
        is_own_table = target is not None and target.table == self._target.table
        if not counts["rows"].get("deleted") or not (history is not None or is_own_table):
            return
        journal = checkpoints.read_journal(connection, entry.id, number)
        undo = checkpoints.undo_record(connection, entry.id, number)
        deleted_at = self.time_of(journal, entry)
        still_deleted = set(undo.left.deleted) if undo else range(len(journal.deleted.ids))
        deletions, reinserted = [], []
        for index, row_id in enumerate(journal.deleted.ids):
            if undo is None or index in still_deleted:
                deletions.append(Deletion(row_id[0], deleted_at))
            else:
                returned_at, new_id = undo.returned.get(index, (deleted_at, None))
                reinserted.append(row_id if new_id is None else (new_id,))
                deletions.append(Deletion(row_id[0], deleted_at, reinserted[-1][0], returned_at))
        if history is not None:
            history.add(deletions)
        if entry.id == self.entry.id:
            self.returned.update((repr(each), None) for each in reinserted)
        elif is_own_table:
            keys = checkpoints.deleted_keys(connection, entry.id, number)
            self.deleted_later.update((repr(journal.deleted.ids[index]), keys[index]) for index in still_deleted)

    @staticmethod
    def time_of(journal: Journal, entry: LedgerEntry) -> float:
        return journal.written_at or entry.created_timestamp


def _id_columns(connection: sa.Connection, raw: RawTable) -> dict[str, tuple[str, str]]:
    """Returns, for each column that may hold a generated id, the table and the column that generate it."""
    own = raw.table.autoincrement_column
    return ({} if own is None else {own.name: (raw.table.fullname, own.name)}) | referred_columns(connection, raw)
