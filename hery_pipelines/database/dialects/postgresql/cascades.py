"""Notices when a deletion on PostgreSQL has cascaded to rows that no query of this role can see.

Foreign keys bypass privileges and row security. The transaction's own statistics count what they did all the same.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import sqlalchemy as sa

from hery_pipelines.database.errors import CascadeError
from hery_pipelines.database.names import query_catalog

# `family` holds the tables in which the rows really lie: also partitions, and the tables beneath a view.
_CASCADING = """
with recursive family (id) as (
    select cast(cast(:name as regclass) as oid)
    union
    select member from family, lateral (
        select inhrelid from pg_inherits where inhparent = id
        union all
        select refobjid from pg_rewrite join pg_depend on objid = pg_rewrite.oid
        where ev_class = id and ev_type = '1' and classid = 'pg_rewrite'::regclass and refclassid = 'pg_class'::regclass
    ) members (member)
)
select distinct relname::text, confdeltype <> 'c', conrelid in (select id from family),
    array(select relid::oid from pg_partition_tree(conrelid) union select conrelid)::text
from pg_constraint join pg_class on pg_class.oid = conrelid
where contype = 'f' and confdeltype in ('c', 'n', 'd') and confrelid in (select id from family)
"""
_COUNT = "(select sum(pg_stat_get_xact_tuples_{}(id)) from unnest('{}'::oid[]) id)"


class _Cascade(NamedTuple):
    table: str
    updates: bool
    """It sets the reference to null or to its default, and deletes nothing."""
    is_own: bool
    oids: str


class CascadeGuard:
    """Watches the tables that a deletion from one table can cascade to."""

    def __init__(self, connection: sa.Connection, table: sa.Table, searched: Collection[str]) -> None:
        self._unwatched: str | None = None
        found = map(_Cascade._make, query_catalog(connection, _CASCADING, table))
        # A trigger's updates are counted too, so only the tables that cannot be searched are watched.
        self._cascades = [each for each in found if each.table not in searched]
        if self._cascades and connection.scalar(sa.select(sa.func.current_setting("track_counts"))) != "on":
            self._unwatched = self._cascades[0].table

    def delete(self, connection: sa.Connection, delete: Callable[[], int]) -> None:
        """Calls `delete`, which returns its row count. Raises `CascadeError` for the caller to roll back."""
        if self._unwatched:
            raise CascadeError(self._unwatched)
        before, deleted, after = self._counts(connection), delete(), self._counts(connection)
        for cascade, old, new in zip(self._cascades, before, after, strict=True):
            if new - old > (deleted if cascade.is_own and not cascade.updates else 0):
                raise CascadeError(cascade.table)

    def _counts(self, connection: sa.Connection) -> list[int]:
        counts = [_COUNT.format("updated" if each.updates else "deleted", each.oids) for each in self._cascades]
        return list(connection.exec_driver_sql(f"select array[{', '.join(counts)}]").scalar_one()) if counts else []
