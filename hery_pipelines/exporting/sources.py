"""Each kind of source as headings and rows of cells."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from hery_pipelines.codecs.cells import ALREADY_CELLS, field_cell, to_cell
from hery_pipelines.codecs.column import ColumnFit
from hery_pipelines.codecs.select import type_of_column
from hery_pipelines.codecs.temporal import Calendar
from hery_pipelines.database.connection import first_line
from hery_pipelines.database.dialects.postgresql.copy_out import CopyOut
from hery_pipelines.database.export_queries import has_value, narrowed, query_chunks, resource_chunks, resource_query
from hery_pipelines.database.scope import scope_values
from hery_pipelines.database.select import Expression, Select
from hery_pipelines.errors import DeclarationError, ExportError, OptionsError
from hery_pipelines.formats.base import Cell, Heading
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.mapping.model import Field, header_key
from hery_pipelines.messages import listed, quoted, suggestion
from hery_pipelines.options import ExportOptions
from hery_pipelines.resource import QUERIES, Exportable, ExportSource, Query, Resource, fields_of, mapping_of

Rows = Generator[Sequence[Cell], None, None]


class Table(NamedTuple):
    headings: list[Heading]
    rows: Rows
    """Takes a connection when it is first advanced, and gives it back when it is closed."""
    copy_out: Callable[[str], CopyOut | None] = lambda delimiter: None
    """The database's own way to write the rows with this delimiter, if it has one."""


def heading_of(field: Field, required: bool = False) -> Heading:
    kind: str = field.cell_type.kind
    choices = tuple(cell_text(to_cell(choice)) for choice in field.cell_type.choices)
    if field.association or kind in ("uuid", "choice", "json", "binary"):
        kind = "text"
    return Heading(field.heading, kind, required, field.description, () if field.association else choices)


def table_of(source: ExportSource, engine: sa.Engine, options: ExportOptions, where: Expression | None) -> Table:
    scope = scope_values(source, options.scope, engine.dialect)
    if isinstance(source, Resource):
        stored = mapping_of(source).stored_fields
        places = _chosen([field.heading for field in stored], options.columns)
        fields = [stored[place] for place in places if options.columns or not stored[place].secret]
        select = resource_query(mapping_of(source), fields, scope, where)
        copy_out = partial(CopyOut.plan, engine, select, fields, escape=options.escape_formulas)
        return Table(list(map(heading_of, fields)), _resource_rows(engine, select, fields, scope), copy_out)
    if isinstance(source, QUERIES):
        if where is not None and not isinstance(source, sa.Select):
            raise OptionsError("where cannot be added to a union. Put it in the union's parts.")
        query = narrowed(source, where) if where is not None and isinstance(source, sa.Select) else source
        columns = list(query.selected_columns.items())
        places = _chosen([name for name, _ in columns], options.columns)
        headings = [heading_of(Field(name, name, type_of_column(column.type))) for name, column in columns]
        return Table([headings[place] for place in places], _query_rows(engine, query, places))
    if not isinstance(source, Exportable):
        raise DeclarationError(f"{source!r} is no Resource, Select or Exportable: name, columns and rows.")
    if where is not None:
        raise OptionsError(f"{source.name} gives its own rows, so it takes no where.")
    names = list(fields_of(source))
    places = _chosen(names, options.columns)
    return Table([Heading(names[place]) for place in places], _own_rows(source, names, places))


def _chosen(titles: Sequence[str], wanted: Sequence[str] | None) -> list[int]:
    return [_place(titles, title) for title in dict.fromkeys(wanted)] if wanted else list(range(len(titles)))


def _place(titles: Sequence[str], title: str) -> int:
    keys = list(map(header_key, titles))
    if header_key(title) not in keys:
        raise OptionsError(
            f"There is no column {quoted(title)}.{suggestion(title, titles)} "
            f"The columns are {listed(list(titles), most=50)}."
        )
    return keys.index(header_key(title))


@contextmanager
def _reading_values() -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError) as error:  # Such as a stored choice that the enum no longer has.
        raise ExportError(f"A stored value cannot be exported as its column's type: {first_line(error)}.") from error


def _resource_rows(engine: sa.Engine, query: Select, fields: Sequence[Field], scope: Mapping[str, Any]) -> Rows:
    def cells(field: Field, values: Sequence[Any]) -> Iterable[Cell]:
        as_they_are = ALREADY_CELLS - {float} if field.cell_type.kind == "decimal" else ALREADY_CELLS
        plain = field.cell_type.kind != "json" and set(map(type, values)) <= as_they_are
        return values if plain else [field_cell(field, value) for value in values]

    with _reading_values(), closing(resource_chunks(engine, query, fields, scope)) as pieces:
        for columns in pieces:
            yield from zip(*map(cells, fields, columns), strict=True)


def _query_rows(engine: sa.Engine, query: Query, places: list[int]) -> Rows:
    with _reading_values(), closing(query_chunks(engine, query)) as pieces:
        for columns in pieces:
            yield from zip(*(map(to_cell, columns[place]) for place in places), strict=True)


def _own_rows(source: Exportable, names: list[str], places: list[int]) -> Rows:
    for number, row in enumerate(source.rows(), 1):
        values = [row[name] for name in names if name in row] if isinstance(row, Mapping) else row
        if isinstance(values, str) or len(values) != len(names):
            raise ExportError(f"Row {number} of {source.name} does not have its columns, which are {listed(names)}.")
        yield [to_cell(values[place]) for place in places]


def condition_for(resource: Resource, values: Mapping[str, str], dialect: sa.Dialect) -> Expression:
    """The condition that these columns have these values, written as an export would write them."""
    fields, conditions = mapping_of(resource).stored_fields, []
    for title, text in values.items():
        field = fields[_place([each.heading for each in fields], title)]
        assert field.holder is not None
        (value,), problems = ColumnFit(field.holder.type, None, dialect, Calendar()).fit([text or None])
        if problems:
            cause = problems[0].reason.partition(". ")[0].removesuffix(".")  # Its remedy may name an import's option.
            raise OptionsError(f"where cannot be used: {quoted(text)} {cause}. Write it as an export does.")
        conditions.append(has_value(mapping_of(resource), field, value))
    return sa.and_(sa.true(), *conditions)
