"""Finds derived values: those that the file does not change, but that the schema computes from changed ones.

A kept value is a stored one that the file does not change. The schema may return something else for it, for two
reasons. It may be derived, like a total from a new price, and must then be written. Or the schema alters whatever it
is given: it hashes a hash, or drops the keys of a document that it does not know. That must not be written.

To tell the two apart, the row is validated three more times: as it is stored, with the schema's own results as input,
and with the field left empty.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from hery_pipelines.codecs.base import CellError
from hery_pipelines.importing.batch import Columns, Fault, Faults, take
from hery_pipelines.importing.pydantic_adapter import UNSET
from hery_pipelines.importing.row_errors import cell_fault
from hery_pipelines.importing.validate.validation_pass import Given, ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.fields import Field, StoredField

RowsByField = dict[str, list[int]]
Results = dict[tuple[str, int], Any]
"""The schema's results, by field and row."""

_CONVERTED = CellError(
    "is the number that is stored, but the application converts what it is given, so it could be old or new.",
    "If it is unchanged, leave this column out. If not, tell the application's owner to convert in a TypeDecorator.",
    "ambiguous_value",
)
_UNSTABLE = (
    "This row cannot be changed, because its {} would come out otherwise each time that it is imported. "
    "Tell the application's owner: that belongs in prepare, and not in a validator."
)


@dataclass(frozen=True)
class MergedRows:
    """Some rows of the file with the stored rows that they match. Each mapping is by field, and then by row."""

    cells: Columns
    stored: Columns
    shown: Mapping[str, Sequence[Any]]
    """The stored values, with names in place of ids."""
    kept: Mapping[str, set[int]]
    """The rows in which the file does not change the field."""
    related: Mapping[str, Sequence[Any]]
    """The stored ids or records, for the lookups whose names the schema does not see."""
    children: Mapping[str, Sequence[Any]]
    """The stored children, if the schema judges them."""

    def stored_input(self, field: Field, n: int) -> Any:
        """Returns a stored value in the form that the schema takes."""
        return self.related[field.name][n] if field.schema_sees_id else field.codec.to_schema(self.shown[field.name][n])


