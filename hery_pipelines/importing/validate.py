"""The second stage: turns cells into the schema's types, runs the schema and the limits, and finds repeated keys."""

from datetime import UTC
from zoneinfo import ZoneInfo

from hery_pipelines.cells.dates import Calendar
from hery_pipelines.database.connection import has_copy
from hery_pipelines.database.requirements import usable_tables
from hery_pipelines.database.unchanged import TextComparer
from hery_pipelines.fields import Binding
from hery_pipelines.formats.base import BadCell
from hery_pipelines.formats.text import cell_text
from hery_pipelines.importing.batch import Batch, Columns
from hery_pipelines.importing.judge import Judge
from hery_pipelines.importing.keys import key_is_guarded, keys_of
from hery_pipelines.importing.reading_ahead import ReadingAhead
from hery_pipelines.importing.repeats import Repeats
from hery_pipelines.importing.run import Run
from hery_pipelines.importing.wording import cell_fault
from hery_pipelines.resource import Resource


def validate(run: Run) -> None:
    if run.refusal:
        return
    run.progress("validate", 0)
    run.repeats = Repeats(run.work, run.total or 0, keep_last=run.options.on_duplicate == "keep_last")
    binding = _set_up(run, run.resource).binding if run.resource else None
    # A key that holds a lookup is known only once `resolve` has the ids.
    keyed = binding if binding and binding.key and not binding.key_has_lookup else None

    validated, done = run.work.spool("validated"), 0
    run.ahead = ReadingAhead(run.work, run.slot, run.texts if binding and _reads_ahead(run, binding) else None)
    with run.ahead:
        for batch in run.batches:
            validated.append(_judged(run, batch, keyed))
            run.ahead.keep_busy(validated)
            run.progress("validate", done := done + len(batch))
    run.batches.discard()
    run.batches = validated
    if keyed:
        run.repeats.settle(run.batches, lambda batch: keys_of(keyed, batch, None))


def _judged(run: Run, batch: Batch, keyed: Binding | None) -> Batch:
    if run.resource:
        batch.values, batch.faults = run.judge.judge_new(batch.cells, len(batch))
    else:
        _pass_uncoerced(run, batch)
    if keyed:
        run.repeats.note(keys_of(keyed, batch, None))
    return batch


def _set_up(run: Run, resource: Resource) -> Judge:
    run.live = usable_tables(run.engine, resource)
    calendar = Calendar(zone=ZoneInfo(run.options.timezone) if run.options.timezone else UTC, epoch=run.upload.epoch)
    run.judge = Judge(
        resource, run.live, run.engine.dialect, run.findings.notation, calendar, run.null_values, run.scope
    )
    run.texts = _text_comparer(run)
    return run.judge


def _text_comparer(run: Run) -> TextComparer | None:
    binding, in_file = run.judge.binding, run.header.positions
    columns = [each.column for each in binding.stored_fields if each.name in in_file and each.column is not None]
    is_unique = bool(binding.key) and key_is_guarded(binding, run.live[binding.table])
    needs_every_id = run.options.mode in ("create", "sync") or run.options.amends or binding.lists
    # Of a row that lacks a value, such as a password that is left blank, the schema has yet to say anything.
    judged_whole = all(
        each.has_default or (name in in_file and (run.judge.schema.by_column or not each.input_only))
        for name, each in binding.fields.items()
    )
    if has_copy(run.engine) and is_unique and judged_whole and not needs_every_id:
        return TextComparer(binding, run.scope, columns) if TextComparer.suits(binding, columns) else None
    return None


def _reads_ahead(run: Run, binding: Binding) -> bool:
    """Not where `resolve` has yet to find out the keys, or the order of the rows."""
    return run.works_ahead and not (binding.inner_links or binding.key_has_lookup)


def _pass_uncoerced(run: Run, batch: Batch) -> None:
    empty = {"", *run.null_values}
    batch.values = Columns(
        {name: [None if cell_text(cell) in empty else cell for cell in cells] for name, cells in batch.cells.items()}
    )
    for name, cells in batch.values.items():
        for position, cell in enumerate(cells):
            if isinstance(cell, BadCell):
                batch.faults.setdefault(position, []).append(cell_fault(run.fields[name], cell, "invalid", cell.reason))
