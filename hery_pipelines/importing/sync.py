"""Finds, and later deletes, the stored rows that a synced file lacks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from hery_pipelines.cells.problem import quoted
from hery_pipelines.database import refusals
from hery_pipelines.database.journal import Deleted, Journal
from hery_pipelines.database.ledger import BatchRecord, ChangeLine, ErrorLine, Tally
from hery_pipelines.database.references import Referrers
from hery_pipelines.database.scratch import DiskDict, chunks
from hery_pipelines.database.selecting import Key
from hery_pipelines.importing.batch import Batch, Spool
from hery_pipelines.importing.depths import depths
from hery_pipelines.importing.folder import Work
from hery_pipelines.importing.keys import Matches
from hery_pipelines.importing.names import value_text
from hery_pipelines.importing.plan import Plan
from hery_pipelines.importing.planner import Planner

Reader = Callable[[Callable[[sa.Connection], Any]], Any]


class Lacking(NamedTuple):
    """A stored row that the file lacks."""

    identity: Key
    key: Key
    raw_id: Key
    shown: str
    held_by: str | None
    """The table whose reference to it keeps it."""


class Sync:
    def __init__(self, connection: sa.Connection, planner: Planner, work: Work, batch_size: int) -> None:
        """Takes stock before the file's rows are matched, so that a row which arrives meanwhile is safe."""
        self._planner, self._work, self._batch_size = planner, work, batch_size
        self._binding, self._raw = planner.judge.binding, planner.raw.own
        self._referrers = Referrers(connection, self._raw, [association for _, association in self._binding.lists])
        self._stock: Spool[list[tuple[Key, Key]]] = work.spool("stock")
        self._seen: DiskDict[str, None] = work.scratch.dictionary()
        self._moved: DiskDict[str, None] = work.scratch.dictionary()
        self._needed: DiskDict[str, None] = work.scratch.dictionary()
        self.settled: DiskDict[str, None] = work.scratch.dictionary()
        """The raw ids of rows that an earlier attempt created or spared."""
        self.batches: Spool[list[Lacking]] = work.spool("lacking")
        self.halted: tuple[str, str] | None = None
        """The code and the message of what keeps it from deleting, though rows have been written."""
        self.stored_count = self.delete_count = 0
        for rows in planner.stored.all_keys(connection):
            self._stock.append(rows)
            self.stored_count += len(rows)

    def note(self, connection: sa.Connection, batch: Batch, plan: Plan, matches: Matches) -> None:
        self._seen.update((repr(identity), None) for identity in matches.stored.identities)
        inner = {name: reference for reference in self._referrers.inner for name in reference.columns}
        for field in self._binding.stored_fields:
            if field.column is None or field.column.name not in inner:
                continue
            moved = [update.identity for update in plan.updates.values() if field.name in update.values]
            reference = inner[field.column.name]
            self._moved.update((repr((each, reference)), None) for each in self._raw.to_raw(connection, moved))
            values = list(plan.written_values(batch, field.name).values())
            ids = [match.id for match in self._planner.lookups.match(field, values).values()] if field.link else values
            if list(reference.referred[-1:]) == [column.name for column in self._binding.identity[-1:]]:
                self._needed.update((repr(each), None) for each in ids)

    def plan(self, read: Reader) -> None:
        """Orders the lacking rows children first, and finds those that must stay."""
        scratch = self._work.scratch
        lacking: DiskDict[str, Lacking] = scratch.dictionary()
        children: DiskDict[str, list[str]] = scratch.dictionary()
        for stock in self._stock:
            seen = self._seen.pick(repr(identity) for identity, _ in stock)
            if rows := [row for row in stock if repr(row[0]) not in seen]:
                found, edges = read(partial(self._examine, rows))
                lacking.update((repr(row.raw_id), row) for row in found)
                children.update(edges.items())
        depth, _ = depths(children, scratch)
        ordered: DiskDict[str, Lacking] = scratch.dictionary()
        for chunk in chunks(lacking.items(), self._batch_size):
            levels = depth.pick(name for name, _ in chunk)
            ordered.update((f"{levels.get(name, 0):012} {len(name):04} {name}", row) for name, row in chunk)
        for batch in chunks(self._passing_holds_upward(ordered, children, lacking), self._batch_size):
            self.batches.append(batch)
            self.delete_count += sum(row.held_by is None for row in batch)

    def _examine(
        self, rows: list[tuple[Key, Key]], connection: sa.Connection
    ) -> tuple[list[Lacking], dict[str, list[str]]]:
        raw_ids = self._raw.to_raw(connection, [identity for identity, _ in rows])
        settled = self.settled.pick(map(repr, raw_ids))
        pairs = {each: row for each, row in zip(raw_ids, rows, strict=True) if each and repr(each) not in settled}
        held = self._referrers.from_other_tables(connection, list(pairs))
        needed = self._needed.pick(repr(identity[-1]) for identity, _ in pairs.values())
        held |= {
            each: self._binding.table.name for each, (identity, _) in pairs.items() if repr(identity[-1]) in needed
        }
        edges = list(self._referrers.from_own_table(connection, list(pairs)))
        moved = self._moved.pick(repr((child, reference)) for _, child, reference in edges)
        children: dict[str, list[str]] = {}
        for parent, child, reference in edges:
            if repr((child, reference)) not in moved:
                children.setdefault(repr(parent), []).append(repr(child))
        shown = self._key_texts(connection, [key for _, key in pairs.values()])
        return [
            Lacking(*row, each, text, held.get(each)) for (each, row), text in zip(pairs.items(), shown, strict=True)
        ], children

    def _key_texts(self, connection: sa.Connection, keys: list[Key]) -> list[str]:
        columns = []
        for field, values in zip(self._binding.key, zip(*keys, strict=True), strict=False):
            names = self._planner.lookups.book[field.name].names_of(connection, values) if field.link else None
            columns.append([value_text((names or {}).get(value, value)) for value in values])
        return list(map(", ".join, zip(*columns, strict=True)))

    def _passing_holds_upward(
        self, ordered: DiskDict[str, Lacking], children: DiskDict[str, list[str]], lacking: DiskDict[str, Lacking]
    ) -> Iterator[Lacking]:
        for row in ordered.values():
            if row.held_by is None and (below := children.get(repr(row.raw_id))):
                going = [child for child in lacking.pick(below).values() if child.held_by is None]
                if len(going) < len(set(below)):
                    row = row._replace(held_by=self._binding.table.name)
                    lacking.update([(repr(row.raw_id), row)])
            yield row

    def record(self, rows: Sequence[Lacking]) -> BatchRecord:
        heading = ", ".join(field.heading for field in self._binding.key)
        changes = [ChangeLine(None, None, "delete", heading, row.shown, None) for row in rows if row.held_by is None]
        errors = [
            ErrorLine(None, None, heading, "constraint", self._spared(row), row.shown)
            for row in rows
            if row.held_by is not None
        ]
        return BatchRecord([], Tally(Counter(deleted=len(changes))), errors, changes)

    @staticmethod
    def _spared(row: Lacking) -> str:
        cause = f"rows in {row.held_by} refer to it" if row.held_by else "the database refuses to delete it"
        return f"{quoted(row.shown)} is not in the file, but it stays, because {cause}."

    def delete(self, connection: sa.Connection, planned: Sequence[Lacking]) -> tuple[BatchRecord, Journal]:
        """Judges the rows afresh, since others may have come to refer to them, or given them another key."""
        raw = self._planner.raw
        stored = self._planner.stored.lock(connection, [row.identity for row in planned])
        keys = dict(zip(stored.identities, stored.keys, strict=True))
        rows = {row.raw_id: row for row in planned if keys.get(row.identity) == row.key}
        names = raw.own.writable_columns
        old = raw.own.read(connection, rows, names, lock=True)
        held = self._referrers.holding(connection, list(rows))
        going = [each for each in rows if each not in held]
        lists = dict(zip(going, raw.read_lists(connection, going), strict=False))
        for piece, result in refusals.sift(connection, going, partial(raw.remove, connection)):
            held |= dict.fromkeys(piece, "") if isinstance(result, Exception) else {}
        gone = [each for each in going if each not in held]
        deleted = Deleted(
            gone, [dict(zip(names, old[each], strict=True)) for each in gone], [lists[each] for each in gone if lists]
        )
        record = self.record([row._replace(held_by=held.get(each)) for each, row in rows.items()])
        return record, Journal(deleted=deleted, kept=list(held))
