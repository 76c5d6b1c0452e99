"""Finds the stored children that a sync or `replace` deletes."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import compress

import sqlalchemy as sa

from hery_pipelines.database.existing_rows import StoredChild
from hery_pipelines.database.raw.delete import reason_not_deleted
from hery_pipelines.database.raw.owned_rows import OwnedRows
from hery_pipelines.importing.batch import Batch, Fault, take
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.resolve.baseline import RowSet, write_rows
from hery_pipelines.importing.resolve.lookup.fields import key_texts
from hery_pipelines.importing.resolve.plan import ChildPlan, DeletedChild, Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.validate.records import IncompleteRecords
from hery_pipelines.ledger.lease import publish_as_holder
from hery_pipelines.mapping.model import ChildMapping
from hery_pipelines.messages import quoted
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.spool import Spool


class ChildDeletions:
    """Decides which stored children go. Only the first attempt's `resolve` may find them, and only a preview's."""

    def __init__(
        self,
        context: StageContext,
        children: ChildMapping,
        rows: Planner,
        owned: OwnedRows,
        incomplete: IncompleteRecords,
    ) -> None:
        self.incomplete = incomplete
        self._children, self._rows, self._owned = children, rows, owned
        self._folder, self._scratch = context.folder, context.workspace.scratch
        self._publish = partial(publish_as_holder, context.engine, context.id)
        path = next(
            (each for each in (self._folder.child_deletions, self._folder.confirmed_deletions) if each.exists()), None
        )
        self._allowed = path and RowSet(path, self._scratch)
        self._planned: Spool[list[tuple[Key, Key]]] = context.workspace.spool("children")
        self.count = self.spared = 0

    def plan(
        self, connection: sa.Connection, batch: Batch, missing: Mapping[int, list[StoredChild]], plan: ChildPlan
    ) -> None:
        """Adds to the plan the children that each record lacks, or a fault if one of them must stay."""
        incomplete = self.incomplete.first_rows.get_many(take(batch.rows, missing))
        whole = [record for record in missing if not (self.incomplete.is_any or batch.rows[record] in incomplete)]
        pairs = [(record, child) for record in whole for child in missing[record]]
        if self._allowed:
            pairs = list(compress(pairs, self._allowed.has(self.listed(child) for _, child in pairs)))
        plan.spared += sum(map(len, missing.values())) - len(pairs)
        raw_ids = self._rows.raw.own.to_raw(connection, [child.identity for _, child in pairs])
        is_marked = self._children.mapping.soft_delete is not None
        held = (
            {} if is_marked else self._owned.referrers_of(connection, self._children.name, list(filter(None, raw_ids)))
        )
        shown = key_texts(connection, self._children.mapping, self._rows.lookups, [child.key for _, child in pairs])
        for (record, child), raw_id, text in zip(pairs, raw_ids, shown, strict=True):
            plan.deleted.setdefault(record, []).append(DeletedChild(child.identity, child.key, text))
            if raw_id in held:
                message = (
                    f"{quoted(text)} is not in the file, but cannot be deleted: {reason_not_deleted(held[raw_id])}."
                )
                plan.faults.setdefault(record, []).append(Fault(None, "constraint", message))

    def listed(self, child: StoredChild | DeletedChild) -> tuple[Key, Key]:
        return (self._children.name, *child.identity), child.key

    def note(self, plan: Plan) -> None:
        """Records what `resolve` has planned for a batch."""
        if plan.children:
            rows = [self.listed(each) for record in plan.updates for each in plan.children.deleted.get(record, ())]
            self._planned.append(rows)
            self.count, self.spared = self.count + len(rows), self.spared + plan.children.spared

    def warnings(self) -> Iterator[str]:
        if self.spared:
            yield (
                f"Not deleted: {self.spared:,} of the {self._children.name} that the file lacks. They are not as its "
                "export or its preview had them, or a row that was skipped or has no key may be theirs."
            )

    def close(self) -> Iterable[list[tuple[Key, Key]]]:
        """Allows no other deletions from now on than those that were noted, and returns them."""
        if not self._folder.child_deletions.exists():
            write_rows(self._folder.child_deletions, self._planned)
            self._publish(self._folder.child_deletions)
        self._allowed = RowSet(self._folder.child_deletions, self._scratch)
        return self._planned
