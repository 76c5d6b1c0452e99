"""Detects that an id now belongs to a different record, on databases that reuse ids.

The journal keeps a name beside each such id. An undo restores the reference only if the record still has that name.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import sqlalchemy as sa

from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.names import untyped
from hery_pipelines.database.raw.foreign_keys import referred_columns
from hery_pipelines.database.raw.rows import Lists, RawRow, RawTable
from hery_pipelines.database.select import fetch
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.sql_types import Key

ParentId = tuple[str, Any]
"""A column that refers to a record, as `table.column`, and the id in it."""


class _Parent(NamedTuple):
    table: sa.TableClause
    id: str
    name_columns: list[str]
    """The columns that tell one record from another. Empty if nothing but the id is unique."""


class ParentNames:
    """Reads the names of the records that a resource's rows refer to."""

    def __init__(self, connection: sa.Connection, mapping: TableMapping, own: RawTable) -> None:
        self._table, self._lists = own.table.name, {each.name: link for each, link in mapping.lists}
        self._referred: dict[str, tuple[str, str, str | None]] = {}
        """By the referring column: the parent's table, its column of ids, and a lookup's target."""
        self._parents: dict[str, _Parent | None] = {}
        if not dialect_of(connection).may_reuse_ids:
            return
        scope = {column.name for column in mapping.scope.values()}
        for name, (table, referred) in referred_columns(connection, own).items():
            if name not in scope:
                self._referred[f"{self._table}.{name}"] = table, referred, None
        for each, link in mapping.links:
            column = link.association.item if link.association else each.column
            if column is not None and link.target is not link.referred:
                target = link.target.table.fullname, link.referred.name, link.target.name
                self._referred[f"{column.table.name}.{column.name}"] = target

    def ids_in(self, row: RawRow, lists: Lists) -> list[ParentId]:
        """Returns the ids of other records that a row and its lists hold."""
        ids = [(f"{self._table}.{name}", value) for name, value in row.items()]
        for name, links in lists.items():
            if association := self._lists.get(name):
                item = association.item.name
                ids += [(f"{association.table.name}.{item}", link[item]) for link in links]
        return [(source, value) for source, value in ids if source in self._referred and value is not None]

    def read(self, connection: sa.Connection, ids: Iterable[ParentId]) -> dict[str, dict[str, str]]:
        """Returns the current names of these records, by the referring column and the id."""
        wanted: dict[str, set[Key]] = {}
        for source, each in ids:
            wanted.setdefault(source, set()).add((each,))
        names = {}
        for source, keys in wanted.items():
            if source not in self._parents:
                self._parents[source] = _reflect(connection, *self._referred[source])
            if (parent := self._parents[source]) is None:
                continue
            table, id_name, name_columns = parent
            query = sa.select(table.c[id_name].label(None), *(table.c[name] for name in name_columns or table.c.keys()))
            rows = fetch(connection, query, [table.c[id_name]], keys)
            names[source] = {
                str(each): ascii(values if name_columns else _first_text(values)) for each, *values in rows
            }
        return names


def _reflect(connection: sa.Connection, full_name: str, referred: str, target: str | None) -> _Parent | None:
    """Reads which columns name a table's records. Returns None if the table never reuses an id."""
    schema, _, name = full_name.rpartition(".")
    if not dialect_of(connection).reuses_ids(connection, name, schema or None, referred):
        return None
    inspector = sa.inspect(connection)
    columns = [each["name"] for each in inspector.get_columns(name, schema or None)]
    indexes = inspector.get_indexes(name, schema or None, include_auto_indexes=True)
    unique = (list(filter(None, each["column_names"])) for each in indexes if each["unique"])
    name_columns = [target] if target else next((each for each in unique if each and referred not in each), [])
    return _Parent(untyped(name, schema or None, columns), referred, name_columns)


def _first_text(values: list[Any]) -> object:
    """Returns a record's first text. That is usually its name, and survives edits to the other columns."""
    return next((each for each in values if isinstance(each, str)), values)
