"""Maps a schema onto a table, and reports every way in which the two do not match."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo
from sqlalchemy.orm import Mapper

from hery_pipelines.codecs.annotations import allows_none, has_validators, holds_secret, item_annotation
from hery_pipelines.codecs.select import query_codec, select_codec, type_mismatch
from hery_pipelines.codecs.traits import ignores_case
from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.columns import has_insert_default, is_nullable, needs_value
from hery_pipelines.mapping.fields import ERRORS_COLUMN, Field, Link, StoredField, field_class, header_key
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.relationships import LinkFinder, Lookup, defaults_of
from hery_pipelines.messages import suggestion
from hery_pipelines.sql_types import Column

_INVALID_KEY = 'The key "{}" must be a plain column, and no list, JSON value or secret.'


def build_mapping(
    model: object,
    schema: object,
    key: Sequence[str],
    lookups: Mapping[str, Lookup],
    scope: Sequence[str],
    prepared: bool,
) -> tuple[TableMapping, list[str]]:
    """Returns the mapping, as far as it can be built, and a message for each error."""
    table, mapper = _table_of(model)
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        raise DeclarationError(f"A resource's second argument is a pydantic model class, not {schema!r}.")
    if not schema.__pydantic_complete__ and not schema.model_rebuild(raise_errors=False):
        raise DeclarationError(f"{schema.__name__} names a type that is not defined yet. Call its model_rebuild().")

    columns = _columns_by_attribute(table, mapper)
    errors = [
        f'The scope "{name}" is not a column of {table.name}.{suggestion(name, columns)}'
        for name in scope
        if name not in columns
    ]
    scope_columns = {name: columns[name] for name in scope if name in columns}
    errors += [
        f'The scope "{name}" must be a plain column, and no JSON value.'
        for name, column in scope_columns.items()
        if not query_codec(column).can_be_key
    ]
    schema_columns = {column for name, column in columns.items() if name in schema.model_fields}
    finder = LinkFinder(table, mapper, columns, {column.name for column in scope_columns.values()}, schema_columns)
    fields: dict[str, Field] = {}
    for name in schema.model_fields:
        try:
            if name not in scope:
                fields[name] = _map_field(schema, name, lookups.get(name), finder, prepared)
        except DeclarationError as error:
            errors.append(str(error))

    for role, names in (("key", key), ("lookup", lookups)):
        errors += [
            f'The {role} "{name}" is not a field of {schema.__name__}.{suggestion(name, schema.model_fields)}'
            for name in names
            if name not in schema.model_fields and not (role == "key" and name in scope)
        ]
    errors += [_INVALID_KEY.format(name) for name in key if name in fields and not _can_be_key(fields[name])]
    key_fields = tuple(field for name in key if isinstance(field := fields.get(name), StoredField))
    mapping = TableMapping(table, fields, key_fields, scope_columns, columns, defaults_of(mapper))
    errors += [*_mapping_errors(mapping), *_scope_name_errors(mapping, mapper)]
    if not prepared:
        unmapped = schema.model_fields.keys() - fields.keys()
        errors += _unfilled_column_errors(mapping, unmapped | {f"{name}_id" for name in unmapped})
    return mapping, errors


def _table_of(model: object) -> tuple[sa.Table, Mapper[Any] | None]:
    inspected = sa.inspect(model, raiseerr=False)
    if isinstance(inspected, sa.Table):
        return inspected, None
    if not (isinstance(inspected, Mapper) and isinstance(inspected.local_table, sa.Table)):
        raise DeclarationError(f"A resource's first argument is a SQLAlchemy model or Table, not {model!r}.")
    if inspected.inherits is not None:
        raise DeclarationError(
            f"{inspected.class_.__name__} inherits from another model, so its rows are not simply one table's. "
            "Declare its Table, with the discriminator as a field, or write an Importable."
        )
    return inspected.local_table, inspected


def _columns_by_attribute(table: sa.Table, mapper: Mapper[Any] | None) -> dict[str, Column]:
    attributes = {column: name for name, column in mapper.columns.items()} if mapper else {}
    return {attributes.get(column, column.key): column for column in table.columns}


def _map_field(schema: type[BaseModel], name: str, lookup: Lookup | None, finder: LinkFinder, prepared: bool) -> Field:
    info = schema.model_fields[name]
    annotation, heading = info.annotation, name
    column: Column | None = None
    link: Link | None = None
    if lookup is None:
        column = finder.columns.get(name)
        link = None if column is None else finder.by_id(column)
    elif (item := item_annotation(annotation)) is not None:
        link, annotation = finder.for_list(name, lookup), item
        holds_ids = name.endswith("_ids") and link.referred is not link.target
        link = replace(link, schema_sees_id=holds_ids)
        heading = name.removesuffix("_ids") + "s" if holds_ids else name
    else:
        column, link = finder.for_record(name, lookup)
        heading = name.removesuffix("_id") if link.schema_sees_id else name

    input_only = column is None and link is None
    if input_only and not prepared:
        raise DeclarationError(
            f'The field "{name}" is not a column of {finder.table.name}.{suggestion(name, finder.columns)} '
            "Give it a Lookup, use it in prepare, or take it out of the schema."
        )
    if column is not None and column.computed is not None:
        raise DeclarationError(f'The field "{name}" is computed by the database. Take it out of the schema.')

    sees_id = link is not None and link.schema_sees_id
    value_column = link.target if link else column
    nullable = allows_none(info.annotation) and (column is None or is_nullable(column))
    has_default = not info.is_required()
    if column is not None and not is_nullable(column) and allows_none(info.annotation):
        has_schema_default = has_default and info.default is not None
        has_default = has_insert_default(column, defaults_of(finder.mapper)) or has_schema_default
    codec = select_codec(
        Any if sees_id else annotation, value_column, link.separator if link and link.association else None
    )
    if (reason := type_mismatch(codec)) and not (prepared or has_validators(schema, name)):
        raise DeclarationError(f'The field "{name}" {reason}. Give both one type, or convert in a TypeDecorator.')
    if link and not codec.can_be_key:
        raise DeclarationError(f'The lookup "{name}" must name a plain column, and no JSON value or hash.')
    return field_class(column, link)(
        name=name,
        heading=heading,
        codec=codec,
        aliases=() if sees_id else _aliases(info),  # A column headed team_id holds ids, which are not names.
        column=column,
        link=link,
        nullable=nullable,
        has_default=has_default,
        secret=input_only or codec.is_one_way or holds_secret(annotation),
        description=info.description,
    )


def _aliases(info: FieldInfo) -> tuple[str, ...]:
    choices = info.validation_alias.choices if isinstance(info.validation_alias, AliasChoices) else []
    names = [info.alias, info.validation_alias, *choices, info.serialization_alias, info.title]
    return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))


def _can_be_key(field: Field) -> bool:
    return field.column is not None and not field.secret and field.codec.can_be_key


def _mapping_errors(mapping: TableMapping) -> Iterator[str]:
    fields = mapping.fields.values()
    if not mapping.key and not mapping.table.primary_key:
        yield f"{mapping.table.name} has no primary key, so its rows cannot be told apart. Declare one, or give a key."
    if not mapping.table.primary_key and any(map(ignores_case, mapping.key_columns)) and not _is_unique(mapping):
        yield (
            f"{mapping.table.name} has no primary key, and the database holds keys equal that are spelled otherwise, "
            "so changing one row could change another. Declare a primary key, or make the key unique."
        )
    filled = Counter([field.column for field in fields if field.column is not None] + [*mapping.scope.values()])
    for column, count in filled.items():
        if count > 1:
            yield f'More than one field fills the column "{column.name}". Keep one, or give each Lookup its own via.'
    for (table, _), count in Counter((each.table, each.item) for _, each in mapping.lists).items():
        if count > 1:
            yield f"More than one list fills {table.name}, so each would remove the others' items. Keep one."
    for heading, count in Counter([ERRORS_COLUMN, *(header_key(field.heading) for field in fields)]).items():
        if count > 1:
            yield f'More than one column of a file would be headed "{heading}". Rename a field.'


def _is_unique(mapping: TableMapping) -> bool:
    unique = [each.columns for each in mapping.table.constraints if isinstance(each, sa.UniqueConstraint)]
    unique += [each.columns for each in mapping.table.indexes if each.unique]
    return any(set(columns) <= set(mapping.scoped_key) for columns in unique)


def _scope_name_errors(mapping: TableMapping, mapper: Mapper[Any] | None) -> Iterator[str]:
    """Yields an error for each related table in which a scope column has another name in the database.

    The scope is applied by column name, so it would silently skip such a table.
    """
    mappers = {each.local_table: each for each in mapper.registry.mappers} if mapper and mapping.scope else {}
    for table in mapping.referenced_tables:
        columns = _columns_by_attribute(table, mappers.get(table))
        for name, own in mapping.scope.items():
            if name in columns and all(column.name != own.name for column in table.columns):
                yield (
                    f'The scope "{name}" is the column "{own.name}" in {mapping.table.name} but "{columns[name].name}" '
                    f"in {table.name}, whose records it could not confine. Give both columns one name."
                )


def _unfilled_column_errors(mapping: TableMapping, already_reported: set[str]) -> Iterator[str]:
    filled = {field.column for field in mapping.fields.values()} | set(mapping.scope.values())
    for name, column in mapping.columns.items():
        if needs_value(column, mapping.defaults) and column not in filled and name not in already_reported:
            yield (
                f'The column "{name}" must have a value, and nothing fills it. '
                "Add it to the schema or the scope, give it a default, or return it from prepare."
            )
