"""Gives raw access to every table that a resource writes to."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.raw.owned_rows import OwnedRows, OwnedTable
from hery_pipelines.database.raw.parent_names import ParentNames
from hery_pipelines.database.raw.rows import RawTable
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.tables import ModelTables
from hery_pipelines.sql_types import Column


class RawTables:
    """The raw view of each table that a resource writes to."""

    def __init__(
        self, connection: sa.Connection, mapping: TableMapping, live: Mapping[sa.Table, ReflectedTable]
    ) -> None:
        def raw(table: sa.Table, identity: Sequence[Column], model: ModelTables | None = None) -> RawTable:
            version = model.version_column if model and mapping.orm is not False else None
            return RawTable(connection, table, identity, live[table], version)

        def extensions(tables: Mapping[sa.Table, Mapping[Column, Column]]) -> dict[str, OwnedTable]:
            # The space keeps the name apart from a field's.
            return {f"table {each.name}": OwnedTable(raw(each, list(key)), key) for each, key in tables.items()}

        self.own, lists = raw(mapping.table, mapping.identity, mapping.model), {}
        for field, each in mapping.lists:
            key = {own: mapping.model.same_in(mapping.table, other) for own, other in each.owner_key.items()}
            lists[field.name] = OwnedTable(raw(each.table, [*key, each.item]), key, each, goes_with_instance=False)
        children = mapping.children
        self.children: RawTables | None = RawTables(connection, children.mapping, live) if children else None
        if children and self.children:
            # The column that is not the scope's comes first, as the one by which a child refers to its parent.
            key = {children.owner: children.owner_referred, **children.owner_key}
            lists[children.name] = OwnedTable(self.children.own, key, None, True, children.relationship.cascade.delete)
        self.owned = OwnedRows(self.own, extensions(mapping.model.all_extensions) | lists)
        self.parents: dict[str, RawTable] = {}
        self.owned_by_parents: list[OwnedRows] = []
        for lookup, link in mapping.links:
            self.parents[lookup.name] = raw(link.model.table, link.identity, link.model)
            self.owned_by_parents.append(OwnedRows(self.parents[lookup.name], extensions(link.model.extensions)))
        if children and self.children:
            self.parents |= {children.prefix + name: each for name, each in self.children.parents.items()}
            self.owned_by_parents += self.children.owned_by_parents
        self.parent_names = ParentNames(connection, mapping, self.own)
