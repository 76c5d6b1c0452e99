"""Checks that the database has what a resource needs, before anything is imported."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import sqlalchemy as sa

from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.reflection import reflect_table
from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.field_mapper import hasattr_static, unwritable_attribute
from hery_pipelines.mapping.model import TableMapping, needs_orm
from hery_pipelines.mapping.scope import describe_path, disagreement_query
from hery_pipelines.messages import listed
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
    levels = [mapping, mapping.children.mapping] if mapping.children else [mapping]
    keyed = {table for each in levels for table in each.model.tables}
    keyed |= {link.target.table for each in levels for _, link in each.links if link.records.soft_delete}
    found = {table: reflect_table(connection, table, table in keyed) for table in mapping.tables}
    live = {table: each for table, each in found.items() if each is not None}
    errors = [error for each in levels for error in (*_check(connection, each, live), *_attribute_errors(each))]
    if errors:
        return live, list(dict.fromkeys(errors))
    return live, [error for each in levels for error in _scope_path_errors(connection, each)]


def own_table(mapping: TableMapping, reflected: Mapping[sa.Table, ReflectedTable]) -> ReflectedTable:
    """Returns the resource's own table. The tables of joined inheritance are taken as one."""
    own = reflected[mapping.table]
    for other in (reflected[each] for each in mapping.model.extensions):
        columns, bases = other.columns | own.columns, {**other.bases, **own.bases}
        keys = {name: [*getattr(own, name), *getattr(other, name)] for name in ("unique", "partly_unique")}
        named = other.constraint_columns | own.constraint_columns
        own = replace(own, columns=columns, bases=bases, constraint_columns=named, **keys)  # type: ignore[arg-type]
    return own


def has_unique_key(mapping: TableMapping, live: ReflectedTable) -> bool:
    """Whether an index makes the key unique: among all rows, or with soft deletion among some."""
    key = mapping.scoped_key
    return live.is_unique(key) or (mapping.soft_delete is not None and live.is_partly_unique(key))


def _attribute_errors(mapping: TableMapping) -> Iterator[str]:
    """Yields the errors that show only once the application has declared all of its models."""
    if (mapper := mapping.model.mapper) is None:
        return
    for name, each in mapping.fields.items():
        if each.input_only and not needs_orm(each) and hasattr_static(mapper.class_, name):
            yield unwritable_attribute(name, name, mapping.model)
        is_unmapped = each.column is not None and not mapper.has_property(mapping.model.attributes[each.column])
        if is_unmapped and mapping.uses_orm(mapping.model):
            yield f'The field "{name}" is a column that {mapping.model.name} does not map. Add it to exclude.'


def _scope_path_errors(connection: sa.Connection, mapping: TableMapping) -> Iterator[str]:
    for each, link in mapping.links:
        for name, paths in link.records.paths.items():
            if len(paths) > 1 and not callable(link.records.where) and connection.scalar(disagreement_query(paths)):
                described = listed([describe_path(path) for path, _ in paths])
                yield (
                    f'The records that "{each.name}" names reach {name} by {described}, '
                    "and for some of them these disagree. Give it a Lookup whose where is a function of the scope."
                )


def _check(connection: sa.Connection, mapping: TableMapping, live: Mapping[sa.Table, ReflectedTable]) -> Iterator[str]:
    for table in mapping.tables:
        if table not in live:
            yield f'The database has no table "{table.name}". Run your migrations, or `hery check --create-tables`.'
    value_columns = {field.value_column for field in mapping.stored_fields}
    linked = [column for _, link in mapping.links for column in (link.target, link.referred)]
    searched = {*mapping.scoped_key, *mapping.identity, *linked}
    dialect = dialect_of(connection)
    for column in dict.fromkeys([*(each for each in mapping.columns.values() if not each.system), *linked]):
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
