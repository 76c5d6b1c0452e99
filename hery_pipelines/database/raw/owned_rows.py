"""Reads and writes the raw rows that are part of another table's rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.base import GuardedDelete
from hery_pipelines.database.errors import CascadeError
from hery_pipelines.database.raw.foreign_keys import Referrers
from hery_pipelines.database.raw.rows import Lists, RawRow, RawTable
from hery_pipelines.mapping.fields import Association
from hery_pipelines.sql_types import Column, Key


class OwnedTable(NamedTuple):
    """A table whose rows are part of another table's: children, links, or the rest of an inheriting model's row."""

    raw: RawTable
    owner_key: Mapping[Column, Column]
    """Its columns that refer to the owner, each with the owner's column."""
    association: Association | None = None
    has_children: bool = False
    goes_with_instance: bool = True
    """Whether the ORM deletes these rows with their owner."""

    @property
    def owner(self) -> Column:
        return self.association.owner if self.association else next(iter(self.owner_key))

    def id_of(self, row: RawRow) -> Key:
        return tuple(row[column.name] for column in self.raw.identity)


class OwnedRows:
    """Reads and replaces the raw rows that belong to a table's rows. `tables` come in the order of their inserts."""

    def __init__(self, owner: RawTable, tables: Mapping[str, OwnedTable]) -> None:
        self.owner, self.tables = owner, tables
        self._guards: dict[str, tuple[Referrers, GuardedDelete]] = {}

    @property
    def own_tables(self) -> list[sa.Table]:
        return [self.owner.table, *(each.raw.table for each in self.tables.values())]

    def read(self, connection: sa.Connection, ids: Sequence[Key], with_children: bool = True) -> list[Lists]:
        """Returns what each row owns. The result is empty if there are no owned tables."""
        tables = {name: table for name, table in self.tables.items() if with_children or not table.has_children}
        found: list[Lists] = [{} for _ in ids] if tables else []
        for name, table in tables.items():
            referring = [column.name for column in table.owner_key]
            owners = self.owner_keys(connection, table, ids)
            by_owner: dict[Key, list[RawRow]] = {}
            for row in table.raw.read_where(connection, referring, {key for key in owners if None not in key}):
                by_owner.setdefault(tuple(row[column] for column in referring), []).append(row)
            for lists, owner in zip(found, owners, strict=True):
                lists[name] = sorted(by_owner.get(owner, []), key=repr)
        return found

    def child_digests(self, connection: sa.Connection, ids: Sequence[Key], names: Sequence[str]) -> list[int]:
        """Returns for each row a number that changes with these columns of its children, if the database can."""
        for table in (each for each in self.tables.values() if each.has_children):
            referring = [column.name for column in table.owner_key]
            owners = self.owner_keys(connection, table, ids)
            sums = table.raw.digest_sums(connection, referring, [key for key in owners if None not in key], names)
            return [] if sums is None else [sums.get(owner, 0) for owner in owners]
        return []

    def owner_keys(self, connection: sa.Connection, table: OwnedTable, ids: Sequence[Key]) -> Sequence[Key]:
        """Returns the values by which an owned table refers to these rows."""
        names = [column.name for column in table.owner_key.values()]
        if names == [column.name for column in self.owner.identity]:
            return ids
        found = self.owner.read(connection, ids, names)
        return [found.get(each, (None,)) for each in ids]

    def replace(self, connection: sa.Connection, current: Sequence[Lists], wanted: Sequence[Lists]) -> None:
        """Turns the current rows into the wanted ones. Raises `CascadeError` if another row refers to a surplus one."""
        rows = {name: (self._by_id(name, current), self._by_id(name, wanted)) for name in self.tables}
        for name, (old, new) in reversed(rows.items()):
            self.delete(connection, name, [each for each in old if each not in new])
        for name, (old, new) in rows.items():
            raw, kept = self.tables[name].raw, new.keys() & old.keys()
            changed = ((each, {k: v for k, v in new[each].items() if v != old[each].get(k, v)}) for each in kept)
            raw.update(connection, [(each, values) for each, values in changed if values])
            added = [row for each, row in new.items() if each not in old]
            if self.tables[name].has_children:
                added = _with_free_ids(connection, raw, added)
            raw.insert(connection, added)

    def delete(self, connection: sa.Connection, name: str, ids: Sequence[Key]) -> None:
        raw = self.tables[name].raw
        if ids and self.tables[name].association:
            raw.delete(connection, ids, are_links=True)
        elif ids:
            referrers, guard = self._guard(connection, name)
            if held := referrers.from_other_tables(connection, ids):
                raise CascadeError(next(iter(held.values())))
            guard(connection, partial(raw.delete, connection, ids))

    def referrers_of(self, connection: sa.Connection, name: str, ids: Sequence[Key]) -> dict[Key, str]:
        """Returns the rows of an owned table that others refer to, each with the name of such a table."""
        return self._guard(connection, name)[0].from_other_tables(connection, ids) if ids else {}

    def referenced(self, connection: sa.Connection, ids: Sequence[Key]) -> dict[Key, str]:
        """Returns the owners of the rows to which another table refers, each with the name of such a table."""
        names = [name for name, table in self.tables.items() if not table.association]
        found = dict[Key, str]()
        owned = self.read(connection, ids) if names else []
        for name in names:
            owners = {
                self.tables[name].id_of(row): each
                for each, lists in zip(ids, owned, strict=True)
                for row in lists[name]
            }
            held = self.referrers_of(connection, name, list(owners))
            found |= {owners[each]: table for each, table in held.items()}
        return found

    def _guard(self, connection: sa.Connection, name: str) -> tuple[Referrers, GuardedDelete]:
        if name not in self._guards:
            raw = self.tables[name].raw
            referrers = Referrers(connection, raw, [each.owner for each in self.tables.values()], in_order=False)
            self._guards[name] = (
                referrers,
                dialect_of(connection).cascade_guard(connection, raw.table, referrers.searched),
            )
        return self._guards[name]

    def _by_id(self, name: str, all_lists: Sequence[Lists]) -> dict[Key, RawRow]:
        return {self.tables[name].id_of(row): row for lists in all_lists for row in lists.get(name, ())}


def _with_free_ids(connection: sa.Connection, raw: RawTable, rows: list[RawRow]) -> list[RawRow]:
    """Gives a new id to each row whose generated id has been used again since it was deleted."""
    if not rows or (serial := raw.table.autoincrement_column) is None or not dialect_of(connection).may_reuse_ids:
        return rows
    ids = [row[serial.name] for row in rows]
    taken = [each for (each,) in raw.read(connection, zip(ids), [])]
    new = dict(zip(taken, raw.unused_ids(connection, len(taken), max(ids)), strict=True))
    return [row | {serial.name: new.get(row[serial.name], row[serial.name])} for row in rows]
