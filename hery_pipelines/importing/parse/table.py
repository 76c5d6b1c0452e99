"""Opens an upload as a table: unpacks it, chooses its sheet, and finds its header."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from hery_pipelines.errors import UnknownFormatError
from hery_pipelines.formats.base import Cell, FileRefusal, Format, Upload
from hery_pipelines.formats.containers import unpack
from hery_pipelines.formats.registry import get_format
from hery_pipelines.importing.parse.header_search import NumberedRow, first_rows, locate_header
from hery_pipelines.importing.parse.headers import Header, HeaderRules
from hery_pipelines.importing.parse.row_checks import check_size
from hery_pipelines.messages import counted
from hery_pipelines.remedies import Remedy

MAX_SHEETS_TRIED = 50


@dataclass(frozen=True)
class Table:
    """An open file, and its header."""

    upload: Upload
    format: Format
    header: Header
    header_row: int = 0
    """The header's last sheet row, or 0 if there is none."""
    rows: Iterator[Sequence[Cell]] = field(default_factory=lambda: iter(()))
    """Every row below the header, blank ones too."""
    sample: Sequence[NumberedRow] = ()
    """The first rows of the file that are not blank, the header among them."""
    refusal: FileRefusal | None = None
    """Why the first rows could not all be read."""

    @property
    def fits(self) -> bool:
        return not (self.refusal or self.header.errors)


@contextmanager
def open_table(rules: HeaderRules, upload: Upload, folder: Path) -> Iterator[Table]:
    """Opens an upload, which is unpacked in `folder` if need be. `upload` then says which file and sheet it is."""
    upload.path, name = unpack(upload, folder)
    try:
        file_format = get_format(name, to_read=True)
    except UnknownFormatError as error:
        raise FileRefusal(f"The file in the archive cannot be read. {error}", option="format") from None
    upload.options = upload.options.model_copy(update={"format": file_format.name})
    with ExitStack() as stack:
        table = stack.enter_context(_open_sheet(rules, upload, file_format))
        if sheet := _only_fitting_sheet(rules, table):
            stack.close()
            upload.options, upload.warnings = upload.options.model_copy(update={"sheet": sheet}), []
            table = stack.enter_context(_open_sheet(rules, upload, file_format))
        yield table


@contextmanager
def _open_sheet(rules: HeaderRules, upload: Upload, file_format: Format) -> Iterator[Table]:
    with closing(file_format.read(upload)) as source:
        sample: list[NumberedRow] = []
        refusal = None
        try:
            sample.extend(first_rows(source, upload.options.header_row))
        except FileRefusal as error:
            if not sample:
                raise
            refusal = error
        if not sample:
            yield Table(upload, file_format, Header([]), refusal=_empty(upload.options.header_row))
            return
        top, bottom, titles = locate_header(rules, sample, upload)
        check_size([titles], top or 1, upload.settings)
        header, read = rules.match(titles), dict(sample)
        if refusal:  # The header itself may be what could not be read.
            header.errors.clear()
        if upload.options.header_row is None and (above := sum(number < top for number in read)):
            cause = f"The header was found in row {top}. The {counted(above, 'row')} of text above it went unread."
            header.warnings.insert(0, cause)
        rows = chain((read.get(n, ()) for n in range(bottom + 1, sample[-1][0] + 1)), source)
        yield Table(upload, file_format, header, bottom, rows, sample, refusal)


def _empty(header_row: int | None) -> FileRefusal:
    if header_row and header_row > 1:
        return FileRefusal.with_remedy(f"The file ends before row {header_row}, the header.", Remedy.SET_HEADER_ROW)
    return FileRefusal("This file is empty. It needs a row of column names, and the data below that.")


def _only_fitting_sheet(rules: HeaderRules, first: Table) -> str | None:
    """Returns the one visible sheet whose header fits, if the first is plainly about something else."""
    upload, known = first.upload, len(first.header.columns)
    if first.fits or known > 1 or upload.options.sheet or first.format.sheet_names is None:
        return None
    names, fitting = first.format.sheet_names(upload.path, upload.settings), []
    for name in names[1:] if len(names) <= MAX_SHEETS_TRIED else ():
        other = replace(upload, options=upload.options.model_copy(update={"sheet": name}), warnings=[])
        with suppress(FileRefusal), _open_sheet(rules, other, first.format) as table:
            fitting += [name] if table.fits and len(table.header.columns) > known else []
    return fitting[0] if len(fitting) == 1 else None
