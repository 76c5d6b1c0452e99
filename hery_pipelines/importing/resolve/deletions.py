"""Finds the stored rows that a synced file lacks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from hery_pipelines.codecs.cells import value_text
from hery_pipelines.database.catalog import Reference
from hery_pipelines.database.raw.delete import REFUSED, Deleter, reason_not_deleted
from hery_pipelines.database.raw.sizes import row_sizes
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.resolve.baseline import RowSet
from hery_pipelines.importing.resolve.large_rows import in_readable_pieces
from hery_pipelines.importing.resolve.lookup.fields import key_texts
from hery_pipelines.importing.resolve.matching import Matches
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.ledger.checkpoints import BatchRecord, ChangeLine, Counts, ErrorLine
from hery_pipelines.mapping.fields import Field, LinkedField, ListField
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.messages import counted, quoted
from hery_pipelines.sql_types import Column, Key
from hery_pipelines.storage.chunking import chunks, sized_batches
from hery_pipelines.storage.disk_dict import DiskDict
from hery_pipelines.storage.spool import Spool
from hery_pipelines.storage.toposort import depths

IN_LATER_IMPORT, NOT_PREVIEWED, CHANGED = "\0later", "\0preview", "\0changed"
"""Values of `MissingRow.held_by` for a row that stays for a reason other than a reference."""


Deletable = Callable[[Sequence[tuple[Key, Key]], sa.Connection], set[Key]]
"""Returns the identities of those of some rows that an edited export may delete."""
_CONFLICTS: dict[str | None, str] = {
    IN_LATER_IMPORT: "a later import has it",
    CHANGED: "it has changed since the export",
}


class MissingRow(NamedTuple):
    """A stored row that the file lacks."""

    identity: Key
    key: Key
    raw_id: Key
    shown: str
    held_by: str | None
    """The table that refers to the row, and so prevents its deletion."""
    size: int


@dataclass(frozen=True)
class DeletionPlan:
    """The rows that a synced file lacks, children first."""

    batches: Spool[list[MissingRow]]
    count: int
    """The number of rows to be deleted."""
    baseline_count: int
    warnings: list[str]
    deleter: Deleter | None
    """None if the rows are only marked."""
    exported: Deletable | None


class DeletionFinder:
    """Records which stored rows each batch has, and then plans the deletion of the others."""

    def __init__(
        self, context: StageContext, planner: Planner, imported: DiskDict[str, None], connection: sa.Connection
    ) -> None:
        """`imported` has the raw ids of the rows that an earlier attempt wrote or kept."""
        self._context, self._planner, self._imported, scratch = context, planner, imported, context.workspace.scratch
        self._mapping, self._raw = planner.tables.mapping, planner.raw.own
        # Nothing holds a row that is only marked as deleted, since references to it stay whole.
        self._deleter = None if self._mapping.soft_delete else Deleter(connection, planner.raw.owned)
        self._baseline, previewed = RowSet(context.folder.baseline, scratch), context.folder.confirmed_deletions
        self._previewed = RowSet(previewed, scratch) if previewed.exists() else None
        self._newer_count = self._changed_count = 0
        self._seen: DiskDict[str, None] = scratch.dictionary()
        """The identities of the stored rows that the file has."""
        self._inner = list(self._inner_references())
        self._moved: DiskDict[str, None] = scratch.dictionary()
        """The stored references within the table that the file replaces."""
        self._needed: DiskDict[str, None] = scratch.dictionary()
        """The values that the file's new references within the table hold."""
        # Listed before the file's rows are matched, so that none is missed for arriving in between.
        self._stored: Spool[list[tuple[Key, Key]]] = context.workspace.spool("stored-keys")
        for rows in planner.stored.all_keys(connection):
            self._stored.append(rows)

    def _inner_references(self) -> Iterator[tuple[Field, Reference, Column]]:
        """Yields each field that refers to a row of the same table, with its reference and the referred column."""
        columns = {column.name: column for column in self._mapping.table.columns}
        for field in self._mapping.stored_fields:
            source = field.association.item if isinstance(field, ListField) else field.column
            for reference in self._deleter.referrers.inner if self._deleter else ():
                if source is not None and reference.is_from(source):
                    referred = reference.referred[reference.columns.index(source.name)]
                    if referred in columns:
                        yield field, reference, columns[referred]

    def spare(self, identities: Iterable[Key]) -> None:
        self._seen.update((repr(identity), None) for identity in identities)

    def add_batch(self, connection: sa.Connection, batch: Batch, plan: Plan, matches: Matches) -> None:
        self.spare(matches.stored.identities)
        for field, reference, referred in self._inner:
            moved = [update.identity for update in plan.updates.values() if field.name in update.values]
            self._moved.update((repr((each, reference)), None) for each in self._raw.to_raw(connection, moved))
            values = list(plan.written_values(batch, field.name).values())
            if isinstance(field, LinkedField):
                named = self._planner.lookups.match(field, values).values()
                values = [match.id for match in named if match.state == "found"]
            self._needed.update((_value_key(referred, value), None) for value in values if value is not None)

    def missing(self) -> Iterator[list[tuple[Key, Key]]]:
        """Yields the identities and the keys of the stored rows that the file lacks."""
        return in_readable_pieces(self._context, self._planner, filter(None, map(self._unseen, self._stored)))

    def _unseen(self, stored: list[tuple[Key, Key]]) -> list[tuple[Key, Key]]:
        seen = self._seen.get_many(repr(identity) for identity, _ in stored)
        return [row for row in stored if repr(row[0]) not in seen]

    def plan(self, exported: Deletable | None) -> DeletionPlan:
        """Orders the missing rows children first, and finds those that must stay. A merge deletes only `exported`."""
        scratch, size = self._context.workspace.scratch, self._context.options.batch_size
        missing: DiskDict[str, MissingRow] = scratch.dictionary()
        children: DiskDict[str, list[str]] = scratch.dictionary()
        for rows in self.missing():
            found, edges = self._context.read(partial(self._read_missing, rows))
            missing.update((repr(row.raw_id), row) for row in self._deletable(found, exported))
            children.update(edges.items())
        depth, cyclic = depths(children, scratch)
        # Rows that refer to one another stay: none could be deleted first, or brought back first.
        table = self._mapping.table.name
        for names in chunks((name for name, _ in cyclic.items()), size):
            missing.update((name, row._replace(held_by=table)) for name, row in missing.get_many(names).items())
        ordered: DiskDict[str, MissingRow] = scratch.dictionary()
        for chunk in chunks(missing.items(), size):
            levels = depth.get_many(name for name, _ in chunk)
            ordered.update((f"{levels.get(name, 0):012} {len(name):04} {name}", row) for name, row in chunk)
        batches, holders = self._context.workspace.spool("missing"), Counter[str | None]()
        for batch in sized_batches(self._propagate_holds(ordered, children, missing), size, attrgetter("size")):
            batches.append(batch)
            holders.update(row.held_by for row in batch)
        warnings = list(self._warnings(holders[NOT_PREVIEWED]))
        return DeletionPlan(batches, holders[None], self._baseline.count, warnings, self._deleter, exported)

    def _deletable(self, rows: list[MissingRow], exported: Deletable | None) -> list[MissingRow]:
        """Leaves out the rows that are newer than the export or the sync, and holds those that no preview listed."""
        if exported:
            unchanged = self._context.read(partial(exported, [row[:2] for row in rows]))
            self._changed_count += len(rows) - len(unchanged)
            rows = [row for row in rows if row.identity in unchanged]
        older = list(compress(rows, self._baseline.has(row[:2] for row in rows)))
        self._newer_count += len(rows) - len(older)
        if self._previewed is None:
            return older
        pairs = zip(older, self._previewed.has(row[:2] for row in older), strict=True)
        return [row if is_listed or row.held_by else row._replace(held_by=NOT_PREVIEWED) for row, is_listed in pairs]

    def _warnings(self, unlisted: int) -> Iterator[str]:
        if self._changed_count:
            yield f"Not deleted: {counted(self._changed_count, 'row')} made or changed since the export."
        if self._newer_count:
            yield f"Not deleted: {counted(self._newer_count, 'row')} that this sync did not find when it first began."
        if unlisted:
            yield f"Not deleted: {counted(unlisted, 'row')} that the file lacks, and that the preview did not list."

    def _read_missing(
        self, rows: list[tuple[Key, Key]], connection: sa.Connection
    ) -> tuple[list[MissingRow], dict[str, list[str]]]:
        raw_ids = self._raw.to_raw(connection, [identity for identity, _ in rows])
        imported = self._imported.get_many(map(repr, raw_ids))
        candidates = {each: row for each, row in zip(raw_ids, rows, strict=True) if each and repr(each) not in imported}
        identities = {each: identity for each, (identity, _) in candidates.items()}
        held = self._deleter.held_by_other_tables(connection, list(candidates)) if self._deleter else {}
        held |= dict.fromkeys(self._referenced_by_file(connection, identities), self._mapping.table.name)
        shown = key_texts(connection, self._mapping, self._planner.lookups, [key for _, key in candidates.values()])
        journaled = () if self._context.options.dry_run else self._raw.writable_columns
        sizes = row_sizes(connection, self._planner.raw.owned, list(candidates), journaled)
        missing = [
            MissingRow(identity, key, raw_id, text, held.get(raw_id), sizes[raw_id])
            for (raw_id, (identity, key)), text in zip(candidates.items(), shown, strict=True)
        ]
        return missing, self._children(connection, candidates)

    def _referenced_by_file(self, connection: sa.Connection, identities: dict[Key, Key]) -> Iterator[Key]:
        """Yields the raw ids of the rows that the file's rows are about to refer to."""
        for _, _, referred in self._inner:
            values = self._planner.stored.values_of(connection, referred, list(identities.values()))
            cells = [_value_key(referred, value) for value in values]
            needed = self._needed.get_many(cells)
            yield from (raw_id for raw_id, cell in zip(identities, cells, strict=True) if cell in needed)

    def _children(self, connection: sa.Connection, raw_ids: Iterable[Key]) -> dict[str, list[str]]:
        """Returns, for each row, the stored rows that will still refer to it once the file is written."""
        edges = list(self._deleter.referrers.from_own_table(connection, list(raw_ids))) if self._deleter else []
        moved = self._moved.get_many(repr((child, reference)) for _, child, reference in edges)
        children: dict[str, list[str]] = {}
        for parent, child, reference in edges:
            if repr((child, reference)) not in moved:
                children.setdefault(repr(parent), []).append(repr(child))
        return children

    def _propagate_holds(
        self, ordered: DiskDict[str, MissingRow], children: DiskDict[str, list[str]], missing: DiskDict[str, MissingRow]
    ) -> Iterator[MissingRow]:
        """Yields the rows in order. A row is held if one of its children stays."""
        for row in ordered.values():
            if row.held_by in (None, NOT_PREVIEWED) and (child_ids := children.get(repr(row.raw_id))):
                deleted = [child for child in missing.get_many(child_ids).values() if child.held_by is None]
                if len(deleted) < len(set(child_ids)):
                    row = row._replace(held_by=self._mapping.table.name)
                    missing.update([(repr(row.raw_id), row)])
            yield row


def deletion_record(mapping: TableMapping, rows: Sequence[MissingRow]) -> BatchRecord:
    """Lists each row as a deletion, or as an error if something holds it."""
    heading = ", ".join(field.heading for field in mapping.key)
    changes = [
        ChangeLine(None, None, "delete", heading, row.shown, None, row.shown) for row in rows if row.held_by is None
    ]
    errors = [
        _not_deleted_error(heading, row.shown, row.held_by) for row in rows if row.held_by not in (None, NOT_PREVIEWED)
    ]
    return BatchRecord([], Counts(Counter(deleted=len(changes))), errors, changes)


def _not_deleted_error(heading: str, key: str, held_by: str | None) -> ErrorLine:
    is_conflict = held_by in _CONFLICTS
    cause = _CONFLICTS.get(held_by) or reason_not_deleted(held_by or REFUSED)
    message = f"{quoted(key)} is not in the file, but it stays, because {cause}."
    return ErrorLine(None, None, heading, "conflict" if is_conflict else "constraint", message, key)


def _value_key(column: Column, value: object) -> str:
    return repr((column.name, value_text(value)))
