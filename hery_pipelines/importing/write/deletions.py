"""Deletes the rows that a synced file lacks, one batch at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from hery_pipelines.database.constraint_errors import isolate_bad_rows
from hery_pipelines.database.locked_rows import locked_among
from hery_pipelines.database.raw.delete import LOCKED, REFUSED, Deleter
from hery_pipelines.database.raw.rows import RawRow
from hery_pipelines.importing.batch import take
from hery_pipelines.importing.later_imports import LaterImports, key_digests
from hery_pipelines.importing.resolve.deletions import CHANGED, IN_LATER_IMPORT, Deletable, MissingRow, deletion_record
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.write.rows import RowWriter
from hery_pipelines.importing.write.undo_capture import changed_only, written_rows
from hery_pipelines.ledger.checkpoints import BatchRecord
from hery_pipelines.ledger.journal import Deleted, Journal
from hery_pipelines.sql_types import Key


@dataclass(frozen=True)
class DeletionWriter:
    """Deletes rows, or without a `deleter` marks them as deleted."""

    planner: Planner
    rows: RowWriter
    deleter: Deleter | None
    later: LaterImports | None
    records_keys: bool
    exported: Deletable | None

    def write(self, planned: list[MissingRow], connection: sa.Connection) -> tuple[BatchRecord, Journal]:
        """Deletes one batch of rows, unless others have since come to refer to them or given them another key."""
        tables, own = self.planner.tables, self.planner.raw.own
        names = own.writable_columns
        ids, read = [row.raw_id for row in planned], partial(own.read, connection, lock=True)
        locked = dict.fromkeys(locked_among(connection, ids, lambda some: read(some, names)), LOCKED)
        old = read([each for each in ids if each not in locked], names)
        rows = self._still_missing(connection, planned)
        # A row that was planned to stay does, even if nothing holds it now: no threshold or preview counted it.
        held = {each: row.held_by for each, row in rows.items() if row.held_by is not None}
        # Without a lock on it, the application's transaction or a policy has barred that.
        held |= {each: locked.get(each, REFUSED) for each in rows.keys() - old.keys() - held.keys()}
        old_rows = {each: dict(zip(names, old[each], strict=True)) for each in rows if each not in held}
        if self.deleter is None:
            journal = self._mark(connection, rows, old_rows, held)
        else:
            journal = self._delete(connection, self.deleter, old_rows, held)
        journal.kept = list(held)
        if self.records_keys:
            gone = [rows[each].key for each in old_rows if each not in held]
            journal.key_digests = key_digests(tables.mapping, tables.scope, gone)
        final = [row._replace(held_by=held.get(each)) for each, row in rows.items()]
        return deletion_record(tables.mapping, final), journal

    def _still_missing(self, connection: sa.Connection, planned: list[MissingRow]) -> dict[Key, MissingRow]:
        if self.later is not None:
            self.later.refresh(connection)
            later_columns = self.later.columns_of([row.raw_id for row in planned], [row.key for row in planned])
            pairs = zip(planned, later_columns, strict=True)
            planned = [row._replace(held_by=IN_LATER_IMPORT) if columns else row for row, columns in pairs]
        if self.exported is not None:
            unedited = self.exported([row[:2] for row in planned], connection)
            planned = [row if row.identity in unedited else row._replace(held_by=CHANGED) for row in planned]
        stored = self.planner.stored.by_identity(connection, [row.identity for row in planned])
        marked = stored.deleted_indexes()
        keys = {each: stored.keys[index] for index, each in enumerate(stored.identities) if index not in marked}
        unchanged = (row for row in planned if keys.get(row.identity) == row.key)
        return {row.raw_id: row for row in unchanged if not self.planner.key_changes.is_late_key(row.key)}

    def _delete(
        self, connection: sa.Connection, deleter: Deleter, old: dict[Key, RawRow], held: dict[Key, str]
    ) -> Journal:
        raw, ids = self.planner.raw, list(old)
        lists = dict(zip(ids, raw.owned.read(connection, ids), strict=False))
        parents = (pair for each in ids for pair in raw.parent_names.ids_in(old[each], lists.get(each, {})))
        parent_names = raw.parent_names.read(connection, parents)
        held |= deleter.delete(connection, ids, self.rows.delete_rows(connection))
        gone = [each for each in ids if each not in held]
        deleted = Deleted(gone, take(old, gone), take(lists, gone) if lists else [])
        return Journal.begin(connection, deleted=deleted, parent_names=parent_names)

    def _mark(
        self, connection: sa.Connection, rows: Mapping[Key, MissingRow], old: dict[Key, RawRow], held: dict[Key, str]
    ) -> Journal:
        """Marks the rows, and journals that as an update."""
        raw, soft_delete = self.planner.raw, self.planner.tables.mapping.soft_delete
        assert soft_delete is not None
        lists = dict(zip(old, raw.owned.read(connection, list(old)), strict=False))
        marks = soft_delete.marks()

        def mark(ids: Sequence[Key]) -> None:
            self.rows.update(connection, [rows[each].identity for each in ids], marks)

        for piece, result in isolate_bad_rows(connection, list(old), mark):
            held.update({piece[0]: REFUSED} if isinstance(result, Exception) else {})
        ids = [each for each in old if each not in held]
        updated = written_rows(connection, raw.own, ids)
        updated.old = changed_only(connection, raw.own, ids, take(old, ids))
        updated.old_lists = take(lists, ids) if lists else []
        updated.new_lists = raw.owned.read(connection, ids)
        return Journal.begin(connection, updated=updated, updated_keys=[rows[each].shown for each in ids])
