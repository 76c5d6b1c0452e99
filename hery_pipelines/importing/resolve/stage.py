"""Turns names into ids, and compares each row with what is stored. It writes nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.dialects.postgresql.text_diff import StoredTexts
from hery_pipelines.database.raw.foreign_keys import missing_indexes
from hery_pipelines.importing.batch import Batch, Columns
from hery_pipelines.importing.context import Refusal, StageContext
from hery_pipelines.importing.later_imports import follows_unfinished_import, key_digests
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.importing.partial_files import CONTINUED, was_continued
from hery_pipelines.importing.resolve.baseline import write_rows
from hery_pipelines.importing.resolve.batch_record import batch_record, kept_lines
from hery_pipelines.importing.resolve.children.planner import ChildPlanner
from hery_pipelines.importing.resolve.deletions import DeletionFinder, DeletionPlan, deletion_record
from hery_pipelines.importing.resolve.guards import check_max_deleted, check_max_rejected
from hery_pipelines.importing.resolve.merge_set_up import NO_BASE_FOR_SYNC, ExportedRows, with_mergers
from hery_pipelines.importing.resolve.misplaced_secrets import hide_misplaced_secrets
from hery_pipelines.importing.resolve.ordering import in_writing_order, reject_orphans
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.resolve.preview_listing import list_preview_rows
from hery_pipelines.importing.resolve.set_up import imported_rows, key_warnings, make_planner
from hery_pipelines.importing.resolve.unmatched import MAX_UNMATCHED, UnmatchedValues
from hery_pipelines.importing.resolve.workbook_preview import save_new_names
from hery_pipelines.importing.validate.stage import ValidatedFile, ValidatedTable
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.checkpoints import BatchRecord, ErrorLine
from hery_pipelines.ledger.entries import Findings
from hery_pipelines.mapping.fields import Field
from hery_pipelines.messages import counted
from hery_pipelines.remedies import Remedy
from hery_pipelines.storage.disk_dict import DiskDict
from hery_pipelines.storage.spool import Spool


@dataclass(frozen=True)
class ResolvedFile:
    parsed: ParsedFile
    findings: Findings
    batches: Spool[Batch]
    plans: Spool[Plan]
    forecast: Spool[BatchRecord]
    """The expected result of each batch, if a dry run or a refusal may have to report it."""
    planner: Planner | None = None
    """The resource's planner, or None for an `Importable`."""
    records_keys: bool = False
    """Whether an earlier import may yet be resumed, and must then know the keys of this file."""
    deletions: DeletionPlan | None = None
    halted: ErrorLine | None = None
    """The reason why a resumed sync must not delete any more rows."""


def resolve(context: StageContext, validated: ValidatedFile) -> ResolvedFile | Refusal:
    context.progress("resolve", 0)
    resolver = validated.table and _TableResolver(context, validated, validated.table)
    resolved, rejected = resolver.resolve() if resolver else _resolve_importable(context, validated)
    if context.entry.preview:
        list_preview_rows(context, resolved.planner, zip(resolved.batches, resolved.plans, strict=True))
    is_resumed, options, total = bool(context.committed.rows), context.options, validated.parsed.total
    cause = None
    if (
        not is_resumed
        and options.mode == "sync"
        and was_continued(context.engine, context.entry, replace(resolved.parsed.upload, path=context.folder.upload))
    ):
        cause = ErrorLine.of_file("partial_file", f"{CONTINUED}.", "Drop the whole file again.")
    elif not is_resumed:
        cause = check_max_rejected(options, rejected, total)
    children, deletions = resolver and resolver.child_deletions, None
    if cause is None and resolver and resolver.finder:
        planned = resolver.plan_deletions(resolver.finder)
        cause, deletions = (planned, None) if isinstance(planned, ErrorLine) else (None, planned)
    if deletions:
        resolved = replace(resolved, deletions=deletions, findings=resolved.findings.with_warnings(*deletions.warnings))
        is_counted = isinstance(options.max_deleted, int)  # A count is of all rows, and a share of each table's.
        earlier = context.committed.rows["deleted"] + (children.count if children and is_counted else 0)
        cause = check_max_deleted(options, deletions.count and deletions.count + earlier, deletions.baseline_count)
    if cause is None and resolver and children and children.count and not is_resumed:
        cause = check_max_deleted(options, children.count, resolver.count_children())
    findings = resolved.findings
    if resolved.planner and ((deletions and deletions.count) or (children and children.count)):
        findings = findings.with_warnings(
            *context.read(partial(missing_indexes, tables=resolved.planner.raw.owned.own_tables))
        )
    if options.dry_run:
        unchecked = "the database's constraints" if resolved.planner else f"{context.declaration.name} itself"
        findings = findings.with_warnings(
            f"This was a dry run, so nothing was written. It cannot foresee what only {unchecked} would reject."
        )
    # Once rows are written it is too late to refuse, and only the deleting is dropped.
    refusal = Refusal(total, findings, [cause], resolved.forecast) if cause and not is_resumed else None
    for rows in deletions.batches if deletions and options.dry_run else ():
        assert resolved.planner is not None
        resolved.forecast.append(deletion_record(resolved.planner.tables.mapping, rows))
    if refusal:
        return refusal
    of_children = children.close() if children else ()
    if options.dry_run and (deletions or children):
        missing = deletions.batches if deletions else ()
        own = (((row.identity, row.key) for row in rows if row.held_by is None) for rows in missing)
        write_rows(context.folder.deletions, chain(own, of_children))
        context.folder.publish(context.folder.deletions)
    return replace(resolved, findings=findings, halted=cause)


