"""Reflects a live table and its parents as SQLAlchemy tables.

SQLAlchemy's own reflection fails on references that SQLite allows: to a dropped table, or in another case.
"""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn

from hery_pipelines.codecs.source import can_autoincrement, reflected_type
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.reflection import reflect_table
from hery_pipelines.sql_types import Column


class Reflection:
    def __init__(self, connection: sa.Connection, name: str, schema: str | None) -> None:
        self._connection, self._inspector, self._metadata = connection, sa.inspect(connection), sa.MetaData()
        self.live: dict[sa.Table, ReflectedTable] = {}
        """What the database reports of each table: the parents first, and then the table itself."""
        self.referred: dict[Column, Column] = {}
        """The referred column of each foreign key that has a single column."""
        self.table = self._reflect(name, schema)
        for key in self._inspector.get_foreign_keys(name, schema):
            parent_name = _find_name(key["referred_table"], self._inspector.get_table_names(key["referred_schema"]))
            if parent_name is None or len(key["constrained_columns"]) != 1:
                continue
            parent = self._reflect(parent_name, key["referred_schema"])
            referred = key["referred_columns"] or [column.name for column in parent.primary_key]
            if referred and (column_name := _find_name(referred[0], parent.c.keys())):
                self.referred[self.table.c[key["constrained_columns"][0]]] = parent.c[column_name]
        self.live[self.table] = self.live.pop(self.table)

    def _reflect(self, name: str, schema: str | None) -> sa.Table:
        table = sa.Table(name, self._metadata, schema=schema)
        if table not in self.live and (live := reflect_table(self._connection, table)):
            self.live[table] = live
            primary = self._inspector.get_pk_constraint(name, schema)["constrained_columns"]
            foreign = [key["constrained_columns"] for key in self._inspector.get_foreign_keys(name, schema)]
            for each in live.columns.values():
                may_increment = primary == [each["name"]] and primary not in foreign
                table.append_column(_column(each, each["name"] in primary, may_increment))
        return table


def _column(reflected: ReflectedColumn, primary: bool, may_increment: bool) -> Column:
    computed = [sa.Computed(reflected["computed"]["sqltext"])] if "computed" in reflected else []
    has_default = not computed and (reflected["default"] is not None or "identity" in reflected)
    return sa.Column(
        reflected["name"],
        reflected_type(reflected),
        *computed,
        primary_key=primary,
        nullable=reflected["nullable"],
        autoincrement=may_increment and can_autoincrement(reflected),
        server_default=sa.FetchedValue() if has_default else None,
    )


def _find_name(name: str, names: Iterable[str]) -> str | None:
    """Finds a name among `names`, preferring the exact case. In SQLite, a reference may use another case."""
    matches = [each for each in names if each.lower() == name.lower()]
    return name if name in matches else next(iter(matches), None)
