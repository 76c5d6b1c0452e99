"""Takes back one batch, inside a transaction that the caller commits."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.constraint_errors import isolate_bad_rows
from hery_pipelines.database.delete import REFUSED, why_it_stays
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.raw_rows import Lists, RawRow, RawTable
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

Reason = tuple[str, str]
"""A conflict's code, and what continues "because"."""

_EDITED = "edited", "it was edited after the import"
_DELETED = "edited", "it was deleted after the import"
_SYNCED_AWAY = "edited", "a later sync deleted it. If you undo that sync, undo this import again"
_HIDDEN = "constraint", "it is gone, or a security policy hides it from this database user"
_LOCKED_OUT = "constraint", "this database user may not change it"
_OLD_VALUES = "constraint", "the database no longer takes its old values, or a record that they name is gone or renamed"
_NO_RETURN = "constraint", "another row has taken its key, or a record that it needs is gone or renamed"


class _Rows:
    """The rows of one table that a batch wrote and that have yet to be taken back, by their places in the journal."""

    def __init__(self, raw: RawTable, written: Written, ids: dict[int, Key]) -> None:
        self.raw, self.written = raw, written
        self.ids = ids
        """As they are today. A row leaves this when it has been taken back."""
        self.reasons: dict[int, Reason] = {}
        self.taken_back = 0


