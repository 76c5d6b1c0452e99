"""A live table and its parents as SQLAlchemy tables, for drafting a declaration.

SQLAlchemy's own reflection gives up on references that SQLite allows: to a table that is gone, or in another case.
"""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn

from hery_pipelines.codecs.source import can_count_up, reflected_type
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.reflection import reflect_table
from hery_pipelines.sql_types import Column


class Reflection:
    def __init__(self, connection: sa.Connection, name: str, schema: str | None) -> None:
        self._connection, self._inspector, self._metadata = connection, sa.inspect(connection), sa.MetaData()
        self.live: dict[sa.Table, ReflectedTable] = {}
        """The parents, and then the table itself."""
        self.referred: dict[Column, Column] = {}
        """For each of the table's columns that is a foreign key by itself."""
        self.table = self._reflect(name, schema)
        for key in self._inspector.get_foreign_keys(name, schema):
            parent_name = _spelled(key["referred_table"], self._inspector.get_table_names(key["referred_schema"]))
            if parent_name is None or len(key["constrained_columns"]) != 1:
                continue
            parent = self._reflect(parent_name, key["referred_schema"])
            referred = key["referred_columns"] or [column.name for column in parent.primary_key]
            if referred and (column_name := _spelled(referred[0], parent.c.keys())):
                self.referred[self.table.c[key["constrained_columns"][0]]] = parent.c[column_name]
        self.live[self.table] = self.live.pop(self.table)

    def _reflect(self, name: str, schema: str | None) -> sa.Table:
        table = sa.Table(name, self._metadata, schema=schema)
        if table not in self.live and (live := reflect_table(self._connection, table)):
            self.live[table] = live
            primary = self._inspector.get_pk_constraint(name, schema)["constrained_columns"]
            foreign = [key["constrained_columns"] for key in self._inspector.get_foreign_keys(name, schema)]
            for each in live.columns.values():
                may_count_up = primary == [each["name"]] and primary not in foreign
                table.append_column(_column(each, each["name"] in primary, may_count_up))
        return table


def _column(found: ReflectedColumn, primary: bool, may_count_up: bool) -> Column:
    computed = [sa.Computed(found["computed"]["sqltext"])] if "computed" in found else []
    has_default = not computed and (found["default"] is not None or "identity" in found)
    return sa.Column(
        found["name"],
        reflected_type(found),
        *computed,
        primary_key=primary,
        nullable=found["nullable"],
        autoincrement=may_count_up and can_count_up(found),
        server_default=sa.FetchedValue() if has_default else None,
    )


def _spelled(name: str, names: Iterable[str]) -> str | None:
    """The name as its table or column spells it, which a reference in SQLite need not."""
    fitting = [each for each in names if each.lower() == name.lower()]
    return name if name in fitting else next(iter(fitting), None)
