"""Finds how a resource's fields reach the attributes of its model, and of the related ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import MANYTOONE, ONETOMANY, Mapper, RelationshipProperty, Session

from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.database.orm import Sessions
from hery_pipelines.importing.validate.converter import CellConverter
from hery_pipelines.mapping.fields import LinkedField
from hery_pipelines.mapping.model_code import Constructor
from hery_pipelines.mapping.scope import in_scope
from hery_pipelines.mapping.tables import ModelTables
from hery_pipelines.resource import ImportContext
from hery_pipelines.sql_types import Column, Key

_UNLOADED = ("dynamic", "write_only", "noload", "raise", "raise_on_sql")


class ModelAccess:
    """Says how a resource's fields reach its model's attributes, and opens the sessions for its instances."""

    def __init__(self, converter: CellConverter, context: ImportContext, sessions: Sessions | None) -> None:
        self.converter, self.tables, self.context = converter, converter.tables, context
        mapping, self.sessions = self.tables.mapping, sessions or Sessions(self.tables.session_factory or Session)
        self.with_code = {each.name for each, link in mapping.links if link.create and mapping.uses_orm(link.model)}
        """The lookups whose records are created through the ORM."""
        found = {
            each.name: self._relationship(each)
            for each, _ in mapping.links
            if self.tables.uses_orm and not each.held_by
        }
        self.relationships = {name: each for name, each in found.items() if each is not None}

    @property
    def is_used(self) -> bool:
        return self.tables.uses_orm or bool(self.with_code)

    @property
    def mapper(self) -> Mapper[Any]:
        assert self.tables.mapping.model.mapper is not None
        return self.tables.mapping.model.mapper

    @cached_property
    def constructor(self) -> Constructor:
        return Constructor(self.mapper)

    def new_parents(self, session: Session, field: LinkedField, rows: Iterable[Mapping[Column, Any]]) -> Iterator[Any]:
        """Makes and adds a related record for each name, which is given with the values that it is within."""
        link, attributes = field.link, field.link.model.attributes
        assert link.model.mapper is not None
        make, given = Constructor(link.model.mapper), link.records.new_values(self.tables.scope)
        for row in rows:
            values = {attributes[each]: value for each, value in {**given, **row}.items()}
            session.add(parent := make(values, essential=values))
            yield parent

    def stored_values(self, model: ModelTables, instances: Iterable[Any], column: Column) -> list[Any]:
        """Returns the instances' values as a query would, without loading any. None where one is not loaded."""
        name = model.attributes[column]
        values = [vars(each).get(name) for each in instances]
        plain = [None if isinstance(each, sa.ClauseElement) else each for each in values]
        return self.converter.coerce(column, plain)[0]

    def identities(self, model: ModelTables, instances: Sequence[Any], columns: Sequence[Column]) -> list[Key]:
        """Returns the identities of flushed instances. Raises if the application's code has kept one from its table."""
        if not all(sa.inspect(each).persistent for each in instances):
            raise SkippedRowError
        values = ([getattr(each, model.attributes[column]) for each in instances] for column in columns)
        return list(zip(*(self.converter.coerce(*pair)[0] for pair in zip(columns, values, strict=True)), strict=True))

    def _relationship(self, field: LinkedField) -> RelationshipProperty[Any] | None:
        """Returns the relationship through which a lookup is set: that of its name, or else another that fits."""
        association = field.link.association

        def fits(each: RelationshipProperty[Any]) -> bool:
            if each.viewonly or not each.mapper.persist_selectable.c.contains_column(field.link.referred):
                return False
            if association is None:
                return each.direction is MANYTOONE and [own for _, own in each.synchronize_pairs] == [field.column]
            items = [item for _, item in each.secondary_synchronize_pairs or ()]
            is_plain = each.lazy not in _UNLOADED and each.collection_class in (None, list, set)
            return items == [association.item] and is_plain and not in_scope(association.table, self.tables.scope)

        fitting = list(filter(fits, self.mapper.relationships))
        return min(fitting, key=lambda each: each.key != field.attribute, default=None)


def is_one_to_one(relationship: RelationshipProperty[Any]) -> bool:
    """Whether setting the relationship would take the record away from the row that has it."""
    others = (each for each in relationship.mapper.relationships if each.direction is ONETOMANY and not each.uselist)
    return any(set(each.remote_side) == set(relationship.local_columns) for each in others)
