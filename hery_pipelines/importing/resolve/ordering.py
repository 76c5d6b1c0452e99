"""Orders the rows that must wait for others of the same file.

A row waits for the row that it refers to, and a new id for the given ones. A record waits for one that gives up a
child to it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from hery_pipelines.codecs.cells import as_imported, to_cell, value_text
from hery_pipelines.importing.batch import Batch, Fault, Faults, positions_of
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.resolve.children.moves import find_moves
from hery_pipelines.importing.resolve.lookup.cache import Match
from hery_pipelines.importing.resolve.lookup.fields import Lookups, is_own_id, not_found_fault
from hery_pipelines.importing.resolve.matching import Matches
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.mapping.fields import Field, LinkedField
from hery_pipelines.messages import quoted
from hery_pipelines.storage.disk_dict import DiskDict, Scratch
from hery_pipelines.storage.spool import Spool
from hery_pipelines.storage.toposort import depths

GIVEN_IDS = 0
"""A pseudo row number. A row with a blank id waits for it, and so for the rows that have ids."""


class _Piece(NamedTuple):
    """The rows of one batch that have the same level."""

    rows: Batch
    level: int
    share: Fraction
    """Of that batch, which may have had few rows because they are large."""


def add_pending_names(context: StageContext, planner: Planner, batches: Spool[Batch]) -> None:
    """Adds to the lookup caches the new names that the file's own rows will write."""
    mapping = planner.tables.mapping
    for cache in dict.fromkeys(planner.lookups.cache[field.name] for field in mapping.self_links):
        if source := mapping.field_of(cache.link.target):
            for batch in batches:
                matches = context.read(partial(planner.match, batch=batch))
                new = _new_names(batch, source, matches, planner.kept_row.get_many(batch.rows))
                cache.add(each._replace(name=cache.as_stored(each.name)) for each in new)


def _new_names(batch: Batch, source: Field, matches: Matches, kept_row: Mapping[int, int]) -> Iterator[Match]:
    stored, deleted = matches.stored.values[source.name], matches.stored.deleted_indexes()
    for n, name in enumerate(batch.values[source.name]):
        is_repeat = kept_row.get(batch.rows[n], batch.sheet_rows[n]) != batch.sheet_rows[n]
        if name is None or is_repeat or n in matches.ambiguous:
            continue
        if (
            n not in matches.indexes
            or matches.indexes[n] in deleted
            or _renames(batch, source, n, stored[matches.indexes[n]])
        ):
            yield Match("pending", name, row=batch.rows[n])


def in_writing_order(context: StageContext, planner: Planner, source: Spool[Batch], total: int) -> Spool[Batch]:
    """Returns batches in which every row comes after those that it waits for. New ones replace `source`."""
    workspace = context.workspace
    waits_for = _dependencies(planner, source, workspace.scratch)
    # Moves alone need no levels: a batch deletes its children before it creates any, so even a swap works within one.
    has_levels = bool(waits_for)
    # No chain is longer than the file, so blank ids come after every row that does not need one of them.
    find_depths = partial(depths, waits_for, workspace.scratch, given=[(GIVEN_IDS, total)])
    depth, cyclic = find_depths()
    if _add_moves(context, planner, source, waits_for):
        with_moves, swapping = find_depths()
        with_moves.update((row, 1) for row, _ in swapping.items())  # So that they stay together.
        if not (has_levels and swapping):
            depth = with_moves
    if not waits_for:
        return source
    pieces: Spool[_Piece] = workspace.spool("waiting")
    ordered: Spool[Batch] = workspace.spool("ordered")
    order: DiskDict[str, int] = workspace.scratch.dictionary()  # A piece's index, by its level and its first row.
    for batch in source:
        levels, in_cycle = depth.get_many(batch.rows), cyclic.get_many(batch.rows)
        if in_cycle:
            _reject_cycles(planner, batch, [n for n, row in enumerate(batch.rows) if row in in_cycle])
        by_level: dict[int, list[int]] = {}
        for position, row in enumerate(batch.rows):
            by_level.setdefault(0 if row in in_cycle else levels.get(row, 0), []).append(position)
        if ready := by_level.pop(0, None):
            ordered.append(batch.take(ready))
        for level, positions in by_level.items():
            order.update([(f"{level:012} {batch.rows[positions[0]]:012}", len(pieces))])
            pieces.append(_Piece(batch.take(positions), level, Fraction(len(positions), len(batch))))
    source.discard()
    for batch in _in_batches(pieces[index] for index in order.values()):
        ordered.append(batch if has_levels else replace(batch, levels=None))
    pieces.discard()
    return ordered


