"""Checks that the database has what a resource needs, before anything is imported."""

from collections.abc import Iterable, Iterator, Mapping

import sqlalchemy as sa

from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.reflection import reflect_table
from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.resource import Resource, mapping_of


def reflect_or_raise(engine: sa.Engine, resource: Resource) -> dict[sa.Table, ReflectedTable]:
    """Reflects every table that a resource uses. Raises `DeclarationError` if the database does not fit it."""
    live, errors = with_retry(engine, lambda connection: reflect_tables(connection, mapping_of(resource)))
    if errors:
        heading = f'The database does not fit the declaration of "{resource.name}":'
        raise DeclarationError("\n- ".join([heading, *errors]))
    return live


def reflect_tables(
    connection: sa.Connection, mapping: TableMapping
) -> tuple[dict[sa.Table, ReflectedTable], list[str]]:
    """Returns the mapping's tables that exist, and a message for each requirement that is not met."""
    found = {table: reflect_table(connection, table, table is mapping.table) for table in mapping.tables}
    live = {table: each for table, each in found.items() if each is not None}
    return live, list(_check(connection, mapping, live))


def _check(connection: sa.Connection, mapping: TableMapping, live: Mapping[sa.Table, ReflectedTable]) -> Iterator[str]:
    for table in mapping.tables:
        if table not in live:
            yield f'The database has no table "{table.name}". Run your migrations, or `hery check --create-tables`.'
    value_columns = {field.value_column for field in mapping.stored_fields}
    linked = [column for _, link in mapping.links for column in (link.target, link.referred)]
    searched = {*mapping.scoped_key, *mapping.identity, *linked}
    dialect = dialect_of(connection)
    for column in dict.fromkeys([*mapping.table.columns, *linked]):
        if column.table in live and column.name not in live[column.table].columns:
            yield (
                f'The table "{column.table.name}" has no column "{column.name}". '
                "Run your migrations, or mend the model."
            )
        elif column.table in live:
            yield from dialect.rules.errors(
                column, live[column.table].column(column), column in searched, column in value_columns
            )
    if mapping.table in live:
        written = [*mapping.written_tables, *(each.table for _, each in mapping.lists)]
        distinct = bool(mapping.table.primary_key) or live[mapping.table].is_unique(mapping.scoped_key)
        yield from dialect.hazards(connection, dict.fromkeys(written), distinct)


def create_tables(engine: sa.Engine, mappings: Iterable[TableMapping]) -> None:
    """Creates all missing tables of the metadata that these mappings' tables belong to."""
    for metadata in dict.fromkeys(table.metadata for mapping in mappings for table in mapping.tables):
        with_retry(engine, metadata.create_all, writing=True)
