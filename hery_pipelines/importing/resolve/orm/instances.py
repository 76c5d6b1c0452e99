"""Makes and changes ORM instances from planned rows, as the application's own code would."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import set_committed_value

from hery_pipelines.codecs.annotations import without_wrapper
from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.database.orm import load_instances
from hery_pipelines.database.related_records import schema_inputs
from hery_pipelines.errors import DeclarationError
from hery_pipelines.importing.batch import Batch, take
from hery_pipelines.importing.resolve.orm.access import ModelAccess, is_one_to_one
from hery_pipelines.importing.resolve.plan import ChildPlan, Plan
from hery_pipelines.mapping.fields import Field, LinkedField, ListField
from hery_pipelines.mapping.model import needs_orm
from hery_pipelines.mapping.tables import tables_of
from hery_pipelines.resource import ImportContext

LookupIds = Mapping[str, Mapping[int, Any]]
"""By field and position, the id or ids that a written row's names stand for."""


class BatchInstances:
    """Makes and changes the instances of one plan's rows, in one session."""

    def __init__(
        self, model: ModelAccess, session: Session, batch: Batch, plan: Plan, ids: LookupIds, context: ImportContext
    ) -> None:
        self._model, self.session, self._batch, self._plan, self._ids = model, session, batch, plan, ids
        self._mapping, self._scope = model.tables.mapping, model.tables.scope
        self._build, self._context = model.tables.resource.build, replace(context, session=session)
        links = (each.column for each, _ in self._mapping.links if each.column is not None)
        self._essential = {
            *self._mapping.scope,
            *([self._mapping.children.relationship.key] if self._mapping.children else ()),
            *take(self._mapping.model.attributes, links),
            *(each.key for each in model.relationships.values()),
        }
        self._parents: dict[str, dict[Any, Any]] = {}
        self.unsaved: dict[str, dict[Any, Any]] = {}
        """In a trial, the related records that are yet to be created, by field and placeholder."""
        identities = [each.identity for each in plan.updates.values()]
        loaded = load_instances(session, self._mapping.model, self._mapping.identity, identities, self._scope)
        self.stored = dict(zip(plan.updates, loaded, strict=True))
        self.children: BatchInstances | None = None
        """Makes and changes the children of these rows."""

    def create(self, position: int) -> Any:
        self.session.add(instance := self._make(position))
        return instance

    def _make(self, position: int) -> Any:
        values = self.new_values(position)
        if self.children and self._mapping.children:
            relationship, new = self._mapping.children.relationship, self._new_children(position)
            values[relationship.key] = set(new) if relationship.collection_class is set else new
        if self._build is None:
            instance = self._model.constructor(values, self._essential)
        else:
            instance = self._build(self._schema_row(position), self._context)
            self._complete(instance, values, self._plan.prepared.get(position, {}))
        for name, relationship in self._model.relationships.items():
            # A dataclass sets a relationship to None, which at the flush would clear the key that it was given.
            if vars(instance).get(relationship.key, ...) is None and (each := self._ids[name][position]) is not None:
                set_committed_value(instance, relationship.key, self._related(name)[each])
        return instance

    def change(self, position: int) -> Any:
        if (instance := self.stored[position]) is None:
            raise SkippedRowError
        for attribute, value in self.changed_values(position).items():
            setattr(instance, attribute, value)
        if self._plan.children and position in self._plan.children.changed:
            self._change_children(instance, position, self._plan.children)
        return instance

    def _new_children(self, record: int) -> list[Any]:
        assert self.children and self._batch.members
        new = (n for n in self._batch.members.of(record) if n in self.children._creates)
        # A child must not be flushed before it has its parent.
        with self.session.no_autoflush:
            return list(map(self.children._make, new))

    def _change_children(self, instance: Any, record: int, plan: ChildPlan) -> None:
        children, members = self._mapping.children, self._batch.members
        assert children and members and self.children
        mapping, collection = children.mapping, getattr(instance, children.relationship.key)
        identities = [each.identity for each in plan.deleted.get(record, ())]
        for child in load_instances(self.session, mapping.model, mapping.identity, identities, self._scope):
            if mapping.soft_delete:
                for column, value in mapping.soft_delete.marks().items():
                    setattr(child, mapping.model.attributes[column], value)
            else:
                collection.remove(child)
                self.session.delete(child)
        for n in filter(self.children.stored.__contains__, members.of(record)):
            self.children.change(n)
        for child in self._new_children(record):
            (collection.add if isinstance(collection, set) else collection.append)(child)
            self.session.add(child)

    @cached_property
    def _creates(self) -> set[int]:
        return set(self._plan.creates)

    def new_values(self, position: int) -> dict[str, Any]:
        """Returns a new row's attributes. One that the file lacks, or that cannot be null, is left to the model."""
        values = {
            name: value
            for name, column, takes_none in self._new_columns
            if (value := column[position]) is not None or takes_none
        }
        if self._plan.instances:
            for each in filter(needs_orm, self._mapping.input_fields):
                if (value := getattr(self._plan.instances[position], each.name)) is not None:
                    values[each.attribute or each.argument] = without_wrapper(value)
        return self._with_prepared(values, position)

    def changed_values(self, position: int) -> dict[str, Any]:
        values = {}
        for name, value in self._plan.updates[position].values.items():
            field = self._mapping.fields[name]
            if not isinstance(field, LinkedField):
                values[field.attribute] = value
            elif name in self._model.relationships and isinstance(field, ListField):
                values[self._model.relationships[name].key] = self._changed_list(field, position)
            elif field.column is not None and self._ids[name][position] is None:
                # By its column, since its relationship might delete the row as an orphan.
                values[self._mapping.model.attributes[field.column]] = None
            else:
                values |= {attribute: column[position] for attribute, column in self._link_columns[name]}
        for name in self._plan.inputs.get(position, ()):
            attribute = self._mapping.fields[name].attribute
            values[attribute] = without_wrapper(getattr(self._plan.instances[position], name))
        return self._with_prepared(values, position)

    def _with_prepared(self, values: dict[str, Any], position: int) -> dict[str, Any]:
        if not (prepared := self._plan.prepared.get(position)):
            return values
        for name, relationship in self._model.relationships.items():
            column = self._mapping.fields[name].column
            if column is not None and self._mapping.model.attributes[column] in prepared:
                values.pop(relationship.key, None)
        return values | prepared

    @cached_property
    def _new_columns(self) -> list[tuple[str, Sequence[Any] | Mapping[int, Any], bool]]:
        new, size = self._plan.new_values(self._batch), len(self._batch)
        # The scope comes first, since a validator may read it.
        scope = self._mapping.named_scope(self._scope)
        columns: list[tuple[str, Any, bool]] = [(name, [value] * size, False) for name, value in scope.items()]
        for each in (field for field in self._mapping.stored_fields if not field.held_by):
            takes_none = each.nullable and each.name in self._batch.cells
            pairs = self._link_columns[each.name] if each.link else [(each.attribute, new[each.name])]
            columns += [(attribute, values, takes_none) for attribute, values in pairs]
        return columns

    @cached_property
    def _link_columns(self) -> dict[str, list[tuple[str, Mapping[int, Any]]]]:
        return {field.name: list(self._attributes_of(field)) for field, _ in self._mapping.links}

    def _attributes_of(self, field: LinkedField) -> Iterator[tuple[str, Mapping[int, Any]]]:
        """Yields the attributes by which a lookup is set, each with its values: the record, the id, or both."""
        ids, relationship = self._ids[field.name], self._model.relationships.get(field.name)
        key = None if field.column is None else self._mapping.model.attributes[field.column]
        by_id = relationship is None or field.attribute == key or is_one_to_one(relationship)
        if relationship and not by_id:
            records = field.translate(ids.values(), self._related(field.name))
            if isinstance(field, ListField):
                records = [self._collection(field, each) for each in records]
            yield relationship.key, dict(zip(ids, records, strict=True))
        if key and (by_id or (not self._build and key in self._model.constructor.required)):
            yield key, ids

    def _related(self, name: str) -> dict[Any, Any]:
        """Returns the instances of the records that the rows name in a field, by id."""
        if name not in self._parents:
            field, unsaved = cast("LinkedField", self._mapping.fields[name]), self.unsaved.get(name, {})
            ids = [each for each in field.names_in(self._ids[name].values()) if each not in unsaved]
            model = tables_of(self._model.relationships[name].mapper) or field.link.model
            loaded = load_instances(self.session, model, [field.link.referred], list(zip(ids)), self._scope)
            if any(each is None for each in loaded):
                raise SkippedRowError
            self._parents[name] = dict(zip(ids, loaded, strict=True)) | unsaved
        return self._parents[name]

    def _collection(self, field: Field, records: Iterable[Any]) -> Collection[Any]:
        distinct = list({id(each): each for each in records}.values())
        return set(distinct) if self._model.relationships[field.name].collection_class is set else distinct

    def _changed_list(self, field: ListField, position: int) -> Collection[Any]:
        """Returns a stored row's new list. It keeps the items that the import cannot see."""
        before = self._plan.stored[field.name][self._plan.updates[position].index]
        after = self._ids[field.name][position]
        items = getattr(self.stored[position], self._model.relationships[field.name].key)
        removed = before.difference(after)
        kept = [each for each in items if getattr(each, field.link.id_attribute) not in removed]
        return self._collection(field, [*kept, *take(self._related(field.name), after)])

    def _schema_row(self, position: int) -> BaseModel:
        """Returns the row for `build`, with real ids and records in place of the stand-ins for new ones."""
        real = {name: values[position] for name, values in self._schema_inputs.items() if position in values}
        return self._plan.instances[position].model_copy(update=real) if real else self._plan.instances[position]

    @cached_property
    def _schema_inputs(self) -> dict[str, dict[int, Any]]:
        found = {}
        for field, link in self._mapping.links:
            if link.schema_sees_id and not self.unsaved.get(field.name):
                ids = {n: each for n, each in self._ids[field.name].items() if each is not None}
                inputs = schema_inputs(self.session.connection(), link, field.names_in(ids.values()), self._scope)
                found[field.name] = dict(zip(ids, field.translate(ids.values(), inputs), strict=True))
        return found

    def _complete(self, instance: Any, values: Mapping[str, Any], prepared: Mapping[str, Any]) -> None:
        """Gives the instance from `build` the values that it has not set itself, and those of `prepare`."""
        if not isinstance(instance, self._model.mapper.class_):
            raise DeclarationError(
                f"build must return a {self._mapping.model.name}, and returned {type(instance).__name__}."
            )
        expired = sa.inspect(instance).expired_attributes
        properties = {each.attribute for each in self._mapping.attribute_fields}
        for name, value in values.items():
            if name in properties:
                is_unset = getattr(instance, name, None) is None
            else:
                is_unset = name in self._model.mapper.class_manager and vars(instance).get(name) in (None, [], set())
            if name in prepared or (is_unset and value is not None and name not in expired):
                setattr(instance, name, value)
