"""Deletes rows for a sync or an undo, and never lets a deletion cascade to other rows."""

from collections.abc import Callable, Sequence
from functools import partial

import sqlalchemy as sa

from hery_pipelines.database.constraint_errors import isolate_bad_rows, referring_table
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.errors import CascadeError, LockedRowError
from hery_pipelines.database.raw.foreign_keys import Referrers
from hery_pipelines.database.raw.owned_rows import OwnedRows
from hery_pipelines.sql_types import Key

REFUSED = ""
"""Replaces the name of a referring table when the database refuses a deletion for another reason."""
LOCKED = " "


DeleteRows = Callable[[sa.Connection, Sequence[Key]], int]
"""Deletes the rows with these raw ids, and returns their count."""


def reason_not_deleted(table: str) -> str:
    if table == LOCKED:
        return "the application has kept it locked"
    return "the database refuses to delete it" if table == REFUSED else f"rows in {table} refer to it"


class Deleter:
    """Deletes rows from one table, together with the rows that they own."""

    def __init__(self, connection: sa.Connection, owned: OwnedRows) -> None:
        self._raw, self._owned, tables = owned.owner, owned, owned.tables.values()
        lists = [each.association for each in tables if each.association]
        self.referrers = Referrers(connection, self._raw, [each.owner for each in tables], lists)
        self._guard = dialect_of(connection).cascade_guard(connection, self._raw.table, self.referrers.searched)

    def held_by_other_tables(self, connection: sa.Connection, ids: Sequence[Key]) -> dict[Key, str]:
        return self._owned.referenced(connection, ids) | self.referrers.from_other_tables(connection, ids)

    def delete(
        self, connection: sa.Connection, ids: Sequence[Key], through_model: DeleteRows | None = None
    ) -> dict[Key, str]:
        """Deletes the rows that it can, in order. Returns the others, each with a table that refers to it."""
        kept = self._owned.referenced(connection, ids) | self.referrers.undeletable(connection, ids) if ids else {}
        deletable = [each for each in ids if each not in kept]
        for piece, result in isolate_bad_rows(
            connection, deletable, partial(self._delete_all, connection, through_model)
        ):
            if isinstance(result, Exception):
                table = result.table if isinstance(result, CascadeError) else referring_table(result)
                kept[piece[0]] = LOCKED if isinstance(result, LockedRowError) else table or REFUSED
        return kept

    def _delete_all(self, connection: sa.Connection, through_model: DeleteRows | None, ids: Sequence[Key]) -> None:
        owned = self._owned.read(connection, ids)
        if through_model:  # The ORM deletes the other parts itself, and needs them to load the instances.
            owned = [
                {name: rows for name, rows in each.items() if not self._owned.tables[name].goes_with_instance}
                for each in owned
            ]
        self._owned.replace(connection, owned, [])
        self._guard(connection, partial(through_model or self._raw.delete, connection, ids))