def _dependencies(planner: Planner, batches: Spool[Batch], scratch: Scratch) -> DiskDict[int, list[int]]:
    """Returns, for each row that must wait, the rows that it waits for."""
    mapping, waits_for = planner.tables.mapping, scratch.dictionary()
    ids = mapping.field_of(mapping.table.autoincrement_column)
    if ids and all(each is None for batch in batches for each in batch.values[ids.name]):
        ids = None
    for batch in batches if mapping.self_links or ids else ():
        blank = positions_of(None, batch.values[ids.name]) if ids else []
        waits = {batch.rows[position]: [GIVEN_IDS] for position in blank}
        for field in mapping.self_links:
            for position, row, _ in _parent_rows(
                planner.lookups, batch, field, dict(enumerate(batch.values[field.name]))
            ):
                waits.setdefault(batch.rows[position], []).append(row)
        waits_for.update(waits.items())
    return waits_for


def _add_moves(
    context: StageContext, planner: Planner, batches: Spool[Batch], waits_for: DiskDict[int, list[int]]
) -> bool:
    """Makes each record wait for those that give up a child to it. Returns whether there are any."""
    has_moves = False
    for taker, giver in find_moves(context, planner, batches):
        waits_for.update([(taker, [*(waits_for.get(taker) or ()), giver])])
        has_moves = True
    return has_moves


def _reject_cycles(planner: Planner, batch: Batch, positions: list[int]) -> None:
    for field in planner.tables.mapping.self_links:
        values = {position: batch.values[field.name][position] for position in positions}
        for position, _, match in _parent_rows(planner.lookups, batch, field, values):
            batch.broken.setdefault(position, [_cycle_fault(field, match)])


def reject_orphans(planner: Planner, batch: Batch, plan: Plan, rejected: DiskDict[int, None]) -> None:
    """Rejects the rows whose parent, earlier in the order, will not be written; and adds them to `rejected`."""
    if not (fields := planner.tables.mapping.self_links):
        return
    parents = [
        (position, row, field, match)
        for field in fields
        for position, row, match in _parent_rows(planner.lookups, batch, field, plan.written_values(batch, field.name))
    ]
    # A row that an earlier attempt dealt with, and whose name is still not stored, was rejected then.
    planned = set(plan.positions)
    lost = {row for n, row in enumerate(batch.rows) if n in plan.faults or n not in planned}
    lost_earlier, orphans = rejected.get_many(row for _, row, _, _ in parents), Faults()
    for position, row, field, match in sorted(parents, key=itemgetter(0)):
        if row in lost or row in lost_earlier:
            orphans.setdefault(position, []).append(not_found_fault(field, match))
            lost.add(batch.rows[position])
    plan.reject(orphans)
    rejected.update((row, None) for row in lost)


def _renames(batch: Batch, field: Field, position: int, stored: object) -> bool:
    """Whether a row changes the stored name by which other rows refer to it."""
    return (
        field.name in batch.cells
        and batch.values[field.name][position] != stored
        and batch.cells[field.name][position] not in ("", as_imported(to_cell(stored)))
    )


def _parent_rows(
    lookups: Lookups, batch: Batch, field: LinkedField, values: dict[int, object]
) -> Iterator[tuple[int, int, Match]]:
    """Yields each position whose value names a row of the file, with that row's number and its match."""
    rows = {name: (each.row, each) for name, each in lookups.match(field, values.values()).items() if each.row}
    if not rows:
        return
    for position, name in field.uses_in(values):
        if name in rows and not is_own_id(field, rows[name][1], batch.rows[position]):
            yield position, *rows[name]


def _in_batches(pieces: Iterable[_Piece]) -> Iterator[Batch]:
    parts: list[Batch] = []
    levels: list[int] = []
    filled = Fraction()
    for rows, level, share in pieces:
        if filled + share > 1:
            yield replace(Batch.join(parts), levels=levels)
            parts, levels, filled = [], [], Fraction()
        parts.append(rows)
        levels += [level] * len(rows)
        filled += share
    if parts:
        yield replace(Batch.join(parts), levels=levels)


def _cycle_fault(field: Field, match: Match) -> Fault:
    name = value_text(match.name)
    message = f"{quoted(name)} leads back to this row, so neither can be stored first. Leave one {field.heading} empty."
    return Fault(field.name, "cycle", message, name)
