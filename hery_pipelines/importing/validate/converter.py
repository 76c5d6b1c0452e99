"""Converts a resource's cells into values, and its values into what their columns take."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from hery_pipelines.codecs.annotations import has_validators
from hery_pipelines.codecs.base import CellErrors, FileLocale
from hery_pipelines.codecs.column import ColumnCodec
from hery_pipelines.codecs.packed import PackedCells, PackedColumn
from hery_pipelines.codecs.rules import TypeRules
from hery_pipelines.formats.base import Cell
from hery_pipelines.importing.context import TargetTables
from hery_pipelines.importing.options import ResolvedOptions
from hery_pipelines.mapping.fields import Field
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
        self._searched_columns = {*tables.mapping.key_columns, *(link.target for _, link in tables.mapping.links)}
        self._columns: dict[Column, ColumnCodec] = {}
        base = replace(options.locale, epoch=epoch)
        self.locales = {
            name: each.codec.localize(locale.of_field(name, base), self._column_places(each))
            for name, each in fields.items()
        }
        self._parsers = {name: each.codec.parser(self.locales[name]) for name, each in fields.items()}
        empty = {name: each.codec.empty_value(self.locales[name]) for name, each in fields.items()}
        self.empty_values = {
            name: each for name, each in empty.items() if each is not None and not options.keeps_if_empty
        }
        """What an empty cell says, in the fields in which the other cells give it a meaning."""
        self.keeps_if_empty = options.keeps_if_empty

    def _column_places(self, field: Field) -> int | None:
        """Returns the places to which a cell can be rounded at once, since no code of the application converts it."""
        if not self._options.locale.rounding or field.column is None or field.link:
            return None
        return None if has_validators(self.tables.resource.schema, field.name) else self.codec(field.column).places

    def parse(self, name: str, cells: Sequence[Cell]) -> tuple[list[Any], CellErrors]:
        values, errors = self._parsers[name].parse(self._options.without_nulls(cells))
        if name in self.empty_values:
            values = [
                self.empty_values[name] if cell == "" else value for cell, value in zip(cells, values, strict=True)
            ]
        return values, errors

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
            locale, is_searched = self._options.locale, column in self._searched_columns
            self._columns[column] = ColumnCodec(column, self._rules, live, locale.zone, is_searched, locale.rounding)
        return self._columns[column]
