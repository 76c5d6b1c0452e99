"""Undoes one batch, inside a transaction that the caller commits."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.constraint_errors import isolate_bad_rows
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.raw.delete import REFUSED, reason_not_deleted
from hery_pipelines.database.raw.rows import Lists, RawRow, RawTable
from hery_pipelines.errors import DeclarationError
from hery_pipelines.importing.batch import take
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.checkpoints import Leftovers, UndoRecord
from hery_pipelines.ledger.journal import Deleted, Journal, Written
from hery_pipelines.messages import quoted
from hery_pipelines.outcome import RowError
from hery_pipelines.sql_types import Key
from hery_pipelines.undo import row_names
from hery_pipelines.undo.context import UndoContext
from hery_pipelines.undo.id_history import GONE
from hery_pipelines.undo.model_rules import next_versions, with_live_twins

Reason = tuple[str, str]
"""A conflict's code, and the text that follows "because"."""

_EDITED = "edited", "it was edited after the import"
_DELETED = "edited", "it was deleted after the import"
_DELETED_BY_SYNC = "edited", "a later sync deleted it. If you undo that sync, undo this import again"
_HIDDEN = "constraint", "it is gone, or a security policy hides it from this database user"
_NOT_PERMITTED = "constraint", "this database user may not change it"
_OLD_VALUES = "constraint", "the database no longer takes its old values, or a record that they name is gone or renamed"
_CANNOT_REINSERT = "constraint", "another row has taken its key, or a record that it needs is gone or renamed"


class _PendingRows:
    """The rows of one table that a batch wrote and that are not undone yet, by their indexes in the journal."""

    def __init__(self, raw: RawTable, written: Written, ids: dict[int, Key]) -> None:
        self.raw, self.written = raw, written
        self.ids = ids
        """The rows' current ids. A row is removed from this once it is undone."""
        self.reasons: dict[int, Reason] = {}
        self.undone_count = 0


