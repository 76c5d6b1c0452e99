"""Compares a file's rows with the stored ones that they match, and judges the rows that would result."""

from collections.abc import Mapping, Sequence
from itertools import compress, repeat
from operator import itemgetter, ne
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.cells import fold, to_cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Batch, Columns, Fault, Faults, positions_of, take
from hery_pipelines.importing.resolve.derived import Derivation
from hery_pipelines.importing.resolve.exported_form import ExportedForm
from hery_pipelines.importing.resolve.lookup_cache import Match
from hery_pipelines.importing.resolve.lookup_errors import add_lookup_faults, lookup_fault
from hery_pipelines.importing.resolve.lookups import UNKNOWN, Lookups, schema_input, stored_identity
from hery_pipelines.importing.resolve.matching import Matches
from hery_pipelines.importing.resolve.plan import Plan, Update
from hery_pipelines.importing.resolve.revalidate import validate_with_ids
from hery_pipelines.importing.row_errors import LONGEST_VALUE, cell_fault
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.columns import is_nullable
from hery_pipelines.mapping.fields import Field, LinkedField, ListField
from hery_pipelines.messages import quoted


class RowDiffer:
    def __init__(self, validator: RowValidator, lookups: Lookups, exported: ExportedForm) -> None:
        self._exported = exported
        self._validator, self._lookups, self._fields = validator, lookups, validator.mapping.stored_fields
        identity = set(validator.mapping.identity)
        self._identifying = [field for field in self._fields if field.column in identity]
        self._identity_names = {name for name, column in validator.mapping.columns.items() if column in identity}

    def compare(
        self, connection: sa.Connection, batch: Batch, matches: Matches, positions: list[int], plan: Plan
    ) -> None:
        """Adds to the plan each of these matched rows that changes or is rejected."""
        if not positions:
            return
        unsettled = {position for position in positions if position in batch.faults}
        places, differing = take(matches.places, positions), dict[Field, list[int]]()
        for field in self._fields:
            if field.name in batch.cells and field.column not in matches.alike:
                values = batch.values.part(field.name, positions)
                new = self._lookups.identity(field, values)
                old = stored_identity(field, take(matches.stored.values[field.name], places))
                if new != old:
                    differing[field] = list(compress(positions, map(ne, new, old)))
                if (field.link or not self._validator.schema.by_column) and None in new:
                    # No value may only mean that the schema has had nothing to say of it yet.
                    cells = batch.cells[field.name]
                    unsettled.update(n for n, one in zip(positions, new, strict=True) if one is None and cells[n] != "")
        if self._first_validation_stands(batch):
            self._plan_simple_updates(connection, batch, matches, differing, unsettled, plan)
        else:
            unsettled.update(*differing.values())
        if unsettled:
            self._validate_merged(connection, batch, matches, sorted(unsettled), plan)
        plan.remember(matches.stored, matches.places)

    def _first_validation_stands(self, batch: Batch) -> bool:
        """Whether a row that was judged as a new one has thereby been judged as a changed one."""
        mapping = self._validator.mapping
        return (
            self._validator.schema.by_column
            and not (self._validator.resource.prepare or mapping.schema_sees_ids)
            and all(name in batch.cells and not field.input_only for name, field in mapping.fields.items())
        )

    def _plan_simple_updates(
        self,
        connection: sa.Connection,
        batch: Batch,
        matches: Matches,
        differing: Mapping[Field, list[int]],
        unsettled: set[int],
        plan: Plan,
    ) -> None:
        """Plans the rows in which each cell that differs simply replaces the stored value. The rest are doubtful."""
        edits: list[tuple[int, str, Any, Any]] = []
        for field, rows in differing.items():
            if field.column is None or field in self._identifying:
                unsettled.update(rows)
                continue
            values, unreadable = batch.values.part(field.name, rows), Faults()
            stored = take(matches.stored.values[field.name], take(matches.places, rows))
            shown = self._shown(connection, field, stored, unreadable)
            cells = Columns({field.name: take(batch.cells[field.name], rows)})
            unsettled.update(take(rows, self._kept(field, cells, shown, unreadable) | unreadable.keys()))
            if not is_nullable(field.column):
                unsettled.update(take(rows, positions_of(None, values)))
            if field.link:
                ids = self._lookups.identity(field, values)
                unsettled.update(take(rows, positions_of(UNKNOWN, ids)))
            edits += zip(rows, repeat(field.name), shown, values, strict=False)
        for position, name, old, new in sorted(edits, key=itemgetter(0)):
            if position not in unsettled:
                if position not in plan.updates:
                    plan.updates[position] = Update(matches.stored.identities[matches.places[position]], {}, [])
                plan.updates[position].values[name] = new
                plan.updates[position].changes.append(self._change(name, old, new))

    def _validate_merged(
        self, connection: sa.Connection, batch: Batch, matches: Matches, positions: list[int], plan: Plan
    ) -> None:
        places = [matches.places[position] for position in positions]
        stored = Columns(matches.stored.values).take(places)
        cells, faults = batch.cells.take(positions), Faults()
        shown = {field.name: self._shown(connection, field, stored[field.name], faults) for field in self._fields}
        kept = {field.name: self._kept(field, cells, shown[field.name], faults) for field in self._fields}
        inputs = {field.name for field in self._validator.mapping.fields.values() if field.input_only}
        # A row that the file leaves as it is stays accepted, even if today's schema would not take it.
        same = {
            n
            for n in set.intersection(*kept.values()) - faults.keys()
            if not any(fault.field in inputs for fault in batch.faults.get(positions[n], ()))
        }
        given = {
            field.name: {n: schema_input(field, stored[field.name][n], shown[field.name][n]) for n in kept[field.name]}
            for field in self._fields
        }
        result = validate_with_ids(
            connection, self._validator, self._lookups, cells, len(positions), given, faults, kept
        )
        derivation = Derivation(self._validator, cells, stored, shown, given, kept, result)
        for n, fault in derivation.ambiguous_numbers([n for n in range(len(positions)) if n not in faults]):
            faults.setdefault(n, []).append(fault)
            same.discard(n)
        open_rows = [n for n in range(len(positions)) if n not in same and n not in faults]
        edits = {n: changed for n, changed in self._changed_values(open_rows, result, stored, kept).items() if changed}
        derived = derivation.derived(list(edits), faults)
        for field in self._lookups.fields:
            names = {n: result.values[field.name][n] for n in derived[field.name]}
            add_lookup_faults(field, names, self._lookups.match(field, names.values(), connection), faults)
        left = {name: rows - derived[name] for name, rows in kept.items()}
        edits |= self._changed_values(list(set[int]().union(*derived.values()) - faults.keys()), result, stored, left)
        for n, changed in edits.items():
            if n in faults:
                continue
            if self._validator.resource.prepare:
                result.instances[n] = derivation.instance(n, derived)
            if moved := [field for field in self._identifying if field.name in changed]:
                faults[n] = [_identity_fault(field, changed[field.name], shown[field.name][n]) for field in moved]
            elif isinstance(prepared := self._validator.prepare(result, cells, n), Fault):
                faults[n] = [prepared]
            else:
                row = matches.stored.row(places[n])
                prepared = self._overlay(prepared, changed, row)
                if changed:
                    changes = [self._change(name, shown[name][n], value) for name, value in changed.items()]
                    plan.updates[positions[n]] = Update(matches.stored.identities[places[n]], changed, changes)
                if changed and prepared:
                    plan.prepared[positions[n]] = prepared
        plan.faults.update((positions[n], each) for n, each in faults.items() if n not in same)

    def _changed_values(
        self, rows: list[int], result: ValidationResult, stored: Columns, kept: Mapping[str, set[int]]
    ) -> dict[int, dict[str, Any]]:
        """For each of the rows, the fields whose judged value is not the stored one."""
        changed: dict[int, dict[str, Any]] = {n: {} for n in rows}
        for field in self._fields:
            values, old, left = result.values[field.name], stored[field.name], kept[field.name]
            written = [n for n in rows if n not in left]
            new = take(values, written)
            after = self._lookups.identity(field, new)
            before = stored_identity(field, take(old, written))
            takes_null = field.column is None or is_nullable(field.column)
            for n, value, one, other in zip(written, new, after, before, strict=True):
                if one != other and (value is not None or takes_null):
                    changed[n][field.name] = value
        return changed

    def _overlay(self, prepared: dict[str, Any], changed: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """Puts into `changed` what `prepare_row` gives in place of a cell, and returns its other values."""
        further = {}
        for name, value in prepared.items():
            field = self._validator.mapping.fields.get(name)
            if name in self._identity_names:
                continue  # A stored row keeps the primary key that it was first given.
            if field is None or field.link:
                further[name] = value
            elif field.codec.are_equal(value, stored[name]):
                changed.pop(name, None)
            else:
                changed[name] = value
        return further

    def _shown(self, connection: sa.Connection, field: Field, stored: Sequence[Any], faults: Faults) -> Sequence[Any]:
        """Stored values as an export would give them: with names in place of ids."""
        if not isinstance(field, LinkedField):
            return stored
        names = self._lookups.cache[field.name].names_of(connection, field.names_in(stored))
        if names is None:
            failure = lookup_fault(field, Match("failed", field.heading))
            for n, each in enumerate(stored):
                if failure and each is not None and each != frozenset():
                    faults.setdefault(n, []).append(failure)
            names = {}
        return field.translate(stored, names)

    def _kept(self, field: Field, cells: Columns, shown: Sequence[Any], faults: Faults) -> set[int]:
        """The rows in which the file leaves this field as it is stored. Where that is unclear, a fault is added."""
        if field.name not in cells or field in self._validator.mapping.key:
            return set(range(len(shown)))
        column = cells[field.name]
        values, errors = self._validator.converter.parse(field.name, column)
        keeps_if_empty = field.has_default and not field.takes_null and field.column is not None
        alike = field.codec.identity(values), field.codec.identity(shown)
        kept = set()
        for n, (cell, value, new, old) in enumerate(zip(column, values, *alike, strict=True)):
            reads_alike = n not in errors and (new == old or (value is None and keeps_if_empty))
            if (likeness := "same" if reads_alike else self._exported.compare(field, cell, shown[n])) != "other":
                kept.add(n)
            if likeness == "unclear":
                faults.setdefault(n, []).append(self._exported.fault(field, cell))
        return kept

    def _change(self, name: str, old: Any, new: Any) -> tuple[str, str | None, str | None]:
        field = self._validator.mapping.fields[name]
        if isinstance(field, LinkedField) and new is not None:
            names = _names_once_stored(self._lookups.match(field, [new]))
            new = names if isinstance(field, ListField) else names[0]
        if field.secret:
            return field.heading, "***", "***"
        before, after = cell_text(field.codec.to_cell(old)), cell_text(field.codec.to_cell(new))
        return field.heading, before[:LONGEST_VALUE] or None, after[:LONGEST_VALUE] or None


def _names_once_stored(matches: Mapping[Any, Match]) -> list[Any]:
    """Each record's own name, once. Spellings of one missing name become one record, under the first of them."""
    names: dict[object, Any] = {}
    for match in matches.values():
        names.setdefault(fold(match.name) if match.state == "missing" else repr(match), match.name)
    return list(names.values())


def _identity_fault(field: Field, new: Any, old: Any) -> Fault:
    stored = quoted(cell_text(to_cell(old)))
    reason = f"is not the {field.heading} of the stored row with this key, which is {stored} and cannot change."
    return cell_fault(field, to_cell(new), CellError(reason, "Check the row."))
