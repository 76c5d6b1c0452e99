"""Finds the rows that are stored just as a file has them, by comparing them as text.

Most rows of a repeated import are such, and PostgreSQL hands over a batch's text many times as fast as its values.
Equal text proves equal values. Unequal text, such as 1.5 and 1.50, proves nothing, and those rows are compared in full.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from hery_pipelines.cells.spelled import spell
from hery_pipelines.database.selecting import Key, by_keys, within
from hery_pipelines.database.wire import processed
from hery_pipelines.fields import Binding, Column
from hery_pipelines.kinds import type_of_column

_BETWEEN_CELLS, _BETWEEN_ROWS = "\x1f", "\x1e"


class Comparison(NamedTuple):
    same: list[bool]
    others_stored: bool
    """Whether any of the keys belongs to a row that is not among the same."""


def compare_as_text(
    connection: sa.Connection,
    binding: Binding,
    scope: Mapping[str, Any],
    keys: Sequence[Key],
    values: Mapping[Column, Sequence[Any]],
) -> Comparison | None:
    """`values` holds a batch's columns, with the key's among them. None if they cannot be compared so."""
    if any(type_of_column(column.type).kind in ("any", "json") for column in values):
        return None
    between = sa.literal_column(f"chr({ord(_BETWEEN_CELLS)})", sa.Text)
    cells = [part for column in values for part in (between, column)][1:]
    # As text, an empty string looks like NULL.
    distinct = [
        sa.cast(column, sa.Text).is_distinct_from("") for column in values if type_of_column(column.type).kind == "text"
    ]
    line = (
        sa.func.concat(*cells) if len(cells) < 100 else sa.func.array_to_string(_as_array(values), _BETWEEN_CELLS, "")
    )
    lines = sa.func.string_agg(line, _BETWEEN_ROWS).filter(*distinct)
    query = sa.select(sa.func.count(), sa.func.count().filter(*distinct), lines).select_from(binding.table)
    stored: set[str] = set()
    matched = 0
    for condition, parameters in by_keys(connection, binding.key_columns, keys):
        count, listed, text = connection.execute(
            query.where(condition, *within(binding.table, scope)), parameters
        ).one()
        if listed and (text.count(_BETWEEN_ROWS), text.count(_BETWEEN_CELLS)) != (
            listed - 1,
            listed * (len(values) - 1),
        ):
            return None  # A value holds one of the separators.
        matched += count
        stored.update(text.split(_BETWEEN_ROWS) if listed else ())
    if not matched:
        return Comparison([False] * len(next(iter(values.values()))), others_stored=False)
    spelled = [spell(processed(column, cells, connection.dialect)) for column, cells in values.items()]
    if None in spelled:
        return None
    ours = list(map(_BETWEEN_CELLS.join, zip(*(each.texts for each in spelled if each), strict=True)))
    return Comparison(list(map(stored.__contains__, ours)), len(stored.intersection(ours)) < matched)


def _as_array(values: Mapping[Column, Sequence[Any]]) -> sa.ColumnElement[Any]:
    """A function takes at most 100 arguments."""
    return postgresql.array([sa.func.concat(column) for column in values])
