"""Deletes rows for a sync or an undo, and never lets a deletion cascade to other rows."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from hery_pipelines.database.constraint_errors import isolate_bad_rows, referring_table
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.errors import CascadeError
from hery_pipelines.database.foreign_keys import Referrers
from hery_pipelines.database.raw_rows import RawTable
from hery_pipelines.database.raw_tables import RawTables
from hery_pipelines.sql_types import Key

REFUSED = ""
"""Replaces the name of a referring table when the database refuses a deletion for another reason."""


def reason_not_deleted(table: str) -> str:
    return "the database refuses to delete it" if table == REFUSED else f"rows in {table} refer to it"


class Deleter:
    """Deletes rows from one table. With `owner`, it is a resource's own table, and a row's links are deleted too."""

    def __init__(self, connection: sa.Connection, raw: RawTable, owner: RawTables | None = None) -> None:
        self._raw, self._owner = raw, owner
        self.referrers = Referrers(connection, raw, [link for _, link in owner.lists.values()] if owner else ())
        self._guard = dialect_of(connection).cascade_guard(connection, raw.table, self.referrers.searched)

    def delete(self, connection: sa.Connection, ids: Sequence[Key]) -> dict[Key, str]:
        """Deletes the rows that it can, in order. Returns the others, each with a table that refers to it."""
        kept = self.referrers.undeletable(connection, ids) if ids else {}
        deletable = [each for each in ids if each not in kept]
        for piece, result in isolate_bad_rows(connection, deletable, partial(self._delete_all, connection)):
            if isinstance(result, Exception):
                table = result.table if isinstance(result, CascadeError) else referring_table(result)
                kept[piece[0]] = table or REFUSED
        return kept

    def _delete_all(self, connection: sa.Connection, ids: Sequence[Key]) -> None:
        if self._owner:
            self._owner.replace_lists(connection, self._owner.read_lists(connection, ids), [])
        self._guard(connection, partial(self._raw.delete, connection, ids))
