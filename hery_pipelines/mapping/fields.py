"""The kinds of field. A field is one column of a file, together with where it is stored."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.codecs.cells import value_text
from hery_pipelines.codecs.codec import Codec
from hery_pipelines.codecs.packed import PackedColumn
from hery_pipelines.mapping.columns import referred_column
from hery_pipelines.mapping.record_filter import RecordFilter
from hery_pipelines.mapping.scope import Scope
from hery_pipelines.mapping.tables import ModelTables
from hery_pipelines.sql_types import Column, Expression


@dataclass(frozen=True, eq=False)
class Association:
    """The table between the two sides of a many-to-many list."""

    table: sa.Table
    owner: Column
    """The column that refers to the resource's row."""
    owner_referred: Column
    item: Column
    """The column that refers to the listed record."""

    @property
    def owner_key(self) -> dict[Column, Column]:
        """The whole foreign key that `owner` is part of. It includes the scope if ids are unique only per tenant."""
        keys = [
            constraint.elements
            for constraint in self.table.foreign_key_constraints
            if any(
                key.parent is self.owner and referred_column(key) is self.owner_referred for key in constraint.elements
            )
        ]
        return {key.parent: key.column for key in max(keys, key=len)}


@dataclass(frozen=True, eq=False)
class Link:
    """A lookup whose foreign key has been found."""

    target: Column
    records: RecordFilter
    create: bool
    schema_sees_id: bool = False
    """Whether the schema is given the record's id, or with `nested` the record itself, in place of its name."""
    nested: type[BaseModel] | None = None
    id_codec: Codec = field(default_factory=Codec)
    """The codec of an id, as the schema takes it."""
    association: Association | None = None
    separator: str = ","
    exact: bool = False
    """Whether this is a plain foreign key, whose cell is stored as it is written."""
    within: Mapping[str, Column] = field(default_factory=dict)
    """By field, the record's columns that must agree with the row."""

    @property
    def referred(self) -> Column:
        """The column that the foreign key refers to. The engine calls its value the id."""
        return self.records.id_column

    @property
    def model(self) -> ModelTables:
        return self.records.model

    @property
    def identity(self) -> list[Column]:
        """The columns that identify a record."""
        return list(self.model.table.primary_key) or [self.referred]

    @property
    def id_attribute(self) -> str:
        return self.model.attributes[self.referred]


@dataclass(frozen=True, eq=False, kw_only=True)
class Field:
    """One column of a file. A plain `Field` is not stored; its subclasses are."""

    name: str
    heading: str
    codec: Codec = field(default_factory=Codec)
    aliases: tuple[str, ...] = ()
    nullable: bool = True
    has_default: bool = False
    """Whether the schema or the table supplies a value for an empty cell or a missing column."""
    secret: bool = False
    """Whether its cells are kept out of messages and exports. That holds for every input-only field."""
    confidential: bool = False
    """Whether it is known to be a password or the like, so that even what is made from it is hidden."""
    attribute: str = ""
    """The model's attribute that takes the value: a column's, a relationship or a setter."""
    argument: str = ""
    """For an input-only field, the parameter of the model's constructor that takes the value."""
    title: str | None = None
    description: str | None = None
    column: Column | None = None
    """The column of the resource's own table that the field fills."""
    link: Link | None = None
    held_by: "tuple[LinkedField, Column] | None" = None
    """For a field with no column that only narrows a lookup: that lookup, and its record's column for this field."""

    @property
    def input_only(self) -> bool:
        return not isinstance(self, StoredField)

    @property
    def schema_sees_id(self) -> bool:
        return self.link is not None and self.link.schema_sees_id


class StoredField(Field, ABC):
    """A field that is written to the database."""

    @property
    @abstractmethod
    def value_column(self) -> Column:
        """The column whose type must hold the cell's value."""

    @property
    def place(self) -> str:
        """The name of the column that stores the field, or of the association table for a list."""
        return "" if self.column is None else self.column.name


class ColumnField(StoredField):
    """A field whose cell is its column's own value."""

    column: Column

    @property
    def value_column(self) -> Column:
        return self.column


class AttributeField(StoredField):
    """A field that is written and read through a property of the model."""

    @cached_property
    def value_column(self) -> Column:
        return sa.Column(self.name)  # In no table, and without a type, so that it takes any value.


class NarrowingField(StoredField):
    """A field that only says within what a lookup's name is sought. Its value is the related record's."""

    held_by: "tuple[LinkedField, Column]"

    @property
    def value_column(self) -> Column:
        return self.held_by[1]


@dataclass(frozen=True)
class NameWithin:
    """A name, with the row's values in the fields of its lookup's `within`."""

    name: Any
    within: tuple[Any, ...]

    def __str__(self) -> str:
        return value_text(self.name)


class LinkedField(StoredField):
    """A field whose cell names related records."""

    link: Link

    @property
    def value_column(self) -> Column:
        return self.link.target

    @abstractmethod
    def names_in(self, values: Iterable[Any]) -> list[Any]:
        """Returns the distinct names in the field's values, in order."""

    @abstractmethod
    def uses_in(self, values: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
        """Yields each name in the values of some rows, after its row."""

    @abstractmethod
    def translate(self, values: Iterable[Any], table: Mapping[Any, Any]) -> list[Any]:
        """Replaces each name or id in the field's values by its entry in the table."""


class LookupField(LinkedField):
    """A field that names one record. Its column holds the id, unless it is `held_by` another lookup's record."""

    def names_in(self, values: Iterable[Any]) -> list[Any]:
        if isinstance(values, PackedColumn):
            return values.distinct
        return [name for name in dict.fromkeys(values) if name is not None]

    def uses_in(self, values: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
        return (each for each in values.items() if each[1] is not None)

    def translate(self, values: Iterable[Any], table: Mapping[Any, Any]) -> list[Any]:
        return list(map(table.get, values))


class ListField(LinkedField):
    """A field that names any number of records, through an association table."""

    @property
    def association(self) -> Association:
        assert self.link.association is not None
        return self.link.association

    @property
    def place(self) -> str:
        return self.association.table.name

    def names_in(self, values: Iterable[Any]) -> list[Any]:
        return [name for name in dict.fromkeys(chain.from_iterable(filter(None, values))) if name is not None]

    def uses_in(self, values: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
        return ((n, name) for n, names in values.items() for name in self.names_in([names]))

    def translate(self, values: Iterable[Any], table: Mapping[Any, Any]) -> list[Any]:
        return [[each for each in map(table.get, names or ()) if each is not None] for names in values]


def header_key(header: str) -> str:
    """Normalises a header for matching. It ignores case and outer spaces, and treats space, _ and - as the same."""
    if not header.isascii():
        header = "".join(char for char in unicodedata.normalize("NFKC", header) if unicodedata.category(char) != "Cf")
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())


def stored_value(field: Field, scope: Scope) -> Expression:
    """Selects a row's value of a field, which for a lookup is the id."""
    if field.held_by is None:
        assert field.column is not None
        return field.column
    holder, column = field.held_by
    return of_record(holder, column, scope)


def of_record(lookup: LinkedField, column: Column, scope: Scope) -> Expression:
    """Selects a column of the record that a row's lookup refers to."""
    parent, link = column.table.alias(), lookup.link
    refers = parent.c[link.referred.key] == stored_value(lookup, scope)
    query = sa.select(parent.c[column.key]).where(refers, *link.records.restrict(parent, scope, usable=False))
    return query.correlate_except(parent).scalar_subquery()
