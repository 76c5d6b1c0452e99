"""Finds the tables, columns and defaults of a model."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Mapper
from sqlalchemy.sql import visitors

from hery_pipelines.mapping.columns import Defaults
from hery_pipelines.mapping.scope import Scope, in_scope
from hery_pipelines.sql_types import Column, Expression


@dataclass(frozen=True, eq=False)
class ModelTables:
    """The tables that hold one model's rows. A plain `Table` is a model without a mapper."""

    table: sa.Table
    """The table that has a row for each instance. For a model that inherits, it is the base model's."""
    mapper: Mapper[Any] | None = None
    extensions: Mapping[sa.Table, Mapping[Column, Column]] = field(default_factory=dict)
    """The further tables of joined inheritance, base first, each with its columns that refer to those of `table`."""

    @property
    def name(self) -> str:
        return self.mapper.class_.__name__ if self.mapper else self.table.name

    @property
    def tables(self) -> list[sa.Table]:
        return [self.table, *self.extensions]

    @property
    def all_extensions(self) -> dict[sa.Table, Mapping[Column, Column]]:
        """The extensions of the model and of its subclasses, whose rows are its rows too."""
        subclasses = map(tables_of, self.mapper.self_and_descendants if self.mapper else ())
        return {
            table: keys
            for each in subclasses
            if each and each.table is self.table
            for table, keys in each.extensions.items()
        }

    @property
    def storable_kinds(self) -> list[Any]:
        """The discriminator's values for the models that need no other tables than this one does."""
        subclasses = filter(None, map(tables_of, self.mapper.self_and_descendants if self.mapper else ()))
        kinds = (each.mapper and each.mapper.polymorphic_identity for each in subclasses if each.tables == self.tables)
        return [each for each in kinds if each is not None]

    @property
    def source(self) -> sa.FromClause:
        return self.mapper.persist_selectable if self.mapper and self.extensions else self.table

    @property
    def inherits(self) -> bool:
        return self.mapper is not None and self.mapper.inherits is not None and not self.mapper.concrete

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Every column, by the name that the application's code uses."""
        mapped = self.mapper.columns.items() if self.mapper else ()
        names = {self.same_in(self.table, each): name for name, each in mapped if isinstance(each, sa.Column)}
        # The table of a model that inherits also has the columns of its siblings.
        own = (each for table in self.tables for each in table.columns if each in names or not self.inherits)
        return {names.get(column, column.key): column for column in own}

    @cached_property
    def attributes(self) -> dict[Column, str]:
        """The attribute of each column."""
        named = {column: name for name, column in self.columns.items()}
        return named | {own: named[base] for keys in self.extensions.values() for own, base in keys.items()}

    @cached_property
    def defaults(self) -> Defaults:
        """What a new instance has besides its columns' defaults: those of its class, and the discriminator."""
        if self.mapper is None:
            return {}
        made = {self.columns[name]: make for name, make in _class_defaults(self.mapper.class_) if name in self.columns}
        kind, identity = self.mapper.polymorphic_on, self.mapper.polymorphic_identity
        return made | ({kind: lambda: identity} if isinstance(kind, sa.Column) and identity is not None else {})

    @property
    def version_column(self) -> Column | None:
        """The column in which the ORM counts a row's versions."""
        mapper = self.mapper
        return cast("Column | None", mapper.version_id_col) if mapper and mapper.version_id_generator else None

    @property
    def conditions(self) -> list[Expression]:
        """Joins the tables, and leaves out the rows of other models."""
        conditions: list[Expression] = [own == base for keys in self.extensions.values() for own, base in keys.items()]
        if self.mapper and self.inherits and self.mapper.polymorphic_on is not None:
            kinds = (each.polymorphic_identity for each in self.mapper.self_and_descendants)
            conditions.append(self.mapper.polymorphic_on.in_([each for each in kinds if each is not None]))
        return conditions

    def rows_in(self, scope: Scope) -> list[Expression]:
        """Returns the conditions for the model's rows in a scope."""
        return [*self.conditions, *(each for table in self.tables for each in in_scope(table, scope))]

    def scope_columns(self, scope: Scope) -> dict[Column, Any]:
        return {column: scope[column.name] for column in self.columns.values() if column.name in scope}

    def same_in(self, table: sa.Table, column: Column) -> Column:
        """Returns the column of `table` that inheritance keeps equal to this one, or else the column itself."""
        base = self.extensions.get(column.table, {}).get(column, column)
        equal = [base, *(own for keys in self.extensions.values() for own in keys if keys[own] is base)]
        return next((each for each in equal if each.table is table), column)

    def is_kind_of(self, other: "ModelTables") -> bool:
        """Whether each of this model's rows is also a row of the other."""
        if self.mapper and other.mapper and other.inherits:
            return self.mapper.isa(other.mapper)
        return other.table in self.tables


def tables_of(model: object) -> ModelTables | None:
    """Returns the tables of a model or a `Table`, or None for anything else."""
    mapper = sa.inspect(model, raiseerr=False)
    if isinstance(mapper, sa.Table):
        return ModelTables(mapper)
    if not (isinstance(mapper, Mapper) and isinstance(mapper.local_table, sa.Table)):
        return None
    base = tables_of(mapper.inherits) if mapper.inherits and not mapper.concrete else None
    if base is None:
        return ModelTables(mapper.local_table, mapper)
    if mapper.single or mapper.inherit_condition is None:
        return replace(base, mapper=mapper)
    keys = {
        own: base.same_in(base.table, other) for own, other in _joined(mapper.local_table, mapper.inherit_condition)
    }
    return ModelTables(base.table, mapper, {**base.extensions, mapper.local_table: keys})


def _joined(table: sa.Table, condition: Expression) -> Iterator[tuple[Column, Column]]:
    """Yields each column of the table that a join's condition equates with another, and that other."""
    for each in visitors.iterate(condition):
        if isinstance(each, sa.BinaryExpression):
            for one, other in ((each.left, each.right), (each.right, each.left)):
                if isinstance(one, sa.Column) and isinstance(other, sa.Column) and one.table is table:
                    yield table.c[one.key], other.table.c[other.key]


def _class_defaults(cls: type) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yields the defaults that a dataclass or a SQLModel class applies in its constructor."""
    if dataclasses.is_dataclass(cls):
        for each in dataclasses.fields(cls):
            if each.default_factory is not dataclasses.MISSING:
                yield each.name, each.default_factory
    if issubclass(cls, BaseModel):
        for name, info in cls.model_fields.items():
            if not info.is_required() and info.default is not None:
                yield name, partial(info.get_default, call_default_factory=True)
