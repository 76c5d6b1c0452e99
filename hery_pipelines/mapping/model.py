"""Describes how a resource's schema maps onto its tables. Imports and exports work from this."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import RelationshipProperty

from hery_pipelines.mapping.columns import Defaults, referred_column
from hery_pipelines.mapping.fields import (
    Association,
    AttributeField,
    ColumnField,
    Field,
    Link,
    LinkedField,
    ListField,
    StoredField,
)
from hery_pipelines.mapping.model_code import own_code, register_listeners
from hery_pipelines.mapping.scope import Scope
from hery_pipelines.mapping.soft_delete import SoftDelete
from hery_pipelines.mapping.tables import ModelTables
from hery_pipelines.sql_types import Column, Expression

F = TypeVar("F", bound=Field)


@dataclass(frozen=True, eq=False)
class TableMapping:
    """A resource's fields, key and scope, in terms of its table."""

    model: ModelTables
    fields: dict[str, Field]
    key: tuple[StoredField, ...]
    scope: dict[str, Column]
    """The scope's columns, by their attributes."""
    scope_fields: dict[str, tuple[Column, Link | None]]
    """The schema's fields that the scope fills: with a column's value, or through a link with the whole record."""
    soft_delete: SoftDelete | None
    orm: bool | None
    """Whether rows go through the ORM. With None, they do if their model has code of its own."""
    code_fills_columns: bool
    children: "ChildMapping | None" = None
    owner_columns: Collection[Column] = ()
    """In the mapping of children, the column that refers to their parent."""

    @property
    def table(self) -> sa.Table:
        return self.model.table

    @property
    def columns(self) -> dict[str, Column]:
        return self.model.columns

    @property
    def defaults(self) -> Defaults:
        return self.model.defaults

    def uses_orm(self, model: ModelTables) -> bool:
        """Whether the rows of the resource's model, or of a related one, go through the ORM. Ask when importing."""
        if model.mapper is None or self.orm is False:
            return False
        register_listeners(model.mapper)
        has_setters = model is self.model and any(map(needs_orm, self.fields.values()))
        return bool(self.orm or has_setters or own_code(model))

    def live_rows_in(self, scope: Scope) -> list[Expression]:
        """Returns the conditions for the resource's rows in a scope, without those that are marked as deleted."""
        return [*self.model.rows_in(scope), *([self.soft_delete.is_alive] if self.soft_delete else ())]

    def named_scope(self, scope: Scope) -> dict[str, Any]:
        """Returns the scope's values by their attributes, as the application knows them."""
        return {name: scope[column.name] for name, column in self.scope.items()}

    @property
    def key_columns(self) -> list[Column]:
        return [field.column for field in self.key if field.column is not None]

    @property
    def scoped_key(self) -> list[Column]:
        return [*self.scope.values(), *self.owner_columns, *self.key_columns]

    @property
    def identity(self) -> list[Column]:
        """The columns that identify a stored row."""
        return list(self.table.primary_key) or self.scoped_key

    @cached_property
    def stored_fields(self) -> list[StoredField]:
        return [field for field in self.fields.values() if isinstance(field, StoredField)]

    @property
    def exported_fields(self) -> list[StoredField]:
        """The stored fields, and then those of the children."""
        return self.stored_fields + (self.children.mapping.stored_fields if self.children else [])

    def of_children(self, fields: Iterable[F]) -> list[F]:
        """Returns those of the `exported_fields` that are the children's."""
        return [each for each in fields if self.fields.get(each.name) is not each]

    def level_of(self, field: Field) -> "TableMapping":
        return self.children.mapping if self.children and self.of_children([field]) else self

    @cached_property
    def links(self) -> list[tuple[LinkedField, Link]]:
        """The lookups, each after those that it is within."""
        lookups = [field for field in self.stored_fields if isinstance(field, LinkedField)]
        return [(field, field.link) for field in sorted(lookups, key=self._depth)]

    def _depth(self, field: Field) -> int:
        outer = filter(None, map(self.fields.get, field.link.within if field.link else ()))
        return max((self._depth(each) + 1 for each in outer), default=0)

    @cached_property
    def file_fields(self) -> dict[str, Field]:
        """The fields that a file may have, those of the children under their prefixed names."""
        children = self.children.mapping.fields.values() if self.children else ()
        prefix = self.children.prefix if self.children else ""
        return self.fields | {prefix + each.name: replace(each, name=prefix + each.name) for each in children}

    @cached_property
    def lists(self) -> list[tuple[ListField, Association]]:
        return [(field, field.association) for field in self.stored_fields if isinstance(field, ListField)]

    @property
    def self_links(self) -> list[LinkedField]:
        """The lookups that name rows of the resource's own table."""
        return [field for field, link in self.links if self.model.is_kind_of(link.model)]

    def field_of(self, column: Column | None) -> ColumnField | None:
        """Returns the field whose cells are this column's own values."""
        fields = (each for each in self.stored_fields if isinstance(each, ColumnField))
        return next((each for each in fields if each.column is column), None)

    @cached_property
    def attribute_fields(self) -> list[AttributeField]:
        return [field for field in self.stored_fields if isinstance(field, AttributeField)]

    @cached_property
    def input_fields(self) -> list[Field]:
        return [field for field in self.fields.values() if field.input_only]

    @property
    def key_has_lookup(self) -> bool:
        return any(field.link for field in self.key)

    @property
    def schema_sees_ids(self) -> bool:
        return any(field.schema_sees_id for field in self.fields.values())

    @property
    def tables(self) -> list[sa.Table]:
        """Every table that an import reads or writes."""
        parents = [table for _, link in self.links for table in link.model.tables]
        own = [self.table, *self.model.all_extensions, *parents, *(each.table for _, each in self.lists)]
        return list(dict.fromkeys(own + (self.children.mapping.tables if self.children else [])))

    @property
    def written_tables(self) -> list[sa.Table]:
        """The tables that an import writes, except association tables, which are only written with the main table."""
        own = [self.table, *(link.model.table for _, link in self.links if link.create)]
        return own + (self.children.mapping.written_tables if self.children else [])

    @property
    def referenced_tables(self) -> list[sa.Table]:
        """The tables whose rows the cells refer to, by a lookup or by a plain id."""
        keys = [key for field in self.stored_fields if field.column is not None for key in field.column.foreign_keys]
        columns = [*(link.target for _, link in self.links), *map(referred_column, keys)]
        of_children = self.children.mapping.referenced_tables if self.children else []
        return list(dict.fromkeys([*(column.table for column in columns if column is not None), *of_children]))


@dataclass(frozen=True, eq=False)
class ChildMapping:
    """How a resource's list of children maps onto their own table."""

    name: str
    """The schema's field."""
    relationship: RelationshipProperty[Any]
    mapping: TableMapping
    owner_key: Mapping[Column, Column]
    """The children's columns that refer to the parent, each with the parent's column."""
    replaces: bool

    @property
    def prefix(self) -> str:
        return f"{self.name}."

    @property
    def owner(self) -> Column:
        """The column of `owner_key` that is not part of the scope."""
        return next(iter(self.mapping.owner_columns))

    @property
    def owner_referred(self) -> Column:
        return self.owner_key[self.owner]


def needs_orm(field: Field) -> bool:
    """Whether only the model's own code can store the field."""
    return isinstance(field, AttributeField) or (field.input_only and bool(field.attribute or field.argument))
