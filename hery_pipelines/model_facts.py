"""What a mapped class knows of its rows that its table does not."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapper, RelationshipProperty
from sqlalchemy.sql import visitors

from hery_pipelines.fields import Column, Defaults


def defaults_of(mapper: Mapper[Any] | None) -> Defaults:
    """What a new instance is given: a dataclass's `default_factory`, and the class's discriminator."""
    if mapper is None:
        return {}
    defaults: dict[Column, Callable[[], Any]] = {}
    for each in dataclasses.fields(mapper.class_) if dataclasses.is_dataclass(mapper.class_) else ():
        if each.default_factory is not dataclasses.MISSING and each.name in mapper.columns:
            defaults[mapper.columns[each.name]] = each.default_factory
    if isinstance(mapper.polymorphic_on, sa.Column) and mapper.polymorphic_identity is not None:
        defaults[mapper.polymorphic_on] = lambda: mapper.polymorphic_identity
    return {column: make for column, make in defaults.items() if mapper.local_table.c.contains_column(column)}


def filters_of(relationship: RelationshipProperty[Any], scope: Collection[str]) -> list[str]:
    """The columns in a relationship's joins other than its keys and the scope."""
    pairs = [*relationship.synchronize_pairs, *(relationship.secondary_synchronize_pairs or ())]
    keys = {str(column) for pair in pairs or relationship.local_remote_pairs or () for column in pair}
    joins = (join for join in (relationship.primaryjoin, relationship.secondaryjoin) if join is not None)
    columns = (each for join in joins for each in visitors.iterate(join) if isinstance(each, sa.Column))
    return sorted({str(column) for column in columns if column.name not in scope} - keys)
