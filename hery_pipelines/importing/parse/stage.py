"""The first stage: streams the file's rows, checks its header, and gathers evidence on dates and numbers."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice

from hery_pipelines.codecs.base import FileLocale
from hery_pipelines.formats.base import Cell, FileRefusal, file_too_large
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import Run
from hery_pipelines.importing.parse.headers import NumberedRow, find_header, first_rows
from hery_pipelines.importing.parse.locale_inference import LocaleEvidence
from hery_pipelines.importing.parse.row_checks import is_blank
from hery_pipelines.importing.parse.rows import BatchBuilder
from hery_pipelines.importing.report.rejected_file import unmended_numbers
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.messages import counted
from hery_pipelines.resource import mapping_of
from hery_pipelines.settings import MEGABYTE

PIECE_ROWS = 250
BATCH_CHARACTERS = 8 * MEGABYTE


def parse(run: Run) -> None:
    run.batches, run.upload, run.header_row = run.work.spool("parsed"), run.open_upload(), 0
    counter = _Counter()
    run.progress("parse", 0)
    try:
        if run.request.too_large:
            raise file_too_large(run.upload.settings)
        with closing(run.format.read(run.upload)) as source:
            rows = _past_header(run, source)
            if run.refusal:
                counter.rows = sum(not is_blank(row) for row in rows)
            else:
                _spool(run, rows, counter)
    except FileRefusal as refusal:
        run.refuse(refusal.code, str(refusal))
    run.total = counter.rows
    run.warn(*run.upload.warnings)
    run.progress("parse", run.total)


class _Counter:
    """The data rows that were read, even if the file then proves unreadable."""

    rows = 0


def _past_header(run: Run, source: Iterator[Sequence[Cell]]) -> Iterator[Sequence[Cell]]:
    """Finds and checks the header, and returns the rows after it."""
    first: list[NumberedRow] = []
    refusal = None
    try:
        first.extend(first_rows(source))
    except FileRefusal as error:
        if not first:
            raise
        refusal = error
    index, run.header = find_header(run.rules, first, run.upload.settings)
    run.header_row = first[index][0]
    if refusal is None:  # Otherwise the header itself may be what could not be read.
        run.refusal += [ErrorLine.of_file(each.code, each.message, each.column) for each in run.header.errors]
    if index:
        run.warn(
            f"The header was found in row {run.header_row}. The {counted(index, 'row')} of text above it went unread."
        )
    if not run.refusal:
        run.warn(*run.header.warnings)
    if run.options.mode == "sync" and run.header.errors_position is not None:
        run.refuse(
            "partial_file",
            "This is a file of rejected rows, and a sync would delete every row that it lacks. "
            "Import it without sync, or sync the whole file.",
        )
    if refusal is not None:
        raise refusal
    read = dict(first)
    return chain((read.get(number, ()) for number in range(run.header_row + 1, first[-1][0] + 1)), source)


def _spool(run: Run, rows: Iterator[Sequence[Cell]], counter: _Counter) -> None:
    key = [field.name for field in mapping_of(run.resource).key] if run.resource else []
    shaper = BatchBuilder(run.header, run.header_row, run.fields, key, run.upload)
    evidence = LocaleEvidence([run.fields[name] for name in run.header.positions], run.null_values)
    amended = get_entry(run.engine, run.options.amends).findings.notation if run.options.amends else FileLocale()
    more = True
    while more:
        pieces: list[Batch] = []
        size, start = 0, shaper.characters
        while size < run.batch_size and shaper.characters - start < BATCH_CHARACTERS:
            if not (more := bool(piece := list(islice(rows, min(PIECE_ROWS, run.batch_size - size))))):
                break
            amended.doubtful.update(unmended_numbers(run.header, run.fields, piece))
            pieces.append(shaped := shaper.shape(piece))
            shaped.cells.keep_as_text_cells()
            shaped.untrimmed.keep_as_text_cells()
            size, counter.rows = size + len(shaped), shaper.rows
        if size:
            batch = Batch.join(pieces)
            # A row whose cells have slipped out of their columns proves nothing.
            sound = [position for position in range(size) if position not in batch.broken] if batch.broken else None
            cells = batch.cells if sound is None else batch.cells.take(sound)
            evidence.gather({name: cells.unread(name) for name in cells})
            run.batches.append(batch)
            run.progress("parse", counter.rows)

    run.findings.notation, inferences = evidence.settle(
        run.options.date_order, run.options.decimal_mark, run.upload.delimiter, amended
    )
    run.warn(*shaper.warnings(), *inferences)
