"""Commits the batches. Each transaction holds a batch's rows, its undo journal and its checkpoint."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.later_imports import LaterImports
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.importing.partial_files import CONTINUED, was_continued
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.resolve.stage import ResolvedFile
from hery_pipelines.importing.write.deletions import DeletionWriter
from hery_pipelines.importing.write.importable import consume_batch
from hery_pipelines.importing.write.orm_rows import OrmRowWriter
from hery_pipelines.importing.write.pipelined import PipelinedWriter, batches_are_independent
from hery_pipelines.importing.write.rows import BulkRowWriter, RowWriter
from hery_pipelines.importing.write.transaction import Committer
from hery_pipelines.ledger import checkpoints, transitions
from hery_pipelines.ledger.checkpoints import BatchRecord, ErrorLine
from hery_pipelines.ledger.entries import Findings
from hery_pipelines.resource import Resource


@dataclass(frozen=True)
class WrittenFile:
    parsed: ParsedFile
    findings: Findings
    records: Iterable[BatchRecord]
    """The records of the committed batches, or for a dry run the forecast."""
    halted: ErrorLine | None = None
    """Why a sync deleted nothing, though it wrote its rows."""


def write_batches(context: StageContext, resolved: ResolvedFile) -> WrittenFile:
    transitions.record_findings(context.engine, context.id, resolved.findings, resolved.parsed.total)
    if context.options.dry_run:
        return WrittenFile(resolved.parsed, resolved.findings, resolved.forecast)
    committer, halted = Committer(context, resolved.planner), None
    committer.advance(0)
    if resolved.planner:
        halted = _write_table(context, resolved, resolved.planner, committer)
    elif not isinstance(context.declaration, Resource):
        for batch, plan in _remaining_batches(resolved):
            with context.uninterrupted():
                committer.commit_record(consume_batch(context.declaration, context, batch, plan))
            committer.advance(len(plan.positions))
    context.read(committer.check_kept)
    records = checkpoints.batch_records(context.engine, context.id)
    return WrittenFile(resolved.parsed, resolved.findings, records, halted)


def _remaining_batches(resolved: ResolvedFile) -> Iterator[tuple[Batch, Plan]]:
    return ((batch, plan) for batch, plan in zip(resolved.batches, resolved.plans, strict=True) if plan.positions)


def _write_table(
    context: StageContext, resolved: ResolvedFile, planner: Planner, committer: Committer
) -> ErrorLine | None:
    """Writes the rows and then deletes. Returns why a sync did not delete."""
    tables, later = planner.tables, None
    if tables.mapping.key and context.entry.was_attempted:
        later = LaterImports(context.entry, tables.mapping, tables.scope, context.workspace.scratch)
    # What later imports wrote is read under the table's lock.
    overlaps = later is None and len(resolved.batches) > 1 and batches_are_independent(tables)
    rows: RowWriter = OrmRowWriter(planner) if tables.uses_orm else BulkRowWriter(planner)
    with PipelinedWriter(context, committer, planner, rows, later, overlaps) as writer:
        for batch, plan in _remaining_batches(resolved):
            writer.write(batch, plan)
    if resolved.deletions is None:
        return None
    if halted := _why_not_delete(context, resolved):
        return halted
    planned = resolved.deletions
    deletions = DeletionWriter(planner, rows, planned.deleter, later, resolved.records_keys, planned.exported)
    for missing in resolved.deletions.batches:
        committer.commit(partial(deletions.write, missing))
        committer.advance(0)
    return None


def _why_not_delete(context: StageContext, resolved: ResolvedFile) -> ErrorLine | None:
    if checkpoints.committed_counts(context.engine, context.id).rows["rejected"]:
        cause = "Nothing was deleted, because rows were rejected."
        return ErrorLine.of_file("too_many_rejected", cause, "Mend them, and sync the whole file again.")
    if was_continued(context.engine, context.entry, replace(resolved.parsed.upload, path=context.folder.upload)):
        cause = f"{CONTINUED}, and no rows were deleted."
        return ErrorLine.of_file("partial_file", cause, "Drop the whole file again.")
    return resolved.halted
