"""How a resource's schema lies on its tables: the facts that imports and exports work from."""

import re
import unicodedata
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from dataclasses import field as attribute
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.select import DATES, NUMBERS, ValueType, type_of_column

Column = sa.Column[Any]

Defaults = Mapping[Column, Callable[[], Any]]

ERRORS_COLUMN = "hery_errors"


@dataclass(frozen=True, eq=False)
class Association:
    """The table between the two sides of a many-to-many list."""

    table: sa.Table
    owner: Column
    """Its column that refers to the resource's row."""
    owner_referred: Column
    item: Column
    """Its column that refers to the named record."""

    @property
    def owner_key(self) -> dict[Column, Column]:
        """The whole foreign key that `owner` is part of, with the scope where ids repeat from tenant to tenant."""
        keys = [
            constraint.elements
            for constraint in self.table.foreign_key_constraints
            if any(key.parent is self.owner and referred_by(key) is self.owner_referred for key in constraint.elements)
        ]
        return {key.parent: key.column for key in max(keys, key=len)}


@dataclass(frozen=True, eq=False)
class Link:
    """A lookup, with its foreign key found."""

    target: Column
    referred: Column
    """The column of the target's table that the foreign key holds: what the engine calls the id."""
    create: bool
    schema_sees_id: bool = False
    association: Association | None = None
    separator: str = ","
    exact: bool = False
    """For a plain foreign key, whose cell is stored as it is written."""
    defaults: Defaults = attribute(default_factory=dict)
    """What the target's model gives a new record, besides its columns' own defaults."""


@dataclass(frozen=True, eq=False)
class Field:
    """One column of a file."""

    name: str
    heading: str
    cell_type: ValueType
    aliases: tuple[str, ...] = ()
    column: Column | None = None
    link: Link | None = None
    takes_null: bool = True
    has_default: bool = False
    """An empty cell, or a file without the column, can be made up for by the schema or by the table."""
    input_only: bool = False
    secret: bool = False
    description: str | None = None

    @property
    def association(self) -> Association | None:
        return self.link.association if self.link else None

    @property
    def place(self) -> str:
        """The database's name for where it is stored: its column, or its list's table."""
        return self.association.table.name if self.association else "" if self.column is None else self.column.name

    @property
    def schema_sees_id(self) -> bool:
        return self.link is not None and self.link.schema_sees_id

    @property
    def holder(self) -> Column | None:
        """The column whose type must hold the cell's value."""
        return self.link.target if self.link else self.column

    @property
    def meant_type(self) -> ValueType:
        """What the cell comes to. A schema may take as text what its column holds as a number or a date."""
        if self.cell_type.kind != "text" or self.holder is None or self.association:
            return self.cell_type
        held = type_of_column(self.holder.type)
        return held if held.kind in (*NUMBERS, *DATES) else self.cell_type


@dataclass(frozen=True, eq=False)
class TableMapping:
    """A resource's fields, key and scope, in terms of its table."""

    table: sa.Table
    fields: dict[str, Field]
    key: tuple[Field, ...]
    scope: dict[str, Column]
    columns: dict[str, Column]
    """Every column, by the name that the application's code uses."""
    defaults: Defaults
    """What the model gives a new row, besides its columns' own defaults."""

    @property
    def key_columns(self) -> list[Column]:
        return [field.column for field in self.key if field.column is not None]

    @property
    def scoped_key(self) -> list[Column]:
        return [*self.scope.values(), *self.key_columns]

    @property
    def identity(self) -> list[Column]:
        """The columns that single out a stored row."""
        return list(self.table.primary_key) or self.scoped_key

    @property
    def stored_fields(self) -> list[Field]:
        return [field for field in self.fields.values() if not field.input_only]

    @property
    def links(self) -> list[tuple[Field, Link]]:
        return [(field, field.link) for field in self.fields.values() if field.link]

    @property
    def lists(self) -> list[tuple[Field, Association]]:
        return [(field, field.association) for field in self.fields.values() if field.association]

    @property
    def inner_links(self) -> list[tuple[Field, Link]]:
        """The lookups that name rows of the resource's own table."""
        return [(field, link) for field, link in self.links if link.target.table is self.table]

    def field_of(self, column: Column | None) -> Field | None:
        """The field whose cells are this column's own values."""
        plain = (field for field in self.fields.values() if field.column is not None and not field.link)
        return next((field for field in plain if field.column is column), None)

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
        """Other than those of the lists, which are only written with the resource's own."""
        return [self.table, *(link.target.table for _, link in self.links if link.create)]

    @property
    def named_tables(self) -> list[sa.Table]:
        """Those whose rows the cells name, by a lookup or by a plain id."""
        keys = [key for field in self.stored_fields if field.column is not None for key in field.column.foreign_keys]
        columns = [*(link.target for _, link in self.links), *map(referred_by, keys)]
        return list(dict.fromkeys(column.table for column in columns if column is not None))


def referred_by(key: sa.ForeignKey) -> Column | None:
    """None where the key names a table that the metadata does not hold."""
    try:
        return key.column
    except sa.exc.NoReferenceError:
        return None


def refers_to(key: sa.ForeignKey, table: sa.Table) -> bool:
    referred = referred_by(key)
    return referred is not None and referred.table is table


def is_nullable(column: Column) -> bool:
    """Whether a row may leave the column null. SQLite reflects a primary key as nullable unless it says NOT NULL."""
    is_only_key = column.primary_key and len(column.table.primary_key) == 1
    return bool(column.nullable) and not is_only_key


def has_insert_default(column: Column, defaults: Container[Column] = ()) -> bool:
    """Whether an insert that leaves the column out gives it a value."""
    generated = column.table.autoincrement_column is column
    return generated or column in defaults or column.default is not None or column.server_default is not None


def constant_default(column: Column) -> Any:
    """What every insert that leaves the column out gives it, if that is plain to see; else None."""
    default = column.default or column.server_default
    value = getattr(default, "arg", None)
    return None if callable(value) or isinstance(value, sa.ClauseElement) else value


def header_key(header: str) -> str:
    """A header without what does not matter in it: case, outer spaces, and space against underscore or hyphen."""
    if not header.isascii():
        header = "".join(char for char in unicodedata.normalize("NFKC", header) if unicodedata.category(char) != "Cf")
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())
