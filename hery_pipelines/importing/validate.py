"""The second stage: turns cells into the schema's types, runs the schema and the limits, and finds repeated keys."""

from contextlib import closing
from datetime import UTC
from zoneinfo import ZoneInfo

from hery_pipelines.cells.dates import Calendar
from hery_pipelines.database.connection import persistently
from hery_pipelines.database.live import inspect_tables
from hery_pipelines.fields import Binding
from hery_pipelines.formats.base import BadCell
from hery_pipelines.formats.text import cell_text
from hery_pipelines.importing.batch import Batch, Columns
from hery_pipelines.importing.judge import Judge
from hery_pipelines.importing.keys import keys_of
from hery_pipelines.importing.reading_ahead import text_comparer, with_stored_texts
from hery_pipelines.importing.repeats import Repeats
from hery_pipelines.importing.run import Run
from hery_pipelines.importing.wording import cell_fault
from hery_pipelines.resource import Resource, binding_of


def validate(run: Run) -> None:
    if run.refusal:
        return
    run.progress("validate", 0)
    run.repeats = Repeats(run.work, run.total or 0)
    binding = _set_up(run, run.resource).binding if run.resource else None
    # A key that holds a lookup is known only once `resolve` has the ids.
    keyed = binding if binding and binding.key and not any(field.link for field in binding.key) else None

    validated, done = run.work.spool("validated"), 0
    with closing(with_stored_texts(run, (_judged(run, batch, keyed) for batch in run.batches))) as batches:
        for batch in batches:
            validated.append(batch)
            run.progress("validate", done := done + len(batch))
    run.batches.discard()
    run.batches = validated
    if keyed:
        run.repeats.settle(
            run.batches, lambda batch: keys_of(keyed, batch, None), run.options.on_duplicate == "keep_last"
        )


def _judged(run: Run, batch: Batch, keyed: Binding | None) -> Batch:
    if run.resource:
        verdict = run.judge.judge(batch.cells, len(batch))
        batch.values, batch.faults = Columns(verdict.values), verdict.faults
    else:
        _pass_uncoerced(run, batch)
    if keyed:
        run.repeats.note(keys_of(keyed, batch, None))
    batch.values = Columns({name: batch.cells.as_values(name, values) for name, values in batch.values.items()})
    return batch


def _set_up(run: Run, resource: Resource) -> Judge:
    run.live = persistently(
        run.engine, lambda connection: inspect_tables(connection, resource.name, binding_of(resource))
    )
    calendar = Calendar(zone=ZoneInfo(run.options.timezone) if run.options.timezone else UTC, epoch=run.upload.epoch)
    nulls = run.options.null_values or ()
    run.judge = Judge(resource, run.live, run.engine.dialect, run.findings.notation, calendar, nulls, run.scope)
    run.texts = text_comparer(run)
    return run.judge


def _pass_uncoerced(run: Run, batch: Batch) -> None:
    empty = {"", *(text.strip() for text in run.options.null_values or ())}
    batch.values = Columns(
        {name: [None if cell_text(cell) in empty else cell for cell in cells] for name, cells in batch.cells.items()}
    )
    for name, cells in batch.values.items():
        for position, cell in enumerate(cells):
            if isinstance(cell, BadCell):
                batch.faults.setdefault(position, []).append(cell_fault(run.fields[name], cell, "invalid", cell.reason))
