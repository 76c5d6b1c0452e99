"""Finds the ways in which a resource's arguments do not fit its schema and its model."""

from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import sqlalchemy as sa

from hery_pipelines.codecs.select import query_codec
from hery_pipelines.codecs.traits import ignores_case
from hery_pipelines.errors import DeclarationError
from hery_pipelines.formats.base import BASE_COLUMN, ERRORS_COLUMN
from hery_pipelines.mapping.columns import needs_value
from hery_pipelines.mapping.declared import Declared
from hery_pipelines.mapping.fields import ListField, header_key
from hery_pipelines.mapping.model import TableMapping, needs_orm
from hery_pipelines.mapping.tables import ModelTables, tables_of
from hery_pipelines.messages import listed, suggestion


def argument_errors(declared: Declared) -> Iterator[str]:
    """Yields an error for each name among a resource's arguments that the schema or the model lacks."""
    model, fields = declared.model, declared.schema.model_fields
    for name in declared.scope:
        if name not in model.columns:
            yield f'The scope "{name}" is not a column of {model.table.name}.{suggestion(name, model.columns)}'
        elif not query_codec(model.columns[name]).can_be_key:
            yield f'The scope "{name}" must be a plain column, and no JSON value.'
    roles = {
        "key": declared.key,
        "lookup": declared.lookups,
        "exclude": declared.exclude,
        "attributes": declared.attributes,
    }
    for role, names in roles.items():
        for name in names:
            subject = f'The {role} "{name}"' if role in ("key", "lookup") else f'"{name}" in {role}'
            if name not in fields and not (role == "key" and name in declared.scope):
                yield f"{subject} is not a field of {declared.schema.__name__}.{suggestion(name, fields)}"
            elif name in declared.exclude and role != "exclude":
                yield f"{subject} is also in exclude. Choose one."
    for name in declared.exclude:
        if name in fields and fields[name].is_required() and declared.attribute_of(name) not in declared.scope:
            yield (
                f'The field "{name}" is excluded, but {declared.schema.__name__} requires it. '
                "Give it a default, in the schema or in a subclass of it."
            )
    for name, lookup in declared.lookups.items():
        for other in getattr(lookup, "within", None) or ():
            if other not in declared.field_names:
                yield f'"{other}" in the within of "{name}" is not a field that a file has.{suggestion(other, fields)}'
    within = {name: getattr(each, "within", None) or () for name, each in declared.lookups.items()}
    try:
        TopologicalSorter(within).prepare()
    except CycleError as error:
        raise DeclarationError(f"The lookups {listed(sorted(set(error.args[1])))} are within one another.") from None
    if model.mapper is None and declared.orm:
        yield "orm and build need a model, and this is a Table. Pass the model, or leave them out."
    if model.extensions and declared.orm is False:
        yield f"{model.name} is stored in several tables, which needs the ORM. Remove orm=False."


def mapping_errors(declared: Declared, mapping: TableMapping) -> Iterator[str]:
    """Yields each way in which the fields, taken together, do not fit the tables."""
    for name in declared.key:
        if (field := mapping.fields.get(name)) and (field.column is None or field.secret or not field.codec.can_be_key):
            yield f'The key "{name}" must be a plain column, and no list, JSON value or secret.'
    yield from _identity_errors(mapping)
    yield from _clash_errors(mapping)
    for each, link in mapping.links:
        for other in filter(None, map(mapping.fields.get, link.within)):
            if other.input_only or other.secret or isinstance(other, ListField):
                yield f'The lookup "{each.name}" cannot be within "{other.name}", which is no plain column or lookup.'
    yield from _scope_name_errors(mapping)
    unmapped = {declared.attribute_of(name) for name in declared.field_names if name not in mapping.fields}
    yield from _unfilled_errors(declared, mapping, unmapped | {f"{name}_id" for name in unmapped})


def _identity_errors(mapping: TableMapping) -> Iterator[str]:
    if not mapping.key and not mapping.table.primary_key:
        yield f"{mapping.table.name} has no primary key, so its rows cannot be told apart. Declare one, or give a key."
    if not mapping.table.primary_key and any(map(ignores_case, mapping.key_columns)) and not _is_unique(mapping):
        yield (
            f"{mapping.table.name} has no primary key, and the database holds keys equal that are spelled otherwise, "
            "so changing one row could change another. Declare a primary key, or make the key unique."
        )


def _is_unique(mapping: TableMapping) -> bool:
    unique = [each.columns for each in mapping.table.constraints if isinstance(each, sa.UniqueConstraint)]
    unique += [each.columns for each in mapping.table.indexes if each.unique]
    return any(set(columns) <= set(mapping.scoped_key) for columns in unique)


def _clash_errors(mapping: TableMapping) -> Iterator[str]:
    fields = mapping.fields.values()
    filled = Counter(
        [field.column for field in fields if field.column is not None]
        + [*mapping.scope.values(), *mapping.owner_columns]
    )
    for column, count in filled.items():
        if count > 1:
            yield f'More than one field fills the column "{column.name}". Keep one, or give each Lookup its own via.'
    for (table, _), count in Counter((each.table, each.item) for _, each in mapping.lists).items():
        if count > 1:
            yield f"More than one list fills {table.name}, so each would remove the others' items. Keep one."
    headings = [ERRORS_COLUMN, BASE_COLUMN, *(header_key(field.heading) for field in fields)]
    for heading, count in Counter(headings).items():
        if count > 1:
            yield f'More than one column of a file would be headed "{heading}". Rename a field, or exclude one.'


def _scope_name_errors(mapping: TableMapping) -> Iterator[str]:
    """Yields an error for each related table in which a scope column has another name in the database.

    The scope is applied by column name, so it would silently skip such a table.
    """
    mapper = mapping.model.mapper
    mappers = {each.local_table: each for each in mapper.registry.mappers} if mapper and mapping.scope else {}
    for table in mapping.referenced_tables:
        columns = (tables_of(mappers.get(table)) or ModelTables(table)).columns
        for name, own in mapping.scope.items():
            if name in columns and all(column.name != own.name for column in columns.values()):
                yield (
                    f'The scope "{name}" is the column "{own.name}" in {mapping.table.name} but "{columns[name].name}" '
                    f"in {table.name}, whose records it could not confine. Give both columns one name."
                )


def unfilled_columns(mapping: TableMapping) -> list[str]:
    """Names the columns that need a value, and that no field, scope or default fills."""
    filled = {field.column for field in mapping.fields.values()} | {*mapping.scope.values(), *mapping.owner_columns}
    if mapping.orm is not False:
        filled.add(mapping.model.version_column)
    return [
        name for name, each in mapping.columns.items() if needs_value(each, mapping.defaults) and each not in filled
    ]


def _unfilled_errors(declared: Declared, mapping: TableMapping, already_reported: set[str]) -> Iterator[str]:
    has_setters = any(map(needs_orm, mapping.fields.values()))
    unfilled = [] if declared.code_fills_columns or has_setters else unfilled_columns(mapping)
    for name in unfilled:
        if name not in already_reported:
            yield (
                f'The column "{name}" must have a value, and nothing fills it. '
                "Add it to the schema or the scope, give it a default, or return it from prepare."
            )
    if declared.constructor and (mapper := mapping.model.mapper):
        given = {each.attribute or each.argument for each in mapping.fields.values()} | already_reported
        if needed := declared.constructor.required - given - set(mapper.class_manager):
            yield (
                f"The constructor of {mapping.model.name} needs {listed(sorted(needed))}, which no field gives. "
                "Make the instance in build, or set orm=False to write rows without the model's code."
            )
