"""Validates some rows once: parses each cell, runs the schema, and coerces the result for its column."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter, is_, itemgetter
from types import MappingProxyType
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from hery_pipelines.codecs.base import CellError, CellErrors
from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.packed import PackedColumn
from hery_pipelines.formats.base import Cell
from hery_pipelines.importing.batch import Fault, Faults, positions_of, take
from hery_pipelines.importing.pydantic_adapter import UNSET, RowErrors, SchemaAdapter
from hery_pipelines.importing.row_errors import cell_fault, reason_for, remedy_for, required_fault, secret_texts
from hery_pipelines.importing.validate.converter import CellConverter
from hery_pipelines.importing.validate.own_reading import OwnReading
from hery_pipelines.mapping.columns import constant_default, has_insert_default, is_nullable
from hery_pipelines.mapping.fields import Field, LinkedField, ListField, NameWithin, StoredField

Cells = Mapping[str, Sequence[Cell]]
Given = Mapping[str, Mapping[int, Any]]
"""For a field and a position, what the schema is to see in place of the cell."""


class KnownId(NamedTuple):
    """Stands in place of a lookup's name when the id is known, as for the default of a field such as `team_id`."""

    id: Any


@dataclass
class ValidationResult:
    values: dict[str, list[Any]] = field(default_factory=dict)
    packed: dict[str, PackedColumn] = field(default_factory=dict)
    """The columns that have passed just as they were given. They are not in `values`."""
    faults: Faults = field(default_factory=dict)
    instances: dict[int, BaseModel] = field(default_factory=dict)
    """Kept only by a final validation."""
    children: dict[int, list[BaseModel]] = field(default_factory=dict)
    """The children that each instance was given, as its validators have left them."""
    unstorable: dict[tuple[str, int], str] = field(default_factory=dict)
    """By field and position, why the column cannot hold what the schema made of a given value."""


