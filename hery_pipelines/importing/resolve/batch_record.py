"""Makes the ledger's record of a plan: its rows, counts, errors and changes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter

from hery_pipelines.importing.batch import Batch, Fault, Members, take
from hery_pipelines.importing.resolve.plan import Changes, ChildPlan, Plan
from hery_pipelines.ledger.checkpoints import BatchRecord, ChangeLine, Counts, ErrorLine
from hery_pipelines.mapping.fields import Field


def batch_record(plan: Plan, batch: Batch, fields: Mapping[str, Field], counts_writes: bool = True) -> BatchRecord:
    """Returns the counts, errors and changes of a plan. `fields` are those of the file."""
    if batch.members:
        return _of_records(plan, batch, batch.members, fields)
    accepted = len(plan.positions) - len(plan.faults)
    counts = Counter(accepted=accepted, rejected=len(plan.faults))
    if counts_writes:
        counts.update(created=len(plan.creates), updated=len(plan.updates))
        counts.update(unchanged=accepted - len(plan.creates) - len(plan.updates))
    errors = [_error_line(batch, n, fault, fields) for n in sorted(plan.faults) for fault in plan.faults[n]]
    rows = batch.rows if len(plan.positions) == len(batch) else take(batch.rows, plan.positions)
    return BatchRecord(spans_of(rows), Counts(counts), errors, _change_lines(batch, "update", _updates(plan)))


def _error_line(batch: Batch, n: int, fault: Fault, fields: Mapping[str, Field]) -> ErrorLine:
    return ErrorLine(batch.rows[n], batch.sheet_rows[n], fault.field and fields[fault.field].heading, *fault[1:])


def _change_lines(
    batch: Batch, action: str, changes: Mapping[int, Changes], parents: Batch | None = None
) -> list[ChangeLine]:
    """Lists some rows' changes. For children, `parents` is the batch of their records."""
    keys = batch.key_texts(changes) if changes else {}
    if parents and (members := parents.members):
        owners = parents.key_texts(set(take(members.records, changes)))
        keys = {n: f"{owners[members.record_of(n)]}, {key}" for n, key in keys.items()}
    return [
        ChangeLine(batch.rows[n], batch.sheet_rows[n], action, heading, *change, keys[n])
        for n in sorted(changes)
        for heading, change in changes[n].items()
    ]


def _updates(plan: Plan) -> dict[int, Changes]:
    return {n: each.changes for n, each in plan.updates.items()}


def kept_lines(plan: Plan, batch: Batch) -> list[ChangeLine]:
    """Lists the cells of the accepted rows in which a merge has kept the stored value."""
    lines = _change_lines(batch, "keep", {n: each for n, each in plan.left_as_stored.items() if n not in plan.faults})
    if plan.children and (members := batch.members):
        kept = plan.children.rows.left_as_stored.items()
        accepted = {n: each for n, each in kept if members.record_of(n) not in plan.faults}
        lines += _change_lines(members.children, "keep", accepted, batch)
    return lines


def _of_records(plan: Plan, batch: Batch, members: Members, fields: Mapping[str, Field]) -> BatchRecord:
    """Counts and lists row by row what happens to whole records."""
    rows, children = members.children, plan.children or ChildPlan(Plan([]))
    written = children.of_records(batch, plan.written)
    created = {*written.creates, *members.rows_of(plan.creates)}
    updated = {*written.updates}
    changes = _change_lines(batch, "update", _updates(plan)) + _change_lines(rows, "update", _updates(written), batch)
    for record, update in plan.updates.items():
        updated.update(n for name in update.values for n in _rows_with(members, record, name))
        updated.update(members.of(record)[:1] if update.changes and not update.values else ())
        for child in children.deleted.get(record, ()):
            place = (batch.rows[record], batch.sheet_rows[record])
            key = f"{batch.key_texts([record])[record]}, {child.shown}"
            changes.append(ChangeLine(*place, "delete", children.heading, child.shown, None, key))
    errors = [line for record in plan.faults for line in _record_errors(plan, children, members, record, fields)]
    rejected, total = batch.count_rows(list(plan.faults)), batch.count_rows(plan.positions)
    counts = Counter(accepted=total - rejected, rejected=rejected, created=len(created), updated=len(updated - created))
    counts.update(unchanged=total - rejected - len(created | updated))
    counts.update(deleted=sum(len(children.deleted.get(record, ())) for record in plan.updates))
    spans = spans_of(take(rows.rows, members.rows_of(plan.positions)))
    return BatchRecord(spans, Counts(counts), sorted(errors, key=itemgetter(0)), sorted(changes, key=itemgetter(0)))


def _rows_with(members: Members, record: int, name: str | None) -> Sequence[int]:
    """Returns a record's rows that have a parent's cell, or else its first."""
    column = members.parent_cells.get(name or "", ())
    return [n for n in members.of(record) if column and column[n] != ""] or members.of(record)[:1]


def _record_errors(
    plan: Plan, children: ChildPlan, members: Members, record: int, fields: Mapping[str, Field]
) -> Iterator[ErrorLine]:
    """Yields an error for each row of a rejected record: its own, or that it goes with the others."""
    rows, faults = members.children, {n: list(members.children.broken.get(n, ())) for n in members.of(record)}
    for fault in plan.faults[record]:
        for n in _rows_with(members, record, fault.field):
            faults[n].append(fault)
    for n, own in faults.items():
        of_child = children.rows.faults.get(n, ())
        own += (each._replace(field=each.field and children.prefix + each.field) for each in of_child)
    first = next(rows.sheet_rows[n] for n, own in faults.items() if own)
    others = [Fault(None, "with_record", f"This row is rejected with row {first}, which is of the same record.")]
    return (_error_line(rows, n, fault, fields) for n, own in faults.items() for fault in own or others)


def spans_of(rows: Iterable[int]) -> list[tuple[int, int]]:
    """Returns the first and last number of each run of consecutive rows."""
    ordered = sorted(rows)
    if ordered and ordered[-1] - ordered[0] + 1 == len(ordered):
        return [(ordered[0], ordered[-1])]
    present = set(ordered)
    firsts = [n for n in ordered if n - 1 not in present]
    lasts = [n for n in ordered if n + 1 not in present]
    return list(zip(firsts, lasts, strict=True))