class BatchUndo:
    def __init__(self, context: UndoContext, connection: sa.Connection, number: int, journal: Journal) -> None:
        self._context, self._connection, self._number, self._journal = context, connection, number, journal
        self._raw, self._moment = context.raw, context.time_of(journal, context.entry)
        self._returning: dict[Any, Any] = {}
        """For each deleted row that is on its way back, its old id and the one that it gets."""

    def undo(self, earlier: UndoRecord | None) -> UndoRecord:
        """Tries every row that `earlier` has left, or without it every row."""
        journal = self._journal
        if undeclared := journal.parents.keys() - self._raw.parents.keys():
            raise DeclarationError(
                f'The import created records for the lookup "{min(undeclared)}", which is no longer declared.'
            )
        dialect_of(self._connection).read_journal_as_written(
            self._connection, journal.zone, journal.written_at is not None
        )
        record = (earlier or UndoRecord(left=_everything(journal))).model_copy(update={"conflicts": []})
        self._bring_back(record)
        self._restore_and_remove(record)
        for field, places in record.left.parents.items():
            parents = self._rows(self._raw.parents[field], journal.parents[field], places)
            self._remove(parents, self._unedited(parents))
            record.parents_removed += parents.taken_back
            places[:] = parents.ids
            record.conflicts += self._conflicts(parents, partial(row_names.parent_names, field=field))
        record.conflict_count = len(record.conflicts)
        return record

    def _restore_and_remove(self, record: UndoRecord) -> None:
        left, own = record.left, self._raw.own
        updated = self._rows(own, self._journal.updated, left.updated)
        created = self._rows(own, self._journal.created, left.created)
        restoring, removing = self._unedited(updated, must_exist=True), self._unedited(created)
        # A changed row may refer to a created one, and a created row may hold a unique value that a changed one had.
        while before := len(restoring) + len(removing):
            restoring, removing = self._restore(updated, restoring), self._remove(created, removing)
            if len(restoring) + len(removing) == before:
                break
        record.restored += updated.taken_back
        record.removed += created.taken_back
        left.updated, left.created = list(updated.ids), list(created.ids)
        record.conflicts += self._conflicts(updated, row_names.stored_keys, self._journal.updated_keys)
        record.conflicts += self._conflicts(created, row_names.stored_keys)

    def _rows(self, raw: RawTable, written: Written, places: Sequence[int]) -> _Rows:
        ids, names = take(written.ids, places), [column.name for column in raw.identity]
        if not self._context.histories(raw).keys().isdisjoint(names):
            ids = [tuple(self._today(raw, dict(zip(names, each, strict=True))).values()) for each in ids]
        return _Rows(raw, written, dict(zip(places, ids, strict=True)))

    def _today(self, raw: RawTable, row: RawRow) -> RawRow:
        """A row of the journal with today's ids in it, or `GONE` for that of a row which a sync has deleted."""
        today = dict(row)
        for name, history in self._context.histories(raw).items():
            if history is self._context.own_history and row.get(name) in self._returning:
                today[name] = self._returning[row[name]]
            elif name in row:
                today[name] = history.current(row[name], self._moment)
        return today

    def _lists_today(self, lists: Sequence[Lists], place: int) -> Lists:
        known = (name for name in _at(lists, place) if name in self._raw.lists)
        return {name: [self._today(self._raw.lists[name][0], row) for row in lists[place][name]] for name in known}

    def _unedited(self, rows: _Rows, must_exist: bool = False) -> list[int]:
        """The places of the rows that are as the import left them, last first. The others get their reason."""
        raw, written = rows.raw, rows.written
        if rows.ids and (lost := set(written.watched) - set(raw.clause.c.keys())):
            raise DeclarationError(
                f'{raw.table.name} has lost the column "{lost.pop()}" since, so edits cannot be told.'
            )
        present = {place: each for place, each in rows.ids.items() if GONE not in each}
        ids = list(present.values())
        digests = raw.digests(self._connection, ids, written.watched, lock=True, replace=self._as_then(raw))
        # Row security lets a role see rows that it may not lock.
        visible = raw.read(self._connection, [each for each in ids if each not in digests], [])
        lists = (
            dict(zip(present, self._raw.read_lists(self._connection, ids), strict=False)) if written.new_lists else {}
        )
        unedited = []
        for place, each in list(rows.ids.items()):
            if each in visible:
                rows.reasons[place] = _LOCKED_OUT
            elif each not in digests:
                if reason := self._why_absent(raw, each) or (_DELETED if must_exist else None):
                    rows.reasons[place] = reason
                else:  # Nothing is left to remove, and a row that gets this id later is another row.
                    del rows.ids[place]
            elif digests[each] == written.digests[place] and (
                not lists or _same_lists(self._lists_today(written.new_lists, place), lists[place])
            ):
                unedited.append(place)
            else:
                rows.reasons[place] = _EDITED
        return unedited[::-1]

    def _why_absent(self, raw: RawTable, row_id: Key) -> Reason | None:
        """Returns why a row that cannot be found may yet come back or be there. None if it is gone for good."""
        if GONE in row_id or (raw is self._raw.own and self._context.deleted_later.pick([repr(row_id)])):
            return _SYNCED_AWAY
        return _HIDDEN if raw.has_row_security else None

    def _as_then(self, raw: RawTable) -> Callable[[str, Any], Any] | None:
        """What turns today's ids into the journal's, if any row has come back under another."""
        moved = {name: each for name, each in self._context.histories(raw).items() if each.has_moves}
        return (
            (lambda name, value: moved[name].former(value, self._moment) if name in moved else value) if moved else None
        )

    def _refused(self, places: Sequence[int], write: Callable[[Sequence[int]], None]) -> set[int]:
        pieces = isolate_bad_rows(self._connection, places, write)
        return {piece[0] for piece, result in pieces if isinstance(result, Exception)}

    def _restore(self, rows: _Rows, places: list[int]) -> list[int]:
        """Gives changed rows their old values. Returns the places of those that do not take them."""
        written = rows.written
        old = {place: self._today(rows.raw, written.old[place]) for place in places}
        old_lists = {place: self._lists_today(written.old_lists, place) for place in places}

        def write(piece: Sequence[int]) -> None:
            rows.raw.update(self._connection, [(rows.ids[place], old[place]) for place in piece])
            current = [self._lists_today(written.new_lists, place) for place in piece]
            self._raw.replace_lists(self._connection, current, take(old_lists, piece))

        staying = {place for place in places if _names_a_lost_row(old[place], old_lists[place])}
        staying |= self._naming_other_records(written, places, written.new_lists)
        staying |= self._refused([place for place in places if place not in staying], write)
        return _settle(rows, places, dict.fromkeys(staying, _OLD_VALUES))

    def _remove(self, rows: _Rows, places: list[int]) -> list[int]:
        """Deletes created rows. Returns the places of those that stay."""
        held = self._context.deleters[rows.raw].delete(self._connection, take(rows.ids, places))
        tables = {place: held[rows.ids[place]] for place in places if rows.ids[place] in held}
        reasons = {
            n: ("constraint" if each == REFUSED else "referenced", why_it_stays(each)) for n, each in tables.items()
        }
        return _settle(rows, places, reasons)

    def _bring_back(self, record: UndoRecord) -> None:
        """Inserts deleted rows again, parents first."""
        deleted, own, places = self._journal.deleted, self._raw.own, record.left.deleted
        if not places:
            return
        displaced = self._displaced(places) | self._naming_other_records(deleted, places)
        parents_first = [place for place in reversed(places) if place not in displaced]
        new_ids = self._ids_for_reused(parents_first)
        rows: dict[int, tuple[RawRow, Lists]] = {}
        for place in parents_first:
            old_id = deleted.ids[place][0]
            self._returning[old_id] = new_ids.get(place, old_id)
            row = self._today(own, deleted.old[place]), self._lists_today(deleted.old_lists, place)
            if _names_a_lost_row(*row):
                del self._returning[old_id]
            else:
                rows[place] = row

        def insert(piece: Sequence[int]) -> None:
            own.insert(self._connection, [rows[place][0] for place in piece])
            self._raw.replace_lists(self._connection, [], [rows[place][1] for place in piece])

        back = rows.keys() - self._refused(list(rows), insert)
        record.restored += len(back)
        record.returned |= {place: (time.time(), new_ids.get(place)) for place in back}
        record.left.deleted = [place for place in places if place not in back]
        keys = checkpoints.deleted_keys(self._connection, self._context.entry.id, self._number)
        record.conflicts += [
            _conflict(f"{quoted(keys[place])} was not brought back", keys[place], _NO_RETURN)
            for place in record.left.deleted
        ]

    def _naming_other_records(
        self, part: Written | Deleted, places: Sequence[int], new_lists: Sequence[Lists] = ()
    ) -> set[int]:
        """The rows whose old values hold an id that has another name by now, and so may be another record's."""
        then, parents, uses = self._journal.parent_names, self._raw.parent_names, []
        for place in places if then else ():
            row, unchanged = part.old[place], parents.ids_in({}, _at(new_lists, place))
            lists = {name: links for name, links in _at(part.old_lists, place).items() if name in self._raw.lists}
            today = parents.ids_in(self._today(self._raw.own, row), self._lists_today(part.old_lists, place))
            for (column, old_id), (_, new_id) in zip(parents.ids_in(row, lists), today, strict=True):
                name = then.get(column, {}).get(str(old_id))
                if name and new_id is not GONE and (column, old_id) not in unchanged:
                    uses.append((place, column, new_id, name))
        now = parents.read(self._connection, [(column, new_id) for _, column, new_id, _ in uses])
        return {place for place, column, new_id, name in uses if column in now and now[column].get(str(new_id)) != name}

    def _ids_for_reused(self, places: Sequence[int]) -> dict[int, int]:
        """A new id for each deleted row whose generated one has been given to another row since."""
        if (history := self._context.own_history) is None:
            return {}
        ids = self._journal.deleted.ids
        taken = self._raw.own.read(self._connection, take(ids, places), [])
        moving = [place for place in reversed(places) if ids[place] in taken]
        unused = self._raw.own.unused_ids(self._connection, len(moving), history.highest_id)
        # With no id to give, the row must not lend its old one to the rows that refer to it.
        return dict.fromkeys(moving, GONE) | dict(zip(moving, unused, strict=False))  # type: ignore[return-value]

    def _displaced(self, places: Iterable[int]) -> set[int]:
        """The deleted rows whose key another has taken since, where no index would object."""
        if self._context.key_is_guarded:
            return set()
        own, mapping, old = self._raw.own, self._context.mapping, self._journal.deleted.old
        names = [column.name for column in mapping.scoped_key]
        keys = {
            place: tuple(self._today(own, {name: old[place].get(name) for name in names}).values())
            for place in places
            if any(old[place].get(column.name) is not None for column in mapping.key_columns)
        }
        holders = {
            repr(tuple(row[column.name] for column in own.identity)): tuple(row[name] for name in names)
            for row in own.read_where(self._connection, names, {key for key in keys.values() if GONE not in key})
        }
        twins = self._context.returned.pick(holders)  # This import deleted them too, so they have taken nothing.
        taken = {key for row_id, key in holders.items() if row_id not in twins}
        return {place for place, key in keys.items() if key in taken}

    def _conflicts(
        self, rows: _Rows, read_names: Callable[..., Mapping[Key, str]], keys: Sequence[str] = ()
    ) -> list[RowError]:
        journal_keys: dict[int, str | None] = {}
        ids = [rows.ids[place] for place in rows.reasons if GONE not in rows.ids[place]]
        names = read_names(self._context, self._connection, ids=ids) if ids else {}
        written, conflicts = rows.written, []
        if rows.raw is self._raw.own:
            later = self._context.deleted_later.pick(repr(written.ids[place]) for place in rows.reasons)
            journal_keys = {**{n: later.get(repr(written.ids[n])) for n in rows.reasons}, **dict(enumerate(keys))}
        for place, reason in sorted(rows.reasons.items()):
            name = names.get(rows.ids[place]) or journal_keys.get(place)
            if name is None:
                name = ", ".join(map(str, written.ids[place]))
                subject = f"The row with {', '.join(column.name for column in rows.raw.identity)} {name}"
            else:
                subject = quoted(name)
            conflicts.append(_conflict(f"{subject} in {rows.raw.table.name} was left as it is", name, reason))
            if written.rows:
                conflicts[-1].row, conflicts[-1].sheet_row = written.rows[place], written.sheet_rows[place]
        return conflicts


