"""Declares a resource's children, and maps them onto their table."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from sqlalchemy.orm import ONETOMANY, RelationshipProperty

from hery_pipelines.codecs.annotations import item_annotation, nested_model
from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.declared import Declared
from hery_pipelines.mapping.fields import Field, header_key
from hery_pipelines.mapping.lookup import Lookup
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.relationships import filter_columns
from hery_pipelines.mapping.tables import tables_of
from hery_pipelines.sql_types import Column


@dataclass(frozen=True, eq=False, kw_only=True)
class Children:
    """Declares a list of nested rows, such as an order's lines, that are stored in a table of their own.

    `key` names the field or fields that tell one parent's children apart. With `replace`, an import deletes the
    children that the file's record lacks.
    """

    key: str | Sequence[str]
    lookups: Mapping[str, Lookup] | None = None
    replace: bool = False


def declare_children(parent: Declared, name: str, children: Children) -> tuple[Declared, RelationshipProperty[Any]]:
    """Returns the children's own arguments, as if they were a resource, and the relationship that holds them."""
    mapper, info = parent.model.mapper, parent.schema.model_fields.get(name)
    if info is None or not isinstance(children, Children):
        raise DeclarationError(
            f'children must map a field of {parent.schema.__name__} to a Children, and has "{name}".'
        )
    if (schema := nested_model(item_annotation(info.annotation))) is None:
        raise DeclarationError(f'The children "{name}" must be a list of a pydantic model, as in list[LineIn].')
    relationship = mapper.relationships.get(parent.attribute_of(name)) if mapper else None
    model = None if relationship is None else tables_of(relationship.mapper)
    if relationship is None or model is None or relationship.direction is not ONETOMANY or not relationship.uselist:
        raise DeclarationError(f'The children "{name}" need a one-to-many relationship of that name on the model.')
    scope = {column.name for column in parent.scope_columns.values()}
    owner = [own for _, own in relationship.synchronize_pairs if own.name not in scope]
    if len(owner) != 1 or model.extensions or model.table is parent.model.table or filter_columns(relationship, scope):
        raise DeclarationError(
            f'The children "{name}" must be in one other table, and refer to their parent by one column with no filter.'
        )
    if not (parent.key and children.key):
        raise DeclarationError(f'The children "{name}" need a key, and so does their parent.')
    back = {model.attributes[cast("Column", owner[0])], relationship.back_populates}
    declared = Declared(
        model,
        schema,
        key=(children.key,) if isinstance(children.key, str) else tuple(children.key),
        lookups=dict(children.lookups or {}),
        scope=[attribute for attribute, column in model.columns.items() if column.name in scope],
        exclude=[
            each for each in schema.model_fields if each in back or f"{name}.{each}" in parent.excluded_of_children
        ],
        attributes={},
        orm=None if parent.has_build else parent.orm,
        soft_delete=False if parent.soft_delete is False else None,
        has_prepare=False,
        has_build=False,
        owner_columns=cast("list[Column]", owner),
        parents_scope=parent.scope_columns,
    )
    return declared, relationship


def child_errors(name: str, mapping: TableMapping) -> Iterator[str]:
    for each in (*(field for field, _ in mapping.lists), *mapping.self_links):
        yield f'"{name}.{each.name}" is a list, or names another child, which children cannot have. Add it to exclude.'


def with_prefix(field: Field, prefix: str, taken: Container[str]) -> Field:
    """Returns a child's field as a file has it. The prefix may be left out if the parent has no such field."""
    names = (field.heading, *field.aliases)
    aliases = (*(prefix + each for each in field.aliases), *(each for each in names if header_key(each) not in taken))
    return replace(field, heading=prefix + field.heading, aliases=aliases)
