"""Declares that a field names a related record."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import QueryableAttribute

from hery_pipelines.mapping.record_filter import Where
from hery_pipelines.sql_types import Column


@dataclass(frozen=True, eq=False)
class Lookup:
    """Declares that a cell holds the related record's `target` value instead of its id.

    `via` names the foreign key column, or for a list the association table, when more than one fits. `where` is a
    condition that the record must meet, or a function from the scope to one. `within` maps fields to the
    record's columns that must agree with them, for a name that is unique only there.
    """

    target: Column | QueryableAttribute[Any]
    _: KW_ONLY
    create: bool = True
    via: str | Column | QueryableAttribute[Any] | sa.Table | None = None
    separator: str = ","
    where: Where | None = None
    within: Mapping[str, Column | QueryableAttribute[Any]] | None = None