def _at(lists: Sequence[Lists], place: int) -> Lists:
    """A journal has no lists at all for a resource that has none."""
    return lists[place] if lists else {}


def _everything(journal: Journal) -> Leftovers:
    def places(ids: Sequence[Key]) -> list[int]:
        return list(range(len(ids)))

    return Leftovers(
        created=places(journal.created.ids),
        updated=places(journal.updated.ids),
        deleted=places(journal.deleted.ids),
        parents={field: places(each.ids) for field, each in journal.parents.items()},
    )


def _settle(rows: _Rows, tried: list[int], reasons: Mapping[int, Reason]) -> list[int]:
    """Notes which of the rows were taken back, and returns the places of the others."""
    for place in tried:
        if place not in reasons:
            del rows.ids[place]
            rows.reasons.pop(place, None)
            rows.taken_back += 1
    rows.reasons.update(reasons)
    return [place for place in tried if place in reasons]


def _conflict(statement: str, name: str, reason: Reason) -> RowError:
    return RowError(None, None, reason[0], f"{statement}, because {reason[1]}.", name)


def _names_a_lost_row(row: RawRow, lists: Lists) -> bool:
    return any(
        value is GONE
        for each in (row, *(link for links in lists.values() for link in links))
        for value in each.values()
    )


def _same_lists(then: Lists, now: Lists) -> bool:
    """Compares as far as the columns that the lists' tables had then."""

    def texts(rows: list[RawRow], columns: Iterable[str]) -> list[str]:
        return sorted(repr([row.get(name) for name in columns]) for row in rows)

    return all(
        texts(rows, rows[0] if rows else ()) == texts(now[name], rows[0] if rows else ()) for name, rows in then.items()
    )
