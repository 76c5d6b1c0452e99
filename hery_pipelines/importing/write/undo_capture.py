"""Makes a batch's undo journal: what its rows held before they were written, and their digests afterwards."""

from collections.abc import Mapping
from itertools import chain

import sqlalchemy as sa

from hery_pipelines.database.raw.rows import Lists, RawRow, RawTable
from hery_pipelines.database.raw.tables import RawTables
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Batch, take
from hery_pipelines.importing.context import TargetTables
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.write.rows import changed_columns
from hery_pipelines.ledger.journal import Journal, Written
from hery_pipelines.sql_types import Key


class UndoCapture:
    def __init__(self, tables: TargetTables, raw: RawTables, connection: sa.Connection, batch: Batch) -> None:
        self._mapping, self._uses_orm = tables.mapping, tables.uses_orm
        self._raw, self._connection, self._batch = raw, connection, batch
        self._before: dict[int, tuple[RawRow, list[Lists]]] = {}
        self._parent_names: dict[str, dict[str, str]] = {}

    def read_before(self, plan: Plan) -> None:
        """Reads the values that the plan's updates are about to replace."""
        own, stamps = self._raw.own, self._raw.own.onupdate_columns
        changed = ((n, changed_columns(self._mapping, plan, n, {})) for n in plan.updates)
        names = {n: [*(column.name for column in columns), *stamps] for n, columns in changed}
        if self._uses_orm:  # Its code may change any column.
            names = dict.fromkeys(names, own.writable_columns)
        indexes = {name: index for index, name in enumerate(dict.fromkeys(chain.from_iterable(names.values())))}
        ids = [each or () for each in own.to_raw(self._connection, [each.identity for each in plan.updates.values()])]
        old = own.read(self._connection, ids, list(indexes))
        lists = self._raw.owned.read(self._connection, ids)
        self._before = {
            n: ({name: old[each][indexes[name]] for name in names[n]}, lists[index : index + 1])
            for index, (n, each) in enumerate(zip(plan.updates, ids, strict=True))
        }
        held = (self._raw.parent_names.ids_in(row, dict(*lists)) for row, lists in self._before.values())
        self._parent_names = self._raw.parent_names.read(self._connection, chain.from_iterable(held))

    def journal(self, plan: Plan, created: Mapping[int, Key], parents: Mapping[str, list[Key]]) -> Journal:
        """Returns the journal. Call it after writing, when `plan` no longer has the rows that the database refused."""
        own, connection = self._raw.own, self._connection
        journal = Journal.begin(connection, kept=list(filter(None, own.to_raw(connection, plan.kept))))
        journal.parent_names = self._parent_names
        journal.key_digests = [digest for n, digest in plan.key_digests.items() if n not in plan.faults]
        journal.columns = [each.place for each in self._mapping.stored_fields if each.name in self._batch.cells]
        if self._mapping.children and self._batch.members and self._batch.members.children.cells:
            journal.columns.append(self._mapping.children.mapping.table.name)
        keys = (self._batch.cells.part(each.name, list(plan.updates)) for each in self._mapping.key if plan.updates)
        journal.updated_keys = [", ".join(map(cell_text, key)) for key in zip(*keys, strict=True)]
        journal.created = self._written(own, list(created.values()), list(created))
        journal.updated = self._written(own, [each.identity for each in plan.updates.values()], list(plan.updates))
        for row, lists in take(self._before, plan.updates):
            journal.updated.old.append(row)
            journal.updated.old_lists += lists
        if self._uses_orm:
            journal.updated.old = changed_only(connection, own, journal.updated.ids, journal.updated.old)
        changed = {name for row in journal.updated.old for name in row}
        journal.columns += changed.intersection(own.watched_columns).difference(journal.columns)
        if self._raw.children and (new := journal.created).ids:
            new.child_columns = self._raw.children.own.watched_columns
            new.child_digests = self._raw.owned.child_digests(connection, new.ids, new.child_columns)
        for part in (journal.created, journal.updated):
            part.new_lists = self._raw.owned.read(connection, part.ids, not part.child_digests) if part.ids else []
        journal.parents = {name: self._written(self._raw.parents[name], ids, []) for name, ids in parents.items()}
        return journal

    def _written(self, raw: RawTable, identities: list[Key], positions: list[int]) -> Written:
        if not identities:
            return Written()
        written = written_rows(self._connection, raw, [each or () for each in raw.to_raw(self._connection, identities)])
        written.rows = take(self._batch.rows, positions)
        written.sheet_rows = take(self._batch.sheet_rows, positions)
        return written


def written_rows(connection: sa.Connection, raw: RawTable, ids: list[Key]) -> Written:
    """Returns the journal's part for rows that have just been written."""
    digests = raw.digests(connection, filter(None, ids), raw.watched_columns)
    if len(digests) < len(ids):
        raise LookupError(f"A trigger on {raw.table.name} moved a row, or changed its primary key, as it was written")
    return Written(raw.watched_columns, ids, [digests[each] for each in ids])


def changed_only(connection: sa.Connection, raw: RawTable, ids: list[Key], old: list[RawRow]) -> list[RawRow]:
    """Reduces whole old rows to the columns that have other values now."""
    names = [name for name in raw.writable_columns if raw.version is None or name != raw.version.name]
    new = raw.read(connection, ids, names)
    pairs = zip(ids, old, strict=True)
    return [
        {name: row[name] for name, now in zip(names, new[each], strict=True) if row[name] != now} for each, row in pairs
    ]
