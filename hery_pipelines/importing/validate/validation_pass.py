"""One judgement of some rows: each field from its cell, through the schema, to its column."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.cells import in_utc, to_cell
from hery_pipelines.formats.base import Cell
from hery_pipelines.importing.batch import Fault, Faults, positions_of, take
from hery_pipelines.importing.row_errors import cell_fault, reason_for, required_fault
from hery_pipelines.importing.validate.pydantic_adapter import UNSET
from hery_pipelines.mapping.model import Field, constant_default, has_insert_default, is_nullable

if TYPE_CHECKING:
    from hery_pipelines.importing.validate.validator import RowValidator

Cells = Mapping[str, Sequence[Cell]]
Given = Mapping[str, Mapping[int, Any]]
"""For a field and a position, what the schema is to see in place of the cell."""


class KnownId(NamedTuple):
    """Stands where a lookup's name would: the id that is the default of a field such as `team_id`."""

    id: Any


@dataclass
class ValidationResult:
    values: dict[str, list[Any]] = field(default_factory=dict)
    faults: Faults = field(default_factory=dict)
    instances: dict[int, BaseModel] = field(default_factory=dict)
    unfit: dict[tuple[str, int], str] = field(default_factory=dict)
    """By field and position, why the column cannot hold what the schema made of a given value."""


