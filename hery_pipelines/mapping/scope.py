"""Limits a table to a scope: by its own columns, or through foreign keys to a table that has them."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import sqlalchemy as sa

from hery_pipelines.mapping.columns import is_nullable, referred_column
from hery_pipelines.sql_types import Column, Expression, Select

Scope = Mapping[str, Any]
"""The scope's values, by the names of its columns in the database."""

ScopePath = tuple[sa.ForeignKeyConstraint, ...]
"""Required foreign keys that lead from a table to one that has a scope column, or to the tenants' own table."""


def scope_columns(table: sa.Table, scope: Scope) -> dict[Column, Any]:
    """Returns the scope's values for the columns that this table has."""
    return {column: scope[column.name] for column in table.columns if column.name in scope}


def in_scope(table: sa.FromClause, scope: Scope) -> list[Expression]:
    return [column == scope[column.name] for column in table.columns if column.name in scope]


def paths_to(
    is_end: Callable[[Column], bool], table: sa.Table, visited: Set[sa.Table] = frozenset()
) -> Iterator[tuple[ScopePath, Column]]:
    """Yields each path from a table to the nearest that has a certain column, with that column."""
    for key in sorted(table.foreign_key_constraints, key=lambda each: list(each.column_keys)):
        if any(map(is_nullable, key.columns)) or referred_column(key.elements[0]) is None:
            continue
        parent = key.referred_table
        if (end := next(filter(is_end, parent.columns), None)) is not None:
            yield (key,), end
        elif parent is not table and parent not in visited:
            yield from (((key, *rest), end) for rest, end in paths_to(is_end, parent, {*visited, table}))


def along_path(path: ScopePath, end: Column, value: Any) -> Expression:
    """Returns the condition that a row of the path's first table leads to a row with this value in `end`."""
    key, rest = path[0], path[1:]
    condition = along_path(rest, end, value) if rest else end == value
    parents = sa.select(*(each.column for each in key.elements)).where(condition).correlate(None)
    own = [each.parent for each in key.elements]
    return (own[0] if len(own) == 1 else sa.tuple_(*own)).in_(parents)


def disagreement_query(paths: Sequence[tuple[ScopePath, Column]]) -> Select:
    """Selects a row whose paths lead to different values of a scope column."""
    conditions, ends = [], []
    for path, end in paths:
        source: sa.FromClause = path[0].table
        for key in path:
            parent = key.referred_table.alias()
            conditions += [source.c[each.parent.key] == parent.c[each.column.key] for each in key.elements]
            source = parent
        ends.append(source.c[end.key])
    differs = sa.or_(*(ends[0].is_distinct_from(other) for other in ends[1:]))
    return sa.select(sa.literal(1)).where(*conditions, differs).limit(1)


def describe_path(path: ScopePath) -> str:
    return " > ".join(f"{key.table.name}.{'+'.join(key.column_keys)}" for key in path)
