"""Plans a batch against the stored rows. It reads, and never writes."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, filterfalse
from typing import Any, Protocol

import sqlalchemy as sa

from hery_pipelines.codecs.packed import translate
from hery_pipelines.database.dialects.postgresql.text_diff import StoredTexts, TextDiffer
from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.database.raw.tables import RawTables
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Batch, Columns, Fault, Faults, take
from hery_pipelines.importing.context import TargetTables
from hery_pipelines.importing.keys import Unwritten, keys_of, may_be_blank
from hery_pipelines.importing.resolve.damage_check import DamageCheck
from hery_pipelines.importing.resolve.diff import RowDiffer
from hery_pipelines.importing.resolve.exported_form import ExportedForm
from hery_pipelines.importing.resolve.lookup.fields import Lookups, add_lookup_faults
from hery_pipelines.importing.resolve.matching import Matches, literal_keys, read_stored
from hery_pipelines.importing.resolve.merge.merger import Merger, exported_rows
from hery_pipelines.importing.resolve.orm.access import ModelAccess
from hery_pipelines.importing.resolve.orm.errors import kind_faults
from hery_pipelines.importing.resolve.orm.key_changes import KeyChanges, KeysChanged, Moment
from hery_pipelines.importing.resolve.orm.trial import ModelTrial
from hery_pipelines.importing.resolve.plan import ChildPlan, Plan
from hery_pipelines.importing.resolve.revalidate import validate_with_ids
from hery_pipelines.importing.resolve.twins import Twins
from hery_pipelines.importing.row_errors import LONGEST_VALUE, required_fault
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.columns import needs_value
from hery_pipelines.mapping.fields import Field, LinkedField
from hery_pipelines.messages import listed, quoted
from hery_pipelines.sql_types import Column, Key, Values
from hery_pipelines.storage.disk_dict import DiskDict

# Each continues a sentence that begins with the row's key.
_REPEATED = "is also in row {}, which is the one that counts. Correct the key, or remove this row."
AMBIGUOUS = "fits more than one stored row. Have those merged first."
_AMENDED = "was already imported from the file that this one amends. Remove this row, or import it without amends."
_STORED = "is already stored, and this import only creates. Remove this row."
_NOT_STORED = "is not stored, and this import only updates. Check it, or remove this row."


class ChildPlanning(Protocol):
    """What a planner needs of the one for its children, which is built on another planner."""

    @property
    def rows(self) -> "Planner": ...

    def plan(self, connection: sa.Connection, batch: Batch, records: list[int], parents: Matches) -> ChildPlan: ...

    def follow(self, plan: ChildPlan, record: int, result: ValidationResult, n: int) -> Fault | None: ...


@dataclass(frozen=True)
class Planner:
    """Decides for each row of a batch whether it is created, changed, left or rejected."""

    tables: TargetTables
    validator: RowValidator
    lookups: Lookups
    exported: ExportedForm
    stored: ExistingRows
    raw: RawTables
    mode: str
    kept_row: DiskDict[int, int]
    amended: DiskDict[str, None]
    """The raw ids of the rows that the amended imports wrote or kept."""
    text_differ: TextDiffer | None
    """Set if the key is unique, and nothing needs the ids of the unchanged rows."""
    model: ModelAccess
    key_changes: KeyChanges
    trial: ModelTrial | None
    twins: Twins
    damage: DamageCheck
    children: ChildPlanning | None = None
    merger: Merger | None = None
    last_field: str | None = None
    """The field of the file's last column, unless that is ignored."""

    def keys(self, batch: Batch) -> list[Key | None]:
        return self.key_changes.apply(batch, keys_of(self.tables.mapping, batch, self.lookups.key_parts))

    def levels(self, batch: Batch, plan: Plan) -> Iterator[tuple["Planner", Batch, Plan]]:
        """Yields a plan with its planner and its rows, and then the same for the children that it writes."""
        yield self, batch, plan
        if self.children and plan.children and batch.members and batch.members.children.cells:
            yield self.children.rows, batch.members.children, plan.children.of_records(batch, plan.written)

    def match(self, connection: sa.Connection, batch: Batch, keys: Sequence[Key | None] | None = None) -> Matches:
        """Reads the stored row of each of the batch's keys."""
        mapping, keys = self.tables.mapping, keys or self.keys(batch)
        literal = literal_keys(connection, mapping, batch, keys, self.lookups)
        if changed := self.key_changes.moments(batch):  # A row may have been stored before the model had that code.
            written = keys_of(mapping, batch, self.lookups.key_parts)
            literal |= {
                n: [*literal.get(n, ()), key]
                for n in changed
                if (key := written[n]) and Unwritten not in map(type, key)
            }
        return self._read(connection, batch, keys, dict(enumerate(keys)), literal)

    def _read(
        self,
        connection: sa.Connection,
        batch: Batch,
        keys: Sequence[Key | None],
        wanted: Mapping[int, Key | None],
        literal: Mapping[int, list[Key]],
        unchanged: Set[int] = frozenset(),
    ) -> Matches:
        """Reads the stored rows of the `wanted` keys, and looks for the twins of the keys that have none."""
        read = partial(read_stored, connection, self.tables.mapping, self.stored)
        matches = read(wanted, literal, {})
        if len(matches.indexes) + len(unchanged) == len(keys):
            return matches
        unmatched = (n for n in range(len(keys)) if not (n in matches.indexes or n in unchanged))
        twins = self.twins.spellings(connection, batch, keys, unmatched)
        return read({**wanted, **{n: keys[n] for n in twins}}, literal, twins) if twins else matches

    def plan(
        self, connection: sa.Connection, batch: Batch, positions: list[int], stored: StoredTexts | None = None
    ) -> tuple[Plan, Matches]:
        plan, matches = self._plan(connection, batch, positions, keys := self.keys(batch), stored)
        try:
            if self.trial:
                self.trial.run(connection, batch, plan, keys)
        except KeysChanged as change:
            self.key_changes.add_late(batch, change, self.keys)
            return self.plan(connection, batch, positions)
        kept = self.kept_row.get_many(batch.rows)
        late = {n for n, moment in self.key_changes.moments(batch).items() if moment > Moment.SETTER}
        for n in positions if kept or late else ():
            if (
                (batch.rows[n] in kept or n in late)
                and n in matches.indexes
                and not (n in plan.updates or n in plan.faults)
            ):
                plan.kept.append(matches.identity(n))
        return plan, matches

    def _plan(
        self,
        connection: sa.Connection,
        batch: Batch,
        positions: list[int],
        keys: list[Key | None],
        stored: StoredTexts | None,
    ) -> tuple[Plan, Matches]:
        plan = Plan(positions)
        kept_row = self.kept_row.get_many(batch.rows)
        matches = self._match_changed(connection, batch, keys, kept_row, stored)
        key_faults = self._key_faults(connection, batch, keys, matches, kept_row)
        for position in key_faults.keys() & positions:
            others = () if position in batch.broken else batch.faults.get(position, ())
            plan.faults[position] = [*key_faults[position], *others]
        remaining = [position for position in positions if position not in plan.faults] if plan.faults else positions
        if matches.unchanged:
            remaining = list(filterfalse(matches.unchanged.__contains__, remaining))
        if self.merger:
            digests = self.merger.keys_of(connection, batch, remaining, matches)
            matches.exported = exported_rows(digests, self.merger.base.find(chain(*digests.values())))
        remaining = self._without_deleted(batch, remaining, matches, plan)
        if self.children and batch.members:
            plan.children = children = self.children.plan(connection, batch, remaining, matches)
            for record in {*map(batch.members.record_of, children.rows.faults), *children.faults}:
                plan.faults[record] = [*batch.faults.get(record, ()), *children.faults.get(record, ())]
            remaining = [position for position in remaining if position not in plan.faults]
        self._plan_rows(connection, batch, remaining, keys, matches, plan)
        return plan, matches

    def _without_deleted(self, batch: Batch, positions: list[int], matches: Matches, plan: Plan) -> list[int]:
        if self.merger is None:
            return positions
        return self.merger.without_deleted(positions, matches, plan, partial(self.key_fault, batch))

    def plan_matched(
        self, connection: sa.Connection, batch: Batch, keys: Sequence[Key | None], matches: Matches, plan: Plan
    ) -> None:
        """Plans children, whose stored rows are known. New ones are tried on the model with their parents."""
        remaining = self._without_deleted(batch, [n for n in plan.positions if n not in plan.faults], matches, plan)
        self._plan_rows(connection, batch, remaining, keys, matches, plan)
        if self.trial:
            self.trial.run(connection, batch, plan, keys)

    def _plan_rows(
        self,
        connection: sa.Connection,
        batch: Batch,
        remaining: list[int],
        keys: Sequence[Key | None],
        matches: Matches,
        plan: Plan,
    ) -> None:
        if matches.indexes:
            matched = [position for position in remaining if position in matches.indexes]
            validate = partial(self._validate, connection, plan)
            RowDiffer(
                self.validator,
                validate,
                self.lookups,
                self.exported,
                self.stored,
                connection,
                batch,
                matches,
                plan,
                self.merger,
            ).compare(matched)
            remaining = [position for position in remaining if position not in matches.indexes]
        if remaining:
            self._plan_new(connection, batch, remaining, plan)
        plan.reject(kind_faults(self.tables.mapping, batch, plan))
        plan.reject(self.damage.faults(connection, batch, plan, keys))

    def _validate(
        self,
        connection: sa.Connection,
        plan: Plan,
        positions: list[int],
        cells: Columns,
        given: dict[str, dict[int, Any]],
        faults: Faults,
        kept: Mapping[str, set[int]],
    ) -> ValidationResult:
        """Validates rows for good: with their ids, and with their children. Adds every fault to `faults`."""
        children = plan.children if self.tables.judges_children else None
        if children and self.tables.mapping.children:
            given[self.tables.mapping.children.name] = dict(enumerate(take(children.lists, positions)))
        result = validate_with_ids(connection, self.validator, self.lookups, cells, len(positions), given, faults, kept)
        for n in result.children.keys() - faults.keys() if children else ():
            if children and self.children and (fault := self.children.follow(children, positions[n], result, n)):
                faults[n] = [fault]
        return result

    def _match_changed(
        self,
        connection: sa.Connection,
        batch: Batch,
        keys: list[Key | None],
        repeated: Collection[int],
        stored: StoredTexts | None,
    ) -> Matches:
        """Reads only the stored rows that a comparison as text does not show to be the same."""
        mapping = self.tables.mapping
        if self.text_differ and stored is None:
            stored = self.text_differ.prepare_read(connection, self._columns_with_ids(batch, mapping.key, set()))()
        if self.text_differ is None or stored is None:
            return self.match(connection, batch, keys)
        literal = literal_keys(connection, mapping, batch, keys, self.lookups)
        uncertain = {*batch.faults, *batch.broken, *literal}
        uncertain.update(n for n, row in enumerate(batch.rows if repeated else ()) if row in repeated)
        found = stored.positions(len(batch))
        unchanged, equal_columns = set[int](), set[Column]()
        if found:
            columns = self._columns_with_ids(batch, mapping.stored_fields, uncertain)
            if (unequal := self.text_differ.unequal(found, stored.columns, columns, connection.dialect)) is not None:
                unchanged = set(found).difference(uncertain, *unequal.values())
                equal_columns = {column for column, rows in unequal.items() if not (rows or uncertain)}
        wanted = {
            position: keys[position] for position in sorted({*filterfalse(unchanged.__contains__, found), *literal})
        }
        matches = self._read(connection, batch, keys, wanted, literal, unchanged)
        has_twins = not matches.indexes.keys() <= set(found)
        return replace(matches, unchanged=unchanged, equal_columns=set() if has_twins else equal_columns)

    def _columns_with_ids(self, batch: Batch, fields: Sequence[Field], unknown: set[int]) -> Values:
        """Returns the file's columns as they would be stored. Adds to `unknown` the rows with a name that has no id."""
        columns: dict[Column, Sequence[Any]] = {}
        for field in fields:
            if field.name in batch.cells and field.column is not None:
                columns[field.column] = names = batch.values.packed(field.name)
                if isinstance(field, LinkedField):
                    matches = self.lookups.match(field, names)
                    ids = {name: match.id for name, match in matches.items() if match.state == "found"}
                    columns[field.column] = translate(names, ids)
                    if unresolved := matches.keys() - ids.keys():
                        unknown.update(n for n, name in enumerate(names) if name in unresolved)
        return columns

    def _lacks_column(self, batch: Batch) -> bool:
        """Whether the file lacks a column that the schema requires."""
        return any(not (field.has_default or name in batch.cells) for name, field in self.tables.mapping.fields.items())

    def _key_faults(
        self,
        connection: sa.Connection,
        batch: Batch,
        keys: Sequence[Key | None],
        matches: Matches,
        kept_row: dict[int, int],
    ) -> Faults:
        """Returns the faults of the rows that cannot be written, whatever their other cells hold."""
        mapping, faults = self.tables.mapping, Faults()

        def reject(position: int, code: str, reason: str) -> None:
            faults.setdefault(position, [self.key_fault(batch, position, code, reason)])

        if kept_row:
            for position, (row, sheet_row) in enumerate(zip(batch.rows, batch.sheet_rows, strict=True)):
                if (kept := kept_row.get(row, sheet_row)) != sheet_row:
                    reject(position, "duplicate_key", _REPEATED.format(kept))
        for position in matches.ambiguous:
            reject(position, "ambiguous_match", AMBIGUOUS)
        if self.amended and matches.indexes:
            ids = list(map(repr, self.raw.own.to_raw(connection, matches.stored.identities)))
            imported = self.amended.get_many(ids)
            for position, index in matches.indexes.items():
                if ids[index] in imported:
                    reject(position, "duplicate_key", _AMENDED)
        deleted = matches.stored.deleted_indexes()
        live = (
            {n for n, index in matches.indexes.items() if index not in deleted} if deleted else matches.indexes.keys()
        )
        if self.mode == "create":
            for position in live:
                reject(position, "already_exists", _STORED)
        if mapping.key and (self.mode == "update" or None in keys):
            names = {field.name for field in mapping.key}
            for position, key in enumerate(keys):
                is_stored = position in matches.unchanged or position in live
                if is_stored or any(fault.field in names for fault in batch.faults.get(position, ())):
                    continue
                if key is None and (self.mode == "update" or not may_be_blank(mapping)):
                    faults.setdefault(position, [required_fault(mapping.key[0], in_file=True)])
                elif self.mode == "update":
                    reject(position, "not_found", _NOT_STORED)
        return faults | batch.broken

    def key_fault(self, batch: Batch, position: int, code: str, reason: str) -> Fault:
        key = self.tables.mapping.key
        texts = [cell_text(batch.cells[field.name][position]) for field in key]
        value = ", ".join(texts)[:LONGEST_VALUE]
        subject = quoted(texts[0]) if len(key) == 1 else f"The key {listed(list(map(quoted, texts)))}"
        return Fault(key[0].name, code, f"{subject} {reason}", value)

    def _plan_new(self, connection: sa.Connection, batch: Batch, positions: list[int], plan: Plan) -> None:
        faults = Faults()
        if (
            self.tables.mapping.schema_sees_ids
            or self._lacks_column(batch)
            or self.validator.resource.prepare
            or self.tables.needs_instances
            or self.tables.judges_children
        ):
            cells = batch.cells.take(positions)
            result = self._validate(connection, plan, positions, cells, {}, faults, {})
            for n, position in enumerate(positions):
                if isinstance(prepared := {} if n in faults else self.validator.prepare(result, cells, n), Fault):
                    faults[n] = [prepared]
                elif prepared:
                    plan.prepared[position] = prepared
                if self.tables.needs_instances and n not in faults:
                    plan.instances[position] = result.instances[n]
            faults = {positions[n]: found for n, found in faults.items()}
            # Moves the values back to their positions in the batch. Nothing reads those of the other rows.
            index = dict(zip(positions, range(len(positions)), strict=True))
            spread = [index.get(position, 0) for position in range(len(batch))]
            plan.values = Columns(result.values).take(spread)
        else:
            faults = {position: batch.faults[position] for position in positions if position in batch.faults}
            for field in self.lookups.fields:
                names = batch.values.part(field.name, positions)
                matches = self.lookups.match(field, names)
                if any(match.state != "found" for match in matches.values()):
                    add_lookup_faults(field, dict(zip(positions, names, strict=True)), matches, faults)
        plan.faults.update(faults)
        plan.creates = [position for position in positions if position not in faults] if faults else positions
        if self.tables.mapping.code_fills_columns and not self.tables.uses_orm:
            plan.reject(self._left_unfilled(batch, plan))

    def _left_unfilled(self, batch: Batch, plan: Plan) -> Faults:
        """Finds the new rows in which a required column was left to `prepare`, which has not filled it."""
        mapping, faults = self.tables.mapping, Faults()
        for each in mapping.stored_fields:
            if each.column is not None and needs_value(each.column, mapping.defaults):
                name, values = mapping.model.attributes[each.column], plan.new_values(batch)[each.name]
                for n in plan.creates:
                    if plan.prepared.get(n, {}).get(name, values[n]) is None:
                        faults.setdefault(n, []).append(required_fault(each, each.name in batch.cells))
        return faults