class BatchUndo:
    def __init__(self, context: UndoContext, connection: sa.Connection, number: int, journal: Journal) -> None:
        self._context, self._connection, self._number, self._journal = context, connection, number, journal
        self._raw, self._written_at = context.raw, context.time_of(journal, context.entry)
        self._reinserted_ids: dict[Any, Any] = {}
        """The new id of each deleted row that is being inserted again, by its old id."""

    def undo(self, earlier: UndoRecord | None) -> UndoRecord:
        """Undoes the rows that an `earlier` undo left, or all rows if there was none."""
        journal = self._journal
        if undeclared := journal.parents.keys() - self._raw.parents.keys():
            raise DeclarationError(
                f'The import created records for the lookup "{min(undeclared)}", which is no longer declared.'
            )
        dialect = dialect_of(self._connection)
        dialect.read_journal_as_written(self._connection, journal.zone, journal.written_at is not None)
        record = (earlier or UndoRecord(left=_all_rows(journal))).model_copy(update={"conflicts": []})
        self._reinsert(record)
        self._restore_and_remove(record)
        # A record that was created within another goes before that one.
        for field, indexes in reversed(record.left.parents.items()):
            parents = self._rows(self._raw.parents[field], journal.parents[field], indexes)
            self._remove(parents, self._unedited(parents))
            record.parents_removed += parents.undone_count
            indexes[:] = parents.ids
            record.conflicts += self._conflicts(parents, partial(row_names.parent_names, field=field))
        record.conflict_count = len(record.conflicts)
        return record

    def _restore_and_remove(self, record: UndoRecord) -> None:
        left, own = record.left, self._raw.own
        updated = self._rows(own, self._journal.updated, left.updated)
        created = self._rows(own, self._journal.created, left.created)
        restoring, removing = self._unedited(updated, must_exist=True), self._unedited(created)
        # A changed row may refer to a created one, and a created row may hold a unique value that a changed one had.
        if self._context.mapping.children:  # A new child may have got the id of a deleted one.
            removing = self._remove(created, removing)
        while before := len(restoring) + len(removing):
            restoring, removing = self._restore(updated, restoring), self._remove(created, removing)
            if len(restoring) + len(removing) == before:
                break
        record.restored += updated.undone_count
        record.removed += created.undone_count
        left.updated, left.created = list(updated.ids), list(created.ids)
        record.conflicts += self._conflicts(updated, row_names.stored_keys, self._journal.updated_keys)
        record.conflicts += self._conflicts(created, row_names.stored_keys)

    def _rows(self, raw: RawTable, written: Written, indexes: Sequence[int]) -> _PendingRows:
        ids, names = take(written.ids, indexes), [column.name for column in raw.identity]
        if not self._context.histories(raw).keys().isdisjoint(names):
            ids = [tuple(self._with_current_ids(raw, dict(zip(names, each, strict=True))).values()) for each in ids]
        return _PendingRows(raw, written, dict(zip(indexes, ids, strict=True)))

    def _with_current_ids(self, raw: RawTable, row: RawRow) -> RawRow:
        """Returns a journal row with current ids. The id of a row that a sync has deleted becomes `GONE`."""
        current = dict(row)
        for name, history in self._context.histories(raw).items():
            if history is self._context.own_history and row.get(name) in self._reinserted_ids:
                current[name] = self._reinserted_ids[row[name]]
            elif name in row:
                current[name] = history.current(row[name], self._written_at)
        return current

    def _current_lists(self, lists: Sequence[Lists], index: int) -> Lists:
        known = (name for name in _lists_at(lists, index) if name in self._raw.owned.tables)
        return {
            name: [self._with_current_ids(self._raw.owned.tables[name].raw, row) for row in lists[index][name]]
            for name in known
        }

    def _unedited(self, rows: _PendingRows, must_exist: bool = False) -> list[int]:
        """Returns the indexes of the rows that are as the import left them, last first. Gives the others a reason."""
        raw, written = rows.raw, rows.written
        _require_columns(raw, written.watched if rows.ids else ())
        present = {index: each for index, each in rows.ids.items() if GONE not in each}
        ids = list(present.values())
        digests = raw.digests(self._connection, ids, written.watched, lock=True, replace=self._former_id_function(raw))
        # Row security lets a role see rows that it may not lock.
        visible = raw.read(self._connection, [each for each in ids if each not in digests], [])
        with_other_lists = self._with_edited_lists(written, present)
        unedited = []
        for index, each in list(rows.ids.items()):
            if each in visible:
                rows.reasons[index] = _NOT_PERMITTED
            elif each not in digests:
                if reason := self._why_absent(raw, each) or (_DELETED if must_exist else None):
                    rows.reasons[index] = reason
                else:  # Nothing is left to remove, and a row that gets this id later is another row.
                    del rows.ids[index]
            elif digests[each] == written.digests[index] and index not in with_other_lists:
                unedited.append(index)
            else:
                rows.reasons[index] = _EDITED
        return unedited[::-1]

    def _with_edited_lists(self, written: Written, ids: Mapping[int, Key]) -> set[int]:
        """Returns the rows whose links or children are not as the import left them."""
        owned, rows = self._raw.owned, list(ids.values())
        lists = owned.read(self._connection, rows, not written.child_digests) if written.new_lists else []
        pairs = zip(ids, lists, strict=False)
        edited = {index for index, now in pairs if not _same_lists(self._current_lists(written.new_lists, index), now)}
        if written.child_digests and self._raw.children:
            _require_columns(self._raw.children.own, written.child_columns)
            digests = zip(ids, owned.child_digests(self._connection, rows, written.child_columns), strict=True)
            edited |= {index for index, now in digests if now != written.child_digests[index]}
        return edited

    def _why_absent(self, raw: RawTable, row_id: Key) -> Reason | None:
        """Returns why a row that cannot be found may still exist or come back, or None if it is gone for good."""
        if GONE in row_id or (raw is self._raw.own and self._context.deleted_later.get_many([repr(row_id)])):
            return _DELETED_BY_SYNC
        return _HIDDEN if raw.has_row_security else None

    def _former_id_function(self, raw: RawTable) -> Callable[[str, Any], Any] | None:
        """Returns a function from current ids to the journal's, or None if no row has come back under another id."""
        moved = {name: each for name, each in self._context.histories(raw).items() if each.has_moves}
        if not moved:
            return None
        return lambda name, value: moved[name].former(value, self._written_at) if name in moved else value

    def _write_or_isolate(self, indexes: Sequence[int], write: Callable[[Sequence[int]], None]) -> set[int]:
        """Writes the rows, and returns the indexes of those that the database refuses."""
        pieces = isolate_bad_rows(self._connection, indexes, write)
        return {piece[0] for piece, result in pieces if isinstance(result, Exception)}

    def _restore(self, rows: _PendingRows, indexes: list[int]) -> list[int]:
        """Gives changed rows their old values. Returns the indexes of those for which that fails."""
        written = rows.written
        old = {index: self._with_current_ids(rows.raw, written.old[index]) for index in indexes}
        old_lists = {index: self._current_lists(written.old_lists, index) for index in indexes}
        if rows.raw.version is not None and rows.raw.version.name not in written.watched:
            versions = next_versions(self._context, self._connection, take(rows.ids, indexes))
            old = {index: row | versions[rows.ids[index]] for index, row in old.items()}

        def write(piece: Sequence[int]) -> None:
            rows.raw.update(self._connection, [(rows.ids[index], old[index]) for index in piece])
            current = [self._current_lists(written.new_lists, index) for index in piece]
            self._raw.owned.replace(self._connection, current, take(old_lists, piece))

        failed = {index for index in indexes if _refers_to_deleted_row(old[index], old_lists[index])}
        failed |= self._with_renamed_parents(written, indexes, written.new_lists)
        failed |= self._unmarked_beside_another(rows, old)
        failed |= self._write_or_isolate([index for index in indexes if index not in failed], write)
        return _record_results(rows, indexes, dict.fromkeys(failed, _OLD_VALUES))

    def _unmarked_beside_another(self, rows: _PendingRows, old: Mapping[int, RawRow]) -> set[int]:
        """Returns the rows that a sync marked as deleted, and whose key a new row has taken since."""
        if self._context.key_is_guarded or not self._context.mapping.soft_delete or rows.written.rows:
            return set()
        taken = with_live_twins(self._context, self._connection, take(rows.ids, old))
        return {index for index in old if rows.ids[index] in taken}

    def _remove(self, rows: _PendingRows, indexes: list[int]) -> list[int]:
        """Deletes created rows. Returns the indexes of those that stay."""
        held = self._context.deleters[rows.raw].delete(self._connection, take(rows.ids, indexes))
        reasons = {}
        for index in indexes:
            if (table := held.get(rows.ids[index])) is not None:
                reasons[index] = "constraint" if table == REFUSED else "referenced", reason_not_deleted(table)
        return _record_results(rows, indexes, reasons)

    def _reinsert(self, record: UndoRecord) -> None:
        """Inserts deleted rows again, parents first."""
        deleted, own, indexes = self._journal.deleted, self._raw.own, record.left.deleted
        if not indexes:
            return
        displaced = self._with_taken_keys(indexes) | self._with_renamed_parents(deleted, indexes)
        parents_first = [index for index in reversed(indexes) if index not in displaced]
        new_ids = self._ids_for_reused(parents_first)
        rows: dict[int, tuple[RawRow, Lists]] = {}
        for index in parents_first:
            old_id = deleted.ids[index][0]
            self._reinserted_ids[old_id] = new_ids.get(index, old_id)
            row = self._with_current_ids(own, deleted.old[index]), self._current_lists(deleted.old_lists, index)
            if _refers_to_deleted_row(*row):
                del self._reinserted_ids[old_id]
            else:
                rows[index] = row

        def insert(piece: Sequence[int]) -> None:
            own.insert(self._connection, [rows[index][0] for index in piece])
            self._raw.owned.replace(self._connection, [], [rows[index][1] for index in piece])

        inserted = rows.keys() - self._write_or_isolate(list(rows), insert)
        record.restored += len(inserted)
        record.returned |= {index: (time.time(), new_ids.get(index)) for index in inserted}
        record.left.deleted = [index for index in indexes if index not in inserted]
        keys = checkpoints.deleted_keys(self._connection, self._context.entry.id, self._number)
        record.conflicts += [
            _conflict(f"{quoted(keys[index])} was not brought back", keys[index], _CANNOT_REINSERT)
            for index in record.left.deleted
        ]

    def _with_renamed_parents(
        self, part: Written | Deleted, indexes: Sequence[int], new_lists: Sequence[Lists] = ()
    ) -> set[int]:
        """Returns the rows whose old values hold an id that now has another name, and so may be another record's."""
        then, parents, uses = self._journal.parent_names, self._raw.parent_names, []
        for index in indexes if then else ():
            row, unchanged = part.old[index], parents.ids_in({}, _lists_at(new_lists, index))
            lists = {
                name: links
                for name, links in _lists_at(part.old_lists, index).items()
                if name in self._raw.owned.tables
            }
            current = parents.ids_in(
                self._with_current_ids(self._raw.own, row), self._current_lists(part.old_lists, index)
            )
            for (column, old_id), (_, new_id) in zip(parents.ids_in(row, lists), current, strict=True):
                name = then.get(column, {}).get(str(old_id))
                if name and new_id is not GONE and (column, old_id) not in unchanged:
                    uses.append((index, column, new_id, name))
        now = parents.read(self._connection, [(column, new_id) for _, column, new_id, _ in uses])
        return {index for index, column, new_id, name in uses if column in now and now[column].get(str(new_id)) != name}

    def _ids_for_reused(self, indexes: Sequence[int]) -> dict[int, int]:
        """Returns a new id for each deleted row whose generated id has since been given to another row."""
        if (history := self._context.own_history) is None:
            return {}
        ids = self._journal.deleted.ids
        taken = self._raw.own.read(self._connection, take(ids, indexes), [])
        moving = [index for index in reversed(indexes) if ids[index] in taken]
        unused = self._raw.own.unused_ids(self._connection, len(moving), history.highest_id)
        # With no id to give, the row must not lend its old one to the rows that refer to it.
        return dict.fromkeys(moving, GONE) | dict(zip(moving, unused, strict=False))  # type: ignore[return-value]

    def _with_taken_keys(self, indexes: Iterable[int]) -> set[int]:
        """Returns the deleted rows whose key another row has taken since, if no unique index guards the key."""
        if self._context.key_is_guarded:
            return set()
        own, mapping, old = self._raw.own, self._context.mapping, self._journal.deleted.old
        names = [column.name for column in mapping.scoped_key]
        keys = {
            index: tuple(self._with_current_ids(own, {name: old[index].get(name) for name in names}).values())
            for index in indexes
            if any(old[index].get(column.name) is not None for column in mapping.key_columns)
        }
        holders = {
            repr(tuple(row[column.name] for column in own.identity)): tuple(row[name] for name in names)
            for row in own.read_where(self._connection, names, {key for key in keys.values() if GONE not in key})
        }
        # This import deleted them too, so they have taken nothing.
        also_deleted = self._context.returned.get_many(holders)
        taken = {key for row_id, key in holders.items() if row_id not in also_deleted}
        return {index for index, key in keys.items() if key in taken}

    def _conflicts(
        self, rows: _PendingRows, read_names: Callable[..., Mapping[Key, str]], keys: Sequence[str] = ()
    ) -> list[RowError]:
        journal_keys: dict[int, str | None] = {}
        ids = [rows.ids[index] for index in rows.reasons if GONE not in rows.ids[index]]
        names = read_names(self._context, self._connection, ids=ids) if ids else {}
        written, conflicts = rows.written, []
        if rows.raw is self._raw.own:
            later = self._context.deleted_later.get_many(repr(written.ids[index]) for index in rows.reasons)
            journal_keys = {**{n: later.get(repr(written.ids[n])) for n in rows.reasons}, **dict(enumerate(keys))}
        for index, reason in sorted(rows.reasons.items()):
            name = names.get(rows.ids[index]) or journal_keys.get(index)
            if name is None:
                name = ", ".join(map(str, written.ids[index]))
                subject = f"The row with {', '.join(column.name for column in rows.raw.identity)} {name}"
            else:
                subject = quoted(name)
            conflicts.append(_conflict(f"{subject} in {rows.raw.table.name} was left as it is", name, reason))
            if written.rows:
                conflicts[-1].row, conflicts[-1].sheet_row = written.rows[index], written.sheet_rows[index]
        return conflicts


