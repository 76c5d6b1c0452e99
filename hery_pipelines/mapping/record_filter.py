"""Limits a lookup to the records that are in the scope, are not deleted, and meet its `where`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import QueryableAttribute
from sqlalchemy.sql import operators, visitors

from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.columns import referred_column
from hery_pipelines.mapping.scope import Scope, ScopePath, along_path, in_scope, paths_to
from hery_pipelines.mapping.soft_delete import SoftDelete
from hery_pipelines.mapping.tables import ModelTables
from hery_pipelines.sql_types import Column, Expression

Where = Expression | QueryableAttribute[Any] | Callable[[Mapping[str, Any]], Expression]
"""A condition, or a function from the scope to one."""


@dataclass(frozen=True, eq=False)
class RecordFilter:
    """Says which records of a related table a lookup may use, and what it gives to a new one."""

    model: ModelTables
    id_column: Column
    scope: Mapping[str, Column]
    """The resource's scope columns, by their attributes."""
    where: Where | None = None
    soft_delete: SoftDelete | None = None

    @cached_property
    def paths(self) -> dict[str, list[tuple[ScopePath, Column]]]:
        """For each scope column that the model lacks, by its name in the database, the paths that confine it."""
        own = {column.name for table in self.model.tables for column in table.columns}
        found = {each.name: self._paths_for(each) for each in self.scope.values() if each.name not in own}
        return {name: paths for name, paths in found.items() if paths}

    def _paths_for(self, column: Column) -> list[tuple[ScopePath, Column]]:
        tables, tenants = self.model.tables, {referred_column(key) for key in column.foreign_keys}

        def paths(is_end: Callable[[Column], bool]) -> list[tuple[ScopePath, Column]]:
            return [each for table in tables for each in paths_to(is_end, table, {*tables})]

        # A key to the tenants' own table may only say who made a shared record, which a function of the scope can tell.
        by_name = paths(lambda each: each.name == column.name)
        return by_name or ([] if callable(self.where) else paths(tenants.__contains__))

    @property
    def is_scoped(self) -> bool:
        own = {column.name for column in self.model.columns.values()}
        return bool(self.paths) or not own.isdisjoint(each.name for each in self.scope.values())

    def in_scope(self, scope: Scope) -> list[Expression]:
        """Returns the conditions for the records whose names this scope may see."""
        combine = sa.or_ if callable(self.where) else sa.and_  # A function of the scope chooses among the paths.
        conditions = [
            combine(*(along_path(*each, scope[name]) for each in paths)) for name, paths in self.paths.items()
        ]
        return [*self.model.rows_in(scope), *conditions, *(self._where(scope) if callable(self.where) else ())]

    def usable(self, scope: Scope) -> list[Expression]:
        """Returns the conditions for the records that a cell may name."""
        conditions = self.usable_or_deleted(scope)
        if self.soft_delete and self._hides_deleted(scope):
            conditions.append(self.soft_delete.is_alive)
        return conditions

    def usable_or_deleted(self, scope: Scope) -> list[Expression]:
        return [*self.in_scope(scope), *(() if callable(self.where) else self._where(scope))]

    def restrict(self, source: sa.FromClause, scope: Scope, usable: bool) -> list[Expression]:
        """Returns `usable` or `in_scope` for the table or an alias of it, within a query on other tables."""
        direct = in_scope(source, scope)
        conditions = self.usable(scope) if usable else self.in_scope(scope)
        if len(conditions) == len(direct):
            return direct
        return [*direct, source.c[self.id_column.key].in_(sa.select(self.id_column).where(*conditions).correlate(None))]

    def new_values(self, scope: Scope) -> dict[Column, Any]:
        """Returns what a new record needs to be usable: the scope, and the values that `where` requires."""
        own: dict[Expression, Column] = {column: column for column in self.model.columns.values()}
        values = {}
        for condition in self._where(scope):
            is_conjunction = isinstance(condition, sa.BooleanClauseList) and condition.operator is operators.and_
            for each in condition.get_children() if is_conjunction else [condition]:
                if isinstance(each, sa.BinaryExpression) and each.operator in (operators.eq, operators.is_):
                    if each.left in own and isinstance(each.right, sa.BindParameter):
                        values[own[each.left]] = each.right.effective_value
                    elif each.left in own and isinstance(each.right, sa.True_ | sa.False_):
                        values[own[each.left]] = isinstance(each.right, sa.True_)
        for name, ((path, end), *others) in self.paths.items():
            if not others and len(path) == 1 and (key := path[0].elements[0]).column is end:
                values[key.parent] = scope[name]
        return values | self.model.scope_columns(scope)

    def filled_columns(self) -> set[Column]:
        """Returns the columns that `new_values` gives, whatever the scope. Raises if `where` is not a condition."""
        try:
            return set(self.new_values({each.name: sa.bindparam(each.name, None) for each in self.scope.values()}))
        except DeclarationError:
            raise
        except Exception:  # The function needs real values.
            return set(self.model.columns.values())

    def _where(self, scope: Scope) -> list[Expression]:
        if (condition := self.where) is None:
            return []
        if callable(condition):
            condition = condition({attribute: scope[each.name] for attribute, each in self.scope.items()})
        if not isinstance(condition, sa.ColumnElement | QueryableAttribute):
            raise DeclarationError(
                f"The where of a lookup in {self.model.name} must be a SQL condition, such as Group.active == True, "
                "or a function from the scope to one."
            )
        query = sa.select(self.id_column).select_from(self.model.source)
        if len(query.where(condition).get_final_froms()) > len(query.get_final_froms()):
            raise DeclarationError(
                f"The where of a lookup in {self.model.name} speaks of another table. Use a subquery, such as .has()."
            )
        return [condition.expression]

    def _hides_deleted(self, scope: Scope) -> bool:
        """Whether deleted records are left out. A `where` that speaks of the mark decides that itself."""
        if self.soft_delete is None:
            return False
        named = {
            each for where in self._where(scope) for each in visitors.iterate(where) if isinstance(each, sa.Column)
        }
        return named.isdisjoint(self.soft_delete.columns.values())
