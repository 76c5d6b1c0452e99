"""Writes the links of many-to-many lists."""

from collections.abc import Mapping

import sqlalchemy as sa

from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.write.rows import LookupIds
from hery_pipelines.sql_types import Key


def write_lists(
    connection: sa.Connection, planner: Planner, plan: Plan, ids: LookupIds, created: Mapping[int, Key]
) -> None:
    """Adds and removes the links that differ. `created` has the identities of the new rows."""
    for field, association in planner.tables.mapping.lists:
        item_ids, added, removed = ids[field.name], [], []
        identities = [created[n] if n in created else plan.updates[n].identity for n in item_ids]
        owners = planner.stored.values_of(connection, association.owner_referred, identities)
        for (n, items), owner in zip(item_ids.items(), owners, strict=True):
            before = frozenset() if n in created else plan.stored[field.name][plan.updates[n].place]
            added += [(owner, item) for item in dict.fromkeys(items) if item not in before]
            removed += [(owner, item) for item in before.difference(items)]
        planner.stored.relink(connection, association, added, removed)
