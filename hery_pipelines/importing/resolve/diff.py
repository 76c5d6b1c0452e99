"""Compares a file's rows with the stored rows that they match, and plans the updates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, repeat
from operator import itemgetter, ne
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.cells import fold, to_cell, value_text
from hery_pipelines.codecs.select import query_codec
from hery_pipelines.database.existing_rows import DELETED, ExistingRows
from hery_pipelines.database.related_records import schema_inputs
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Batch, Columns, Fault, Faults, positions_of, take
from hery_pipelines.importing.resolve.derived import DerivedValueFinder, MergedRows
from hery_pipelines.importing.resolve.exported_form import ExportedForm
from hery_pipelines.importing.resolve.lookup.cache import Match
from hery_pipelines.importing.resolve.lookup.fields import (
    UNKNOWN,
    Lookups,
    add_lookup_faults,
    lookup_fault,
    stored_identity,
)
from hery_pipelines.importing.resolve.matching import Matches
from hery_pipelines.importing.resolve.merge.merger import Merger
from hery_pipelines.importing.resolve.plan import HIDDEN, Changes, Plan, Update, change_text
from hery_pipelines.importing.resolve.prepared import PreparedValues
from hery_pipelines.importing.row_errors import cell_fault, shown_value
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.columns import is_nullable
from hery_pipelines.mapping.fields import Field, LinkedField, ListField, NameWithin, StoredField
from hery_pipelines.messages import quoted

Edits = dict[int, dict[str, Any]]
"""The new values, by row and field."""


@dataclass
class RowDiffer:
    """Compares one batch with its stored rows, and adds those that change or are rejected to `plan`."""

    validator: RowValidator
    validate: Callable[
        [list[int], Columns, dict[str, dict[int, Any]], Faults, Mapping[str, set[int]]], ValidationResult
    ]
    lookups: Lookups
    exported: ExportedForm
    stored: ExistingRows
    connection: sa.Connection
    batch: Batch
    matches: Matches
    plan: Plan
    merger: Merger | None

    def __post_init__(self) -> None:
        self._mapping = mapping = self.validator.mapping
        self._fields, identity = mapping.stored_fields, set(mapping.identity)
        self._identity_fields = [field for field in self._fields if field.column in identity]
        self._tables = self.validator.converter.tables
        self._prepared = PreparedValues(self.validator, self.stored, self.connection, self.matches)

    def compare(self, positions: list[int]) -> None:
        """Plans these matched rows: simple edits by column, and the others by validating them with the stored row."""
        if not positions:
            return
        batch, matches = self.batch, self.matches
        to_validate = {position for position in positions if position in batch.faults}
        self._inputs = self._filled_inputs(set(positions))
        with_children = self.plan.children.changed.intersection(positions) if self.plan.children else set()
        self._inputs = {n: [] for n in with_children if self._tables.judges_children} | self._inputs
        to_validate.update(self._inputs)
        indexes, differing = take(matches.indexes, positions), dict[Field, list[int]]()
        for field in self._fields:
            if field.name in batch.cells and field.column not in matches.equal_columns:
                new = self.lookups.identity(field, batch.values.part(field.name, positions))
                old = stored_identity(field, take(matches.stored.values[field.name], indexes))
                if new != old:
                    differing[field] = list(compress(positions, map(ne, new, old)))
                if (field.link or not self.validator.schema.by_column) and None in new:
                    # A filled cell without a value may be one that the schema has not validated yet.
                    cells = batch.cells[field.name]
                    to_validate.update(n for n in take(positions, positions_of(None, new)) if cells[n] != "")
        if self._can_reuse_validation():
            self._plan_simple_updates(differing, to_validate)
        else:
            to_validate.update(*differing.values())
        if to_validate:
            self._plan_merged(sorted(to_validate))
        self._plan_restorations(positions)
        for position in with_children - self.plan.faults.keys():
            self.plan.updates.setdefault(position, Update(matches.identity(position), {}, {}))
        self.plan.keep_stored(matches.stored, matches.indexes)

    def _filled_inputs(self, positions: set[int]) -> dict[int, list[Field]]:
        """Returns the rows' filled input-only fields, as far as `prepare` or a setter takes them."""
        filled: dict[int, list[Field]] = {}
        for field in self._mapping.input_fields:
            for position in positions.intersection(self.validator.converter.filled(field.name, self.batch.cells)):
                if field.attribute or self.validator.resource.prepare:
                    filled.setdefault(position, []).append(field)
                else:
                    self.plan.passed_over.add(field.heading)
        return filled

    def _plan_restorations(self, positions: list[int]) -> None:
        """Takes the marks off the deleted rows that the file has."""
        if (soft_delete := self._mapping.soft_delete) is None or DELETED not in self.matches.stored.values:
            return
        for position in positions:
            marks = self.matches.stored.values[DELETED][self.matches.indexes[position]]
            if marks and position not in self.plan.faults:
                update = self.plan.updates.setdefault(position, Update(self.matches.identity(position), {}, {}))
                self.plan.prepared[position] = self.plan.prepared.get(position, {}) | soft_delete.cleared
                for (name, new), old in zip(soft_delete.cleared.items(), marks, strict=True):
                    codec = query_codec(soft_delete.columns[name])
                    update.changes[name] = change_text(codec, old), change_text(codec, new)

    def _can_reuse_validation(self) -> bool:
        """Whether validating a row as a new one gives the same result as validating it as an update."""
        return (
            self.validator.schema.by_column
            and not (self._tables.judges_children or self.merger)
            and not (self.validator.resource.prepare or self._tables.needs_instances or self._mapping.schema_sees_ids)
            and all(name in self.batch.cells and not field.input_only for name, field in self._mapping.fields.items())
        )

    def _plan_simple_updates(self, differing: Mapping[Field, list[int]], to_validate: set[int]) -> None:
        """Plans the rows in which each differing cell just replaces its value. Adds the others to `to_validate`."""
        batch, matches, updates = self.batch, self.matches, self.plan.updates
        edits: list[tuple[int, str, Any, Any]] = []
        for field, rows in differing.items():
            if field.column is None or field in self._identity_fields:
                to_validate.update(rows)
                continue
            values, faults = batch.values.part(field.name, rows), Faults()
            shown = self._shown(field, take(matches.stored.values[field.name], take(matches.indexes, rows)), faults)
            cells = Columns({field.name: take(batch.cells[field.name], rows)})
            to_validate.update(take(rows, self._kept(field, cells, shown, faults) | faults.keys()))
            if not is_nullable(field.column):
                to_validate.update(take(rows, positions_of(None, values)))
            if field.link:
                to_validate.update(take(rows, positions_of(UNKNOWN, self.lookups.identity(field, values))))
            edits += zip(rows, repeat(field.name), shown, values, strict=False)
        for position, name, old, new in sorted(edits, key=itemgetter(0)):
            if position not in to_validate:
                if position not in updates:
                    updates[position] = Update(matches.identity(position), {}, {})
                updates[position].values[name] = new
                updates[position].changes |= self._describe_change(name, old, new)

    def _plan_merged(self, positions: list[int]) -> None:
        """Plans rows by validating the file's cells together with the stored values that they leave as they are."""
        rows, faults = range(len(positions)), Faults()  # From here on, `n` is an index into `positions`.
        merged = self._merge(positions, faults)
        with_inputs = {n for n in rows if positions[n] in self._inputs}
        # A row that the file does not change stays accepted, even if today's schema would reject it.
        unchanged = set.intersection(*merged.kept.values()) - faults.keys() - with_inputs
        given = {each.name: {n: merged.stored_input(each, n) for n in merged.kept[each.name]} for each in self._fields}
        result = self.validate(positions, merged.cells, given, faults, merged.kept)
        finder = DerivedValueFinder(self.validator, merged, given, result)
        for n, fault in finder.ambiguous_numbers([n for n in rows if n not in faults]):
            faults.setdefault(n, []).append(fault)
            unchanged.discard(n)

        edits = self._changed_values([n for n in rows if n not in unchanged and n not in faults], result, merged)
        edits = {n: changed for n, changed in edits.items() if changed or n in with_inputs}
        derived = finder.find(list(edits), faults)
        edits |= self._with_derived_values(derived, result, merged, faults)
        extras: Edits = {}
        for n, changed in edits.items():
            if n in faults:
                continue
            if self.validator.resource.prepare:
                result.instances[n] = finder.instance_as_stored(n, derived)
            if fixed := [field for field in self._identity_fields if field.name in changed]:
                faults[n] = [_identity_fault(each, changed[each.name], merged.shown[each.name][n]) for each in fixed]
            elif isinstance(prepared := self.validator.prepare(result, merged.cells, n), Fault):
                faults[n] = [prepared]
            else:
                prepared = self._prepared.without_reapplied(prepared, result, merged, n, n in with_inputs)
                extras[n] = self._prepared.apply(changed, prepared, merged, n)
        prepared_changes = self._prepared.changes(
            {positions[n]: extras[n] for n in with_inputs & extras.keys()}, self._inputs
        )
        for n, extra in extras.items():
            changes = {
                k: v
                for name, new in edits[n].items()
                for k, v in self._describe_change(name, merged.shown[name][n], new).items()
            }
            changes |= prepared_changes.get(position := positions[n], {})
            if self._tables.needs_instances:
                self.plan.instances[position] = result.instances[n]
            if setters := [each for each in self._inputs.get(position, ()) if each.attribute]:
                self.plan.inputs[position] = [each.name for each in setters]
                changes |= {each.heading: HIDDEN for each in setters}
            if changes or (self.plan.children and position in self.plan.children.changed):
                self.plan.updates[position] = Update(self.matches.identity(position), edits[n], changes)
                self.plan.prepared.update({position: extra} if extra else {})
        self.plan.faults.update((positions[n], each) for n, each in faults.items() if n not in unchanged)

    def _merge(self, positions: list[int], faults: Faults) -> MergedRows:
        stored = Columns(self.matches.stored.values).take(take(self.matches.indexes, positions))
        cells = self.batch.cells.take(positions)
        shown = {field.name: self._shown(field, stored[field.name], faults) for field in self._fields}
        kept = {field.name: self._kept(field, cells, shown[field.name], faults) for field in self._fields}
        for field in self._fields if self.merger else ():
            if rows := sorted(set(range(len(positions))) - kept[field.name]):
                kept[field.name] |= self._kept_by_merge(field, positions, cells, Columns(shown), rows, faults)
        for field in self.lookups.fields:
            # A name that stays while its row moves is another record's.
            if moved := kept[field.name] - kept[field.name].intersection(*take(kept, field.link.within)):
                column = list(cells.get(field.name, [""] * len(positions)))
                for n in moved:
                    column[n] = field.codec.to_cell(shown[field.name][n]) or ""
                cells, kept[field.name] = Columns({**cells, field.name: column}), kept[field.name] - moved
        related = {
            each.name: self._related(each, stored[each.name]) for each in self.lookups.fields if each.schema_sees_id
        }
        lists = {}
        if self._mapping.children and self.plan.children and self._tables.judges_children:
            lists[self._mapping.children.name] = take(self.plan.children.stored_lists, positions)
        return MergedRows(cells, stored, shown, kept, related, lists)

    def _kept_by_merge(
        self, field: StoredField, positions: list[int], cells: Columns, shown: Columns, rows: list[int], faults: Faults
    ) -> set[int]:
        """Returns those of these rows in which an edited export leaves the stored value. Adds each conflict."""
        assert self.merger is not None
        column, exported = cells[field.name], [self.matches.exported.get(positions[n]) for n in rows]
        verdicts = self.merger.verdicts(field, take(column, rows), shown.take(rows), exported)
        unwritten = {n: verdict for n, verdict in zip(rows, verdicts, strict=True) if verdict != "write"}
        for n, verdict in unwritten.items():
            if isinstance(verdict, Fault):
                faults.setdefault(n, []).append(verdict)
            elif verdict == "keep":
                texts = change_text(field.codec, shown[field.name][n]), shown_value(field, column[n])
                self.plan.left_as_stored.setdefault(positions[n], {})[field.heading] = HIDDEN if field.secret else texts
            self.plan.resaved += verdict == "same"
        return set(unwritten)

    def _related(self, field: LinkedField, ids: Sequence[Any]) -> list[Any]:
        return field.translate(ids, schema_inputs(self.connection, field.link, field.names_in(ids), self._tables.scope))

    def _changed_values(self, rows: list[int], result: ValidationResult, merged: MergedRows) -> Edits:
        """Returns each row's validated values that differ from the stored ones, other than those of kept fields."""
        changed: Edits = {n: {} for n in rows}
        for field in (each for each in self._fields if not each.held_by):
            kept = merged.kept[field.name]
            written = [n for n in rows if n not in kept]
            values = take(result.values[field.name], written)
            new = self.lookups.identity(field, values)
            old = stored_identity(field, take(merged.stored[field.name], written))
            nullable = is_nullable(field.column) if field.column is not None else field.nullable or bool(field.link)
            for n, value, one, other in zip(written, values, new, old, strict=True):
                if one != other and (value is not None or nullable):
                    changed[n][field.name] = value
        return changed

    def _with_derived_values(
        self, derived: Mapping[str, set[int]], result: ValidationResult, merged: MergedRows, faults: Faults
    ) -> Edits:
        """Returns all changes of the rows that have derived values. Adds a fault for a derived name that is unknown."""
        for field in self.lookups.fields:
            names = {n: result.values[field.name][n] for n in derived[field.name]}
            add_lookup_faults(field, names, self.lookups.match(field, names.values(), self.connection), faults)
        still_kept = {name: rows - derived[name] for name, rows in merged.kept.items()}
        rows = list(set[int]().union(*derived.values()) - faults.keys())
        return self._changed_values(rows, result, replace(merged, kept=still_kept))

    def _shown(self, field: Field, stored: Sequence[Any], faults: Faults) -> Sequence[Any]:
        """Returns stored values with names in place of ids, as in an export. Adds a fault if a lookup fails."""
        if not isinstance(field, LinkedField):
            return stored
        names = self.lookups.cache[field.name].names_of(self.connection, field.names_in(stored))
        if names is None:
            failure = lookup_fault(field, Match("failed", field.heading))
            for n, each in enumerate(stored):
                if failure and each is not None and each != frozenset():
                    faults.setdefault(n, []).append(failure)
            names = {}
        return field.translate(stored, names)

    def _kept(self, field: Field, cells: Columns, shown: Sequence[Any], faults: Faults) -> set[int]:
        """Returns the rows in which the file does not change this field. Adds a fault where that is unclear."""
        if field.name not in cells or field in self._mapping.key:
            return set(range(len(shown)))
        column = cells[field.name]
        values, errors = self.validator.converter.parse(field.name, column)
        keeps_if_empty = field.has_default and not field.nullable and not isinstance(field, ListField)
        identities = field.codec.identity(values), field.codec.identity(shown)
        kept = set()
        for n, (cell, value, new, old) in enumerate(zip(column, values, *identities, strict=True)):
            is_equal = n not in errors and (new == old or (value is None and keeps_if_empty))
            is_equal |= cell == "" and self.validator.converter.keeps_if_empty
            if (comparison := "same" if is_equal else self.exported.compare(field, cell, shown[n])) != "other":
                kept.add(n)
            if comparison == "unclear":
                faults.setdefault(n, []).append(self.exported.fault(field, cell))
        return kept

    def _describe_change(self, name: str, old: Any, new: Any) -> Changes:
        """Returns a field's old and new text under its heading, for the list of changes."""
        field = self._mapping.fields[name]
        texts = HIDDEN if field.secret else (change_text(field.codec, old), new_text(self.lookups, field, new))
        return {field.heading: texts}


def new_text(lookups: Lookups, field: Field, value: Any) -> str | None:
    """Returns a planned value as an export will show it."""
    if isinstance(field, LinkedField) and value is not None:
        names = _names_once_stored(lookups.match(field, [value]))
        if isinstance(value, NameWithin):  # The name alone may be the same as before.
            names = [f"{value_text(names[0])} ({', '.join(map(value_text, value.within))})"]
        value = names if isinstance(field, ListField) else names[0]
    return change_text(field.codec, value)


def _names_once_stored(matches: Mapping[Any, Match]) -> list[Any]:
    """Returns each record's own name, once. Spellings of one missing name become one record, named by the first."""
    names: dict[object, Any] = {}
    for match in matches.values():
        names.setdefault(fold(match.name) if match.state == "missing" else repr(match), match.name)
    return list(names.values())


def _identity_fault(field: Field, new: Any, old: Any) -> Fault:
    stored = quoted(cell_text(to_cell(old)))
    reason = f"is not the {field.heading} of the stored row with this key, which is {stored} and cannot change."
    return cell_fault(field, to_cell(new), CellError(reason, "Check the row."))
