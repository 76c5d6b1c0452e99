"""Describes how a resource's schema maps onto its tables. Imports and exports work from this."""

from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from hery_pipelines.mapping.columns import Defaults, referred_column
from hery_pipelines.mapping.fields import Association, ColumnField, Field, Link, LinkedField, ListField, StoredField
from hery_pipelines.sql_types import Column


@dataclass(frozen=True, eq=False)
class TableMapping:
    """A resource's fields, key and scope, in terms of its table."""

    table: sa.Table
    fields: dict[str, Field]
    key: tuple[StoredField, ...]
    scope: dict[str, Column]
    columns: dict[str, Column]
    """Every column, by the name that the application's code uses."""
    defaults: Defaults
    """The defaults that the model gives a new row, besides those of its columns."""

    @property
    def key_columns(self) -> list[Column]:
        return [field.column for field in self.key if field.column is not None]

    @property
    def scoped_key(self) -> list[Column]:
        return [*self.scope.values(), *self.key_columns]

    @property
    def identity(self) -> list[Column]:
        """The columns that identify a stored row."""
        return list(self.table.primary_key) or self.scoped_key

    @cached_property
    def stored_fields(self) -> list[StoredField]:
        return [field for field in self.fields.values() if isinstance(field, StoredField)]

    @cached_property
    def links(self) -> list[tuple[LinkedField, Link]]:
        return [(field, field.link) for field in self.stored_fields if isinstance(field, LinkedField)]

    @cached_property
    def lists(self) -> list[tuple[ListField, Association]]:
        return [(field, field.association) for field in self.stored_fields if isinstance(field, ListField)]

    @property
    def self_links(self) -> list[LinkedField]:
        """The lookups that name rows of the resource's own table."""
        return [field for field, link in self.links if link.target.table is self.table]

    def field_of(self, column: Column | None) -> ColumnField | None:
        """Returns the field whose cells are this column's own values."""
        fields = (each for each in self.stored_fields if isinstance(each, ColumnField))
        return next((each for each in fields if each.column is column), None)

    @property
    def key_has_lookup(self) -> bool:
        return any(field.link for field in self.key)

    @property
    def schema_sees_ids(self) -> bool:
        return any(field.schema_sees_id for field in self.fields.values())

    @property
    def tables(self) -> list[sa.Table]:
        """Every table that an import reads or writes."""
        parents = [link.target.table for _, link in self.links]
        return list(dict.fromkeys([self.table, *parents, *(each.table for _, each in self.lists)]))

    @property
    def written_tables(self) -> list[sa.Table]:
        """The tables that an import writes, except association tables, which are only written with the main table."""
        return [self.table, *(link.target.table for _, link in self.links if link.create)]

    @property
    def referenced_tables(self) -> list[sa.Table]:
        """The tables whose rows the cells refer to, by a lookup or by a plain id."""
        keys = [key for field in self.stored_fields if field.column is not None for key in field.column.foreign_keys]
        columns = [*(link.target for _, link in self.links), *map(referred_column, keys)]
        return list(dict.fromkeys(column.table for column in columns if column is not None))
