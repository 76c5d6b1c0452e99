"""Finds the columns by which an application marks rows as deleted and keeps them."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.traits import current_time, holds_flags, holds_times
from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.columns import constant_default, is_nullable
from hery_pipelines.mapping.tables import ModelTables
from hery_pipelines.sql_types import Column, Expression

_TIME_NAME, _FLAG_NAMES = "deleted_at", ("deleted", "is_deleted")


@dataclass(frozen=True, eq=False)
class SoftDelete:
    """The columns that mark a deleted row: a time, a flag, or both."""

    columns: Mapping[str, Column]
    """The columns, by their attributes."""

    @property
    def is_alive(self) -> Expression:
        marks = self.columns.values()
        return sa.and_(*(sa.or_(c.is_(None), c == sa.false()) if holds_flags(c) else c.is_(None) for c in marks))

    def marks(self) -> dict[Column, Any]:
        """Returns the values that mark a row as deleted now."""
        return {column: holds_flags(column) or current_time(column) for column in self.columns.values()}

    @property
    def cleared(self) -> dict[str, Any]:
        """The values of a row that is not deleted, by attribute."""
        return {name: False if holds_flags(column) else None for name, column in self.columns.items()}


def usual_soft_delete(model: ModelTables, taken: Container[Column]) -> SoftDelete | None:
    """Finds the marks by their usual names. If one of them is `taken` as a field or a scope, there are none."""
    marks = {}
    for attribute, column in model.columns.items():
        names = {attribute, column.name}
        if (_TIME_NAME in names and _can_hold_time(column)) or (holds_flags(column) and names & set(_FLAG_NAMES)):
            marks[attribute] = column
    return SoftDelete(marks) if marks and not any(column in taken for column in marks.values()) else None


def declared_soft_delete(model: ModelTables, column: Column | None, taken: Container[Column]) -> SoftDelete:
    if column is None or column not in model.attributes or not (holds_flags(column) or _can_hold_time(column)):
        raise DeclarationError(f"soft_delete must be False, or a flag or a nullable time among {model.name}'s columns.")
    if column in taken:
        raise DeclarationError(f'soft_delete names "{column.name}", which is also a field or a scope. Choose one.')
    if constant_default(column) is True:
        raise DeclarationError(
            f'soft_delete names "{column.name}", which is true for a new row, and so would mark the rows that are in '
            "use. Make it a scope column instead."
        )
    return SoftDelete({model.attributes[column]: column})


def _can_hold_time(column: Column) -> bool:
    return holds_times(column) and is_nullable(column)
