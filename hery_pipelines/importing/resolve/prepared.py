"""Compares what a resource's `prepare` returns with the stored rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.loading import value_loader
from hery_pipelines.codecs.select import query_codec
from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.importing.batch import Fault
from hery_pipelines.importing.resolve.derived import MergedRows
from hery_pipelines.importing.resolve.matching import Matches
from hery_pipelines.importing.resolve.plan import HIDDEN, Changes, change_text
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.field_mapper import looks_confidential
from hery_pipelines.mapping.fields import Field


@dataclass
class PreparedValues:
    """Decides which of the values from `prepare` change one batch's stored rows."""

    validator: RowValidator
    stored: ExistingRows
    connection: sa.Connection
    matches: Matches

    def __post_init__(self) -> None:
        self._mapping = self.validator.mapping

    def without_reapplied(
        self, prepared: dict[str, Any], result: ValidationResult, merged: MergedRows, n: int, has_inputs: bool
    ) -> dict[str, Any]:
        """Leaves out what `prepare` made of a field's own stored value, such as a hash of the hash."""
        kept = {}
        for name, value in prepared.items():
            field = self._mapping.field_of(self._mapping.columns[name])
            if (
                field
                and n in merged.kept[field.name]
                and not field.codec.are_equal(value, old := merged.stored[field.name][n])
            ):
                is_secret = (field.confidential or looks_confidential(field.name)) and not has_inputs
                if is_secret or (
                    not field.codec.is_increment(old, value)
                    and self._follows_itself(field, name, value, result, merged, n)
                ):
                    continue
            kept[name] = value
        return kept

    def _follows_itself(
        self, field: Field, name: str, value: Any, result: ValidationResult, merged: MergedRows, n: int
    ) -> bool:
        """Whether `prepare` gives something else again when it is given its own result."""
        row = result.instances[n].model_copy(update={field.name: field.codec.to_schema(value)})
        runs = [self.validator.prepare(each, merged.cells, n) for each in (result, replace(result, instances={n: row}))]
        same, other = (value if isinstance(each, Fault) else each.get(name) for each in runs)
        return field.codec.are_equal(same, value) and not field.codec.are_equal_ignoring_clock(other, value)

    def apply(self, changed: dict[str, Any], prepared: dict[str, Any], merged: MergedRows, n: int) -> dict[str, Any]:
        """Lets the values from `prepare` override those of their fields, and returns the values of other columns."""
        extra = {}
        for name, value in prepared.items():
            field = self._mapping.field_of(column := self._mapping.columns[name])
            if column in set(self._mapping.identity):
                continue  # A stored row keeps its primary key.
            if field is None:
                extra[name] = value
            elif field.codec.are_equal(value, merged.stored[field.name][n]):
                changed.pop(field.name, None)
            else:
                changed[field.name] = value
        return extra

    def changes(self, extras: Mapping[int, Mapping[str, Any]], inputs: Mapping[int, list[Field]]) -> dict[int, Changes]:
        """Compares what `prepare` made of input-only cells with the stored columns, which no field shows."""
        changes: dict[int, Changes] = {}
        for name in dict.fromkeys(chain.from_iterable(extras.values())):
            positions, column = [n for n in extras if name in extras[n]], self._mapping.columns[name]
            stored = self.stored.values_of(self.connection, column, list(map(self.matches.identity, positions)))
            codec = query_codec(column)
            load = value_loader(column, None, self.validator.converter.tables.live.column(column).pads)
            for position, old in zip(positions, stored, strict=True):
                if not codec.are_equal(old := load(old) if load else old, new := extras[position][name]):
                    is_hidden = looks_confidential(name) or any(each.confidential for each in inputs[position])
                    change = HIDDEN if is_hidden else (change_text(codec, old), change_text(codec, new))
                    changes.setdefault(position, {})[name] = change
        return changes
