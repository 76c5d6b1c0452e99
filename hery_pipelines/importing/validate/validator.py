"""Judges rows: reads their cells, runs the schema, and fits the results to their columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.codecs.base import FileLocale
from hery_pipelines.codecs.column import ColumnFit
from hery_pipelines.codecs.numeric import DecimalMark
from hery_pipelines.codecs.packed import PackedCells, PackedColumn
from hery_pipelines.codecs.parsing import CellErrors, ColumnReader
from hery_pipelines.codecs.select import ValueType
from hery_pipelines.codecs.temporal import Calendar
from hery_pipelines.database.reflection import ReflectedTable
from hery_pipelines.errors import DeclarationError
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Columns, Fault, Faults
from hery_pipelines.importing.row_errors import redacted_sentence
from hery_pipelines.importing.validate.pydantic_adapter import SchemaAdapter
from hery_pipelines.importing.validate.validation_pass import Cells, Given, Trial, ValidationResult
from hery_pipelines.mapping.model import Column, Field, is_nullable
from hery_pipelines.messages import suggestion
from hery_pipelines.resource import Resource, mapping_of


class RowValidator:
    def __init__(
        self,
        resource: Resource,
        live: Mapping[sa.Table, ReflectedTable],
        dialect: sa.Dialect,
        notation: FileLocale,
        calendar: Calendar,
        null_values: Collection[str],
        scope: Mapping[str, Any],
    ) -> None:
        self.resource, self.mapping, self.schema = resource, mapping_of(resource), SchemaAdapter(resource.schema)
        self._live, self._dialect, self._calendar = live, dialect, calendar
        self._null_values = null_values
        self._fits: dict[Column, ColumnFit] = {}
        self.scope_inputs = {
            name: scope[column.name]
            for name, column in self.mapping.scope.items()
            if name in resource.schema.model_fields
        }

        def reader(each: Field, value_type: ValueType) -> ColumnReader:
            stated = each.name in notation.stated
            return ColumnReader(
                value_type,
                replace(calendar, order=notation.date_order, stated=stated),
                DecimalMark(notation.marks.get(each.name), stated, each.name not in notation.doubtful),
                each.link.separator if each.link and each.association else None,
            )

        fields = self.mapping.fields.values()
        self._readers = {each.name: reader(each, each.cell_type) for each in fields}
        self.second_readers = {
            each.name: reader(each, each.meant_type) for each in fields if each.meant_type != each.cell_type
        }
        self._plain = [
            each
            for each in self.mapping.stored_fields
            if each.column is not None and self.schema.is_plain(each.name)
            if not (null_values or each.schema_sees_id)
        ]

    def read(self, name: str, cells: Sequence[Cell]) -> tuple[list[Any], CellErrors]:
        if self._null_values:
            cells = ["" if cell_text(cell) in self._null_values else cell for cell in cells]
        return self._readers[name].read(cells)

    def fit(self, column: Column, values: Sequence[Any]) -> tuple[list[Any], CellErrors]:
        return self._fit(column).fit(values)

    def _fit(self, column: Column) -> ColumnFit:
        if column not in self._fits:
            live, is_key = self._live[column.table], column in set(self.mapping.key_columns)
            self._fits[column] = ColumnFit(
                column.type, live.type_of(column), self._dialect, self._calendar, is_key, live.encoding
            )
        return self._fits[column]

    def judge(self, cells: Cells, size: int, given: Given | None = None, final: bool = False) -> ValidationResult:
        """Unless `final`, a column that the file lacks is no fault, since a stored row may make up for it."""
        return Trial(self, cells, size, given or {}, final).verdict()

    def validate_new(self, cells: Columns, size: int) -> tuple[Columns, Faults]:
        """As `judge` does. A column that passes just as it is written stays the text that it was."""
        written = {each.name: column for each in self._plain if (column := self._as_written(each, cells))}
        verdict = Trial(self, cells, size, {}, False, written.keys()).verdict()
        return Columns(verdict.values, written), verdict.faults

    def _as_written(self, each: Field, cells: Columns) -> PackedColumn | None:
        texts = cells.unread(each.name) if each.name in cells else None
        column = self._readers[each.name].read_as_written(texts) if isinstance(texts, PackedCells) else None
        assert each.column is not None and each.holder is not None
        if column is None or (column.has_gaps and not (each.takes_null and is_nullable(each.column))):
            return None
        values = column.distinct if each.link else column.filled  # A lookup's few names are wanted again later.
        accepted = self.schema.leaves_alone(each.name, values) and self._fit(each.holder).takes(column.kind, values)
        return column if accepted and (not column.has_gaps or self.schema.leaves_alone(each.name, [None])) else None

    def prepare(self, instance: BaseModel, secrets: Sequence[str]) -> dict[str, Any] | Fault:
        """The further column values for a new or changed row."""
        assert self.resource.prepare is not None
        try:
            extra = dict(self.resource.prepare(instance) or {})
        except ValueError as error:
            return Fault(None, "invalid", "This row is not accepted: " + redacted_sentence(str(error), secrets))
        except Exception as error:
            said = redacted_sentence(f"{type(error).__name__}: {error}", secrets)
            raise DeclarationError(f"The prepare function of {self.resource.name} raised {said}") from None
        for name, value in extra.items():
            column = self.mapping.columns.get(name)
            if column is None or name in self.mapping.scope or column in set(self.mapping.key_columns):
                raise DeclarationError(
                    f'The prepare function of {self.resource.name} returned "{name}". It may return the columns of '
                    f"{self.mapping.table.name}, other than the key and the scope."
                    f"{suggestion(name, self.mapping.columns.keys() - {name})}"
                )
            (extra[name],), problems = self.fit(column, [value])
            if problems:
                return Fault(
                    None, "invalid", f"The {name} made for this row {redacted_sentence(problems[0].reason, secrets)}"
                )
        return extra

    def secrets(self, cells: Cells, position: int) -> list[str]:
        """What no message may quote: the row's secret cells, also as a validator is likely to have changed them."""
        texts = (cell_text(cells[name][position]) for name in cells if self.mapping.fields[name].secret)
        return [spelling for text in texts if text for spelling in {text, text.lower(), text.upper()}]
