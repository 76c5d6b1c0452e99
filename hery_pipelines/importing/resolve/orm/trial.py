"""Finds out before the first write what a model's own code makes of the planned rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.importing.batch import Batch, Faults, take
from hery_pipelines.importing.resolve.lookup.cache import Match
from hery_pipelines.importing.resolve.lookup.fields import Lookups
from hery_pipelines.importing.resolve.orm.access import ModelAccess
from hery_pipelines.importing.resolve.orm.constructed_values import ConstructedValues
from hery_pipelines.importing.resolve.orm.errors import (
    ModelRefusal,
    check_keys,
    check_scope,
    model_fault,
    refusing,
    run_rows,
)
from hery_pipelines.importing.resolve.orm.instances import BatchInstances, LookupIds
from hery_pipelines.importing.resolve.orm.key_changes import KeyChanges, Moment
from hery_pipelines.importing.resolve.plan import HIDDEN, Plan, Update, change_text
from hery_pipelines.importing.row_errors import required_fault
from hery_pipelines.mapping.columns import needs_value
from hery_pipelines.mapping.field_mapper import looks_confidential
from hery_pipelines.mapping.fields import ColumnField, LinkedField, NameWithin
from hery_pipelines.mapping.model_code import listens_to_flush
from hery_pipelines.outcome import MAX_LISTED
from hery_pipelines.sql_types import Key


class ModelTrial:
    """Runs the model's code on planned rows, up to the flush, and throws the instances away."""

    def __init__(self, model: ModelAccess, lookups: Lookups, key_changes: KeyChanges, tries_new_rows: bool) -> None:
        """Unless it `tries_new_rows`, their code runs only once, as they are written."""
        self._model, self._lookups, self._key_changes = model, lookups, key_changes
        self._mapping, self._tries_new_rows = model.tables.mapping, tries_new_rows
        self.children: ModelTrial | None = None

    def run(self, connection: sa.Connection, batch: Batch, plan: Plan, keys: Sequence[Key | None]) -> None:
        """Rejects the rows that the model refuses, and drops the changes that it undoes. May raise `KeysChanged`."""
        tried = plan if self._tries_new_rows else replace(plan, creates=[])
        if not tried.written:
            return
        faults, tables = Faults(), self._model.tables
        if plan.updates and tables.uses_orm and (tables.resource.build or self._model.constructor.is_own):
            with self._model.sessions.detached(connection) as session:
                ConstructedValues(self._model, session, plan).apply()
        # What cannot even be loaded is found when it is written.
        with self._model.sessions.trial(connection) as session, suppress(SkippedRowError, LookupError):
            ids, unsaved, waiting = self._parents(session, batch, tried, faults)
            if self._model.tables.uses_orm:
                instances = BatchInstances(
                    self._model, session, batch, tried, ids, replace(self._model.context, dry_run=True)
                )
                instances.unsaved, instances.children = unsaved, self._child_instances(session, batch, tried, waiting)
                positions = [n for n in tried.written if n not in faults and n not in waiting]
                made = run_rows(self._model, instances, batch, positions, faults)
                created = {n: each for n, each in made.items() if n not in plan.updates}
                check_keys(self._model, created, keys, self._key_changes.moments(batch), Moment.CONSTRUCTOR)
                faults |= self._required_faults(session, batch, created) | check_scope(self._model, made)
                for position, instance in islice(created.items(), MAX_LISTED * self._model.context.dry_run):
                    plan.as_made[position] = self._texts_of(instance)
                for position in made.keys() - created.keys():
                    self._review_update(session, plan, position, made[position])
        plan.reject(faults)

    def _texts_of(self, instance: Any) -> dict[str, str | None]:
        fields = (each for each in self._mapping.stored_fields if isinstance(each, ColumnField) and not each.secret)
        attributes = self._mapping.model.attributes
        return {each.name: change_text(each.codec, vars(instance).get(attributes[each.column])) for each in fields}

    def _child_instances(self, session: Session, batch: Batch, plan: Plan, waiting: set[int]) -> BatchInstances | None:
        """Returns what makes the rows' children. Adds to `waiting` the records in which one cannot be made yet."""
        if not (self.children and plan.children and batch.members and batch.members.children.cells):
            return None
        model, rows, own = self.children._model, batch.members.children, plan.children.of_records(batch, plan.written)
        ids, unsaved, unready = self.children._parents(session, rows, own, faults := Faults())
        waiting.update(map(batch.members.record_of, {*unready, *faults}))
        instances = BatchInstances(model, session, rows, own, ids, replace(model.context, dry_run=True))
        instances.unsaved = unsaved
        return instances

    def _parents(
        self, session: Session, batch: Batch, plan: Plan, faults: Faults
    ) -> tuple[LookupIds, dict[str, dict[Any, Any]], set[int]]:
        """Returns the rows' ids, the records that would be created, and the rows that wait for others of the file."""
        ids, unsaved, waiting = {}, dict[str, dict[Any, Any]](), set[int]()
        for field in self._lookups.fields:
            values, cache = plan.written_values(batch, field.name), self._lookups.cache[field.name]
            matches = self._lookups.match(field, values.values())
            id_of = {name: cache.placeholder(match, field.link.id_codec) for name, match in matches.items()}
            ids[field.name] = dict(zip(values, field.translate(values.values(), id_of), strict=True))
            results = {
                name: self._new_parent(session, field, each) for name, each in matches.items() if each.state != "found"
            }
            unsaved[field.name] = {id_of[name]: each for name, each in results.items()}
            for position, value in values.items() if results else ():
                for result in (results[name] for name in field.names_in([value]) if name in results):
                    if isinstance(result, Exception):
                        faults[position] = [model_fault(self._mapping, batch, position, result, field.name)]
                    elif result is None:
                        waiting.add(position)
        return ids, unsaved, waiting

    def _new_parent(self, session: Session, field: LinkedField, match: Match) -> Any:
        """Returns the record that a name would create, the error that prevents it, or None if nothing can stand in."""
        if match.state != "missing" or field.link.model.mapper is None:
            return None
        name = match.name.name if isinstance(match.name, NameWithin) else match.name
        try:
            with refusing():
                return next(self._model.new_parents(session, field, [{field.link.target: name}]))
        except ModelRefusal as refusal:
            return refusal.cause

    def _required_faults(self, session: Session, batch: Batch, created: Mapping[int, Any]) -> Faults:
        """Finds the fields that were left to the model, and that it has not filled, unless the flush still may."""
        faults = Faults()
        for each in () if listens_to_flush(self._model.mapper, session) else self._mapping.stored_fields:
            if each.column is not None and not each.link and needs_value(each.column, self._mapping.defaults):
                name = self._mapping.model.attributes[each.column]
                fault = required_fault(each, each.name in batch.cells)
                faults |= {n: [fault] for n, instance in created.items() if vars(instance).get(name) is None}
        return faults

    def _review_update(self, session: Session, plan: Plan, position: int, instance: Any) -> None:
        """Lists the values that the model made of the changed ones, and drops the update if nothing is left of it."""
        update, has_links = plan.updates[position], False
        for field in take(self._mapping.fields, list(update.values)):
            if field.link:
                has_links = True
                continue
            old, new = plan.stored[field.name][update.index], getattr(instance, field.attribute)
            if field.codec.are_equal(old, new):
                del update.values[field.name], update.changes[field.heading]
            elif field.secret or looks_confidential(field.name):  # A listener may yet hash it.
                update.changes[field.heading] = HIDDEN
            else:
                update.changes[field.heading] = change_text(field.codec, old), change_text(field.codec, new)
        if plan.children and position in plan.children.changed:
            return
        if not update.changes or not (has_links or session.is_modified(instance) or self._changes_property(update)):
            del plan.updates[position]

    def _changes_property(self, update: Update) -> bool:
        """Whether a property gives another value now. Its setter may have changed some other instance."""
        return any(each.name in update.values for each in self._mapping.attribute_fields)
