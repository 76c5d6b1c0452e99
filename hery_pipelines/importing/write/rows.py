"""Writes a plan's rows to the resource's own table."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Protocol

import sqlalchemy as sa

from hery_pipelines.database.dialects.postgresql.copy_in import Copy
from hery_pipelines.database.errors import SkippedRowError
from hery_pipelines.database.insert import OMITTED, Inserter, RefusedRow, copy_good_rows
from hery_pipelines.database.raw.delete import DeleteRows
from hery_pipelines.database.update import RowChanges, Updater
from hery_pipelines.importing.batch import Batch, Members, take
from hery_pipelines.importing.resolve.orm.instances import LookupIds
from hery_pipelines.importing.resolve.plan import ChildPlan, Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.mapping.columns import has_insert_default
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.sql_types import Column, Key, Values

SendRows = Callable[[], Sequence[Key | RefusedRow]]
"""Writes prepared rows, and returns each new one's identity or error. It runs none of the application's code."""


class RowWriter(Protocol):
    """Writes the rows of a resource's own table. The caller writes parents, lists and the undo journal."""

    own_lists: Set[str]
    """The lists that it writes itself."""

    def write(
        self, connection: sa.Connection, batch: Batch, plan: Plan, ids: LookupIds, child_ids: LookupIds
    ) -> list[Key]:
        """Applies the plan's updates and creates, with their children. Returns the identities of the new rows."""

    def prepare(
        self, connection: sa.Connection, batch: Batch, plan: Plan, ids: LookupIds, child_ids: LookupIds
    ) -> SendRows | None:
        """Does the part of `write` that must run on this thread. Returns None if it cannot be split so."""

    def update(self, connection: sa.Connection, identities: Sequence[Key], values: Mapping[Column, Any]) -> None:
        """Gives some stored rows the same values."""

    def delete_rows(self, connection: sa.Connection) -> DeleteRows | None:
        """Returns its own way to delete rows, if a plain statement will not do."""


