"""Maps a schema onto a model's tables."""

from dataclasses import replace
from typing import cast

from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.checks import argument_errors, mapping_errors
from hery_pipelines.mapping.children import child_errors, declare_children, with_prefix
from hery_pipelines.mapping.columns import table_column
from hery_pipelines.mapping.declared import Declared
from hery_pipelines.mapping.field_mapper import FieldMapper
from hery_pipelines.mapping.fields import Field, Link, StoredField, header_key
from hery_pipelines.mapping.model import ChildMapping, TableMapping
from hery_pipelines.mapping.relationships import LinkFinder
from hery_pipelines.mapping.soft_delete import SoftDelete, declared_soft_delete, usual_soft_delete
from hery_pipelines.sql_types import Column


def build_mapping(declared: Declared) -> tuple[TableMapping, list[str]]:
    """Returns the mapping, as far as it can be built, and a message for each error."""
    errors = list(argument_errors(declared))
    soft_delete = None
    try:
        soft_delete = _soft_delete(declared)
    except DeclarationError as error:
        errors.append(str(error))
    mapper = FieldMapper(declared, LinkFinder(declared, soft_delete))
    fields: dict[str, Field] = {}
    for name in declared.field_names:
        try:
            fields[name] = mapper.map(name)
        except DeclarationError as error:
            errors.append(str(error))
    key = tuple(field for name in declared.key if isinstance(field := fields.get(name), StoredField))
    scope = declared.scope_columns
    in_schema = {name: declared.attribute_of(name) for name in declared.schema.model_fields}
    scope_fields: dict[str, tuple[Column, Link | None]] = {**declared.scope_records}
    scope_fields |= {name: (scope[each], None) for name, each in in_schema.items() if each in scope}
    mapping = TableMapping(
        declared.model,
        fields,
        key,
        scope,
        scope_fields,
        soft_delete,
        declared.orm,
        declared.code_fills_columns,
        owner_columns=declared.owner_columns,
    )
    errors += mapping_errors(declared, mapping)
    try:
        return replace(mapping, children=_child_mapping(declared, mapping, errors)), errors
    except DeclarationError as error:
        return mapping, [*errors, str(error)]


def _child_mapping(declared: Declared, parent: TableMapping, errors: list[str]) -> ChildMapping | None:
    if len(declared.children) > 1:
        raise DeclarationError("A resource has one list of children. Import the other as a resource of its own.")
    for name, children in declared.children.items():
        own, relationship = declare_children(declared, name, children)
        mapping, own_errors = build_mapping(own)
        errors += [*(f"In {name}: {each}" for each in own_errors), *child_errors(name, mapping)]
        taken = {header_key(text) for each in parent.fields.values() for text in (each.heading, *each.aliases)}
        fields = {each.name: with_prefix(each, f"{name}.", taken) for each in mapping.fields.values()}
        key = tuple(cast("StoredField", fields[each.name]) for each in mapping.key)
        pairs = cast("list[tuple[Column, Column]]", relationship.synchronize_pairs)
        owner_key = {own: parent.model.same_in(parent.table, referred) for referred, own in pairs}
        return ChildMapping(name, relationship, replace(mapping, fields=fields, key=key), owner_key, children.replace)
    return None


def _soft_delete(declared: Declared) -> SoftDelete | None:
    model, given = declared.model, declared.soft_delete
    names = [*declared.scope, *map(declared.attribute_of, declared.field_names)]
    taken = {model.columns[name] for name in names if name in model.columns}
    if given is False:
        return None
    if given is None:
        return usual_soft_delete(model, taken)
    column = model.columns.get(given) if isinstance(given, str) else table_column(given)
    return declared_soft_delete(model, column, taken)
