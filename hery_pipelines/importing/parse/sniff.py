"""Previews how a file would be read, from its first rows: its sheets, and the field of each header."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from hery_pipelines.formats.base import (
    BASE_COLUMN,
    ERRORS_COLUMN,
    Cell,
    FileRefusal,
    Upload,
    column_index,
    column_letters,
)
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.parse.header_search import NumberedRow, first_rows
from hery_pipelines.importing.parse.headers import EVERY_UNKNOWN, LONGEST_HEADER, Header, HeaderRules, likely_heading
from hery_pipelines.importing.parse.table import Table, open_table
from hery_pipelines.mapping.fields import header_key
from hery_pipelines.messages import quoted
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import RowError
from hery_pipelines.resource import Importable, Resource, has_secrets
from hery_pipelines.settings import load_settings

EXAMPLES = 3
SHOWN_ROWS, SHOWN_CELLS = 15, 12
HIDDEN_CELL = "•••"


class FileColumn(BaseModel):
    letter: str
    header: str
    field: str | None
    """The heading of the field that it fills."""
    ignored: bool
    suggestion: str | None
    examples: list[str]
    name: str
    """How the options name the column: by its header if only it has that, and else by @ and its letter."""


class Inspection(BaseModel):
    sheets: list[str] = []
    sheet: str | None = None
    header_row: int | None = None
    first_rows: dict[int, list[str]] = {}
    """The start of the first rows that are not blank, by their numbers."""
    columns: list[FileColumn] = []
    errors: list[RowError] = []
    """The errors in the first rows for which the file would be refused."""

    @property
    def headers(self) -> list[str]:
        """The headers by position, up to the last one."""
        by_index = {column_index(each.letter): each.header for each in self.columns if each.header}
        return [by_index.get(n, "") for n in range(max(by_index, default=-1) + 1)]


def inspect_file(declaration: Resource | Importable, path: Path, options: ImportOptions) -> Inspection:
    rules, inspection = HeaderRules(declaration, options), Inspection()
    upload = Upload(path, options, load_settings(), rules.count_known)
    try:
        with TemporaryDirectory(dir=path.parent) as folder, open_table(rules, upload, Path(folder)) as table:
            if table.format.sheet_names:
                inspection.sheets = table.format.sheet_names(upload.path, upload.settings)
            if table.refusal:
                raise table.refusal
            top = _first_rows(table)
    except FileRefusal as refusal:
        inspection.errors = [refusal.as_error()]
        return inspection
    header, inspection.sheet, hides_cells = table.header, upload.options.sheet, has_secrets(declaration)
    inspection.header_row, inspection.errors = table.header_row, header.errors
    # A secret may stand under a misspelt header, or have slipped into the next column.
    for number, row in top:
        texts = (cell_text(cell).strip() for cell in row[:SHOWN_CELLS])
        inspection.first_rows[number] = [
            HIDDEN_CELL if text and hides_cells and not rules.field_of(text) else _shortened(text) for text in texts
        ]
    below = [row for number, row in table.sample if number > table.header_row]
    inspection.columns = list(_columns(rules, header, below, hides_cells))
    for each in inspection.columns if hides_cells and not any(map(rules.field_of, header.titles)) else ():
        each.header, each.name, each.suggestion = "", f"@{each.letter}", None  # The titles may be a row's own cells.
    return inspection


def _first_rows(table: Table) -> list[NumberedRow]:
    """Returns the file's first rows, and those around the header if that is further down."""
    rows = dict(table.sample[:SHOWN_ROWS])
    if (table.upload.options.header_row or 0) > 2:  # The sample then begins just above it.
        with closing(table.format.read(replace(table.upload, warnings=[]))) as source:
            rows = dict(islice(first_rows(source, None), SHOWN_ROWS))
    return sorted((rows | {n: row for n, row in table.sample if abs(n - table.header_row) < 3}).items())


def _shortened(text: str) -> str:
    return quoted(text)[1:-1]


def _columns(
    rules: HeaderRules, header: Header, rows: Sequence[Sequence[Cell]], hides_cells: bool
) -> Iterator[FileColumn]:
    """Describes each column that has a header or a value."""
    fields = {n: rules.fields[name].heading for name, positions in header.columns.items() for n in positions}
    absent = [each for each in rules.fields.values() if each.name not in header.fields]
    lettered = rules.by_position(header.titles)
    uses = Counter(header_key(each[:LONGEST_HEADER]) for each in header.titles)
    titles = [each[:LONGEST_HEADER] for each in header.titles]
    for n, title in enumerate(titles + [""] * (max(map(len, rows), default=0) - len(titles))):
        texts = dict.fromkeys(filter(None, (cell_text(row[n]).strip() for row in rows if n < len(row))))
        if (title or texts or n in fields) and header_key(title) not in (ERRORS_COLUMN, BASE_COLUMN):
            has_own_header = uses[header_key(title)] == 1 and title[:1] not in ("", "@", EVERY_UNKNOWN)
            yield FileColumn(
                letter=column_letters(n),
                header=title,
                name=title if has_own_header and n not in lettered else f"@{column_letters(n)}",
                field=fields.get(n),
                ignored=n not in fields and (n in lettered or rules.ignores(title)),
                suggestion=likely_heading(title, absent) if title and n not in fields else None,
                examples=[] if hides_cells else list(map(_shortened, islice(texts, EXAMPLES))),
            )
