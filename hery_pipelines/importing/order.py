"""Puts off the rows that must wait for others of the same file: children for their parents, new ids for given ones."""

from collections.abc import Iterator

from hery_pipelines.cells.problem import quoted
from hery_pipelines.cells.writing import as_imported, to_cell
from hery_pipelines.database.scratch import DiskDict, chunks
from hery_pipelines.fields import Field
from hery_pipelines.importing.batch import Batch, Fault, Faults
from hery_pipelines.importing.depths import depths
from hery_pipelines.importing.keys import keys_of, may_be_blank
from hery_pipelines.importing.names import Lookups, Match, names_in, not_written, value_text
from hery_pipelines.importing.plan import Plan
from hery_pipelines.importing.run import Run


def inner_fields(run: Run) -> list[Field]:
    """The lookups that name rows of the resource's own table."""
    return [field for field, link in run.judge.binding.links if link.target.table is run.judge.binding.table]


def offer_own_rows(run: Run) -> None:
    """Makes each row that brings a new name known to the lookups of that name."""
    lookups, binding = run.planner.lookups, run.judge.binding
    for book in dict.fromkeys(lookups.book[field.name] for field in inner_fields(run)):
        source = next(
            (each for each in binding.stored_fields if each.column is book.link.target and not each.link), None
        )
        for batch in run.batches if source else ():
            assert source is not None
            _, matches = run.read(lambda connection: run.planner.match(connection, batch))  # noqa: B023
            kept_row, stored = run.repeats.kept_row.pick(batch.rows), matches.stored.values[source.name]
            book.add(
                Match("pending", name, row=batch.rows[n])
                for n, name in enumerate(batch.values[source.name])
                if name is not None
                and n not in matches.ambiguous
                and kept_row.get(batch.rows[n], batch.sheet_rows[n]) == batch.sheet_rows[n]
                and (n not in matches.places or _renames(batch, source, n, stored[matches.places[n]]))
            )


def _renames(batch: Batch, field: Field, position: int, stored: object) -> bool:
    return (
        field.name in batch.cells
        and batch.values[field.name][position] != stored
        and batch.cells[field.name][position] not in ("", as_imported(to_cell(stored)))
    )


def _awaited(lookups: Lookups, field: Field, values: dict[int, object]) -> Iterator[tuple[int, Match]]:
    matches = lookups.match(field, values.values())
    if pending := {name: match for name, match in matches.items() if match.row is not None}:
        for position, value in values.items():
            yield from ((position, pending[name]) for name in names_in(field, [value]) if name in pending)


def put_off_waiting_rows(run: Run) -> None:
    """Rewrites the batches so that every row comes after those that it waits for."""
    binding, lookups, fields = run.judge.binding, run.planner.lookups, inner_fields(run)
    if not (fields or may_be_blank(binding)):
        return
    waits_for: DiskDict[int, list[int]] = run.work.scratch.dictionary()
    for batch in run.batches:
        keys = keys_of(binding, batch, lookups) if may_be_blank(binding) else []
        waits: dict[int, list[int]] = {batch.rows[n]: [] for n, key in enumerate(keys) if key is None}
        for field in fields:
            for position, match in _awaited(lookups, field, dict(enumerate(batch.values[field.name]))):
                waits.setdefault(batch.rows[position], []).append(match.row or 0)
        waits_for.update(waits.items())
    if not waits_for:
        return

    depth, cyclic = depths(waits_for, run.work.scratch)
    waiting: DiskDict[str, Batch] = run.work.scratch.dictionary()
    source, run.batches = run.batches, run.work.spool("ordered")
    for batch in source:
        levels, in_cycle = depth.pick(batch.rows), cyclic.pick(batch.rows)
        for field in fields if in_cycle else ():
            values = {n: value for n, value in enumerate(batch.values[field.name]) if batch.rows[n] in in_cycle}
            for position, match in _awaited(lookups, field, values):
                batch.broken.setdefault(position, [_cycle(field, match)])
        later = {n: levels[row] for n, row in enumerate(batch.rows) if row in levels and row not in in_cycle}
        waiting.update((f"{level:012} {batch.rows[n]:012}", batch.take([n])) for n, level in later.items())
        if len(later) < len(batch):
            run.batches.append(batch.take([n for n in range(len(batch)) if n not in later]))
    source.discard()
    for chunk in chunks(waiting.items(), run.batch_size):
        batch = Batch.join([row for _, row in chunk])
        batch.levels = [int(place.split()[0]) for place, _ in chunk]
        run.batches.append(batch)


def _cycle(field: Field, match: Match) -> Fault:
    name = value_text(match.name)
    message = f"{quoted(name)} leads back to this row, so neither can be stored first. Leave one {field.heading} empty."
    return Fault(field.name, "cycle", message, name)


def reject_orphans(run: Run, batch: Batch, plan: Plan, rejected: DiskDict[int, None]) -> None:
    """Rejects the rows whose parent, earlier in the order, will not be written; and adds them to `rejected`."""
    if not (fields := inner_fields(run)):
        return
    awaited = [
        (position, field, match)
        for field in fields
        for position, match in _awaited(run.planner.lookups, field, plan.written_values(batch, field.name))
    ]
    # A row that an earlier attempt dealt with, and whose name is still not stored, was rejected then.
    planned = set(plan.positions)
    lost = {row for n, row in enumerate(batch.rows) if n in plan.faults or n not in planned}
    lost_earlier, orphans = rejected.pick(match.row or 0 for _, _, match in awaited), Faults()
    for position, field, match in sorted(awaited, key=lambda each: each[0]):
        if match.row in lost or match.row in lost_earlier:
            orphans.setdefault(position, []).append(not_written(field, match))
            lost.add(batch.rows[position])
    plan.reject(orphans)
    rejected.update((row, None) for row in lost)