class ValidationPass:
    """Holds the state of one validation of some rows."""

    def __init__(
        self,
        converter: CellConverter,
        schema: SchemaAdapter,
        own_reading: OwnReading,
        cells: Cells,
        size: int,
        given: Given,
        final: bool,
        packed: Mapping[str, PackedColumn] = MappingProxyType({}),
    ) -> None:
        """`packed` has the parsed cells that their columns can store, unless the schema changes or rejects one."""
        self._converter, self._schema, self._cells, self._size = converter, schema, cells, size
        self._own_reading, self._given, self._final = own_reading, given, final
        self._resource, self._mapping = converter.tables.resource, converter.tables.mapping
        self._packed, fields = packed, self._mapping.fields
        done = {name: column for name, column in packed.items() if self._is_accepted_whole(fields[name], column)}
        self._fields = {name: each for name, each in fields.items() if name not in done}
        self._infos = self._resource.schema.model_fields
        self._result = ValidationResult(packed=done)
        self._names: dict[str, list[Any]] = {}
        """The names in the cells of the lookups whose ids the schema sees."""
        self._failed: dict[str, set[int]] = {name: set() for name in self._fields}
        """The positions at which each field has no value."""

    def run(self) -> ValidationResult:
        inputs = {name: self._inputs(each) for name, each in self._fields.items()}
        tables = self._converter.tables
        needs_rows = self._resource.prepare or tables.needs_instances or tables.judges_children
        if self._schema.by_column and not (self._final and needs_rows):
            outputs = {name: self._by_column(name, column) for name, column in inputs.items()}
        else:
            outputs = self._by_row(inputs)
        for each in self._mapping.stored_fields:
            if each.name in outputs and self._is_passed_on(each.name, outputs[each.name]):
                self._result.packed[each.name] = self._packed[each.name]
            elif each.name in outputs:
                validated = self._from_schema(each, inputs[each.name], outputs[each.name])
                self._result.values[each.name] = self._coerced(each, validated)
        for each, link in self._mapping.links:
            if link.within:
                self._place_names(each)
        for each in self._mapping.stored_fields:
            self._require_holder(each)
        order = {name: index for index, name in enumerate(self._cells)}
        for faults in self._result.faults.values():
            faults.sort(key=lambda fault: order.get(fault.field or "", len(order)))
        return self._result

    def _is_accepted_whole(self, each: Field, column: PackedColumn) -> bool:
        values = checked_values(each, column) + [None] * column.has_nulls
        return self._schema.is_plain(each.name) and self._schema.accepts_unchanged(each.name, values)

    def _is_passed_on(self, name: str, outputs: list[Any]) -> bool:
        """Whether the schema has returned the very objects of a packed column."""
        return name in self._packed and not self._failed[name] and all(map(is_, outputs, self._packed[name].values))

    def _require_holder(self, each: StoredField) -> None:
        """Fails a value that only a related record would hold, in a row that names no such record."""
        if each.held_by is None or not {each.name, each.held_by[0].name} <= self._result.values.keys():
            return
        holder, values = each.held_by[0], self._result.values
        for n in positions_of(None, values[holder.name]) if holder.name in self._cells else ():
            is_new = values[each.name][n] is not None and n not in self._given.get(each.name, ())
            if is_new and n not in self._failed[holder.name]:
                self._fail(each, n, CellError(f"can be stored only with a {holder.heading}.", "Give one, or empty it."))

    def _place_names(self, each: LinkedField) -> None:
        """Gives each name the row's values in the fields that it is within."""
        values = self._result.values
        for n, within in enumerate(zip(*take(values, each.link.within), strict=True)):
            names = each.names_in(values[each.name][n : n + 1])
            placed = {name: name if isinstance(name, KnownId) else NameWithin(name, within) for name in names}
            (values[each.name][n],) = each.translate([values[each.name][n]], placed)

    def _fail(self, each: Field, position: int, error: CellError | None = None) -> None:
        """Adds a fault for the error. Without an error, the fault says that the value is required."""
        if error is None:
            fault = required_fault(each, each.name in self._cells)
        elif position in self._given.get(each.name, ()) and not each.schema_sees_id:
            stored = self._given[each.name][position]
            fault = cell_fault(each, None if stored is UNSET else to_cell(stored), error, "The stored value ")
        else:
            fault = cell_fault(each, self._cells[each.name][position] if each.name in self._cells else None, error)
        self._failed[each.name].add(position)
        self._result.faults.setdefault(position, []).append(fault)

    def _inputs(self, each: Field) -> list[Any]:
        """Returns one field's inputs for the schema."""
        in_file, given = each.name in self._cells, self._given.get(each.name, {})
        inputs: list[Any] = [None] * self._size
        errors = CellErrors()
        if each.name in self._packed:
            return list(self._packed[each.name].values)
        if in_file:
            inputs, errors = self._converter.parse(each.name, self._cells[each.name])
        if errors:
            self._own_reading.read(each, self._cells[each.name], inputs, errors)
        if isinstance(each, ListField) and in_file:
            inputs = [names or [] for names in inputs]
        if isinstance(each, LinkedField) and each.schema_sees_id:
            self._names[each.name] = inputs
            inputs = self._stand_ins(each, inputs, given)
        for position, error in errors.items():
            if position not in given:
                self._fail(each, position, error)
                inputs[position] = UNSET
        for position, value in given.items():
            inputs[position] = value
        if each.nullable and in_file:
            return inputs

        default = None if self._infos[each.name].is_required() else UNSET
        for position in positions_of(None, inputs):
            if each.nullable and position in given:
                continue
            inputs[position] = default if each.has_default else UNSET
            if not each.has_default and (self._final or (in_file and not each.input_only)):
                self._fail(each, position)
            elif not each.has_default:
                self._failed[each.name].add(position)
        return inputs

    def _stand_ins(self, each: LinkedField, names: list[Any], given: Container[int]) -> list[Any]:
        """Returns what the schema sees until the names are looked up. For a whole record there is nothing to see."""
        if each.link.nested:
            self._failed[each.name].update(
                n for n, name in enumerate(names) if name not in (None, []) and n not in given
            )
            return [name if name in (None, []) else UNSET for name in names]
        one = each.link.id_codec.placeholder_id(bytes(16))
        return [None if name is None else [one] * len(name) if isinstance(each, ListField) else one for name in names]

    def _by_column(self, name: str, inputs: list[Any]) -> list[Any]:
        if name in self._names and not self._final:
            unknown = {n for n, each in enumerate(self._names[name]) if each is not None}
            inputs = [UNSET if n in unknown else value for n, value in enumerate(inputs)]
            return self._schema.column(name, inputs, self._failed[name] | unknown)[0]
        outputs, errors = self._schema.column(name, inputs, self._failed[name])
        for position, details in errors.items():
            self._fail_by_schema(name, position, {**details[0], "loc": (name, *details[0]["loc"])})
        return outputs

    def _by_row(self, inputs: dict[str, list[Any]]) -> dict[str, list[Any]]:
        incomplete, tables = set[int]().union(*self._failed.values()), self._converter.tables
        others = {name: [value] * self._size for name, value in tables.scope_inputs.items()}
        if children := self._mapping.children:  # Validators may change them, so each validation gets its own.
            lists = self._given.get(children.name, {})
            others[children.name] = [[each.model_copy() for each in lists.get(n, ())] for n in range(self._size)]
            incomplete.update(n for n in range(self._size) if tables.judges_children and n not in lists)
        invalid: dict[int, RowErrors] = {}
        values_of, blank = _getter(list(inputs)), (None,) * len(inputs)
        rows = []
        for position, made in enumerate(self._schema.rows(inputs | others)):
            if isinstance(made, list):
                invalid[position] = made
            elif self._final:
                self._result.instances[position] = made
            rows.append(blank if position in invalid else values_of(made))
        outputs = {name: list(map(itemgetter(index), rows)) for index, name in enumerate(inputs)}
        self._result.children = {n: others[children.name][n] for n in self._result.instances} if children else {}
        for position, result in invalid.items():
            for field_name, error in result:
                if field_name is not None and field_name in self._fields:
                    if position not in self._failed[field_name]:
                        self._fail_by_schema(field_name, position, error)
                elif position not in incomplete:  # A rule across fields says nothing of a row with one missing.
                    reason = reason_for(error, secret_texts(self._mapping.fields, self._cells, position))
                    subject = f"The list of {field_name}" if children and field_name == children.name else "This row"
                    self._result.faults.setdefault(position, []).append(Fault(None, "invalid", f"{subject} {reason}"))
        if invalid:
            self._keep_keys_and_names(inputs, outputs, list(invalid))
        return outputs

    def _keep_keys_and_names(
        self, inputs: dict[str, list[Any]], outputs: dict[str, list[Any]], invalid: list[int]
    ) -> None:
        """Keeps an invalid row's key, the names that it looks up, and the names by which other rows refer to it.

        The row may become valid once it is merged with the stored row. If not, its children must not be given some
        other parent.
        """
        mapping = self._mapping
        named_by = [mapping.field_of(each.value_column) for each in mapping.self_links]
        for each in self._fields.values():
            failed = self._failed[each.name]
            if not (each.link or each in mapping.key or each in named_by):
                failed.update(invalid)
                continue
            given = take(inputs[each.name], invalid)
            alone, errors = self._schema.column(each.name, given, set())
            for index, position in enumerate(invalid):
                usable = position not in failed and given[index] is not UNSET
                outputs[each.name][position] = given[index] if index in errors and usable else alone[index]

    def _fail_by_schema(self, name: str, position: int, error: ErrorDetails) -> None:
        reason = reason_for(error, secret_texts(self._mapping.fields, self._cells, position))
        is_in_file = name in self._cells and position not in self._given.get(name, ())
        self._fail(self._fields[name], position, CellError(reason, remedy_for(error) if is_in_file else ""))

    def _from_schema(self, each: Field, inputs: list[Any], outputs: list[Any]) -> list[Any]:
        """Reverses the changes that the schema's types, and not its validators, have made to the values."""
        if self._infos[each.name].default_factory:
            for position in positions_of(UNSET, inputs):
                outputs[position] = each.codec.from_default(outputs[position])
        given, failed = self._given.get(each.name, {}), self._failed[each.name]
        parsed = (n for n in range(self._size) if n not in given and n not in failed)
        errors = each.codec.from_schema(inputs, outputs, parsed, self._converter.locales[each.name])
        for position, error in errors.items():
            self._fail(each, position, error)
        return outputs

    def _coerced(self, each: StoredField, outputs: list[Any]) -> list[Any]:
        failed, given = self._failed[each.name], self._given.get(each.name, {})
        for position in failed:
            outputs[position] = None
        validated = self._names.get(each.name, outputs)
        if isinstance(each, ListField):
            coerced = [self._converter.coerce(each.value_column, list(names or ())) for names in validated]
            values: list[Any] = [[name for name in dict.fromkeys(names) if name is not None] for names, _ in coerced]
            errors = {n: next(iter(found.values())) for n, (_, found) in enumerate(coerced) if found}
        else:
            values, errors = self._converter.coerce(each.value_column, validated)
        if each.name in self._names:
            for position in [n for n, name in enumerate(validated) if name is None and outputs[n] is not None]:
                default, known = outputs[position], partial(_known_id, each)
                values[position] = list(map(known, default)) if isinstance(each, ListField) else known(default)
        for position, error in errors.items():
            if position not in failed and (position not in given or each.name in self._names):
                self._fail(each, position, error)
            elif position not in failed:
                self._result.unstorable[each.name, position] = error.reason
        self._fill_or_fail_empty(each, values)
        return values

    def _fill_or_fail_empty(self, each: StoredField, values: list[Any]) -> None:
        """Gives an empty key its column's default, and adds a fault for an empty value that the column requires."""
        failed, given, column = self._failed[each.name], self._given.get(each.name, {}), each.column
        if each in self._mapping.key and not (each.link or (each.nullable and each.name in self._cells)):
            # The row is stored under this default, so it must be looked for under it.
            (default,), _ = self._converter.coerce(each.value_column, [constant_default(each.value_column)])
            for position in positions_of(None, values) if default is not None else ():
                values[position] = None if position in failed or position in given else default
        if column is None or is_nullable(column) or has_insert_default(column, self._mapping.defaults):
            return
        for position in () if self._mapping.code_fills_columns else positions_of(None, values):
            if position not in failed and position not in given:
                self._fail(each, position)


def checked_values(each: Field, column: PackedColumn) -> list[Any]:
    """Returns the values by which a packed column is checked. A lookup's few names are wanted again later."""
    return column.distinct if each.link else column.filled


def _getter(names: list[str]) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*names) if len(names) > 1 else lambda row: tuple(getattr(row, name) for name in names)


def _known_id(each: Field, default: Any) -> KnownId:
    return KnownId(getattr(default, each.link.id_attribute) if each.link and each.link.nested else default)
