"""Limits a lookup to the records that are in the scope, are not deleted, and meet its `where`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import QueryableAttribute
from sqlalchemy.sql import operators, visitors

from hery_pipelines.errors import DeclarationError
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
    scope_names: Mapping[str, str]
    """The scope columns' names in the database, by their attributes."""
    where: Where | None = None
    soft_delete: SoftDelete | None = None

    @cached_property
    def paths(self) -> dict[str, list[ScopePath]]:
        """For each scope column that the model lacks, the paths to the tables that have it."""
        tables = self.model.tables
        lacking = set(self.scope_names.values()) - {column.name for table in tables for column in table.columns}
        found = {
            name: [path for each in tables for path in paths_to(name, each, {*tables})] for name in sorted(lacking)
        }
        # Where there are several, a function of the scope chooses among them.
        return {name: paths for name, paths in found.items() if len(paths) == 1 or (paths and not callable(self.where))}

    @property
    def is_scoped(self) -> bool:
        own = {column.name for column in self.model.columns.values()}
        return bool(self.paths) or not own.isdisjoint(self.scope_names.values())

    def in_scope(self, scope: Scope) -> list[Expression]:
        """Returns the conditions for the records whose names this scope may see."""
        conditions = [along_path(path, scope) for paths in self.paths.values() for path in paths]
        return [*self.model.rows_in(scope), *conditions, *(self._where(scope) if callable(self.where) else ())]

    def usable(self, scope: Scope) -> list[Expression]:
        """Returns the conditions for the records that a cell may name."""
        return [*self.usable_or_deleted(scope), *([self.soft_delete.is_alive] if self._hides_deleted(scope) else ())]  # type: ignore[union-attr]

    def usable_or_deleted(self, scope: Scope) -> list[Expression]:
        return [*self.in_scope(scope), *(() if callable(self.where) else self._where(scope))]

    def restrict(self, source: sa.FromClause, scope: Scope, usable: bool) -> list[Expression]:
        """Returns `usable` or `in_scope` for the table or an alias of it, within a query on other tables."""
        direct, conditions = in_scope(source, scope), self.usable(scope) if usable else self.in_scope(scope)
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
        return values | self.model.scope_columns(scope)

    def filled_columns(self) -> set[Column]:
        """Returns the columns that `new_values` gives, whatever the scope. Raises if `where` is not a condition."""
        try:
            return set(self.new_values({name: sa.bindparam(name, None) for name in self.scope_names.values()}))
        except DeclarationError:
            raise
        except Exception:  # The function needs real values.
            return set(self.model.columns.values())

    def _where(self, scope: Scope) -> list[Expression]:
        if (condition := self.where) is None:
            return []
        if callable(condition):
            condition = condition({attribute: scope[name] for attribute, name in self.scope_names.items()})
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
