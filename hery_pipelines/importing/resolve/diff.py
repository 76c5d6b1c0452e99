"""Compares a file's rows with the stored ones that they match, and judges the rows that would result."""

from collections.abc import Mapping, Sequence
from itertools import compress, repeat
from operator import itemgetter, ne
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.cells import field_cell, to_cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Batch, Columns, Fault, Faults, positions_of, take
from hery_pipelines.importing.resolve.comparable import UNKNOWN, comparable, schema_input
from hery_pipelines.importing.resolve.derived import Derivation
from hery_pipelines.importing.resolve.exported_form import ExportedForm
from hery_pipelines.importing.resolve.lookup_cache import Lookups, Match, fold, names_in
from hery_pipelines.importing.resolve.lookup_errors import add_lookup_faults, lookup_fault
from hery_pipelines.importing.resolve.matching import Matches
from hery_pipelines.importing.resolve.plan import Plan, Update
from hery_pipelines.importing.resolve.revalidate import prepare_row, validate_with_ids
from hery_pipelines.importing.row_errors import LONGEST_VALUE, cell_fault
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.model import Field, is_nullable
from hery_pipelines.messages import quoted


class RowDiffer:
    def __init__(self, judge: RowValidator, lookups: Lookups, exported: ExportedForm) -> None:
        self._exported = exported
        self._judge, self._lookups, self._fields = judge, lookups, judge.mapping.stored_fields
        identity = set(judge.mapping.identity)
        self._identifying = [field for field in self._fields if field.column in identity]
        self._identity_names = {name for name, column in judge.mapping.columns.items() if column in identity}

    def compare(
        self, connection: sa.Connection, batch: Batch, matches: Matches, positions: list[int], plan: Plan
    ) -> None:
        """Adds to the plan each of these matched rows that changes or is rejected."""
        if not positions:
            return
        doubtful = {position for position in positions if position in batch.faults}
        places, differing = take(matches.places, positions), dict[Field, list[int]]()
        for field in self._fields:
            if field.name in batch.cells and field.column not in matches.alike:
                values = batch.values.part(field.name, positions)
                new = comparable(field, values, self._lookups.match(field, values) if field.link else None)
                old = comparable(field, take(matches.stored.values[field.name], places))
                if new != old:
                    differing[field] = list(compress(positions, map(ne, new, old)))
                if (field.link or not self._judge.schema.by_column) and None in new:
                    # No value may only mean that the schema has had nothing to say of it yet.
                    cells = batch.cells[field.name]
                    doubtful.update(n for n, one in zip(positions, new, strict=True) if one is None and cells[n] != "")
        if self._verdict_stands(batch):
            self._update_plainly(connection, batch, matches, differing, doubtful, plan)
        else:
            doubtful.update(*differing.values())
        if doubtful:
            self._look_closely(connection, batch, matches, sorted(doubtful), plan)
        plan.remember(matches.stored, matches.places)

    def _verdict_stands(self, batch: Batch) -> bool:
        """Whether a row that was judged as a new one has thereby been judged as a changed one."""
        mapping = self._judge.mapping
        return (
            self._judge.schema.by_column
            and not (self._judge.resource.prepare or mapping.schema_sees_ids)
            and all(name in batch.cells and not field.input_only for name, field in mapping.fields.items())
        )

    def _update_plainly(
        self,
        connection: sa.Connection,
        batch: Batch,
        matches: Matches,
        differing: Mapping[Field, list[int]],
        doubtful: set[int],
        plan: Plan,
    ) -> None:
        """Plans the rows in which each cell that differs simply replaces the stored value. The rest are doubtful."""
        edits: list[tuple[int, str, Any, Any]] = []
        for field, rows in differing.items():
            if field.column is None or field in self._identifying:
                doubtful.update(rows)
                continue
            values, unreadable = batch.values.part(field.name, rows), Faults()
            stored = take(matches.stored.values[field.name], take(matches.places, rows))
            shown = self._shown(connection, field, stored, unreadable)
            cells = Columns({field.name: take(batch.cells[field.name], rows)})
            doubtful.update(take(rows, self._kept(field, cells, shown, unreadable) | unreadable.keys()))
            if not is_nullable(field.column):
                doubtful.update(take(rows, positions_of(None, values)))
            if field.link:
                ids = comparable(field, values, self._lookups.match(field, values))
                doubtful.update(take(rows, positions_of(UNKNOWN, ids)))
            edits += zip(rows, repeat(field.name), shown, values, strict=False)
        for position, name, old, new in sorted(edits, key=itemgetter(0)):
            if position not in doubtful:
                if position not in plan.updates:
                    plan.updates[position] = Update(matches.stored.identities[matches.places[position]], {}, [])
                plan.updates[position].values[name] = new
                plan.updates[position].changes.append(self._change(name, old, new))

    def _look_closely(
        self, connection: sa.Connection, batch: Batch, matches: Matches, positions: list[int], plan: Plan
    ) -> None:
        places = [matches.places[position] for position in positions]
        stored = Columns(matches.stored.values).take(places)
        cells, faults = batch.cells.take(positions), Faults()
        shown = {field.name: self._shown(connection, field, stored[field.name], faults) for field in self._fields}
        kept = {field.name: self._kept(field, cells, shown[field.name], faults) for field in self._fields}
        inputs = {field.name for field in self._judge.mapping.fields.values() if field.input_only}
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
        verdict = validate_with_ids(connection, self._judge, self._lookups, cells, len(positions), given, faults, kept)
        open_rows = [n for n in range(len(positions)) if n not in same and n not in faults]
        derivation = Derivation(self._judge, cells, stored, shown, given, kept, verdict)
        edits = {n: changed for n, changed in self._changed_values(open_rows, verdict, stored, kept).items() if changed}
        derived = derivation.derived(list(edits), faults)
        for field in self._lookups.fields:
            names = {n: verdict.values[field.name][n] for n in derived[field.name]}
            add_lookup_faults(field, names, self._lookups.match(field, names.values(), connection), faults)
        left = {name: rows - derived[name] for name, rows in kept.items()}
        edits |= self._changed_values(list(set[int]().union(*derived.values()) - faults.keys()), verdict, stored, left)
        for n, changed in edits.items():
            if n in faults:
                continue
            if self._judge.resource.prepare:
                verdict.instances[n] = derivation.instance(n, derived)
            if moved := [field for field in self._identifying if field.name in changed]:
                faults[n] = [_identity_fault(field, changed[field.name], shown[field.name][n]) for field in moved]
            elif (prepared := prepare_row(self._judge, verdict, cells, n, faults)) is not None:
                row = matches.stored.row(places[n])
                prepared = self._overlay(prepared, changed, row)
                if changed:
                    changes = [self._change(name, shown[name][n], value) for name, value in changed.items()]
                    plan.updates[positions[n]] = Update(matches.stored.identities[places[n]], changed, changes)
                if changed and prepared:
                    plan.prepared[positions[n]] = prepared
        plan.faults.update((positions[n], each) for n, each in faults.items() if n not in same)

    def _changed_values(
        self, rows: list[int], verdict: ValidationResult, stored: Columns, kept: Mapping[str, set[int]]
    ) -> dict[int, dict[str, Any]]:
        """For each of the rows, the fields whose judged value is not the stored one."""
        changed: dict[int, dict[str, Any]] = {n: {} for n in rows}
        for field in self._fields:
            values, old, left = verdict.values[field.name], stored[field.name], kept[field.name]
            written = [n for n in rows if n not in left]
            new = take(values, written)
            after = comparable(field, new, self._lookups.match(field, new) if field.link else None)
            before = comparable(field, take(old, written))
            takes_null = field.column is None or is_nullable(field.column)
            for n, value, one, other in zip(written, new, after, before, strict=True):
                if one != other and (value is not None or takes_null):
                    changed[n][field.name] = value
        return changed

    def _overlay(self, prepared: dict[str, Any], changed: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """Puts into `changed` what `prepare_row` gives in place of a cell, and returns its other values."""
        further = {}
        for name, value in prepared.items():
            field = self._judge.mapping.fields.get(name)
            if name in self._identity_names:
                continue  # A stored row keeps the primary key that it was first given.
            if field is None or field.link:
                further[name] = value
            elif comparable(field, [value]) == comparable(field, [stored[name]]):
                changed.pop(name, None)
            else:
                changed[name] = value
        return further

    def _shown(self, connection: sa.Connection, field: Field, stored: Sequence[Any], faults: Faults) -> Sequence[Any]:
        """Stored values as an export would give them: with names in place of ids."""
        if field.link is None:
            return stored
        names = self._lookups.cache[field.name].names_of(connection, names_in(field, stored))
        if names is None:
            failure = lookup_fault(field, Match("failed", field.heading))
            for n, each in enumerate(stored):
                if failure and each is not None and each != frozenset():
                    faults.setdefault(n, []).append(failure)
            names = {}
        if field.association:
            return [[names[each] for each in ids if names.get(each) is not None] for ids in stored]
        return list(map(names.get, stored))

    def _kept(self, field: Field, cells: Columns, shown: Sequence[Any], faults: Faults) -> set[int]:
        """The rows in which the file leaves this field as it is stored. Where that is unclear, a fault is added."""
        if field.name not in cells or field in self._judge.mapping.key:
            return set(range(len(shown)))
        column = cells[field.name]
        values, problems = self._judge.read(field.name, column)
        keeps_if_empty = field.has_default and not field.takes_null and not field.association
        alike = comparable(field, values), comparable(field, shown)
        kept = set()
        for n, (cell, value, new, old) in enumerate(zip(column, values, *alike, strict=True)):
            reads_alike = n not in problems and (new == old or (value is None and keeps_if_empty))
            if (verdict := "same" if reads_alike else self._exported.compare(field, cell, shown[n])) != "other":
                kept.add(n)
            if verdict == "unclear":
                faults.setdefault(n, []).append(self._exported.fault(field, cell))
        return kept

    def _change(self, name: str, old: Any, new: Any) -> tuple[str, str | None, str | None]:
        field = self._judge.mapping.fields[name]
        if field.link and new is not None:
            names = _names_once_stored(self._lookups.match(field, [new]))
            new = names if field.association else names[0]
        if field.secret:
            return field.heading, "***", "***"
        before, after = cell_text(field_cell(field, old)), cell_text(field_cell(field, new))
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
    return cell_fault(field, to_cell(new), "invalid", f"{reason} Check the row.")
