"""Streams the file's rows into batches, checks its header, and infers its locale."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from hery_pipelines.codecs.base import FileLocale
from hery_pipelines.formats.base import Cell, FileRefusal, Upload, file_too_large
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import Refusal, StageContext
from hery_pipelines.importing.parse.headers import Header, NumberedRow, find_header, first_rows, header_rules
from hery_pipelines.importing.parse.locale_inference import LocaleEvidence
from hery_pipelines.importing.parse.row_checks import is_blank
from hery_pipelines.importing.parse.rows import BatchBuilder
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.ledger.entries import Findings, get_entry
from hery_pipelines.messages import counted
from hery_pipelines.resource import Resource, mapping_of
from hery_pipelines.settings import MEGABYTE, load_settings
from hery_pipelines.storage.spool import Spool

PIECE_ROWS = 250
BATCH_CHARACTERS = 8 * MEGABYTE

_PARTIAL_FILE = ErrorLine.of_file(
    "partial_file",
    "This is a file of rejected rows, and a sync would delete every row that it lacks.",
    "Import it without sync, or sync the whole file.",
)


@dataclass(frozen=True)
class ParsedFile:
    upload: Upload
    header: Header
    total: int
    findings: Findings
    batches: Spool[Batch]


def parse(context: StageContext) -> ParsedFile | Refusal:
    context.progress("parse", 0)
    result = _FileParser(context).parse()
    context.progress("parse", result.total, result.total)
    return result


class _FileParser:
    """Reads a file. It keeps its row count and warnings, so that a refusal halfway through can report them."""

    def __init__(self, context: StageContext) -> None:
        self._context, self._options, request = context, context.options, context.entry.request
        self._rules = header_rules(context.declaration, self._options.given)
        self._upload = Upload(
            context.folder.upload,
            self._options.given,
            load_settings(),
            self._rules.count_known,
            other_sheets_are_read=request.earlier_sheets is not None,
            work_folder=context.folder.work,
        )
        self._total, self._warnings, self._causes = 0, list(request.warnings), list[ErrorLine]()

    def parse(self) -> ParsedFile | Refusal:
        try:
            if self._context.entry.request.too_large:
                raise file_too_large(self._upload.settings)
            with closing(self._options.format.read(self._upload)) as source:
                header, header_row, rows = self._read_header(source)
                if not self._causes:
                    return self._read_rows(header, header_row, rows)
                self._total = sum(not is_blank(row) for row in rows)
        except FileRefusal as refusal:
            self._causes.append(ErrorLine.of(refusal.as_error()))
        return Refusal(self._total, Findings().with_warnings(*self._warnings, *self._upload.warnings), self._causes)

    def _read_header(self, source: Iterator[Sequence[Cell]]) -> tuple[Header, int, Iterator[Sequence[Cell]]]:
        """Finds and checks the header. Returns it with its row's number and the rows after it."""
        first: list[NumberedRow] = []
        refusal = None
        try:
            first.extend(first_rows(source))
        except FileRefusal as error:
            if not first:
                raise
            refusal = error
        index, header = find_header(self._rules, first, self._upload.settings)
        header_row = first[index][0]
        if refusal is None:  # Otherwise the header itself may be what could not be read.
            self._causes += map(ErrorLine.of, header.errors)
        if index:
            self._warnings.append(
                f"The header was found in row {header_row}. The {counted(index, 'row')} of text above it went unread."
            )
        if not self._causes:
            self._warnings += header.warnings
        if self._options.mode == "sync" and header.errors_position is not None:
            self._causes.append(_PARTIAL_FILE)
        if refusal is not None:
            raise refusal
        read = dict(first)
        return header, header_row, chain((read.get(n, ()) for n in range(header_row + 1, first[-1][0] + 1)), source)

    def _read_rows(self, header: Header, header_row: int, rows: Iterator[Sequence[Cell]]) -> ParsedFile:
        context, options, declaration = self._context, self._options, self._context.declaration
        key = [each.name for each in mapping_of(declaration).key] if isinstance(declaration, Resource) else []
        builder = BatchBuilder(header, header_row, context.fields, key, self._upload)
        evidence = LocaleEvidence([context.fields[name] for name in header.positions])
        batches: Spool[Batch] = context.workspace.spool("parsed")
        while batch := self._next_batch(builder, rows, partial(evidence.gather_uncorrected, header)):
            # A row whose cells have slipped out of their columns proves nothing.
            cells = batch.cells
            if batch.broken:
                cells = cells.take([n for n in range(len(batch)) if n not in batch.broken])
            evidence.gather({name: options.without_nulls(cells.packed(name)) for name in cells})
            batches.append(batch)
            context.progress("parse", self._total)
        amended = get_entry(context.engine, options.amends).findings.notation if options.amends else FileLocale()
        locale, inferences = evidence.infer(options.date_order, options.decimal_mark, self._upload.delimiter, amended)
        warnings = [*self._warnings, *builder.warnings(), *inferences, *self._upload.warnings]
        findings = Findings(notation=locale).with_warnings(*warnings)
        return ParsedFile(self._upload, header, self._total, findings, batches)

    def _next_batch(
        self, builder: BatchBuilder, rows: Iterator[Sequence[Cell]], inspect: Callable[[list[Sequence[Cell]]], None]
    ) -> Batch | None:
        pieces: list[Batch] = []
        room, start = self._options.batch_size, builder.characters
        while room and builder.characters - start < BATCH_CHARACTERS:
            if not (raw := list(islice(rows, min(PIECE_ROWS, room)))):
                break
            inspect(raw)
            pieces.append(piece := builder.build(raw))
            piece.cells.pack_texts()
            piece.untrimmed.pack_texts()
            room, self._total = room - len(piece), builder.rows
            start = start if room < self._options.batch_size else builder.characters  # Blank rows end no batch.
        return Batch.join(pieces) if any(pieces) else None