class DerivedValueFinder:
    """Examines the `result` of validating merged rows, in which the schema saw `given` in place of cells."""

    def __init__(self, validator: RowValidator, merged: MergedRows, given: Given, result: ValidationResult) -> None:
        self._validator, self._merged, self._given, self._result = validator, merged, given, result
        self._fields = {field.name: field for field in validator.mapping.stored_fields}

    def find(self, rows: list[int], faults: Faults) -> dict[str, set[int]]:
        """Returns, for each field, the rows in which it is derived. Adds a fault where it cannot be written."""
        derived: dict[str, set[int]] = {name: set() for name in self._fields}
        if self._validator.schema.by_column or not (altered := self._altered(rows, self._fields)):
            return derived
        from_stored, from_results = self._validate_stored(altered), self._validate_results(altered)
        numbers = [field for name, field in self._fields.items() if field.codec.is_number]
        converted = {n for field in numbers for n in altered.get(field.name, ()) if self._is_converted(field, n)}
        for name, altered_rows in altered.items():
            field, from_others = self._fields[name], self._validate_without(name, altered_rows)
            equal, close = field.codec.are_equal, field.codec.are_equal_ignoring_clock
            for n in altered_rows:
                new, stored_is_valid = self._result.values[name][n], (name, n) in from_stored
                by_own_rules = equal(self._validate_alone(field, n), new)
                caused_by_file = not (equal(from_stored[name, n], new) if stored_is_valid else by_own_rules)
                # If the file is not the cause, it is derived only if the schema computes it from the other fields.
                if not caused_by_file and (by_own_rules or n not in from_others or not close(from_others[n], new)):
                    continue
                was_stable = stored_is_valid and equal(from_stored[name, n], self._merged.shown[name][n])
                if reason := self._result.unstorable.get((name, n)):
                    message = f"The {field.heading} made for this row {reason}"
                    faults.setdefault(n, []).append(Fault(None, "invalid", message))
                elif (was_stable and n not in converted) or close(from_results[name, n], new):
                    derived[name].add(n)
                elif caused_by_file and not self._is_converted(field, n):
                    faults.setdefault(n, []).append(Fault(None, "invalid", _UNSTABLE.format(field.heading)))
        return derived

    def instance_as_stored(self, n: int, derived: Mapping[str, set[int]]) -> BaseModel:
        """Returns the row's instance with its kept values put back, since a validator may have converted them again."""
        instance, shown = self._result.instances[n], self._merged.shown
        restored = {
            name: self._fields[name].codec.cast_like(shown[name][n], getattr(instance, name))
            for name in self._altered([n], self._fields)
            if n not in derived[name]
        }
        return instance.model_copy(update=restored) if restored else instance

    def ambiguous_numbers(self, rows: list[int]) -> Iterator[tuple[int, Fault]]:
        """Yields a fault for each cell that equals the stored number, though the schema would convert it."""
        cells = self._merged.cells
        numbers = [name for name, field in self._fields.items() if field.codec.is_number and name in cells]
        if not (altered := self._altered(rows, numbers)):
            return
        for (name, n), again in self._validate_results(altered).items():
            field, old, new = self._fields[name], self._merged.shown[name][n], self._result.values[name][n]
            if cells[name][n] == "" or None in (old, new) or field.codec.are_equal_ignoring_clock(again, new):
                continue  # The schema only normalises it, or derives it.
            if not field.codec.is_increment(old, new):
                yield n, cell_fault(field, cells[name][n], _CONVERTED)

    def _altered(self, rows: list[int], names: Iterable[str]) -> RowsByField:
        """Returns the rows in which the schema was given a kept value and returned another."""
        altered = RowsByField()
        for name in names:
            field = self._fields[name]
            if field in self._validator.mapping.key or field.schema_sees_id or field.column is None:
                continue
            values, shown = self._result.values[name], self._merged.shown[name]
            kept = [n for n in rows if n in self._merged.kept[name] and not self._is_from_factory(field, shown[n])]
            new, old = field.codec.identity(take(values, kept)), field.codec.identity(take(shown, kept))
            if differing := [n for n, one, other in zip(kept, new, old, strict=True) if one != other]:
                altered[name] = differing
        return altered

    def _is_from_factory(self, field: Field, stored: Any) -> bool:
        """Whether the field's default factory has replaced a stored null."""
        factory = self._validator.resource.schema.model_fields[field.name].default_factory
        return stored is None and not field.nullable and factory is not None

    def _validate_stored(self, altered: RowsByField) -> Results:
        """Validates the rows as they are stored, without the file's changes. Leaves out those that are invalid."""
        rows, fields, cells = _index_rows(altered), self._validator.mapping.fields, self._merged.cells
        required = [name for name in cells if name not in self._fields and not fields[name].has_default]
        given = {
            name: {index: self._merged.stored_input(field, n) for n, index in rows.items()}
            for name, field in self._fields.items()
        }
        given |= {name: {index: lists[n] for n, index in rows.items()} for name, lists in self._merged.children.items()}
        required_cells = {name: take(cells[name], rows) for name in required}
        result = self._validator.validate(required_cells, len(rows), given, final=True)
        valid = ((name, n) for name in altered for n in altered[name] if rows[n] not in result.faults)
        return {(name, n): result.values[name][rows[n]] for name, n in valid}

    def _validate_results(self, altered: RowsByField) -> Results:
        """Validates the rows with the schema's own results as its input."""
        rows, new = _index_rows(altered), self._result.values
        inputs = {
            name: {n: self._fields[name].codec.to_schema(new[name][n]) for n in altered[name]} for name in altered
        }
        result = self._validate_with(inputs, list(rows))
        return {(name, n): result.values[name][rows[n]] for name in altered for n in altered[name]}

    def _validate_without(self, name: str, rows: list[int]) -> dict[int, Any]:
        """Validates the rows with one field empty, and returns the values that the schema computes for it."""
        result = self._validate_with({name: dict.fromkeys(rows)}, rows)
        values = enumerate(result.values[name])
        return {rows[index]: value for index, value in values if index not in result.faults and value is not None}

    def _validate_with(self, overrides: Given, rows: list[int]) -> ValidationResult:
        """Validates some of the rows again, with `overrides` in place of their kept values."""
        given = {}
        for name, kept in self._given.items():
            override = overrides.get(name, {})
            given[name] = {index: override.get(n, kept[n]) for index, n in enumerate(rows) if n in kept}
        return self._validator.validate(self._merged.cells.take(rows), len(rows), given, final=True)

    def _validate_alone(self, field: StoredField, n: int) -> Any:
        """Applies only the field's own rules to its stored value. If they need other fields, returns that value."""
        stored = self._merged.stored_input(field, n)
        inputs = [UNSET if stored is None and not field.nullable else stored]
        outputs, errors = self._validator.schema.column(field.name, inputs, set())
        if errors:
            return self._merged.shown[field.name][n]
        (value,), _ = self._validator.converter.coerce(field.value_column, outputs)
        return value

    def _is_converted(self, field: StoredField, n: int) -> bool:
        """Whether the field's own rules change its stored value, as from euros to cents."""
        return not field.codec.are_equal(self._validate_alone(field, n), self._merged.shown[field.name][n])


def _index_rows(altered: RowsByField) -> dict[int, int]:
    """Returns the rows of all fields in order, each with its index among them."""
    return {n: index for index, n in enumerate(sorted(set[int]().union(*altered.values())))}
