"""Plans the children of a batch's records."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count, islice

import sqlalchemy as sa

from hery_pipelines.database.existing_rows import ExistingColumns, StoredChild, live_children
from hery_pipelines.importing.batch import Batch, Fault, Faults, Members, take
from hery_pipelines.importing.keys import may_be_blank
from hery_pipelines.importing.resolve.children.deletions import ChildDeletions
from hery_pipelines.importing.resolve.children.whole_record import follow_validators, list_children
from hery_pipelines.importing.resolve.matching import Matches
from hery_pipelines.importing.resolve.merge.merger import Merger, exported_rows
from hery_pipelines.importing.resolve.merge.missing_rows import MissingRows, children_of, lost_children
from hery_pipelines.importing.resolve.plan import ChildPlan, Plan
from hery_pipelines.importing.resolve.planner import AMBIGUOUS, Planner
from hery_pipelines.importing.row_errors import required_fault
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.mapping.model import ChildMapping
from hery_pipelines.remedies import Remedy
from hery_pipelines.sql_types import Key

_REPEATED = "is also in row {}, which is of the same record. Correct it, or remove one of the two."
_CANNOT_TELL = (
    "Rows of this record were deleted from the file, and the application has changed its {} since the export."
)


@dataclass(frozen=True)
class ChildPlanner:
    """Matches each record's children with the stored ones by their key, and plans them as the rows of a resource."""

    children: ChildMapping
    rows: Planner
    deletions: ChildDeletions | None
    """Set if the children that a record lacks are deleted."""

    def plan(self, connection: sa.Connection, batch: Batch, records: list[int], parents: Matches) -> ChildPlan:
        assert batch.members is not None
        members, mapping, lines = batch.members, self.children.mapping, batch.members.children
        stored = {
            n: parents.stored.values[self.children.name][parents.indexes[n]] for n in records if n in parents.indexes
        }
        positions = members.children_of(records)
        plan = ChildPlan(Plan(positions), self.children.prefix, ", ".join(each.heading for each in mapping.key))
        matched: dict[int, StoredChild] = {}
        if positions:
            keys = self.rows.keys(lines)
            for record in self._needing_a_match(members, records, keys, stored):
                self._match(members, record, keys, stored.get(record, []), matched, plan.rows.faults)
            existing = ExistingColumns.of(list(matched.values()), mapping.fields)
            matches = Matches(existing, dict(zip(matched, count())), set())
            if merger := self.rows.merger:
                digests = merger.keys_of(connection, lines, positions, matches)
                for record in records:
                    own = {n: digests[n] for n in members.children_of([record])}
                    matches.exported.update(exported_rows(own, children_of(parents.exported.get(record))))
            self.rows.plan_matched(connection, lines, keys, matches, plan.rows)
        if self.deletions and lines.cells:
            found = {each.identity for each in matched.values()}
            missing = {
                n: [each for each in live_children(children) if each.identity not in found]
                for n, children in stored.items()
            }
            missing = {n: each for n, each in missing.items() if each}
            if merger := self.rows.merger:
                missing = self._deleted_from_export(connection, merger, missing, parents, plan)
            self.deletions.plan(connection, batch, missing, plan)
        plan.changed = {*plan.deleted, *take(members.records, plan.rows.written)}
        if self.rows.tables.needs_instances:
            list_children(self.rows, connection, members, records, stored, matched, plan)
        return plan

    def _deleted_from_export(
        self,
        connection: sa.Connection,
        merger: Merger,
        missing: Mapping[int, list[StoredChild]],
        parents: Matches,
        plan: ChildPlan,
    ) -> dict[int, list[StoredChild]]:
        """Leaves out the missing children that the application has made or changed since the export."""
        stored = ExistingColumns.of(list(chain(*missing.values())), self.children.mapping.fields)
        entries, deleted = iter(merger.entries(connection, stored)), {}
        for record, children in missing.items():
            judge = MissingRows(lost_children(row := parents.exported.get(record)))
            verdicts = judge.add(list(islice(entries, len(children))), children_of(row))
            if (are_exported := judge.are_unknown_exported()) is None and not merger.keeps_stored:
                message = f"{_CANNOT_TELL.format(self.children.name)} {Remedy.SETTLE_CONFLICT}"
                plan.faults[record] = [Fault(None, "conflict", message, None, Remedy.SETTLE_CONFLICT.option)]
            deleted[record] = list(compress(children, (are_exported if each is None else each for each in verdicts)))
            plan.spared += len(children) - len(deleted[record])
        return deleted

    def follow(self, plan: ChildPlan, record: int, result: ValidationResult, n: int) -> Fault | None:
        if record not in plan.changed:
            return None
        return follow_validators(
            self.rows, plan, record, result.children[n], getattr(result.instances[n], self.children.name)
        )

    def _needing_a_match(
        self, members: Members, records: list[int], keys: Sequence[Key | None], stored: Collection[int]
    ) -> list[int]:
        """Leaves out the new records, if no child of the batch has a missing or repeated key."""
        usual = self.rows.tables.spelling.usual_keys(members.children, keys)
        pairs = list(compress(zip(members.records, usual, strict=True), members.has_child))
        is_plain = len(set(pairs)) == len(pairs) and None not in compress(keys, members.has_child)
        return list(stored) if is_plain else records

    def _match(
        self,
        members: Members,
        record: int,
        keys: Sequence[Key | None],
        stored: Sequence[StoredChild],
        matched: dict[int, StoredChild],
        faults: Faults,
    ) -> None:
        """Finds the stored child of each of a record's rows, or else why it cannot have one."""
        lines, usual = members.children, self.rows.tables.spelling.usual
        by_key: dict[Key, list[StoredChild]] = {}
        for child in stored:
            by_key.setdefault(usual(child.key), []).append(child)
        seen: dict[Key, int] = {}
        for n in members.children_of([record]):
            if (key := keys[n]) is None:
                if lines.faults.get(n) or not may_be_blank(self.children.mapping):
                    faults[n] = lines.faults.get(n) or [required_fault(self.children.mapping.key[0], in_file=True)]
                continue
            twins = by_key.get(usual(key), [])
            found = [child for child in twins if child.key == key] or twins
            if (first := seen.setdefault(found[0].key if found else usual(key), n)) != n:
                faults[n] = [self.rows.key_fault(lines, n, "duplicate_key", _REPEATED.format(lines.sheet_rows[first]))]
            elif len(found) > 1:
                faults[n] = [self.rows.key_fault(lines, n, "ambiguous_match", AMBIGUOUS)]
            elif found:
                matched[n] = found[0]
