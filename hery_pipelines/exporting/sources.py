"""Converts each kind of export source to headings and rows of cells."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.column import ColumnCodec
from hery_pipelines.codecs.select import query_codec
from hery_pipelines.database.connection import snapshot
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.postgresql.copy_out import CopyOut
from hery_pipelines.database.errors import first_line
from hery_pipelines.database.export_queries import has_value, query_chunks, resource_chunks, resource_query, with_where
from hery_pipelines.database.scope import scope_values
from hery_pipelines.errors import DeclarationError, ExportError, OptionsError
from hery_pipelines.formats.base import Cell, Heading
from hery_pipelines.mapping.fields import AttributeField, Field, StoredField, header_key
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.model_code import normaliser
from hery_pipelines.mapping.scope import Scope
from hery_pipelines.messages import listed, quoted, suggestion
from hery_pipelines.options import ExportOptions
from hery_pipelines.resource import QUERIES, Exportable, ExportSource, Resource, fields_of, mapping_of, scope_of
from hery_pipelines.sql_types import Expression, Query, Select

Rows = Generator[Sequence[Cell], None, None]


class Table(NamedTuple):
    """What an export writes."""

    headings: list[Heading]
    rows: Rows
    """The rows. The generator opens a connection when it is first advanced, and releases it when it is closed."""
    copy_out: Callable[[str], CopyOut | None] = lambda delimiter: None
    """Returns the database's own way to write the rows with this delimiter, if it has one."""
    fields: Sequence[StoredField] = ()
    """For a resource, the field of each column."""
    query: Select | None = None
    """For a resource, the query that gives its rows."""


def export_table(source: ExportSource, engine: sa.Engine, options: ExportOptions, where: Expression | None) -> Table:
    if scope_of(source) and not isinstance(source, Resource):
        raise DeclarationError(f"{source.name} has a scope, which its rows() is not told, so it cannot be exported.")  # type: ignore[union-attr]
    scope = scope_values(source, options.scope, engine)
    if isinstance(source, Resource):
        stored = mapping_of(source).exported_fields
        indexes = _column_indexes([field.heading for field in stored], options.columns)
        fields = [stored[index] for index in indexes if options.columns or not stored[index].secret]
        select = resource_query(mapping_of(source), fields, scope, where)
        copy_out = partial(_plan_copy, engine, select, fields, options.escape_formulas)
        headings = [each.codec.heading(each.heading, description=each.description) for each in fields]
        rows = _resource_rows(engine, mapping_of(source), select, fields, scope)
        return Table(headings, rows, copy_out, fields, select)
    if isinstance(source, QUERIES):
        if where is not None and not isinstance(source, sa.Select):
            raise OptionsError("where cannot be added to a union. Put it in the union's parts.")
        query = with_where(source, where) if where is not None and isinstance(source, sa.Select) else source
        columns = list(query.selected_columns.items())
        indexes = _column_indexes([name for name, _ in columns], options.columns)
        headings = [query_codec(column).heading(name) for name, column in columns]
        return Table([headings[index] for index in indexes], _query_rows(engine, query, indexes))
    if not isinstance(source, Exportable):
        raise DeclarationError(f"{source!r} is no Resource, Select or Exportable: name, columns and rows.")
    if where is not None:
        raise OptionsError(f"{source.name} gives its own rows, so it takes no where.")
    names = list(fields_of(source))
    indexes = _column_indexes(names, options.columns)
    return Table([Heading(names[index]) for index in indexes], _exportable_rows(source, names, indexes))


def _plan_copy(
    engine: sa.Engine, query: Select, fields: Sequence[Field], escape: bool, delimiter: str
) -> CopyOut | None:
    if not dialect_of(engine).has_copy or any(isinstance(each, AttributeField) for each in fields):
        return None
    with snapshot(engine) as connection:
        return CopyOut.plan(connection, query, [field.codec for field in fields], delimiter, escape)


def _column_indexes(titles: Sequence[str], wanted: Sequence[str] | None) -> list[int]:
    return [_column_index(titles, title) for title in dict.fromkeys(wanted)] if wanted else list(range(len(titles)))


def _column_index(titles: Sequence[str], title: str) -> int:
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
    except (LookupError, ValueError) as error:
        raise ExportError(f"A stored value cannot be exported as its column's type: {first_line(error)}.") from error


def _resource_rows(
    engine: sa.Engine, mapping: TableMapping, query: Select, fields: Sequence[Field], scope: Scope
) -> Rows:
    def cells(field: Field, values: Sequence[Any]) -> Sequence[Cell]:
        try:
            if isinstance(field, AttributeField):
                _check_property(mapping.level_of(field), field, values)
            return field.codec.export(values)
        except ValueError as error:
            raise ExportError(f"A stored value of {field.heading} cannot be exported: {error}.") from None

    with _reading_values(), closing(resource_chunks(engine, mapping, query, fields, scope)) as chunks:
        for columns in chunks:
            yield from zip(*map(cells, fields, columns), strict=True)


def _check_property(mapping: TableMapping, field: AttributeField, values: Sequence[Any]) -> None:
    """Raises ValueError if a getter failed, or if its setter would make something else of what it gives."""
    assert mapping.model.mapper is not None
    remedy = "Annotate the field as SecretStr, or leave it out with columns"
    if failure := next((each for each in values if isinstance(each, Exception)), None):
        raise ValueError(f"its property raised {type(failure).__name__}. {remedy}")
    first, normalise = next(filter(None, values), None), normaliser(mapping.model.mapper, field.attribute)
    if normalise and first is not None and normalise(once := normalise(first)) != once:
        raise ValueError(f"its setter works one way, so the export could not be imported. {remedy}")


def _query_rows(engine: sa.Engine, query: Query, indexes: list[int]) -> Rows:
    with _reading_values(), closing(query_chunks(engine, query)) as chunks:
        for columns in chunks:
            yield from zip(*(map(to_cell, columns[index]) for index in indexes), strict=True)


def _exportable_rows(source: Exportable, names: list[str], indexes: list[int]) -> Rows:
    for number, row in enumerate(source.rows(), 1):
        values = [row[name] for name in names if name in row] if isinstance(row, Mapping) else row
        if isinstance(values, str) or len(values) != len(names):
            raise ExportError(f"Row {number} of {source.name} does not have its columns, which are {listed(names)}.")
        yield [to_cell(values[index]) for index in indexes]


def condition_for(
    resource: Resource, values: Mapping[str, str], given_scope: Mapping[str, Any] | None, engine: sa.Engine
) -> Expression:
    """Returns the condition that these columns have these values, which are written as in an export."""
    fields = [each for each in mapping_of(resource).stored_fields if not isinstance(each, AttributeField)]
    scope, conditions = scope_values(resource, given_scope, engine), []
    for title, text in values.items():
        field = fields[_column_index([each.heading for each in fields], title)]
        codec = ColumnCodec(field.value_column, dialect_of(engine).rules, is_search_key=True)
        (value,), errors = codec.coerce([text or None])
        if errors:
            cause = errors[0].cause  # Its remedy may name an option of an import.
            raise OptionsError(f"where cannot be used: {quoted(text)} {cause} Write it as an export does.")
        conditions.append(has_value(mapping_of(resource), field, value, scope))
    return sa.and_(sa.true(), *conditions)
