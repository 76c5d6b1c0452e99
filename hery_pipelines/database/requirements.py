"""What a resource needs of the database before anything is imported."""

from collections.abc import Iterable, Iterator, Mapping

import sqlalchemy as sa

from hery_pipelines.database import mysql
from hery_pipelines.database.capacity import is_single_float
from hery_pipelines.database.connection import persistently
from hery_pipelines.database.live import LiveTable, inspect_table
from hery_pipelines.database.mismatches import alterations
from hery_pipelines.errors import DeclarationError
from hery_pipelines.fields import Binding
from hery_pipelines.resource import Resource, binding_of


def usable_tables(engine: sa.Engine, resource: Resource) -> dict[sa.Table, LiveTable]:
    """Every table that a resource touches. Raises `DeclarationError` if the database does not fit it."""
    live, problems = persistently(engine, lambda connection: inspect_tables(connection, binding_of(resource)))
    if problems:
        heading = f'The database does not fit the declaration of "{resource.name}":'
        raise DeclarationError("\n- ".join([heading, *problems]))
    return live


def inspect_tables(connection: sa.Connection, binding: Binding) -> tuple[dict[sa.Table, LiveTable], list[str]]:
    """Those of its tables that are there, and a sentence for each need that is not met."""
    found = {table: inspect_table(connection, table, table is binding.table) for table in binding.tables}
    live = {table: each for table, each in found.items() if each is not None}
    return live, list(_unmet(connection, binding, live))


def _unmet(connection: sa.Connection, binding: Binding, live: Mapping[sa.Table, LiveTable]) -> Iterator[str]:
    for table in binding.tables:
        if table not in live:
            yield f'The database has no table "{table.name}". Run your migrations, or `hery check --create-tables`.'
    holders = {field.holder for field in binding.stored_fields}
    linked = [column for _, link in binding.links for column in (link.target, link.referred)]
    sought = {*binding.scoped_key, *binding.identity, *linked}
    for column in dict.fromkeys([*binding.table.columns, *linked]):
        if column.table not in live:
            continue
        if (stored := live[column.table].type_of(column)) is None:
            yield (
                f'The table "{column.table.name}" has no column "{column.name}". '
                "Run your migrations, or mend the model."
            )
        elif column in sought and is_single_float(stored, connection.dialect):
            yield (
                f'Rows are found by "{column.name}", which is a float of single precision: a stored 0.1 would not be '
                "found again. Make it NUMERIC or DOUBLE PRECISION."
            )
        elif column in holders:
            yield from alterations(column, stored, connection.dialect)
    if connection.dialect.name in mysql.NAMES and binding.table in live:
        written = [*binding.written_tables, *(each.table for _, each in binding.lists)]
        distinct = bool(binding.table.primary_key) or live[binding.table].is_unique(binding.scoped_key)
        yield from mysql.hazards(connection, dict.fromkeys(written), distinct)


def create_tables(engine: sa.Engine, bindings: Iterable[Binding]) -> None:
    """Those that are missing, of the whole metadata that these resources' tables belong to."""
    for metadata in dict.fromkeys(table.metadata for binding in bindings for table in binding.tables):
        persistently(engine, metadata.create_all, writing=True)
