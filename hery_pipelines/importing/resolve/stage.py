"""The third stage: turns names into ids, and compares each row with what is stored. It writes nothing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.dialects.postgresql.text_diff import StoredTexts
from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.database.raw_tables import RawTables
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import Run
from hery_pipelines.importing.later_imports import LaterImports, follows_unfinished_import, key_digests
from hery_pipelines.importing.resolve import ordering, workbook_preview
from hery_pipelines.importing.resolve.deletions import Sync
from hery_pipelines.importing.resolve.exported_form import ExportedForm
from hery_pipelines.importing.resolve.lookup_cache import LookupCache, Lookups, fold, names_in, value_text
from hery_pipelines.importing.resolve.matching import keys_of
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.resolve.thresholds import guard
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.checkpoints import BatchRecord
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.ledger.journal import Journal
from hery_pipelines.mapping.model import Field
from hery_pipelines.messages import listed
from hery_pipelines.resource import own_options
from hery_pipelines.storage.disk_dict import DiskDict


def resolve(run: Run) -> None:
    if run.refusal:
        return
    run.progress("resolve", 0)
    if run.resource:
        _set_up(run)
    written = _rows_already_written(run)
    foreseen = run.options.dry_run or run.options.max_rejected is not None or run.sync is not None
    rejected_rows: DiskDict[int, None] = run.work.scratch.dictionary()
    counted_parents: DiskDict[str, None] = run.work.scratch.dictionary()
    run.plans, done, rejected = run.work.spool("plans"), 0, 0
    with run.ahead:
        for index, batch in enumerate(run.batches):
            positions = (
                [n for n, row in enumerate(batch.rows) if not written[row]] if written else list(range(len(batch)))
            )
            if run.resource:
                plan = run.read(partial(_plan, run, batch, positions, run.ahead.texts_of(run.batches, index)))
                ordering.reject_orphans(run, batch, plan, rejected_rows)
            else:
                plan = Plan(positions, creates=positions)
                faults = batch.faults | batch.broken
                plan.reject({n: faults[n] for n in faults.keys() & positions})
            run.plans.append(plan)
            if foreseen:
                run.forecast.append(_forecast(run, batch, plan, counted_parents))
            rejected += len(plan.faults)
            run.progress("resolve", done := done + len(batch))
    guard(run, rejected, resumed=bool(written) or bool(run.earlier.rows))
    if run.options.dry_run:
        blind = "the database's constraints" if run.resource else f"{run.declaration.name} itself"
        run.warn(f"This was a dry run, so nothing was written. It cannot foresee what only {blind} would reject.")


def _set_up(run: Run) -> None:
    mapping, scratch = run.judge.mapping, run.work.scratch
    live = run.live[mapping.table]
    is_unguarded = mapping.key and not live.is_unique(mapping.scoped_key)
    if is_unguarded and live.is_partly_unique(mapping.scoped_key):
        run.warn(
            f"The key of {run.declaration.name} is unique only among some rows, and an import matches them all: "
            "a soft-deleted row is updated, and stays deleted."
        )
    elif is_unguarded:
        run.warn(
            f"The key of {run.declaration.name} has no unique index in the database, so nothing keeps two stored rows "
            f"from sharing one. Add one on {listed([column.name for column in mapping.scoped_key])}."
        )
    run.planner = Planner(
        run.judge,
        Lookups(mapping.links, run.live, run.scope, scratch),
        ExportedForm(run.options, own_options(run.declaration), run.findings.notation),
        ExistingRows(mapping, live, run.scope),
        run.read(lambda connection: RawTables(connection, mapping, run.live)),
        run.options.mode or "upsert",
        run.repeats.kept_row,
        scratch.dictionary(),
        run.texts,
    )
    amended = run.options.amends
    while amended:
        entry = get_entry(run.engine, amended)
        if entry.status != "undone":
            run.planner.amended.update(_settled_rows(run, amended))
        amended = entry.request.options.amends
    for cache in run.planner.lookups.caches:
        _learn_names(run, cache)
    workbook_preview.recall(run)
    if mapping.key_has_lookup:
        keys = partial(keys_of, mapping, lookups=run.planner.lookups)
        for batch in run.batches:
            run.repeats.note(keys(batch))
        run.repeats.settle(run.batches, keys)
    ordering.offer_own_rows(run)
    ordering.put_off_waiting_rows(run)
    if mapping.key and not run.options.dry_run:
        run.records_keys = follows_unfinished_import(run.engine, run.entry, mapping.table)
        run.later = LaterImports(run.entry, mapping, run.scope, scratch) if run.entry.was_attempted else None
    if run.options.mode == "sync":
        run.sync = with_retry(run.engine, partial(Sync, run.planner, run.work, run.folder, run.batch_size))
        run.sync.settled.update(_settled_rows(run, run.id))


def _settled_rows(run: Run, import_id: str) -> Iterator[tuple[str, None]]:
    own = [field.name for field in ordering.inner_fields(run)] if import_id == run.id else []
    for (document,) in checkpoints.batch_documents(run.engine, import_id, "journal"):
        journal = Journal.from_json(document) if document else Journal()
        parents = [each for name in own if name in journal.parents for each in journal.parents[name].ids]
        yield from (
            (repr(each), None) for each in (*journal.created.ids, *journal.updated.ids, *journal.kept, *parents)
        )


def _learn_names(run: Run, cache: LookupCache) -> None:
    lookups = run.planner.lookups
    names: DiskDict[str, object] = run.work.scratch.dictionary()
    before: dict[object, None] = {}
    for batch in run.batches:
        fields = [field for field in lookups.fields if lookups.cache[field.name] is cache]
        found = dict.fromkeys(name for field in fields for name in names_in(field, batch.values.unread(field.name)))
        names.update((value_text(name), name) for name in found if name not in before)
        before = found
    with_retry(run.engine, lambda connection: cache.learn(connection, names.values()))


def _rows_already_written(run: Run) -> bytearray:
    """By row number, whether an earlier attempt dealt with it. Empty for a first attempt."""
    if not run.earlier.rows:
        return bytearray()
    written = bytearray((run.total or 0) + 1)
    for record in checkpoints.batch_records(run.engine, run.id):
        for first, last in record.spans:
            written[first : last + 1] = b"\1" * (last + 1 - first)
    return written


def _plan(run: Run, batch: Batch, positions: list[int], stored: StoredTexts | None, connection: sa.Connection) -> Plan:
    if not positions and run.sync is None:
        return Plan([])
    plan, matches = run.planner.plan(connection, batch, positions, stored)
    if run.sync:
        run.sync.note(connection, batch, plan, matches)
    if run.records_keys:
        all_keys = keys_of(run.judge.mapping, batch, run.planner.lookups)
        keys = {n: key for n in positions if (key := all_keys[n])}
        plan.key_digests = dict(zip(keys, key_digests(run.judge.mapping, run.scope, keys.values()), strict=True))
    return plan


def _forecast(run: Run, batch: Batch, plan: Plan, counted_parents: DiskDict[str, None]) -> BatchRecord:
    record = plan.record(batch, run.fields, counts_writes=run.resource is not None)
    if run.resource and run.options.dry_run:
        new = _new_parents(run.planner.lookups, batch, plan, counted_parents)
        record.counts.related.update(field.heading for field, _ in new)
        workbook_preview.note(run, batch, plan, new)
    return record


def _new_parents(lookups: Lookups, batch: Batch, plan: Plan, counted: DiskDict[str, None]) -> list[tuple[Field, Any]]:
    """The records that this batch would be the first to need, which are then counted."""
    first: dict[str, tuple[Field, Any]] = {}
    for _, field, name in lookups.missing(partial(plan.written_values, batch)):
        first.setdefault(f"{lookups.caches.index(lookups.cache[field.name])} {fold(name)}", (field, name))
    earlier = counted.pick(first)
    counted.update((record, None) for record in first)
    return [use for record, use in first.items() if record not in earlier]
