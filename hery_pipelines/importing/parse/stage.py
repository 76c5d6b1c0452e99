"""Streams the file's rows into batches, checks its header, and infers its locale."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from hery_pipelines.codecs.base import FileLocale
from hery_pipelines.formats.base import Cell, FileRefusal, Format, Upload, file_too_large
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import Refusal, StageContext
from hery_pipelines.importing.export_base import ExportBase
from hery_pipelines.importing.parse.base_reader import BaseReader
from hery_pipelines.importing.parse.field_cells import CellRules
from hery_pipelines.importing.parse.headers import Header, HeaderRules
from hery_pipelines.importing.parse.locale_inference import LocaleEvidence
from hery_pipelines.importing.parse.merged_cells import MergedCells
from hery_pipelines.importing.parse.row_checks import is_blank
from hery_pipelines.importing.parse.rows import BatchBuilder
from hery_pipelines.importing.parse.table import Table, open_table
from hery_pipelines.importing.parse.tail import TailRow
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.ledger.entries import Findings, get_entry
from hery_pipelines.options import ROW_OPTIONS
from hery_pipelines.resource import own_options
from hery_pipelines.settings import load_settings
from hery_pipelines.storage.chunking import BATCH_BYTES, take_rows
from hery_pipelines.storage.spool import Spool

PIECE_ROWS = 250

_PARTIAL_FILE = ErrorLine.of_file(
    "partial_file",
    "This is a file of rejected rows, and a sync would delete every row that it lacks.",
    "Import it without sync, or sync the whole file.",
)


@dataclass(frozen=True)
class ParsedFile:
    upload: Upload
    format: Format
    header: Header
    total: int
    findings: Findings
    batches: Spool[Batch]
    skipped: Spool[Batch]
    """The rows that are no data rows. A sync spares the stored rows that they name."""
    tail: list[TailRow]
    edits: Mapping[int, Mapping[str, str]]
    base: ExportBase | None


def parse(context: StageContext) -> ParsedFile | Refusal:
    context.progress("parse", 0)
    result = _FileParser(context).parse()
    context.progress("parse", result.total, result.total)
    return result


class _FileParser:
    """Reads a file. It keeps its row count and warnings, so that a refusal halfway through can report them."""

    def __init__(self, context: StageContext) -> None:
        self._context, self._options, request = context, context.options, context.entry.request
        self._rules = HeaderRules(context.declaration, self._options.given)
        self._upload = Upload(
            context.folder.upload,
            self._options.given,
            load_settings(),
            self._rules.count_known,
            other_sheets_are_read=request.earlier_sheets is not None,
            work_folder=context.folder.work,
            fills_merged_cells=bool(self._rules.of_children),
        )
        self._total, self._warnings, self._causes = 0, list(request.warnings), list[ErrorLine]()
        self._skipped: Spool[Batch] = context.workspace.spool("skipped")

    def parse(self) -> ParsedFile | Refusal:
        try:
            if self._context.entry.request.too_large:
                raise file_too_large(self._upload.settings)
            with open_table(self._rules, self._upload, self._context.folder.work) as table:
                self._check_header(table)
                if not self._causes:
                    return self._read_rows(table)
                self._total = sum(not is_blank(row) for row in table.rows)
        except FileRefusal as refusal:
            self._causes.append(ErrorLine.of(refusal.as_error()))
        return Refusal(self._total, Findings().with_warnings(*self._warnings, *self._upload.warnings), self._causes)

    def _check_header(self, table: Table) -> None:
        self._causes += map(ErrorLine.of, table.header.errors)
        self._warnings += table.header.warnings if table.fits else ()
        if self._options.mode == "sync" and table.header.errors_position is not None:
            self._causes.append(_PARTIAL_FILE)
        if table.refusal is not None:
            raise table.refusal

    def _read_rows(self, table: Table) -> ParsedFile:
        context, options, header = self._context, self._options, table.header
        given = options.given
        if header.errors_position is not None:  # The resource's own row numbers are of other files than this one.
            own = own_options(context.declaration)
            given = given.model_copy(
                update={each: None for each in ROW_OPTIONS if getattr(given, each) == getattr(own, each)}
            )
        (cell_rules := CellRules(self._rules, given)).check_edits(header)
        if base := BaseReader.of(context, table):
            base.read_sheet()
        builder = BatchBuilder(table, self._rules, cell_rules, given.skip_rows or (), base)
        evidence = LocaleEvidence([context.fields[name] for name in header.fields])
        batches: Spool[Batch] = context.workspace.spool("parsed")
        rows = table.rows
        if self._upload.fills_merged_cells and table.format.sheet_names:
            rows = MergedCells(self._upload, header).fill(rows, table.header_row + 1)
        while batch := self._next_batch(builder, rows, partial(evidence.gather_uncorrected, header)):
            # A row whose cells have slipped out of their columns proves nothing.
            cells = batch.cells
            if batch.broken:
                cells = cells.take([n for n in range(len(batch)) if n not in batch.broken])
            evidence.gather({name: options.without_nulls(cells.packed(name)) for name in cells})
            batches.append(batch)
            context.progress("parse", self._total)
        builder.check_letters()
        amended = get_entry(context.engine, options.amends).findings.notation if options.amends else FileLocale()
        locale, inferences = evidence.infer(options.date_order, options.decimal_mark, self._upload.delimiter, amended)
        warnings = [*self._warnings, *builder.warnings(), *inferences, *self._upload.warnings]
        findings = Findings(notation=locale).with_warnings(*warnings)
        # In the file of rejected rows, each column must keep its letter.
        header.untitled += range(len(header.titles), builder.widest)
        header.titles += [""] * (builder.widest - len(header.titles))
        return ParsedFile(
            self._upload,
            table.format,
            header,
            self._total,
            findings,
            batches,
            self._skipped,
            builder.tail.rows(),
            cell_rules.edits,
            base.base if base else None,
        )

    def _next_batch(
        self, builder: BatchBuilder, rows: Iterator[Sequence[Cell]], inspect: Callable[[list[Sequence[Cell]]], None]
    ) -> Batch | None:
        pieces: list[Batch] = []
        room, start = self._options.batch_size, builder.size
        while room and builder.size - start < BATCH_BYTES:
            if not (raw := take_rows(rows, min(PIECE_ROWS, room))):
                break
            inspect(raw)
            piece, skipped = builder.build(raw)
            pieces.append(piece)
            if skipped:
                self._skipped.append(skipped)
            piece.cells.pack_texts()
            piece.untrimmed.pack_texts()
            room, self._total = room - len(piece), builder.rows
            start = start if room < self._options.batch_size else builder.size  # Blank rows end no batch.
        return Batch.join(pieces) if any(pieces) else None
