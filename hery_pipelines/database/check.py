"""Compares a declaration with the database for `hery check`, and warns of what may surprise a developer."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import sqlalchemy as sa

from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.base import Dialect
from hery_pipelines.database.preflight import has_unique_key, own_table, reflect_tables
from hery_pipelines.database.raw.foreign_keys import missing_indexes
from hery_pipelines.database.reflection import reflect_table
from hery_pipelines.mapping.checks import unfilled_columns
from hery_pipelines.mapping.columns import has_insert_default
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.model_code import own_code, register_listeners, sessionmaker_events
from hery_pipelines.mapping.tables import ModelTables
from hery_pipelines.messages import listed
from hery_pipelines.resource import Resource, child_resource, mapping_of
from hery_pipelines.sql_types import Column


class Finding(NamedTuple):
    """One error or warning of `hery check`."""

    level: Literal["error", "warning"]
    resource: str
    message: str


def check_resource(connection: sa.Connection, resource: Resource) -> list[Finding]:
    """Returns a resource's errors, which stop imports or make them reject rows, and its warnings, which do not."""
    mapping = mapping_of(resource)
    live, unmet = reflect_tables(connection, mapping)
    if unmet:
        return [Finding("error", resource.name, each) for each in unmet]
    findings = []
    for table, filled in _filled_columns(mapping).items():
        errors = _unfilled_column_errors(table, filled, mapping, live[table], dialect_of(connection))
        findings += [Finding("error", resource.name, each) for each in errors]
    warnings = _warnings(connection, resource, own_table(mapping, live))
    findings += [Finding("warning", resource.name, each) for each in warnings]
    if (children := child_resource(resource)) and mapping.children:
        findings += [
            each._replace(message=f"In {mapping.children.name}: {each.message}")
            for each in check_resource(connection, children)
        ]
    return findings


def _warnings(connection: sa.Connection, resource: Resource, own: ReflectedTable) -> Iterator[str]:
    mapping = mapping_of(resource)
    columns = [each for each in mapping.columns.values() if not each.system]
    for column in columns:
        yield from dialect_of(connection).rules.warnings(column, own.columns[column.name])
    for column in columns:
        if column.nullable and not own.columns[column.name]["nullable"] and not has_insert_default(column):
            yield f'"{column.name}" takes null in the model but not in the database, which will reject an empty cell.'
    if mapping.key and not has_unique_key(mapping, own):
        yield (
            f"The key has no unique index. Add one on {listed([each.name for each in mapping.scoped_key])}: "
            "without it two rows can share a key, and an import may have to read the whole table for each batch."
        )
    for target in dict.fromkeys(link.target for _, link in mapping.links):
        if (parent := reflect_table(connection, target.table)) and target.name not in parent.indexed:
            yield f"{target.table.name}.{target.name} has no index, so each lookup reads that whole table."
    yield from missing_indexes(connection, mapping.model.tables)
    scope = {column.name for column in mapping.scope.values()}
    for table in dict.fromkeys(link.target.table for _, link in mapping.links):
        yield from (
            f"{table.name}.{column.name} takes null, and a record without it is in no scope: "
            "an import does not find it, and an export leaves its name out."
            for column in table.columns
            if column.name in scope and column.nullable
        )
    yield from _model_code_warnings(resource)


def _model_code_warnings(resource: Resource) -> Iterator[str]:
    mapping = mapping_of(resource)
    models = {each.mapper: each for each in (mapping.model, *(link.model for _, link in mapping.links if link.create))}
    for mapper, model in models.items():
        if mapper and mapping.orm is False:
            register_listeners(mapper)
            if skipped := [each for each in own_code(model) if each != "inheritance"]:
                yield f"{model.name} has {listed(skipped)}. With orm=False that does not run."
    if mapping.model.mapper and resource.orm in (None, True) and (events := sessionmaker_events()):
        yield f"A sessionmaker has listeners for {listed(events)}. They run only if you give it as orm."
    if not (resource.prepare or resource.build) and (unfilled := unfilled_columns(mapping)):
        yield f"No field fills {listed(unfilled)}. Unless the model's own code does, every new row will be rejected."


def _filled_columns(mapping: TableMapping) -> dict[sa.Table, set[Column]]:
    """Returns each table that an import inserts into, with the columns that it may fill."""

    def filled_in(model: ModelTables, columns: Iterable[Column], by_code: bool) -> dict[sa.Table, set[Column]]:
        given = {*columns, *model.defaults}
        return {table: set(table.columns) if by_code or mapping.uses_orm(model) else given for table in model.tables}

    own = (field.column for field in mapping.stored_fields if field.column is not None)
    filled = filled_in(mapping.model, [*own, *mapping.owner_columns], mapping.code_fills_columns)
    for _, link in mapping.links:
        if link.create:
            given = [link.target, *link.within.values(), *link.records.filled_columns()]
            for table, columns in filled_in(link.model, given, by_code=False).items():
                filled.setdefault(table, columns)
        if link.association:
            filled.setdefault(link.association.table, {link.association.owner, link.association.item})
    return filled


def _unfilled_column_errors(
    table: sa.Table, filled: set[Column], mapping: TableMapping, live: ReflectedTable, dialect: Dialect
) -> Iterator[str]:
    declared = {column.name: column for column in table.columns}
    scope = {column.name for column in mapping.scope.values()}
    for name, actual in live.columns.items():
        generated = actual.get("default") is not None or "computed" in actual or "identity" in actual
        if actual["nullable"] or generated:
            continue
        subject = f'The database\'s column "{table.name}.{name}" must have a value'
        if (column := declared.get(name)) is None:
            yield f"{subject}, and the model does not have it. Add it."
            continue
        auto_increments = column is table.autoincrement_column and not dialect.has_sequences
        if not (auto_increments or column in filled or name in scope or column.default is not None):
            yield f"{subject} and has no default, and nothing fills it."
