"""Which of the values that a file leaves as they are follow from those that it changes.

A schema may alter a stored value just by seeing it again: it drops the keys of a document that it does not know, or
hashes a hash. Only what the row's other changes cause is written.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from hery_pipelines.fields import Field
from hery_pipelines.importing.batch import Columns, Fault, Faults, take
from hery_pipelines.importing.comparable import comparable, schema_input
from hery_pipelines.importing.judge import Judge, Verdict
from hery_pipelines.kinds import DATES

Rows = dict[str, list[int]]
"""By field."""

_UNSTEADY = (
    "cannot be changed, because its {} would come out otherwise each time that it is imported. "
    "Tell the application's owner: that belongs in prepare, and not in a validator."
)


class Derivation:
    """For rows that were judged as `verdict`: `cells`, with `shown` in place of those that are `kept`."""

    def __init__(
        self,
        judge: Judge,
        cells: Columns,
        stored: Mapping[str, Sequence[Any]],
        shown: Mapping[str, Sequence[Any]],
        given: Mapping[str, Mapping[int, Any]],
        kept: Mapping[str, set[int]],
        verdict: Verdict,
    ) -> None:
        self._judge, self._cells, self._given, self._verdict = judge, cells, given, verdict
        self._stored, self._shown, self._kept = stored, shown, kept
        self._fields = {field.name: field for field in judge.binding.stored_fields}

    def derived(self, rows: list[int], faults: Faults) -> dict[str, set[int]]:
        """The rows in which each kept field is to be written all the same. Where that is unclear, a fault is added."""
        found: dict[str, set[int]] = {name: set() for name in self._fields}
        if self._judge.schema.by_column or not (altered := self._altered(rows)):
            return found
        unexplained = Rows()
        for (name, n), (before, is_valid) in self._without_the_file(altered).items():
            field = self._fields[name]
            if _alike(field, before, self._verdict.values[name][n]):
                continue
            if unfit := self._verdict.unfit.get((name, n)):
                faults.setdefault(n, []).append(
                    Fault(None, "invalid", f"The {field.heading} made for this row {unfit}")
                )
            elif (is_valid and _alike(field, before, self._shown[name][n])) or field.cell_type.kind in DATES:
                found[name].add(n)
            else:
                unexplained.setdefault(name, []).append(n)
        for (name, n), again in self._once_more(unexplained, altered).items():
            field = self._fields[name]
            if _alike(field, again, self._verdict.values[name][n]):
                found[name].add(n)
            elif not self._converts(field, n):
                faults.setdefault(n, []).append(Fault(None, "invalid", "This row " + _UNSTEADY.format(field.heading)))
        return found

    def instance(self, n: int, derived: Mapping[str, set[int]]) -> BaseModel:
        """The row as it will be stored: a validator that turns euros into cents has seen stored cents as well."""
        instance = self._verdict.instances[n]
        restored = {}
        for name, field in self._fields.items():
            made, old = getattr(instance, name), self._shown[name][n]
            if n in self._kept[name] and n not in derived[name] and not field.schema_sees_id and made != old:
                if type(made) is type(old):
                    restored[name] = old
                elif {type(made), type(old)} <= {int, float, Decimal}:
                    restored[name] = type(made)(Decimal(str(old)))
        return instance.model_copy(update=restored) if restored else instance

    def _altered(self, rows: list[int]) -> Rows:
        """Where the schema has not given back the stored value."""
        altered = Rows()
        for name, field in self._fields.items():
            if field in self._judge.binding.key or field.schema_sees_id or field.association:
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

    def _without_the_file(self, wanted: Rows) -> dict[tuple[str, int], tuple[Any, bool]]:
        """What the schema makes of the stored row, and whether it takes that row. If not, of each value by itself."""
        rows = sorted(set[int]().union(*wanted.values()))
        given = {name: dict(enumerate(self._input(field, n) for n in rows)) for name, field in self._fields.items()}
        verdict, place = self._judge.judge({}, len(rows), given, final=True), _places(rows)
        return {
            (name, n): (self._alone(self._fields[name], n), False)
            if place[n] in verdict.faults
            else (verdict.values[name][place[n]], True)
            for name, each in wanted.items()
            for n in each
        }

    def _once_more(self, wanted: Rows, altered: Rows) -> dict[tuple[str, int], Any]:
        """What the schema makes of the rows when it is given its own results."""
        if not (rows := sorted(set[int]().union(*wanted.values()))):
            return {}
        place = _places(rows)
        given = {name: {place[n]: each[n] for n in each.keys() & place.keys()} for name, each in self._given.items()}
        for name, each in altered.items():
            for n in place.keys() & each:
                given[name][place[n]] = schema_input(self._fields[name], None, self._verdict.values[name][n])
        verdict = self._judge.judge(self._cells.take(rows), len(rows), given, final=True)
        return {(name, n): verdict.values[name][place[n]] for name, each in wanted.items() for n in each}

    def _input(self, field: Field, n: int) -> Any:
        return schema_input(field, self._stored[field.name][n], self._shown[field.name][n])

    def _alone(self, field: Field, n: int) -> Any:
        """What the field's own rules make of its stored value. That value, if they need the rest of the row."""
        assert field.holder is not None
        outputs, errors = self._judge.schema.column(field.name, [self._input(field, n)], set())
        return self._shown[field.name][n] if errors else self._judge.fit(field.holder, outputs)[0][0]

    def _converts(self, field: Field, n: int) -> bool:
        return not _alike(field, self._alone(field, n), self._shown[field.name][n])


def _places(rows: list[int]) -> dict[int, int]:
    return {n: place for place, n in enumerate(rows)}


def _alike(field: Field, one: Any, other: Any) -> bool:
    return comparable(field, [one]) == comparable(field, [other])
