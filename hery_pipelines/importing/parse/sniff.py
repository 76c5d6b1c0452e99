"""Previews how a file would be read, from its first rows: its sheets, and the field of each header."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from hery_pipelines.formats.base import BASE_COLUMN, ERRORS_COLUMN, Cell, FileRefusal, Upload, column_letters
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.parse.headers import LONGEST_HEADER, HeaderRules, likely_heading
from hery_pipelines.importing.parse.table import open_table
from hery_pipelines.mapping.fields import Field, header_key
from hery_pipelines.messages import quoted
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import RowError
from hery_pipelines.resource import Importable, Resource, fields_of, has_secrets
from hery_pipelines.settings import load_settings

EXAMPLES = 3


class FileColumn(BaseModel):
    letter: str
    header: str
    field: str | None
    """The heading of the field that it fills."""
    ignored: bool
    suggestion: str | None
    examples: list[str]


class Inspection(BaseModel):
    sheets: list[str] = []
    sheet: str | None = None
    header_row: int | None = None
    columns: list[FileColumn] = []
    errors: list[RowError] = []
    """The errors in the first rows for which the file would be refused."""


def inspect_file(declaration: Resource | Importable, path: Path, options: ImportOptions) -> Inspection:
    rules, inspection = HeaderRules(declaration, options), Inspection()
    upload = Upload(path, options, load_settings(), rules.count_known)
    try:
        with TemporaryDirectory(dir=path.parent) as folder, open_table(rules, upload, Path(folder)) as table:
            if table.format.sheet_names:
                inspection.sheets = table.format.sheet_names(upload.path, upload.settings)
            if table.refusal:
                raise table.refusal
    except FileRefusal as refusal:
        inspection.errors = [refusal.as_error()]
        return inspection
    header, fields, inspection.sheet = table.header, rules.fields, upload.options.sheet
    inspection.header_row, inspection.errors = table.header_row, header.errors
    if has_secrets(declaration) and not header.columns:
        return inspection  # With no header, the titles may be a row's own cells.
    # A secret may stand under a misspelt header, or have slipped into the next column.
    below = [] if has_secrets(declaration) else [row for number, row in table.sample if number > table.header_row]
    absent = [each for each in fields.values() if each.name not in header.fields]
    inspection.columns = [
        _column(position, title, rules, fields, absent, below)
        for position, title in enumerate(header.titles)
        if title and header_key(title) not in (ERRORS_COLUMN, BASE_COLUMN)
    ]
    return inspection


def _column(
    position: int,
    title: str,
    rules: HeaderRules,
    fields: Mapping[str, Field],
    absent: Sequence[Field],
    rows: Sequence[Sequence[Cell]],
) -> FileColumn:
    name = rules.field_of(title)
    texts = dict.fromkeys(cell_text(row[position]).strip() for row in rows if position < len(row))
    return FileColumn(
        letter=column_letters(position),
        header=title[:LONGEST_HEADER],
        field=fields[name].heading if name else None,
        ignored=rules.ignores(title),
        suggestion=None if name else likely_heading(title, absent),
        examples=[quoted(text)[1:-1] for text in islice(filter(None, texts), EXAMPLES)],
    )


def with_column_choices(
    declaration: Resource | Importable, options: ImportOptions, choices: Mapping[str, str | None]
) -> ImportOptions:
    """Returns options under which each header goes to the field with the chosen heading. None ignores it."""
    rules, fields = HeaderRules(declaration, options), fields_of(declaration)
    column_map, ignored = dict(options.column_map or {}), list(options.ignore_columns or ())
    for title, heading in choices.items():
        name = rules.field_of(title)
        if rules.ignores(title) if heading is None else name is not None and fields[name].heading == heading:
            continue
        column_map = {each: field for each, field in column_map.items() if header_key(each) != header_key(title)}
        if heading is None:
            ignored.append(title)
        else:
            column_map[title] = heading
    # An emptied map must stay empty, and not fall back on the resource's own.
    changes = {"column_map": column_map or (options.column_map and {}), "ignore_columns": ignored or None}
    return options.model_copy(update=changes)
