"""Which of the values that a file leaves as they are follow from those that it changes.

A schema may alter a stored value just by seeing it again: it drops the keys of a document that it does not know, or
hashes a hash. Such a value is not written. To tell which it is, the row is judged again in three ways.
"""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from hery_pipelines.codecs.select import NUMBERS
from hery_pipelines.importing.batch import Columns, Fault, Faults, take
from hery_pipelines.importing.resolve.comparable import comparable, schema_input
from hery_pipelines.importing.validate.pydantic_adapter import UNSET
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.model import Field

Rows = dict[str, list[int]]
"""By field."""

CLOCK_SLACK = timedelta(minutes=10)
"""How far the clock may move between two judgements of a batch."""

_UNSTEADY = (
    "This row cannot be changed, because its {} would come out otherwise each time that it is imported. "
    "Tell the application's owner: that belongs in prepare, and not in a validator."
)


class Derivation:
    """For rows that were judged as `verdict`: `cells`, with `shown` in place of those that are `kept`."""

    def __init__(
        self,
        judge: RowValidator,
        cells: Columns,
        stored: Mapping[str, Sequence[Any]],
        shown: Mapping[str, Sequence[Any]],
        given: Mapping[str, Mapping[int, Any]],
        kept: Mapping[str, set[int]],
        verdict: ValidationResult,
    ) -> None:
        self._judge, self._cells, self._given, self._verdict = judge, cells, given, verdict
        self._stored, self._shown, self._kept = stored, shown, kept
        self._fields = {field.name: field for field in judge.mapping.stored_fields}

    def derived(self, rows: list[int], faults: Faults) -> dict[str, set[int]]:
        """The rows in which each kept field is to be written all the same. Where that is unclear, a fault is added."""
        found: dict[str, set[int]] = {name: set() for name in self._fields}
        if self._judge.schema.by_column or not (altered := self._altered(rows)):
            return found
        before, again = self._without_the_file(altered), self._once_more(altered)
        converted = {n for name, each in altered.items() for n in each if self._converts_a_number(name, n)}
        for name, each in altered.items():
            field, made, blank = self._fields[name], self._verdict.values[name], self._without_itself(name, each)
            for n in each:
                is_known = (name, n) in before
                is_own_doing = _alike(field, self._alone(field, n), made[n])
                has_moved = not (_alike(field, before[name, n], made[n]) if is_known else is_own_doing)
                if not has_moved and (is_own_doing or n not in blank or not _steady(field, blank[n], made[n])):
                    continue
                was_at_rest = is_known and _alike(field, before[name, n], self._shown[name][n]) and n not in converted
                if unfit := self._verdict.unfit.get((name, n)):
                    reason = f"The {field.heading} made for this row {unfit}"
                    faults.setdefault(n, []).append(Fault(None, "invalid", reason))
                elif was_at_rest or _steady(field, again[name, n], made[n]):
                    found[name].add(n)
                elif has_moved and not self._converts(field, n):
                    faults.setdefault(n, []).append(Fault(None, "invalid", _UNSTEADY.format(field.heading)))
        return found

    def instance(self, n: int, derived: Mapping[str, set[int]]) -> BaseModel:
        """The row as it will be stored: a validator that turns euros into cents has seen stored cents as well."""
        instance, restored = self._verdict.instances[n], dict[str, Any]()
        for name in self._altered([n]):
            made, old = getattr(instance, name), self._shown[name][n]
            if n in derived[name]:
                continue
            if type(made) is type(old) is str:
                restored[name] = old
            elif {type(made), type(old)} <= {int, float, Decimal}:
                restored[name] = type(made)(Decimal(str(old)))
        return instance.model_copy(update=restored) if restored else instance

    def _altered(self, rows: list[int]) -> Rows:
        """Where the schema has not given back the stored value."""
        altered = Rows()
        for name, field in self._fields.items():
            if field in self._judge.mapping.key or field.schema_sees_id or field.association:
                continue
            values, shown = self._verdict.values[name], self._shown[name]
            kept = [n for n in rows if n in self._kept[name] and not self._is_made_up(field, shown[n])]
            after, before = comparable(field, take(values, kept)), comparable(field, take(shown, kept))
            if differing := [n for n, one, other in zip(kept, after, before, strict=True) if one != other]:
                altered[name] = differing
        return altered

    def _is_made_up(self, field: Field, stored: Any) -> bool:
        """Whether a default's factory has stood in for a stored null."""
        factory = self._judge.resource.schema.model_fields[field.name].default_factory
        return stored is None and not field.takes_null and factory is not None

    def _without_the_file(self, altered: Rows) -> dict[tuple[str, int], Any]:
        """What the schema makes of the stored rows that it takes."""
        rows, fields = _all_of(altered), self._judge.mapping.fields
        needed = {
            name: take(self._cells[name], rows)
            for name in self._cells
            if name not in self._fields and not fields[name].has_default
        }
        given = {name: dict(enumerate(self._input(field, n) for n in rows)) for name, field in self._fields.items()}
        verdict, place = self._judge.judge(needed, len(rows), given, final=True), _places(rows)
        taken = ((name, n) for name, each in altered.items() for n in each if place[n] not in verdict.faults)
        return {(name, n): verdict.values[name][place[n]] for name, n in taken}

    def _once_more(self, altered: Rows) -> dict[tuple[str, int], Any]:
        """What the schema makes of the rows when it is given its own results."""
        rows, made = _all_of(altered), self._verdict.values
        results = {
            name: {n: schema_input(self._fields[name], None, made[name][n]) for n in each}
            for name, each in altered.items()
        }
        verdict, place = self._judged_with(results, rows), _places(rows)
        return {(name, n): verdict.values[name][place[n]] for name, each in altered.items() for n in each}

    def _without_itself(self, name: str, rows: list[int]) -> dict[int, Any]:
        """What the schema makes for a field from the rest of the row alone, where it makes anything."""
        verdict = self._judged_with({name: dict.fromkeys(rows)}, rows)
        made = zip(rows, verdict.values[name], strict=True)
        return {n: value for place, (n, value) in enumerate(made) if place not in verdict.faults and value is not None}

    def _judged_with(self, others: Mapping[str, Mapping[int, Any]], rows: list[int]) -> ValidationResult:
        """Some of the rows, with other values in place of stored ones."""
        given = {}
        for name, usual in self._given.items():
            other = others.get(name, {})
            given[name] = {place: other[n] if n in other else usual[n] for place, n in enumerate(rows) if n in usual}
        return self._judge.judge(self._cells.take(rows), len(rows), given, final=True)

    def _input(self, field: Field, n: int) -> Any:
        return schema_input(field, self._stored[field.name][n], self._shown[field.name][n])

    def _alone(self, field: Field, n: int) -> Any:
        """What the field's own rules make of its stored value. That value, if they need the rest of the row."""
        assert field.holder is not None
        given = self._input(field, n)
        outputs, errors = self._judge.schema.column(
            field.name, [UNSET if given is None and not field.takes_null else given], set()
        )
        return self._shown[field.name][n] if errors else self._judge.fit(field.holder, outputs)[0][0]

    def _converts(self, field: Field, n: int) -> bool:
        return not _alike(field, self._alone(field, n), self._shown[field.name][n])

    def _converts_a_number(self, name: str, n: int) -> bool:
        return self._fields[name].cell_type.kind in NUMBERS and self._converts(self._fields[name], n)


def _all_of(rows: Rows) -> list[int]:
    return sorted(set[int]().union(*rows.values()))


def _places(rows: list[int]) -> dict[int, int]:
    return {n: place for place, n in enumerate(rows)}


def _alike(field: Field, one: Any, other: Any) -> bool:
    return comparable(field, [one]) == comparable(field, [other])


def _steady(field: Field, one: Any, other: Any) -> bool:
    """Alike, or two readings of the clock."""
    if isinstance(one, datetime) and isinstance(other, datetime):
        return abs(one - other) < CLOCK_SLACK
    if (
        isinstance(one, int | float)
        and isinstance(other, int | float)
        and abs(time.time() - other) < CLOCK_SLACK.seconds
    ):
        return abs(one - other) < CLOCK_SLACK.seconds
    return _alike(field, one, other)
