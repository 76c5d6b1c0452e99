"""Converts a resource's cells into values, and its values into what their columns take."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from hery_pipelines.codecs.base import CellErrors, FileLocale
from hery_pipelines.codecs.column import ColumnCodec
from hery_pipelines.codecs.packed import PackedCells, PackedColumn
from hery_pipelines.codecs.rules import TypeRules
from hery_pipelines.formats.base import Cell
from hery_pipelines.importing.context import TargetTables
from hery_pipelines.importing.options import ResolvedOptions
from hery_pipelines.sql_types import Column


class CellConverter:
    """Applies each field's codec under one file's locale, and each column's codec on one database."""

    def __init__(
        self,
        tables: TargetTables,
        options: ResolvedOptions,
        locale: FileLocale,
        epoch: datetime | None,
        rules: TypeRules,
    ) -> None:
        self.tables, self._options, self._rules = tables, options, rules
        fields = tables.mapping.fields
        self.locales = {name: locale.of_field(name, options.zone, epoch) for name in fields}
        self._parsers = {name: each.codec.parser(self.locales[name]) for name, each in fields.items()}
        self._searched_columns = {*tables.mapping.key_columns, *(link.target for _, link in tables.mapping.links)}
        self._columns: dict[Column, ColumnCodec] = {}

    def parse(self, name: str, cells: Sequence[Cell]) -> tuple[list[Any], CellErrors]:
        return self._parsers[name].parse(self._options.without_nulls(cells))

    def filled(self, name: str, cells: Mapping[str, Sequence[Cell]]) -> list[int]:
        """Returns the positions at which the file has a value for the field."""
        return [n for n, cell in enumerate(self._options.without_nulls(cells.get(name, ()))) if cell != ""]

    def parse_packed(self, name: str, cells: Sequence[Cell]) -> PackedColumn | None:
        cells = self._options.without_nulls(cells)
        return self._parsers[name].parse_packed(cells) if isinstance(cells, PackedCells) else None

    def coerce(self, column: Column, values: Sequence[Any]) -> tuple[list[Any], CellErrors]:
        return self.codec(column).coerce(values)

    def codec(self, column: Column) -> ColumnCodec:
        if column not in self._columns:
            table = self.tables.reflected.get(column.table)  # A property's column is in none.
            live = table.column(column) if table else None
            self._columns[column] = ColumnCodec(
                column, self._rules, live, self._options.zone, column in self._searched_columns
            )
        return self._columns[column]
