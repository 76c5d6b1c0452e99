"""Short names for the SQLAlchemy types that the annotations use throughout."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

Column = sa.Column[Any]
Expression = sa.ColumnElement[Any]
Key = tuple[Any, ...]
if TYPE_CHECKING:
    Select = sa.Select[*tuple[Any, ...]]
    Query = Select | sa.CompoundSelect[*tuple[Any, ...]]
    Result = sa.CursorResult[*tuple[Any, ...]]
else:  # SQLAlchemy 2.0 takes other parameters.
    Select, Query, Result = sa.Select, sa.Select | sa.CompoundSelect, sa.CursorResult
Values = dict[Column, Sequence[Any]]
"""Rows, column by column."""
