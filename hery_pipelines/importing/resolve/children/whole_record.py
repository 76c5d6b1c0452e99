"""Lets the parent's schema judge a whole record, its stored children included."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.database.existing_rows import StoredChild, live_children
from hery_pipelines.database.related_records import schema_inputs
from hery_pipelines.importing.batch import Fault, Members
from hery_pipelines.importing.resolve.plan import ChildPlan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.mapping.fields import LinkedField


def list_children(
    rows: Planner,
    connection: sa.Connection,
    members: Members,
    records: Iterable[int],
    stored: Mapping[int, list[StoredChild]],
    matched: Mapping[int, StoredChild],
    plan: ChildPlan,
) -> None:
    """Gives the plan each record's children as instances: the stored ones in their order, and then the new ones."""
    children = live_children(chain.from_iterable(stored.values()))
    as_stored = dict(zip((each.identity for each in children), _instances(rows, connection, children), strict=True))
    written = {matched[n].identity: n for n in plan.rows.updates}
    for record in records:
        own, deleted = stored.get(record, []), {each.identity for each in plan.deleted.get(record, ())}
        kept = [
            each
            for each in own
            if each.identity not in deleted and (each.identity in as_stored or each.identity in written)
        ]
        sources: list[int | StoredChild] = [written.get(each.identity, each) for each in kept]
        sources += [n for n in members.children_of([record]) if n in plan.rows.instances and n not in matched]
        plan.sources[record] = sources
        plan.lists[record] = [
            as_stored[each.identity]
            if isinstance(each, StoredChild)
            else plan.rows.instances.get(each) or as_stored[matched[each].identity]
            for each in sources
        ]
        plan.stored_lists[record] = [as_stored[each.identity] for each in own if each.identity in as_stored]


def _instances(rows: Planner, connection: sa.Connection, children: Sequence[StoredChild]) -> Iterator[BaseModel]:
    """Makes stored children into instances without validating them, since their values have been converted once."""
    columns = {}
    for field in rows.tables.mapping.stored_fields:
        values: Sequence[Any] = [each.values[field.name] for each in children]
        if isinstance(field, LinkedField) and field.schema_sees_id:
            inputs = schema_inputs(connection, field.link, field.names_in(values), rows.tables.scope)
            columns[field.name] = field.translate(values, inputs)
            continue
        if isinstance(field, LinkedField):
            values = field.translate(values, rows.lookups.cache[field.name].names_of(connection, values) or {})
        columns[field.name] = list(map(field.codec.to_schema, values))
    construct = rows.tables.resource.schema.model_construct
    return (construct(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))


def follow_validators(rows: Planner, plan: ChildPlan, record: int, given: list[BaseModel], made: Any) -> Fault | None:
    """Writes what the parent's validators have changed in its children. Returns a fault for what cannot be followed."""
    fault = Fault(
        None, "invalid", "The application changes this record's children in a way that an import cannot follow."
    )
    if sorted(map(id, made or ())) != sorted(map(id, given)):
        return None if list(made or ()) == given else fault
    mapping = rows.tables.mapping
    for source, before, after in zip(plan.sources[record], plan.lists[record], given, strict=True):
        changed = [each for each in mapping.stored_fields if getattr(before, each.name) != getattr(after, each.name)]
        for field in changed:
            if isinstance(source, StoredChild) or field.column is None or field.link or field in mapping.key:
                return fault
            (value,), errors = rows.validator.converter.coerce(field.column, [getattr(after, field.name)])
            if errors:
                return Fault(None, "invalid", f"The {field.heading} made for this record {errors[0].reason}")
            plan.rows.prepared.setdefault(source, {})[mapping.model.attributes[field.column]] = value
    return None
