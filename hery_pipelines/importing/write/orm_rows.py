"""Writes a plan's rows through the ORM."""

from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from hery_pipelines.database.dialects.postgresql.sequences import advance_sequence
from hery_pipelines.database.errors import CascadeError, SkippedRowError
from hery_pipelines.database.orm import load_instances, open_session
from hery_pipelines.database.raw.delete import DeleteRows
from hery_pipelines.database.select import by_keys
from hery_pipelines.importing.batch import Batch, Faults, take
from hery_pipelines.importing.resolve.orm.errors import ModelRefusal, check_keys, check_scope, refusing, run_rows
from hery_pipelines.importing.resolve.orm.instances import BatchInstances, LookupIds
from hery_pipelines.importing.resolve.orm.key_changes import Moment
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.mapping.columns import constant_default, has_insert_default
from hery_pipelines.mapping.model_code import DELETE_EVENTS, listens_to_flush
from hery_pipelines.sql_types import Column, Key


class OrmRowWriter:
    """Writes rows through a session, one flush for each batch, so that the model's own code runs."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._model, self._mapping = planner, planner.model, planner.tables.mapping
        self.own_lists: Set[str] = {each.name for each, _ in self._mapping.lists} & self._model.relationships.keys()

    def write(
        self, connection: sa.Connection, batch: Batch, plan: Plan, ids: LookupIds, child_ids: LookupIds
    ) -> list[Key]:
        model, faults, created = self._model, Faults(), dict[int, Any]()
        keys = self._planner.keys(batch) if plan.creates else []
        earlier = self._planner.key_changes.moments(batch)
        self._advance_sequence(connection, batch, plan)
        with refusing(), model.sessions.writing(connection) as session:
            instances = BatchInstances(model, session, batch, plan, ids, model.context)
            for planner, rows, own in islice(self._planner.levels(batch, plan), 1, None):
                instances.children = BatchInstances(planner.model, session, rows, own, child_ids, model.context)
                self._refuse_referenced(connection, plan, planner)
            made = run_rows(model, instances, batch, [*plan.updates, *plan.creates], faults)
            if faults:
                raise ModelRefusal(faults)
            created = {position: made[position] for position in plan.creates}
            check_keys(model, created, keys, earlier, Moment.CONSTRUCTOR)
            nulls = self._nulls_with_defaults(batch, plan, created)
            has_listeners = listens_to_flush(model.mapper, session)
            try:
                session.flush()
            except sa.exc.IntegrityError:
                check_keys(model, created, keys, earlier, Moment.FLUSH)
                raise
            check_keys(model, created, keys, earlier, Moment.FLUSH)
            if faults := check_scope(model, made):
                raise ModelRefusal(faults)
            self._clear_defaults(connection, nulls, has_listeners)
            return model.identities(self._mapping.model, list(created.values()), self._mapping.identity)

    def _refuse_referenced(self, connection: sa.Connection, plan: Plan, rows: Planner) -> None:
        """Raises if a row refers to a child that is to be deleted, since the ORM or the database might cascade."""
        assert plan.children and self._mapping.children
        deleted = [each.identity for record in plan.updates for each in plan.children.deleted.get(record, ())]
        ids = [] if rows.tables.mapping.soft_delete else list(filter(None, rows.raw.own.to_raw(connection, deleted)))
        if held := self._planner.raw.owned.referrers_of(connection, self._mapping.children.name, ids):
            raise CascadeError(next(iter(held.values())))

    def prepare(
        self, connection: sa.Connection, batch: Batch, plan: Plan, ids: LookupIds, child_ids: LookupIds
    ) -> None:
        return None

    def update(self, connection: sa.Connection, identities: Sequence[Key], values: Mapping[Column, Any]) -> None:
        with refusing(), self._model.sessions.writing(connection) as session:
            for instance in self._load(session, identities):
                for column, value in values.items():
                    setattr(instance, self._mapping.model.attributes[column], value)

    def delete_rows(self, connection: sa.Connection) -> DeleteRows | None:
        with open_session(connection, self._model.sessions.factory) as session:
            return self._delete if listens_to_flush(self._model.mapper, session, DELETE_EVENTS) else None

    def _delete(self, connection: sa.Connection, ids: Sequence[Key]) -> int:
        own, sessions = self._planner.raw.own, self._model.sessions
        with sessions.tentative():
            with refusing(), sessions.writing(connection) as session:
                instances = self._load(session, own.to_typed(connection, ids))
                for instance in instances:
                    session.delete(instance)
                for other in session.deleted.difference(instances):  # A relationship's cascade has reached it.
                    if (table := sa.inspect(other).mapper.local_table) not in self._planner.raw.owned.own_tables:
                        raise CascadeError(table.name)
            if own.read(connection, ids, []):  # A listener has kept a row.
                raise SkippedRowError
        return len(ids)

    def _load(self, session: Session, identities: Sequence[Key]) -> list[Any]:
        mapping = self._mapping
        instances = load_instances(session, mapping.model, mapping.identity, identities, self._planner.tables.scope)
        if any(each is None for each in instances):
            raise SkippedRowError
        return instances

    def _advance_sequence(self, connection: sa.Connection, batch: Batch, plan: Plan) -> None:
        serial = self._mapping.field_of(self._mapping.table.autoincrement_column)
        sequence = self._planner.tables.live.sequence
        if serial and sequence:
            given = list(filter(None, take(plan.new_values(batch)[serial.name], plan.creates)))
            if given:
                advance_sequence(connection, sequence, max(given))

    def _nulls_with_defaults(self, batch: Batch, plan: Plan, created: Mapping[int, Any]) -> dict[Column, list[Any]]:
        """Returns the new instances that are to have null where the ORM will put the column's default."""
        nulls = {}
        for each in self._mapping.stored_fields:
            if (
                each.column is not None
                and each.nullable
                and each.name in batch.cells
                and has_insert_default(each.column)
            ):
                name, values = self._mapping.model.attributes[each.column], plan.new_values(batch)[each.name]
                nulls[each.column] = [one for n, one in created.items() if values[n] is None is vars(one).get(name)]
        return nulls

    def _clear_defaults(
        self, connection: sa.Connection, nulls: Mapping[Column, list[Any]], has_listeners: bool
    ) -> None:
        """Stores the nulls, or a second import of the file would. What a listener may have given instead stays."""
        model = self._mapping.model
        for column, instances in nulls.items():
            if has_listeners:
                name, default = model.attributes[column], constant_default(column)
                instances = [each for each in instances if vars(each).get(name, default) == default]
            identity = [model.same_in(column.table, each) for each in self._mapping.identity]
            stamps = {each: each for each in column.table.columns if each.onupdate is not None}
            for condition, keys in by_keys(connection, identity, self._model.identities(model, instances, identity)):
                connection.execute(column.table.update().where(condition).values({**stamps, column: sa.null()}), keys)