class Trial:
    def __init__(
        self, judge: "RowValidator", cells: Cells, size: int, given: Given, final: bool, settled: Set[str] = frozenset()
    ) -> None:
        self._judge, self._cells, self._size, self._given, self._final = judge, cells, size, given, final
        self._fields = {name: each for name, each in judge.mapping.fields.items() if name not in settled}
        self._infos = judge.resource.schema.model_fields
        self._result = ValidationResult()
        self._names: dict[str, list[Any]] = {}
        self._failed: dict[str, set[int]] = {name: set() for name in self._fields}
        """The positions at which each field has no value."""

    def verdict(self) -> ValidationResult:
        inputs = {name: self._inputs(each) for name, each in self._fields.items()}
        if self._judge.schema.by_column and not (self._final and self._judge.resource.prepare):
            outputs = {name: self._by_column(name, column) for name, column in inputs.items()}
        else:
            outputs = self._by_row(inputs)
        for each in self._judge.mapping.stored_fields:
            if each.name in outputs:
                judged = self._as_meant(each, inputs[each.name], outputs[each.name])
                self._result.values[each.name] = self._fitted(each, judged)
        order = {name: place for place, name in enumerate(self._cells)}
        for faults in self._result.faults.values():
            faults.sort(key=lambda fault: order.get(fault.field or "", len(order)))
        return self._result

    def _fail(self, each: Field, position: int, code: str, reason: str | None = None) -> None:
        if reason is None:
            fault = required_fault(each, each.name in self._cells)
        elif position in self._given.get(each.name, ()) and not each.schema_sees_id:
            stored = self._given[each.name][position]
            fault = cell_fault(each, None if stored is UNSET else to_cell(stored), code, reason, "The stored value ")
        else:
            cell = self._cells[each.name][position] if each.name in self._cells else None
            fault = cell_fault(each, cell, code, reason)
        self._failed[each.name].add(position)
        self._result.faults.setdefault(position, []).append(fault)

    def _fail_to_read(self, each: Field, position: int, problem: CellError) -> None:
        self._fail(each, position, problem.code, _discreet(problem) if each.secret else problem.reason)

    def _inputs(self, each: Field) -> list[Any]:
        """What the schema is to see of one field."""
        in_file, given = each.name in self._cells, self._given.get(each.name, {})
        inputs, problems = self._judge.read(each.name, self._cells[each.name]) if in_file else ([None] * self._size, {})
        if each.association and in_file:
            inputs = [names or [] for names in inputs]
        if each.schema_sees_id:
            self._names[each.name] = inputs
            inputs = [None if name is None else [1] * len(name) if each.association else 1 for name in inputs]
        for position, problem in problems.items():
            if position not in given:
                self._fail_to_read(each, position, problem)
                inputs[position] = UNSET
        for position, value in given.items():
            inputs[position] = value
        if each.takes_null and in_file:
            return inputs

        default = None if self._infos[each.name].is_required() else UNSET
        for position in positions_of(None, inputs):
            if each.takes_null and position in given:
                continue
            inputs[position] = default if each.has_default else UNSET
            if not each.has_default and (self._final or (in_file and not each.input_only)):
                self._fail(each, position, "required")
            elif not each.has_default:
                self._failed[each.name].add(position)
        return inputs

    def _by_column(self, name: str, inputs: list[Any]) -> list[Any]:
        if name in self._names and not self._final:
            inputs = [
                UNSET if each is not None else value for each, value in zip(self._names[name], inputs, strict=True)
            ]
            unknown = {n for n, each in enumerate(self._names[name]) if each is not None}
            return self._judge.schema.column(name, inputs, self._failed[name] | unknown)[0]
        outputs, errors = self._judge.schema.column(name, inputs, self._failed[name])
        for position, details in errors.items():
            self._object(name, position, {**details[0], "loc": (name, *details[0]["loc"])})
        return outputs

    def _by_row(self, inputs: dict[str, list[Any]]) -> dict[str, list[Any]]:
        outputs: dict[str, list[Any]] = {name: [None] * self._size for name in inputs}
        incomplete = set[int]().union(*self._failed.values())
        refused = []
        for position, row in enumerate(zip(*inputs.values(), strict=True)):
            result = self._judge.schema.row(dict(zip(inputs, row, strict=True)) | self._judge.scope_inputs)
            if isinstance(result, BaseModel):
                self._result.instances[position] = result
                for name, column in outputs.items():
                    column[position] = getattr(result, name)
                continue
            refused.append(position)
            for blamed, error in result:
                if blamed is not None and blamed in self._fields:
                    if position not in self._failed[blamed]:
                        self._object(blamed, position, error)
                elif position not in incomplete:  # A rule across fields says nothing of a row with one missing.
                    reason = reason_for(error, self._judge.secrets(self._cells, position))
                    self._result.faults.setdefault(position, []).append(Fault(None, "invalid", f"This row {reason}"))
        if refused:
            self._salvage(inputs, outputs, refused)
        return outputs

    def _salvage(self, inputs: dict[str, list[Any]], outputs: dict[str, list[Any]], refused: list[int]) -> None:
        """Keeps a refused row's key, the names that it gives and those that other rows know it by.

        The stored row may yet make it right; and if not, its children must not be given some other parent.
        """
        mapping = self._judge.mapping
        named_by = [mapping.field_of(link.target) for _, link in mapping.inner_links]
        for each in self._fields.values():
            failed = self._failed[each.name]
            if not (each.link or each in mapping.key or each in named_by):
                failed.update(refused)
                continue
            given = take(inputs[each.name], refused)
            judged_alone, errors = self._judge.schema.column(each.name, given, set())
            for place, position in enumerate(refused):
                usable = position not in failed and given[place] is not UNSET
                outputs[each.name][position] = given[place] if place in errors and usable else judged_alone[place]

    def _object(self, name: str, position: int, error: ErrorDetails) -> None:
        reason = reason_for(error, self._judge.secrets(self._cells, position))
        self._fail(self._fields[name], position, "invalid", reason)

    def _as_meant(self, each: Field, inputs: list[Any], outputs: list[Any]) -> list[Any]:
        """Takes back what the schema's types, and not its rules, would make of a value."""
        if each.cell_type.kind == "decimal" and float in map(type, outputs):
            return list(map(_unrounded, inputs, outputs))
        if each.cell_type.aware and self._infos[each.name].default_factory:
            # The option `timezone` speaks of the file's times, and not of a default such as `utcnow`.
            for position in positions_of(UNSET, inputs):
                if isinstance(outputs[position], datetime):
                    outputs[position] = in_utc(outputs[position])
        if reader := self._judge.second_readers.get(each.name):
            given, failed = self._given.get(each.name, {}), self._failed[each.name]
            passed = [n for n, text in enumerate(inputs) if isinstance(text, str) and text == outputs[n]]
            passed = [n for n in passed if n not in given and n not in failed]
            values, problems = reader.read_each(take(inputs, passed))
            for place, position in enumerate(passed):
                outputs[position] = values[place]
                if place in problems:
                    self._fail_to_read(each, position, problems[place])
        return outputs

    def _fitted(self, each: Field, outputs: list[Any]) -> list[Any]:
        assert each.holder is not None
        failed, given = self._failed[each.name], self._given.get(each.name, {})
        for position in failed:
            outputs[position] = None
        judged = self._names.get(each.name, outputs)
        if each.association:
            fitted = [self._judge.fit(each.holder, list(names or ())) for names in judged]
            values: list[Any] = [[name for name in dict.fromkeys(names) if name is not None] for names, _ in fitted]
            problems = {n: next(iter(found.values())) for n, (_, found) in enumerate(fitted) if found}
        else:
            values, problems = self._judge.fit(each.holder, judged)
        if each.name in self._names:
            for position in [n for n, name in enumerate(judged) if name is None and outputs[n] is not None]:
                values[position] = (
                    list(map(KnownId, outputs[position])) if each.association else KnownId(outputs[position])
                )
        for position, problem in problems.items():
            if position not in failed and (position not in given or each.name in self._names):
                self._fail(each, position, problem.code, problem.reason)
            elif position not in failed:
                self._result.unfit[each.name, position] = problem.reason
        defaults = self._judge.mapping.defaults
        if each in self._judge.mapping.key and not (each.link or (each.takes_null and each.name in self._cells)):
            # The row is stored under this default, so it must be looked for under it.
            (default,), _ = self._judge.fit(each.holder, [constant_default(each.holder)])
            for position in positions_of(None, values) if default is not None else ():
                values[position] = None if position in failed or position in given else default
        needs_value = (
            each.column is not None and not is_nullable(each.column) and not has_insert_default(each.column, defaults)
        )
        if needs_value and not self._judge.resource.prepare:
            for position in positions_of(None, values):
                if position not in failed and position not in given:
                    self._fail(each, position, "required")
        return values


def _unrounded(seen: Any, made: Any) -> Any:
    """A schema that only makes a float of a number has accepted that number, with all its digits."""
    return seen if type(made) is float and isinstance(seen, Decimal) and float(seen) == made else made


def _discreet(problem: CellError) -> str:
    """An ambiguous cell's reason spells out both readings. A secret keeps only its last sentence, the remedy."""
    if problem.code != "ambiguous_value":
        return problem.reason
    return "can be read in more than one way. " + problem.reason.rpartition(". ")[2]
