"""Makes the file of rejected rows, with their original cells, to correct and upload again."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from hery_pipelines.formats.base import ERRORS_COLUMN, Cell, Faulty, Heading, Sheet
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.parse.base_reader import base_cells
from hery_pipelines.importing.parse.merged_cells import MergedCells
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.ledger.checkpoints import ErrorLine

_AMBIGUOUS_NUMBER = re.compile(r"([^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3})([^0-9]*)")


def rejected_rows(
    context: StageContext, parsed: ParsedFile, errors: Iterable[list[ErrorLine]], is_merged: bool
) -> Sheet:
    """Returns the sheet of rejected rows. `errors` has one list for each row, in the order of the rows."""
    header = parsed.header
    dropped = header.errors_position, None if is_merged else header.base_position
    indexes = [index for index in range(len(header.titles)) if index not in dropped]
    fields = {index: context.fields[name] for name, positions in header.columns.items() for index in positions}
    headings = [
        Heading(header.titles[n] or fields[n].heading, fields[n].codec.rejected_kind)
        if n in fields
        else Heading(header.titles[n])
        for n in indexes
    ]
    return Sheet(
        context.declaration.name,
        [
            *headings,
            *(Heading(context.fields[name].heading) for name in _edited_constants(parsed)),
            Heading(ERRORS_COLUMN, "text"),
        ],
        _rows(context, parsed, indexes, (lines for lines in errors if lines[0].sheet_row is not None)),
        "rejected",
        delimiter=parsed.upload.delimiter,
        encoding=context.options.given.encoding,
        epoch=parsed.upload.epoch,
        base=base_cells(parsed.format, parsed.upload) if is_merged and parsed.upload.has_base_sheet else None,
    )


def _edited_constants(parsed: ParsedFile) -> list[str]:
    """Returns the constants that get a column, since `cell_edits` has given some row another value."""
    return [name for name in parsed.header.constants if any(name in each for each in parsed.edits.values())]


def _rows(
    context: StageContext, parsed: ParsedFile, indexes: list[int], errors: Iterable[list[ErrorLine]]
) -> Iterator[Sequence[Cell | Faulty]]:
    width = len(parsed.header.titles)
    columns, edits, constants = parsed.header.columns, parsed.edits, _edited_constants(parsed)
    indexes_of = {context.fields[name].heading: positions for name, positions in columns.items()}
    marks = {index: mark for name, mark in parsed.findings.notation.marks.items() for index in columns.get(name, ())}
    if context.options.decimal_mark and context.options.decimal_mark == context.options.own_decimal_mark:
        marks = {}  # That holds for the corrected file too, and a cell that was found unchanged must stay as it is.
    with closing(parsed.format.read(upload := replace(parsed.upload, warnings=[]))) as source:
        numbered = enumerate(
            MergedCells(upload, parsed.header).fill(source, 1) if upload.fills_merged_cells else source, 1
        )
        for lines in errors:
            row = next(row for sheet_row, row in numbered if sheet_row == lines[0].sheet_row)
            cells: list[Cell | Faulty] = [*row, *[""] * (width - len(row))]
            for name, text in edits.get(lines[0].sheet_row or 0, {}).items():
                for index in columns.get(name, ()):
                    cells[index] = text if index == columns[name][0] else ""
            faulty = {index for line in lines for index in indexes_of.get(line.column or "", ())}
            unclear = {
                n for each in lines if each.code == "ambiguous_value" for n in indexes_of.get(each.column or "", ())
            }
            for index in marks.keys() - unclear:
                # Without the rows that proved the mark, 1.234 or 1,234 might be read the other way.
                if isinstance(cell := cells[index], str) and (match := _AMBIGUOUS_NUMBER.fullmatch(cell)):
                    cells[index] = f"{match[1]}{marks[index] * (marks[index] not in cell)}0{match[2]}"
            if any(line.code == "extra_cells" for line in lines):
                extra = (*parsed.header.untitled, *range(width, len(row)))
                faulty.update(index for index in extra if cells[index] != "")
            for index in faulty if parsed.format.highlights else ():
                cells[index] = Faulty(cells[index])  # type: ignore[arg-type]
            messages = " ".join(f"{line.column}: {line.message}" if line.column else line.message for line in lines)
            edited = [
                edits.get(lines[0].sheet_row or 0, {}).get(name, parsed.header.constants[name]) for name in constants
            ]
            yield [*(cells[index] for index in indexes), *edited, messages[:30_000], *cells[width:]]
