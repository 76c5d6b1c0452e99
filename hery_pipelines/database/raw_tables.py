"""Reads and writes the raw rows of every table that a resource writes to."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.parent_names import ParentNames
from hery_pipelines.database.raw_rows import Lists, RawRow, RawTable
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.sql_types import Key


def _rows_by_text(all_lists: Sequence[Lists], name: str) -> dict[str, RawRow]:
    return {repr(row): row for lists in all_lists for row in lists.get(name, ())}


class RawTables:
    """The raw view of each table that a resource writes to."""

    def __init__(
        self, connection: sa.Connection, mapping: TableMapping, live: Mapping[sa.Table, ReflectedTable]
    ) -> None:
        self.own = RawTable(connection, mapping.table, mapping.identity, live[mapping.table])
        self.parents: dict[str, RawTable] = {}
        for each, link in mapping.links:
            table, identity = link.target.table, list(link.target.table.primary_key) or [link.referred]
            self.parents[each.name] = RawTable(connection, table, identity, live[table])
        self.lists = {
            each.name: (RawTable(connection, link.table, [*link.owner_key, link.item], live[link.table]), link)
            for each, link in mapping.lists
        }
        self.parent_names = ParentNames(connection, mapping, self.own)

    def read_lists(self, connection: sa.Connection, ids: Sequence[Key]) -> list[Lists]:
        """Returns each row's many-to-many links. The result is empty if the resource has no list."""
        found: list[Lists] = [{} for _ in ids] if self.lists else []
        for name, (raw, link) in self.lists.items():
            referring = [column.name for column in link.owner_key]
            owners = self.own.read(connection, ids, [column.name for column in link.owner_key.values()])
            by_owner: dict[Key, list[RawRow]] = {}
            for row in raw.read_where(connection, referring, {owner for owner in owners.values() if None not in owner}):
                by_owner.setdefault(tuple(row[column] for column in referring), []).append(row)
            for lists, each in zip(found, ids, strict=True):
                lists[name] = sorted(by_owner.get(owners.get(each, ()), []), key=repr)
        return found

    def replace_lists(self, connection: sa.Connection, current: Sequence[Lists], wanted: Sequence[Lists]) -> None:
        for name, (raw, _) in self.lists.items():
            old, new = _rows_by_text(current, name), _rows_by_text(wanted, name)
            surplus = [row for text, row in old.items() if text not in new]
            raw.delete(connection, [tuple(row[column.name] for column in raw.identity) for row in surplus])
            raw.insert(connection, [row for text, row in new.items() if text not in old])
