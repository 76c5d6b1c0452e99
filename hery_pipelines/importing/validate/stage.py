"""The second stage: turns cells into the schema's types, runs the schema and the limits, and finds repeated keys."""

from datetime import UTC
from zoneinfo import ZoneInfo

from hery_pipelines.codecs.temporal import Calendar
from hery_pipelines.database.connection import has_copy
from hery_pipelines.database.dialects.postgresql.text_diff import TextDiffer
from hery_pipelines.database.preflight import reflect_or_raise
from hery_pipelines.formats.base import BadCell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Batch, Columns
from hery_pipelines.importing.context import Run
from hery_pipelines.importing.prefetch import Prefetcher
from hery_pipelines.importing.resolve.matching import key_is_guarded, keys_of
from hery_pipelines.importing.row_errors import cell_fault
from hery_pipelines.importing.validate.duplicates import DuplicateFinder
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.resource import Resource


def validate(run: Run) -> None:
    if run.refusal:
        return
    run.progress("validate", 0)
    run.repeats = DuplicateFinder(run.work, run.total or 0, keep_last=run.options.on_duplicate == "keep_last")
    mapping = _set_up(run, run.resource).mapping if run.resource else None
    # A key that holds a lookup is known only once `resolve` has the ids.
    keyed = mapping if mapping and mapping.key and not mapping.key_has_lookup else None

    validated, done = run.work.spool("validated"), 0
    run.ahead = Prefetcher(run.work, run.slot, run.texts if mapping and _reads_ahead(run, mapping) else None)
    with run.ahead:
        for batch in run.batches:
            validated.append(_judged(run, batch, keyed))
            run.ahead.keep_busy(validated)
            run.progress("validate", done := done + len(batch))
    run.batches.discard()
    run.batches = validated
    if keyed:
        run.repeats.settle(run.batches, lambda batch: keys_of(keyed, batch, None))


def _judged(run: Run, batch: Batch, keyed: TableMapping | None) -> Batch:
    if run.resource:
        batch.values, batch.faults = run.judge.validate_new(batch.cells, len(batch))
    else:
        _pass_uncoerced(run, batch)
    if keyed:
        run.repeats.note(keys_of(keyed, batch, None))
    return batch


def _set_up(run: Run, resource: Resource) -> RowValidator:
    run.live = reflect_or_raise(run.engine, resource)
    calendar = Calendar(zone=ZoneInfo(run.options.timezone) if run.options.timezone else UTC, epoch=run.upload.epoch)
    run.judge = RowValidator(
        resource, run.live, run.engine.dialect, run.findings.notation, calendar, run.null_values, run.scope
    )
    run.texts = _text_comparer(run)
    return run.judge


def _text_comparer(run: Run) -> TextDiffer | None:
    mapping, in_file = run.judge.mapping, run.header.positions
    columns = [each.column for each in mapping.stored_fields if each.name in in_file and each.column is not None]
    is_unique = bool(mapping.key) and key_is_guarded(mapping, run.live[mapping.table])
    needs_every_id = run.options.mode in ("create", "sync") or run.options.amends or mapping.lists
    # Of a row that lacks a value, such as a password that is left blank, the schema has yet to say anything.
    judged_whole = all(
        each.has_default or (name in in_file and (run.judge.schema.by_column or not each.input_only))
        for name, each in mapping.fields.items()
    )
    if has_copy(run.engine) and is_unique and judged_whole and not needs_every_id:
        return TextDiffer(mapping, run.scope, columns) if TextDiffer.suits(mapping, columns) else None
    return None


def _reads_ahead(run: Run, mapping: TableMapping) -> bool:
    """Not where `resolve` has yet to find out the keys, or the order of the rows."""
    return run.works_ahead and not (mapping.inner_links or mapping.key_has_lookup)


def _pass_uncoerced(run: Run, batch: Batch) -> None:
    empty = {"", *run.null_values}
    batch.values = Columns(
        {name: [None if cell_text(cell) in empty else cell for cell in cells] for name, cells in batch.cells.items()}
    )
    for name, cells in batch.values.items():
        for position, cell in enumerate(cells):
            if isinstance(cell, BadCell):
                batch.faults.setdefault(position, []).append(cell_fault(run.fields[name], cell, "invalid", cell.reason))
