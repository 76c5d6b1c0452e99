"""Finds what a model's own constructor makes of the values that change in stored rows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sqlalchemy.orm import Session

from hery_pipelines.codecs.cells import fold
from hery_pipelines.importing.batch import take
from hery_pipelines.importing.resolve.orm.access import ModelAccess
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.mapping.field_mapper import looks_confidential
from hery_pipelines.mapping.fields import ColumnField
from hery_pipelines.mapping.model_code import normaliser


class ConstructedValues:
    """Passes a stored row's changed values through the constructor, or `build`, on instances that are thrown away.

    If that code hashes or converts a value for a new row, setting the plain cell on a stored row would undo it.
    """

    def __init__(self, model: ModelAccess, session: Session, plan: Plan) -> None:
        self._model, self._plan, self._mapping = model, plan, model.tables.mapping
        self._context = replace(model.context, dry_run=True, session=session)

    def apply(self) -> None:
        for position, update in self._plan.updates.items():
            fields = [each for each in take(self._mapping.fields, update.values) if isinstance(each, ColumnField)]
            made = self._make(position, update.values) if fields else None
            for field in fields:
                if self._is_made_by_constructor(field):
                    self._replace(position, field, made)

    def _is_made_by_constructor(self, field: ColumnField) -> bool:
        """Whether only the constructor could change the value. A validator or a setter also runs on a stored row."""
        return normaliser(self._model.mapper, field.attribute) is None

    def _replace(self, position: int, field: ColumnField, made: Any) -> None:
        update, equal = self._plan.updates[position], field.codec.are_equal
        old, new = self._plan.stored[field.name][update.index], update.values[field.name]
        if made is None:  # It is unknown what would become of it, and a secret must not be stored as it is typed.
            value = old if field.confidential or looks_confidential(field.name) else new
        elif (value := self._value(made, field)) is None:
            value = new
        elif not equal(value, new) and not equal(value, old):
            from_old = self._make(position, update.values | {field.name: old})
            value = new if from_old is not None and equal(self._value(from_old, field), value) else value
        if equal(value, old) and fold(new) != fold(old) and (made is None or self._ignores(position, field, old)):
            self._plan.passed_over.add(field.heading)
        update.values[field.name] = value

    def _ignores(self, position: int, field: ColumnField, old: Any) -> bool:
        made = self._make(position, self._plan.updates[position].values | {field.name: old})
        return made is not None and field.codec.are_equal(self._value(made, field), old)

    def _value(self, instance: Any, field: ColumnField) -> Any:
        return self._model.stored_values(self._mapping.model, [instance], field.column)[0]

    def _make(self, position: int, changed: Mapping[str, Any]) -> Any:
        """Returns a new instance with the stored row's values and these changes, or None if that raises."""
        mapping, build, index = self._mapping, self._model.tables.resource.build, self._plan.updates[position].index
        plain = {name: value for name, value in changed.items() if not mapping.fields[name].link}
        with suppress(Exception):
            if build:
                row, new = self._plan.instances[position], self._plan.updates[position].values
                return build(row.model_copy(update={k: v for k, v in plain.items() if v is not new[k]}), self._context)
            values = mapping.named_scope(self._model.tables.scope)
            for each in mapping.stored_fields:
                if each.column is not None:
                    stored = self._plan.stored[each.name][index]
                    values[mapping.model.attributes[each.column]] = plain.get(each.name, stored)
            return self._model.constructor(values)
        return None
