"""Which of the values that a file leaves as they are follow from those that it changes.

A schema may alter a stored value just by seeing it again: it drops the keys of a document that it does not know, or
hashes a hash. Such a value is not written. To tell which it is, the row is judged again in three ways.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from hery_pipelines.codecs.base import CellError
from hery_pipelines.importing.batch import Columns, Fault, Faults, take
from hery_pipelines.importing.resolve.lookups import schema_input
from hery_pipelines.importing.row_errors import cell_fault
from hery_pipelines.importing.validate.pydantic_adapter import UNSET
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.fields import Field, StoredField

Rows = dict[str, list[int]]
"""By field."""


_CONVERTED = CellError(
    "is the number that is stored, but the application converts what it is given, so it could be old or new.",
    "If it is unchanged, leave this column out. If not, tell the application's owner to convert in a TypeDecorator.",
    "ambiguous_value",
)
_UNSTEADY = (
    "This row cannot be changed, because its {} would come out otherwise each time that it is imported. "
    "Tell the application's owner: that belongs in prepare, and not in a validator."
)


class Derivation:
    """For rows that were judged as `result`: `cells`, with `shown` in place of those that are `kept`."""

    def __init__(
        self,
        validator: RowValidator,
        cells: Columns,
        stored: Mapping[str, Sequence[Any]],
        shown: Mapping[str, Sequence[Any]],
        given: Mapping[str, Mapping[int, Any]],
        kept: Mapping[str, set[int]],
        result: ValidationResult,
    ) -> None:
        self._validator, self._cells, self._given, self._result = validator, cells, given, result
        self._stored, self._shown, self._kept = stored, shown, kept
        self._fields = {field.name: field for field in validator.mapping.stored_fields}

    def derived(self, rows: list[int], faults: Faults) -> dict[str, set[int]]:
        """The rows in which each kept field is to be written all the same. Where that is unclear, a fault is added."""
        found: dict[str, set[int]] = {name: set() for name in self._fields}
        if self._validator.schema.by_column or not (altered := self._altered(rows)):
            return found
        before, again = self._without_the_file(altered), self._once_more(altered)
        converted = {n for name, each in altered.items() for n in each if self._converts_a_number(name, n)}
        for name, each in altered.items():
            field, made, blank = self._fields[name], self._result.values[name], self._without_itself(name, each)
            for n in each:
                is_known = (name, n) in before
                is_own_doing = field.codec.are_equal(self._alone(field, n), made[n])
                has_moved = not (field.codec.are_equal(before[name, n], made[n]) if is_known else is_own_doing)
                if not has_moved and (
                    is_own_doing or n not in blank or not field.codec.are_equal_but_for_the_clock(blank[n], made[n])
                ):
                    continue
                was_at_rest = (
                    is_known and field.codec.are_equal(before[name, n], self._shown[name][n]) and n not in converted
                )
                if unfit := self._result.unfit.get((name, n)):
                    reason = f"The {field.heading} made for this row {unfit}"
                    faults.setdefault(n, []).append(Fault(None, "invalid", reason))
                elif was_at_rest or field.codec.are_equal_but_for_the_clock(again[name, n], made[n]):
                    found[name].add(n)
                elif has_moved and not self._converts(field, n):
                    faults.setdefault(n, []).append(Fault(None, "invalid", _UNSTEADY.format(field.heading)))
        return found

    def instance(self, n: int, derived: Mapping[str, set[int]]) -> BaseModel:
        """The row as it will be stored: a validator that turns euros into cents has seen stored cents as well."""
        instance, restored = self._result.instances[n], dict[str, Any]()
        for name in self._altered([n]):
            if n not in derived[name]:
                restored[name] = self._fields[name].codec.as_made_by_schema(
                    self._shown[name][n], getattr(instance, name)
                )
        return instance.model_copy(update=restored) if restored else instance

    def ambiguous_numbers(self, rows: list[int]) -> Iterator[tuple[int, Fault]]:
        """Yields a fault for each cell that equals the stored number, though the schema would convert it."""
        numbers = [name for name, field in self._fields.items() if field.codec.is_number and name in self._cells]
        altered = self._altered(rows, numbers)
        for (name, n), again in self._once_more(altered).items() if altered else ():
            field, stored, made = self._fields[name], self._shown[name][n], self._result.values[name][n]
            if (
                self._cells[name][n] == ""
                or None in (stored, made)
                or field.codec.are_equal_but_for_the_clock(again, made)
            ):
                continue  # The schema only tidies it, or derives it.
            if not field.codec.counts_up(stored, made):
                yield n, cell_fault(field, self._cells[name][n], _CONVERTED)

    def _altered(self, rows: list[int], names: Iterable[str] | None = None) -> Rows:
        """Where the schema has not given back the stored value."""
        altered = Rows()
        for name in self._fields if names is None else names:
            field = self._fields[name]
            if field in self._validator.mapping.key or field.schema_sees_id or field.column is None:
                continue
            values, shown = self._result.values[name], self._shown[name]
            kept = [n for n in rows if n in self._kept[name] and not self._is_made_up(field, shown[n])]
            after, before = field.codec.identity(take(values, kept)), field.codec.identity(take(shown, kept))
            if differing := [n for n, one, other in zip(kept, after, before, strict=True) if one != other]:
                altered[name] = differing
        return altered

    def _is_made_up(self, field: Field, stored: Any) -> bool:
        """Whether a default's factory has stood in for a stored null."""
        factory = self._validator.resource.schema.model_fields[field.name].default_factory
        return stored is None and not field.takes_null and factory is not None

    def _without_the_file(self, altered: Rows) -> dict[tuple[str, int], Any]:
        """What the schema makes of the stored rows that it takes."""
        rows, fields = _all_of(altered), self._validator.mapping.fields
        needed = {
            name: take(self._cells[name], rows)
            for name in self._cells
            if name not in self._fields and not fields[name].has_default
        }
        given = {name: dict(enumerate(self._input(field, n) for n in rows)) for name, field in self._fields.items()}
        result, place = self._validator.validate(needed, len(rows), given, final=True), _places(rows)
        taken = ((name, n) for name, each in altered.items() for n in each if place[n] not in result.faults)
        return {(name, n): result.values[name][place[n]] for name, n in taken}

    def _once_more(self, altered: Rows) -> dict[tuple[str, int], Any]:
        """What the schema makes of the rows when it is given its own results."""
        rows, made = _all_of(altered), self._result.values
        results = {
            name: {n: schema_input(self._fields[name], None, made[name][n]) for n in each}
            for name, each in altered.items()
        }
        result, place = self._validated_with(results, rows), _places(rows)
        return {(name, n): result.values[name][place[n]] for name, each in altered.items() for n in each}

    def _without_itself(self, name: str, rows: list[int]) -> dict[int, Any]:
        """What the schema makes for a field from the rest of the row alone, where it makes anything."""
        result = self._validated_with({name: dict.fromkeys(rows)}, rows)
        made = zip(rows, result.values[name], strict=True)
        return {n: value for place, (n, value) in enumerate(made) if place not in result.faults and value is not None}

    def _validated_with(self, others: Mapping[str, Mapping[int, Any]], rows: list[int]) -> ValidationResult:
        """Some of the rows, with other values in place of stored ones."""
        given = {}
        for name, usual in self._given.items():
            other = others.get(name, {})
            given[name] = {place: other[n] if n in other else usual[n] for place, n in enumerate(rows) if n in usual}
        return self._validator.validate(self._cells.take(rows), len(rows), given, final=True)

    def _input(self, field: Field, n: int) -> Any:
        return schema_input(field, self._stored[field.name][n], self._shown[field.name][n])

    def _alone(self, field: StoredField, n: int) -> Any:
        """What the field's own rules make of its stored value. That value, if they need the rest of the row."""
        given = self._input(field, n)
        outputs, errors = self._validator.schema.column(
            field.name, [UNSET if given is None and not field.takes_null else given], set()
        )
        return self._shown[field.name][n] if errors else self._validator.converter.coerce(field.holder, outputs)[0][0]

    def _converts(self, field: StoredField, n: int) -> bool:
        return not field.codec.are_equal(self._alone(field, n), self._shown[field.name][n])

    def _converts_a_number(self, name: str, n: int) -> bool:
        return self._fields[name].codec.is_number and self._converts(self._fields[name], n)


def _all_of(rows: Rows) -> list[int]:
    return sorted(set[int]().union(*rows.values()))


def _places(rows: list[int]) -> dict[int, int]:
    return {n: place for place, n in enumerate(rows)}
