"""Short names for the SQLAlchemy types that the annotations use throughout."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

Column = sa.Column[Any]
Expression = sa.ColumnElement[Any]
Key = tuple[Any, ...]
Select = sa.Select[*tuple[Any, ...]]

Query = sa.Select[*tuple[Any, ...]] | sa.CompoundSelect[*tuple[Any, ...]]

Values = dict[Column, Sequence[Any]]
"""Rows, column by column."""
