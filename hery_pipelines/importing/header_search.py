"""Finds the header among a file's first rows, for an import and for a look at the file alike."""

from collections.abc import Iterator, Sequence
from itertools import islice

from hery_pipelines.cells.headers import SEARCHED_ROWS, Header, HeaderRules
from hery_pipelines.formats.base import Cell, FileRefusal
from hery_pipelines.importing.shaping import check_size, is_blank
from hery_pipelines.options import ImportOptions
from hery_pipelines.resource import Importable, Resource, binding_of, fields_of
from hery_pipelines.settings import Settings

NumberedRow = tuple[int, Sequence[Cell]]


def header_rules(declaration: Resource | Importable, options: ImportOptions) -> HeaderRules:
    fields = fields_of(declaration)
    required = set(fields)
    if isinstance(declaration, Resource):
        # An export lacks the secret fields, and must import all the same.
        needed = {name for name, field in fields.items() if not (field.has_default or field.secret)}
        required = {field.name for field in binding_of(declaration).key} | (
            set() if options.mode == "update" else needed
        )
    return HeaderRules(declaration.name, fields, required, options)


def first_rows(source: Iterator[Sequence[Cell]]) -> Iterator[NumberedRow]:
    """Those that may be the header."""
    return islice(((number, row) for number, row in enumerate(source, 1) if not is_blank(row)), SEARCHED_ROWS)


def find_header(rules: HeaderRules, first: Sequence[NumberedRow], settings: Settings) -> tuple[int, Header]:
    """Its index among the first rows, and what it says."""
    if not first:
        raise FileRefusal("This file is empty. It needs a row of column names, and the data below that.")
    index = rules.find([row for _, row in first])
    sheet_row, cells = first[index]
    check_size([cells], sheet_row, settings)
    return index, rules.match(cells)