def _require_columns(raw: RawTable, names: Iterable[str]) -> None:
    if lost := set(names) - set(raw.clause.c.keys()):
        raise DeclarationError(f'{raw.table.name} has lost the column "{lost.pop()}" since, so edits cannot be told.')


def _lists_at(lists: Sequence[Lists], index: int) -> Lists:
    """Returns one row's lists. The journal of a resource without lists has no entries for them."""
    return lists[index] if lists else {}


def _all_rows(journal: Journal) -> Leftovers:
    def indexes(ids: Sequence[Key]) -> list[int]:
        return list(range(len(ids)))

    return Leftovers(
        created=indexes(journal.created.ids),
        updated=indexes(journal.updated.ids),
        deleted=indexes(journal.deleted.ids),
        parents={field: indexes(each.ids) for field, each in journal.parents.items()},
    )


def _record_results(rows: _PendingRows, tried: list[int], reasons: Mapping[int, Reason]) -> list[int]:
    """Records which of the tried rows were undone, and returns the indexes of the others."""
    for index in tried:
        if index not in reasons:
            del rows.ids[index]
            rows.reasons.pop(index, None)
            rows.undone_count += 1
    rows.reasons.update(reasons)
    return [index for index in tried if index in reasons]


def _conflict(statement: str, name: str, reason: Reason) -> RowError:
    return RowError(None, None, reason[0], f"{statement}, because {reason[1]}.", name)


def _refers_to_deleted_row(row: RawRow, lists: Lists) -> bool:
    rows = [row, *(link for links in lists.values() for link in links)]
    return any(value is GONE for each in rows for value in each.values())


def _same_lists(then: Lists, now: Lists) -> bool:
    """Whether a row's lists are unchanged, in the columns that their tables had at the time of the import."""

    def texts(rows: list[RawRow], columns: Iterable[str]) -> list[str]:
        return sorted(repr([row.get(name) for name in columns]) for row in rows)

    columns = {name: list(rows[0]) if rows else [] for name, rows in then.items()}
    return all(texts(rows, columns[name]) == texts(now[name], columns[name]) for name, rows in then.items())
