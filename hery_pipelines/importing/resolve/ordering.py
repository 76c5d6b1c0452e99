"""Puts off the rows that must wait for others of the same file: children for their parents, new ids for given ones."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from hery_pipelines.codecs.cells import as_imported, to_cell
from hery_pipelines.importing.batch import Batch, Fault, Faults, positions_of
from hery_pipelines.importing.context import Run
from hery_pipelines.importing.resolve.lookup_cache import Lookups, Match, is_own_id, names_in, value_text
from hery_pipelines.importing.resolve.lookup_errors import not_written
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.mapping.model import Field
from hery_pipelines.messages import quoted
from hery_pipelines.storage.disk_dict import DiskDict
from hery_pipelines.storage.spool import Spool
from hery_pipelines.storage.toposort import depths

GIVEN_IDS = 0
"""In place of a row's number, for what a row with a blank id waits for."""


def inner_fields(run: Run) -> list[Field]:
    return [field for field, _ in run.judge.mapping.inner_links]


def offer_own_rows(run: Run) -> None:
    """Makes each row that brings a new name known to the lookups of that name."""
    for cache in dict.fromkeys(run.planner.lookups.cache[field.name] for field in inner_fields(run)):
        if source := run.judge.mapping.field_of(cache.link.target):
            for batch in run.batches:
                cache.add(_new_names(run, batch, source))


def _new_names(run: Run, batch: Batch, source: Field) -> Iterator[Match]:
    _, matches = run.read(partial(run.planner.match, batch=batch))
    kept_row, stored = run.repeats.kept_row.pick(batch.rows), matches.stored.values[source.name]
    for n, name in enumerate(batch.values[source.name]):
        is_repeat = kept_row.get(batch.rows[n], batch.sheet_rows[n]) != batch.sheet_rows[n]
        if name is None or is_repeat or n in matches.ambiguous:
            continue
        if n not in matches.places or _renames(batch, source, n, stored[matches.places[n]]):
            yield Match("pending", name, row=batch.rows[n])


def _renames(batch: Batch, field: Field, position: int, stored: object) -> bool:
    return (
        field.name in batch.cells
        and batch.values[field.name][position] != stored
        and batch.cells[field.name][position] not in ("", as_imported(to_cell(stored)))
    )


def _awaited(
    lookups: Lookups, batch: Batch, field: Field, values: dict[int, object]
) -> Iterator[tuple[int, int, Match]]:
    """Each position whose value names a row of the file, with that row's number and its match."""
    rows = {name: (each.row, each) for name, each in lookups.match(field, values.values()).items() if each.row}
    if not rows:
        return
    for position, value in values.items():
        for name in names_in(field, [value]):
            if name in rows and not is_own_id(field, rows[name][1], batch.rows[position]):
                yield position, *rows[name]


def _field_of_given_ids(run: Run) -> Field | None:
    """The field of the ids that the database counts up, if the file gives any."""
    field = run.judge.mapping.field_of(run.judge.mapping.table.autoincrement_column)
    if field and any(each is not None for batch in run.batches for each in batch.values[field.name]):
        return field
    return None


def _waits(run: Run) -> DiskDict[int, list[int]]:
    """For each row that must wait, the rows that it waits for."""
    waits_for: DiskDict[int, list[int]] = run.work.scratch.dictionary()
    fields, ids = inner_fields(run), _field_of_given_ids(run)
    if not (fields or ids):
        return waits_for
    for batch in run.batches:
        blank = positions_of(None, batch.values[ids.name]) if ids else []
        waits = {batch.rows[position]: [GIVEN_IDS] for position in blank}
        for field in fields:
            values = dict(enumerate(batch.values[field.name]))
            for position, row, _ in _awaited(run.planner.lookups, batch, field, values):
                waits.setdefault(batch.rows[position], []).append(row)
        waits_for.update(waits.items())
    return waits_for


def put_off_waiting_rows(run: Run) -> None:
    """Rewrites the batches so that every row comes after those that it waits for."""
    if not (waits_for := _waits(run)):
        return
    # No chain is longer than the file, so blank ids come after every row that does not need one of them.
    depth, cyclic = depths(waits_for, run.work.scratch, given=[(GIVEN_IDS, run.total or 0)])
    pieces: Spool[Batch] = run.work.spool("waiting")
    order: DiskDict[str, int] = run.work.scratch.dictionary()  # A piece's place, by its level and its first row.
    source, run.batches = run.batches, run.work.spool("ordered")
    for batch in source:
        levels, in_cycle = depth.pick(batch.rows), cyclic.pick(batch.rows)
        if in_cycle:
            _break_cycles(run, batch, [n for n, row in enumerate(batch.rows) if row in in_cycle])
        by_level: dict[int, list[int]] = {}
        for position, row in enumerate(batch.rows):
            by_level.setdefault(0 if row in in_cycle else levels.get(row, 0), []).append(position)
        if ready := by_level.pop(0, None):
            run.batches.append(batch.take(ready))
        for level, positions in by_level.items():
            order.update([(f"{level:012} {batch.rows[positions[0]]:012}", len(pieces))])
            pieces.append(batch.take(positions))
    source.discard()
    leveled = ((int(place.split()[0]), pieces[index]) for place, index in order.items())
    for batch in _in_batches(leveled, run.batch_size):
        run.batches.append(batch)
    pieces.discard()


def _in_batches(pieces: Iterable[tuple[int, Batch]], size: int) -> Iterator[Batch]:
    """Joins pieces, each with its level, into batches of at most `size` rows."""
    parts: list[Batch] = []
    levels: list[int] = []
    for level, piece in pieces:
        if parts and len(levels) + len(piece) > size:
            yield replace(Batch.join(parts), levels=levels)
            parts, levels = [], []
        parts.append(piece)
        levels += [level] * len(piece)
    if parts:
        yield replace(Batch.join(parts), levels=levels)


def _break_cycles(run: Run, batch: Batch, positions: list[int]) -> None:
    for field in inner_fields(run):
        values = {position: batch.values[field.name][position] for position in positions}
        for position, _, match in _awaited(run.planner.lookups, batch, field, values):
            batch.broken.setdefault(position, [_cycle(field, match)])


def _cycle(field: Field, match: Match) -> Fault:
    name = value_text(match.name)
    message = f"{quoted(name)} leads back to this row, so neither can be stored first. Leave one {field.heading} empty."
    return Fault(field.name, "cycle", message, name)


def reject_orphans(run: Run, batch: Batch, plan: Plan, rejected: DiskDict[int, None]) -> None:
    """Rejects the rows whose parent, earlier in the order, will not be written; and adds them to `rejected`."""
    if not (fields := inner_fields(run)):
        return
    awaited = [
        (position, row, field, match)
        for field in fields
        for position, row, match in _awaited(run.planner.lookups, batch, field, plan.written_values(batch, field.name))
    ]
    # A row that an earlier attempt dealt with, and whose name is still not stored, was rejected then.
    planned = set(plan.positions)
    lost = {row for n, row in enumerate(batch.rows) if n in plan.faults or n not in planned}
    lost_earlier, orphans = rejected.pick(row for _, row, _, _ in awaited), Faults()
    for position, row, field, match in sorted(awaited, key=lambda each: each[0]):
        if row in lost or row in lost_earlier:
            orphans.setdefault(position, []).append(not_written(field, match))
            lost.add(batch.rows[position])
    plan.reject(orphans)
    rejected.update((row, None) for row in lost)
