"""Compares a declaration with the database for `hery check`, and warns of what may surprise a developer."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Mapper

from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.base import Dialect
from hery_pipelines.database.preflight import reflect_tables
from hery_pipelines.database.reflection import reflect_table
from hery_pipelines.mapping.columns import has_insert_default
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.messages import listed
from hery_pipelines.resource import Resource, mapping_of
from hery_pipelines.sql_types import Column

_WRITE_EVENTS = ("before_insert", "after_insert", "before_update", "after_update", "before_delete", "after_delete")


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
    for table, filled in _filled_columns(mapping, resource.prepare is not None).items():
        errors = _unfilled_column_errors(table, filled, mapping, live[table], dialect_of(connection))
        findings += [Finding("error", resource.name, each) for each in errors]
    warnings = _warnings(connection, resource, live[mapping.table])
    return findings + [Finding("warning", resource.name, each) for each in warnings]


def _warnings(connection: sa.Connection, resource: Resource, own: ReflectedTable) -> Iterator[str]:
    mapping = mapping_of(resource)
    for column in mapping.table.columns:
        yield from dialect_of(connection).rules.warnings(column, own.columns[column.name])
    for column in mapping.table.columns:
        if column.nullable and not own.columns[column.name]["nullable"] and not has_insert_default(column):
            yield f'"{column.name}" takes null in the model but not in the database, which will reject an empty cell.'
    if mapping.key and not own.is_unique(mapping.scoped_key):
        yield (
            f"The key has no unique index. Add one on {listed([each.name for each in mapping.scoped_key])}: "
            "without it two rows can share a key, and an import may have to read the whole table for each batch."
        )
    for target in dict.fromkeys(link.target for _, link in mapping.links):
        if (parent := reflect_table(connection, target.table)) and target.name not in parent.indexed:
            yield f"{target.table.name}.{target.name} has no index, so each lookup reads that whole table."
    scope = {column.name for column in mapping.scope.values()}
    for table in dict.fromkeys(link.target.table for _, link in mapping.links):
        yield from (
            f"{table.name}.{column.name} takes null, and a record without it is in no scope: "
            "an import does not find it, and an export leaves its name out."
            for column in table.columns
            if column.name in scope and column.nullable
        )
    for name, field in mapping.fields.items():
        if field.input_only and not isinstance(resource.model, sa.Table) and name in dir(resource.model):
            yield (
                f'The field "{name}" is no column, though the model has such an attribute. Its setter does not run, '
                "so it is stored only as prepare returns it."
            )
    for model in _models(resource):
        yield from _code_that_will_not_run(model)


def _filled_columns(mapping: TableMapping, prepared: bool) -> dict[sa.Table, set[Column]]:
    """Returns each table that an import inserts into, with the columns that it may fill."""
    own = {field.column for field in mapping.stored_fields if field.column is not None}
    filled = {mapping.table: set(mapping.table.columns) if prepared else {*own, *mapping.defaults}}
    for _, link in mapping.links:
        if link.create:
            filled.setdefault(link.target.table, {link.target, *link.defaults})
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


def _models(resource: Resource) -> list[Mapper[object]]:
    """Returns the resource's own model, and the models of the related records that it may create."""
    related = (getattr(each.target, "class_", None) for each in resource.lookups.values() if each.create)
    mappers = (sa.inspect(model, raiseerr=False) for model in dict.fromkeys([resource.model, *related]))
    return [each for each in mappers if isinstance(each, Mapper)]


def _code_that_will_not_run(mapper: Mapper[object]) -> Iterator[str]:
    skipped = [f"@validates for {listed(sorted(mapper.validators))}"] if mapper.validators else []
    skipped += [f"a listener for {name}" for name in _WRITE_EVENTS if len(getattr(mapper.dispatch, name))]
    skipped += ["a version counter"] if mapper.version_id_col is not None and mapper.version_id_generator else []
    if skipped:
        yield (
            f"{mapper.class_.__name__} has {listed(skipped)}. Rows are written in bulk, so that does not run. "
            "Put what must happen in the schema, in prepare or in after_commit."
        )