class BulkRowWriter:
    """Writes many rows a statement, without the ORM."""

    own_lists: Set[str] = frozenset()

    def __init__(self, planner: Planner) -> None:
        self._planner, tables = planner, planner.tables
        self._mapping = mapping = tables.mapping
        self._children = BulkRowWriter(planner.children.rows) if planner.children else None
        self._scope = tables.scope
        self._inserter = Inserter(mapping.table, mapping.identity, tables.live, mapping.defaults)
        self._updater = Updater(mapping.table, mapping.identity, tables.live)

    def write(
        self, connection: sa.Connection, batch: Batch, plan: Plan, ids: LookupIds, child_ids: LookupIds
    ) -> list[Key]:
        created = self._write_own(connection, batch, plan, ids, {})
        if plan.children:
            self._write_children(connection, batch, plan, plan.children, child_ids, created)
        return created

    def _write_own(
        self, connection: sa.Connection, batch: Batch, plan: Plan, ids: LookupIds, owners: Values
    ) -> list[Key]:
        self._updater.update(connection, self._changes(plan, ids))
        if not plan.creates:
            return []
        return self._inserter.insert(connection, self._new_columns(batch, plan, ids) | owners, len(plan.creates))

    def _write_children(
        self,
        connection: sa.Connection,
        batch: Batch,
        plan: Plan,
        children: ChildPlan,
        ids: LookupIds,
        created: list[Key],
    ) -> None:
        declared, members, raw = self._mapping.children, batch.members, self._planner.raw
        assert declared and members and self._children and raw.children
        deleted = [each.identity for record in plan.updates for each in children.deleted.get(record, ())]
        if soft_delete := declared.mapping.soft_delete:
            self._children.update(connection, deleted, soft_delete.marks())
        else:
            raw.owned.delete(
                connection, declared.name, list(filter(None, raw.children.own.to_raw(connection, deleted)))
            )
        identities = dict(zip(plan.creates, created, strict=True))
        identities |= {n: each.identity for n, each in plan.updates.items()}
        referred = self._planner.stored.values_of(connection, declared.owner_referred, list(identities.values()))
        own = children.of_records(batch, plan.written)
        owners = _owners(members, own, dict(zip(identities, referred, strict=True)))
        self._children._write_own(connection, members.children, own, ids, {declared.owner: owners})

    def prepare(
        self, connection: sa.Connection, batch: Batch, plan: Plan, ids: LookupIds, child_ids: LookupIds
    ) -> SendRows | None:
        if not self._can_prepare_children(plan):
            return None
        statements, copy = self._updater.bulk_statements(connection, self._changes(plan, ids)), None
        if statements is not None and plan.creates:
            copy = self._inserter.prepare_copy(connection, self._new_columns(batch, plan, ids), len(plan.creates))
        if statements is None or (plan.creates and copy is None):
            return None

        copies = self._copy_children(connection, batch, plan, child_ids, copy.identities) if copy else []
        if None in copies:
            return None

        def send() -> Sequence[Key | RefusedRow]:
            if any(connection.execute(statement).rowcount < count for statement, count in statements):
                raise SkippedRowError
            if copy and not plan.children:
                return copy_good_rows(connection, copy)
            for each in filter(None, (copy, *copies)):
                each.send(connection)
            return copy.identities if copy else []

        return send

    def _can_prepare_children(self, plan: Plan) -> bool:
        """Whether only new records get children, which refer to the ids that those are about to get."""
        if (declared := self._mapping.children) is None or plan.children is None:
            return True
        refers_to_id = {declared.owner_referred} == set(self._mapping.identity)
        return refers_to_id and plan.children.changed.isdisjoint(plan.updates)

    def _copy_children(
        self, connection: sa.Connection, batch: Batch, plan: Plan, ids: LookupIds, created: list[Key]
    ) -> list[Copy | None]:
        declared, members, writer = self._mapping.children, batch.members, self._children
        if not (declared and members and writer and plan.children):
            return []
        if not (own := plan.children.of_records(batch, plan.written)).creates:
            return []
        owners = _owners(members, own, {record: each for record, (each,) in zip(plan.creates, created, strict=True)})
        columns = writer._new_columns(members.children, own, ids) | {declared.owner: owners}
        return [writer._inserter.prepare_copy(connection, columns, len(owners))]

    def update(self, connection: sa.Connection, identities: Sequence[Key], values: Mapping[Column, Any]) -> None:
        self._updater.update(connection, [(each, values) for each in identities])

    def delete_rows(self, connection: sa.Connection) -> None:
        return None

    def _changes(self, plan: Plan, ids: LookupIds) -> RowChanges:
        return [(each.identity, changed_columns(self._mapping, plan, n, ids)) for n, each in plan.updates.items()]

    def _new_columns(self, batch: Batch, plan: Plan, ids: LookupIds) -> Values:
        mapping = self._mapping
        new = plan.new_values(batch)
        positions = plan.creates
        count = len(plan.creates)
        columns: dict[Column, Any] = {each: [self._scope[each.name]] * count for each in mapping.scope.values()}
        for each in mapping.stored_fields:
            if each.column is not None:
                values = take(ids[each.name], positions) if each.link else new.part(each.name, positions)
                # Only an empty cell of a field that takes null means null; any other gap is the column's to fill.
                means_null = each.nullable and each.name in batch.cells
                if has_insert_default(each.column, mapping.defaults) and not means_null:
                    values = [OMITTED if value is None else value for value in values]
                columns[each.column] = values
        if plan.prepared:
            columns = {column: list(values) for column, values in columns.items()}
            for index, position in enumerate(positions):
                for name, value in plan.prepared.get(position, {}).items():
                    if (column := mapping.columns[name]) not in columns:
                        columns[column] = [OMITTED] * count
                    columns[column][index] = value
        return columns


def _owners(members: Members, children: Plan, by_record: Mapping[int, Any]) -> list[Any]:
    """Returns the value by which each new child refers to its parent."""
    return take(by_record, take(members.records, children.creates))


def changed_columns(mapping: TableMapping, plan: Plan, position: int, ids: LookupIds) -> dict[Column, Any]:
    """Returns what one update sets. A lookup that is not in `ids` keeps its name."""
    changed = {
        column: ids[name][position] if name in ids else value
        for name, value in plan.updates[position].values.items()
        if (column := mapping.fields[name].column) is not None
    }
    return changed | {mapping.columns[name]: value for name, value in plan.prepared.get(position, {}).items()}
