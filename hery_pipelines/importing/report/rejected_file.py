"""The rejected rows, with their original cells, as a sheet to mend and upload again."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing

from hery_pipelines.formats.base import Cell, Faulty, Heading, Sheet
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.context import Run
from hery_pipelines.importing.parse.headers import Header
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.mapping.model import ERRORS_COLUMN, Field
from hery_pipelines.messages import quoted
from hery_pipelines.resource import own_options

_EITHER_WAY = re.compile(r"(\s*[-+(]?\s*[1-9][0-9]{0,2}[.,][0-9]{3})([-)\s]*)")


def rejected_rows(run: Run, errors: Iterable[list[ErrorLine]]) -> Sheet:
    """`errors` holds each row's, in the order of the rows."""
    header = run.header
    places = [place for place in range(len(header.titles)) if place != header.errors_position]
    kinds = {place: run.fields[name].cell_type.kind for name, place in header.positions.items()}
    headings = [Heading(header.titles[place], "text" if kinds.get(place) == "text" else "any") for place in places]
    return Sheet(
        run.declaration.name,
        [*headings, Heading(ERRORS_COLUMN, "text")],
        _rows(run, places, (lines for lines in errors if lines[0].sheet_row is not None)),
        "rejected",
        delimiter=run.upload.delimiter,
        encoding=run.options.encoding,
        epoch=run.upload.epoch,
    )


def _rows(run: Run, places: list[int], errors: Iterable[list[ErrorLine]]) -> Iterator[Sequence[Cell | Faulty]]:
    width = len(run.header.titles)
    place_of = {run.fields[name].heading: place for name, place in run.header.positions.items()}
    marks = {run.header.positions[name]: mark for name, mark in run.findings.notation.marks.items()}
    if run.options.decimal_mark and run.options.decimal_mark == own_options(run.declaration).decimal_mark:
        marks = {}  # That holds for the mended file too, and a cell that was found unchanged must stay as it is.
    with closing(run.format.read(run.open_upload())) as source:
        numbered = enumerate(source, 1)
        for lines in errors:
            row = next(row for sheet_row, row in numbered if sheet_row == lines[0].sheet_row)
            cells: list[Cell | Faulty] = [*row, *[""] * (width - len(row))]
            faulty = {place_of[line.column] for line in lines if line.column in place_of}
            unclear = {place_of.get(line.column or "") for line in lines if line.code == "ambiguous_value"}
            for place in marks.keys() - unclear:
                # Without the rows that proved the mark, 1.234 or 1,234 might be read the other way.
                if isinstance(cell := cells[place], str) and (match := _EITHER_WAY.fullmatch(cell)):
                    cells[place] = f"{match[1]}{marks[place] * (marks[place] not in cell)}0{match[2]}"
            if any(line.code == "extra_cells" for line in lines):
                faulty.update(place for place in (*run.header.untitled, *range(width, len(row))) if cells[place] != "")
            for place in faulty if run.format.highlights else ():
                cells[place] = Faulty(cells[place])  # type: ignore[arg-type]
            said = " ".join(f"{line.column}: {line.message}" if line.column else line.message for line in lines)
            yield [*(cells[place] for place in places), said[:30_000], *cells[width:]]


def unmended_numbers(header: Header, fields: Mapping[str, Field], rows: Iterable[Sequence[Cell]]) -> Iterator[str]:
    """The fields in which such a file still has a number that it lists as ambiguous, and so no less ambiguous now."""
    if (errors := header.errors_position) is None:
        return
    for row in rows:
        if len(row) > errors and "decimal_mark" in (said := cell_text(row[errors])):
            for name, place in header.positions.items():
                if (
                    place < len(row)
                    and f"{fields[name].heading}: {quoted(cell_text(row[place]).strip())} could be" in said
                ):
                    yield name
