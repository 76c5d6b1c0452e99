"""Passes a batch to an `Importable`, which manages its own transactions."""

from collections import Counter

from hery_pipelines.errors import DeclarationError
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.resolve.batch_record import batch_record
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.row_errors import LONGEST_VALUE
from hery_pipelines.ledger.checkpoints import BatchRecord, Counts, ErrorLine
from hery_pipelines.resource import Consumed, Importable, Row, with_context


def consume_batch(importable: Importable, context: StageContext, batch: Batch, plan: Plan) -> BatchRecord:
    """Calls `consume` with the valid rows, checks its result, and returns the batch's record."""
    fields = context.fields
    record, rows = batch_record(plan, batch, fields, counts_writes=False), []
    for position in plan.creates:
        rows.append(row := Row((name, batch.values[name][position]) for name in fields))
        row.update(context.scope)
        row.row, row.sheet_row = batch.rows[position], batch.sheet_rows[position]
    if not rows:
        return record
    sheet_rows = {row.row: row.sheet_row for row in rows}
    result = with_context(importable.consume, context.public)(rows)
    if (
        not isinstance(result, Consumed)
        or min(result.accepted, result.rejected) < 0
        or result.accepted + result.rejected != len(sheet_rows)
        or any(error.row is not None and error.row not in sheet_rows for error in result.errors)
    ):
        raise DeclarationError(
            f"{importable.name}.consume must return a Consumed whose counts add up to the {len(sheet_rows)} rows "
            "that it was given, and whose errors name those rows by their .row."
        )
    record.counts = Counts(Counter(accepted=result.accepted, rejected=result.rejected + len(plan.faults)))
    for each in map(ErrorLine.of, result.errors):
        value = each.value and each.value[:LONGEST_VALUE]
        record.errors.append(each._replace(sheet_row=sheet_rows.get(each.row or 0), value=value))
    return record