def _resolve_importable(context: StageContext, validated: ValidatedFile) -> tuple[ResolvedFile, int]:
    plans, forecast, rejected = context.workspace.spool("plans"), context.workspace.spool("forecast"), 0
    for _, batch, positions in _remaining_rows(context, validated.batches, validated.parsed.total):
        plan, faults = Plan(positions, creates=positions), batch.faults | batch.broken
        plan.reject({n: faults[n] for n in faults.keys() & positions})
        plans.append(plan)
        forecast.append(batch_record(plan, batch, context.fields, counts_writes=False))
        rejected += len(plan.faults)
    return ResolvedFile(validated.parsed, validated.parsed.findings, validated.batches, plans, forecast), rejected


class _TableResolver:
    def __init__(self, context: StageContext, validated: ValidatedFile, table: ValidatedTable) -> None:
        self._context, self._parsed, self._prefetcher = context, validated.parsed, table.prefetcher
        planner, self._findings = with_mergers(context, self._parsed, make_planner(context, validated, table))
        self._planner = planner
        self._mapping = mapping = planner.tables.mapping
        self._batches = in_writing_order(context, planner, validated.batches, validated.parsed.total)
        planner.key_changes.batches = self._batches
        is_keyed = bool(mapping.key) and not context.options.dry_run
        self._records_keys = is_keyed and follows_unfinished_import(context.engine, context.entry, mapping.table)
        self._counted_parents: DiskDict[str, None] = context.workspace.scratch.dictionary()
        self._children = planner.children if isinstance(planner.children, ChildPlanner) else None
        self.child_deletions, self.finder = self._children and self._children.deletions, None
        if context.options.mode == "sync":
            imported = imported_rows(context, [context.id], mapping.self_links)
            self.finder = with_retry(context.engine, partial(DeletionFinder, context, planner, imported))

    def resolve(self) -> tuple[ResolvedFile, int]:
        """Returns the plans, and how many rows they reject."""
        context, options = self._context, self._context.options
        plans, forecast = context.workspace.spool("plans"), context.workspace.spool("forecast")
        rejected_rows, rejected, passed_over = context.workspace.scratch.dictionary(), 0, set[str]()
        merged = Counter[str]()
        levels = [self._planner, self._children.rows] if self._children else [self._planner]
        unmatched = [UnmatchedValues(each.tables.mapping.fields, each.lookups) for each in levels]
        with self._prefetcher:
            for index, batch, positions in _remaining_rows(context, self._batches, self._parsed.total):
                stored = self._prefetcher.texts_of(self._batches, index)
                plan = context.read(partial(self._plan, batch, positions, stored))
                reject_orphans(self._planner, batch, plan, rejected_rows)
                plans.append(plan)
                merged.update(kept=len(kept_lines(plan, batch)), resaved=plan.count_resaved())
                for values, (_, rows, own) in zip(unmatched, self._planner.levels(batch, plan), strict=False):
                    values.add(rows, own)
                if self.child_deletions:
                    self.child_deletions.note(plan)
                if options.dry_run or options.max_rejected is not None or self.finder or self.child_deletions:
                    forecast.append(self._forecast(batch, plan))
                rejected, passed_over = rejected + batch.count_rows(list(plan.faults)), passed_over | plan.passed_over
        findings = self._findings.with_warnings(*self._warnings(passed_over, merged))
        findings.unmatched = (
            context.entry.findings.unmatched
            or [each for values in unmatched for each in context.read(values.with_suggestions)][:MAX_UNMATCHED]
        )
        for batch in self._parsed.skipped if self.finder else ():
            context.read(partial(self._spare, batch))
        resolved = ResolvedFile(
            self._parsed, findings, self._batches, plans, forecast, self._planner, self._records_keys
        )
        return resolved, rejected

    def _warnings(self, passed_over: set[str], merged: Counter[str]) -> Iterator[str]:
        yield from key_warnings(self._planner.tables)
        for heading in sorted(passed_over):
            yield f"{heading} is used only for new rows, and was passed over in stored ones."
        if count := merged["kept"]:
            yield f"The application's later changes are kept in {counted(count, 'cell')}. {Remedy.CHECK_KEPT}"
        if count := merged["resaved"]:
            yield f"Taken as unchanged: {counted(count, 'cell')} that a spreadsheet seems to have respelled."
        yield from self.child_deletions.warnings() if self.child_deletions else ()

    def plan_deletions(self, finder: DeletionFinder) -> DeletionPlan | ErrorLine:
        """Returns why not, if an edited export cannot tell which rows were deleted from it."""
        if merger := self._planner.merger:
            exported = ExportedRows(self._context, self._planner, merger)
            return exported.find(finder.missing()) or finder.plan(exported.has)
        deletions, base = finder.plan(None), self._parsed.base
        return NO_BASE_FOR_SYNC if deletions.count and base and (base.layout or not base.is_foreign) else deletions

    def count_children(self) -> int:
        """Counts the stored children of the parents in the scope."""
        assert self._children is not None
        children, scope = self._children.children, self._context.scope
        parents = sa.select(children.owner_referred).where(*self._mapping.live_rows_in(scope))
        query = sa.select(sa.func.count()).where(children.owner.in_(parents), *children.mapping.live_rows_in(scope))
        return with_retry(self._context.engine, lambda connection: connection.execute(query).scalar_one())

    def _plan(self, batch: Batch, positions: list[int], stored: StoredTexts | None, connection: sa.Connection) -> Plan:
        if not positions and self.finder is None:
            return Plan([])
        plan, matches = self._planner.plan(connection, batch, positions, stored)
        hide_misplaced_secrets(self._planner, connection, batch, plan)
        if self.finder:
            self.finder.add_batch(connection, batch, plan, matches)
        if self._records_keys:
            all_keys = self._planner.keys(batch)
            keys = {n: key for n in positions if (key := all_keys[n])}
            digests = key_digests(self._mapping, self._context.scope, keys.values())
            plan.key_digests = dict(zip(keys, digests, strict=True))
        return plan

    def _spare(self, batch: Batch, connection: sa.Connection) -> None:
        """Keeps a sync from deleting the stored rows that some skipped rows name."""
        assert self.finder is not None
        planner, batch.broken = self._planner, {}
        batch.cells = Columns({name: batch.cells[name] for name in batch.cells if name in self._mapping.fields})
        batch.values, batch.faults = planner.validator.validate_new(batch.cells, len(batch))
        for each in planner.lookups.fields:
            planner.lookups.match(each, batch.values[each.name], connection)
        if planner.tables.uses_orm:
            planner.key_changes.add_from_setters(self._mapping, batch)
        originals = planner.stored.by_key(connection, planner.damage.originals(connection, planner.keys(batch)))
        self.finder.spare([*planner.match(connection, batch).stored.identities, *originals.identities])

    def _forecast(self, batch: Batch, plan: Plan) -> BatchRecord:
        record = batch_record(plan, batch, self._context.fields)
        record.changes.extend(kept_lines(plan, batch))
        for planner, rows, own in self._planner.levels(batch, plan) if self._context.options.dry_run else ():
            lookups, needed = planner.lookups, dict[str, tuple[Field, Any]]()
            for field, names in lookups.missing(partial(own.written_values, rows)).items():
                number = lookups.caches.index(lookups.cache[field.name])
                needed |= {f"{number} {key}": (field, name) for key, name in names.items()}
            counted_earlier = self._counted_parents.get_many(needed)
            self._counted_parents.update((each, None) for each in needed)
            new_parents = [use for each, use in needed.items() if each not in counted_earlier]
            record.counts.related.update(field.heading for field, _ in new_parents)
            save_new_names(self._context, planner.tables.mapping, rows, own, new_parents)
        return record


def _remaining_rows(context: StageContext, batches: Spool[Batch], total: int) -> Iterator[tuple[int, Batch, list[int]]]:
    """Yields each batch with its index and the positions that no earlier attempt committed. Reports progress."""
    written, done = bytearray(total + 1 if context.committed.rows else 0), 0
    for record in checkpoints.batch_records(context.engine, context.id) if written else ():
        for first, last in record.spans:
            written[first : last + 1] = b"\1" * (last + 1 - first)
    for index, batch in enumerate(batches):
        positions = [n for n, row in enumerate(batch.rows) if not written[row]] if written else list(range(len(batch)))
        yield index, batch, positions
        context.progress("resolve", done := done + batch.count_rows())
