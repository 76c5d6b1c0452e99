"""Validates a resource's rows."""

from typing import Any

from hery_pipelines.codecs.packed import PackedColumn
from hery_pipelines.errors import DeclarationError
from hery_pipelines.importing.batch import Columns, Fault, Faults
from hery_pipelines.importing.pydantic_adapter import SchemaAdapter
from hery_pipelines.importing.row_errors import redacted_sentence, secret_texts
from hery_pipelines.importing.validate.converter import CellConverter
from hery_pipelines.importing.validate.own_reading import OwnReading
from hery_pipelines.importing.validate.validation_pass import (
    Cells,
    Given,
    ValidationPass,
    ValidationResult,
    checked_values,
)
from hery_pipelines.mapping.columns import is_nullable
from hery_pipelines.mapping.fields import StoredField
from hery_pipelines.messages import suggestion
from hery_pipelines.resource import ImportContext, with_context


class RowValidator:
    """Parses rows' cells, runs the schema, and coerces the results for their columns."""

    def __init__(self, converter: CellConverter, context: ImportContext) -> None:
        self.converter, self.resource, self.mapping = converter, converter.tables.resource, converter.tables.mapping
        self.schema = SchemaAdapter(self.resource.schema)
        self._own_reading = OwnReading(converter, self.schema)
        self._prepare = self.resource.prepare and with_context(self.resource.prepare, context)

    def validate(self, cells: Cells, size: int, given: Given | None = None, final: bool = False) -> ValidationResult:
        """Validates some rows. Unless `final`, a column that the file lacks is no fault: a stored row may have it."""
        return ValidationPass(self.converter, self.schema, self._own_reading, cells, size, given or {}, final).run()

    def validate_new(self, cells: Columns, size: int) -> tuple[Columns, Faults]:
        """Validates a batch as new rows. A column that passes just as it is written stays packed."""
        in_file = (field for field in self.mapping.stored_fields if field.name in cells)
        packed = {field.name: column for field in in_file if (column := self._as_packed(field, cells))}
        result = ValidationPass(self.converter, self.schema, self._own_reading, cells, size, {}, False, packed).run()
        return Columns(result.values, result.packed), result.faults

    def _as_packed(self, field: StoredField, cells: Columns) -> PackedColumn | None:
        """Returns a field's parsed cells, if they are packed and its column can store them just as they are."""
        is_placed = any(
            link.within and (each is field or field.name in link.within) for each, link in self.mapping.links
        )
        if field.column is None or field.schema_sees_id or is_placed or field.name in self.converter.empty_values:
            return None
        column = self.converter.parse_packed(field.name, cells.packed(field.name))
        if column is None or (column.has_nulls and not (field.nullable and is_nullable(field.column))):
            return None
        return (
            column if self.converter.codec(field.value_column).accepts(column, checked_values(field, column)) else None
        )

    def prepare(self, result: ValidationResult, cells: Cells, position: int) -> dict[str, Any] | Fault:
        """Returns the further column values that the resource's `prepare` gives for a new or changed row."""
        if self._prepare is None:
            return {}
        secrets = secret_texts(self.mapping.fields, cells, position)
        try:
            extra = dict(self._prepare(result.instances[position]) or {})
        except ValueError as error:
            return Fault(None, "invalid", "This row is not accepted: " + redacted_sentence(str(error), secrets))
        except Exception as error:
            message = redacted_sentence(f"{type(error).__name__}: {error}", secrets)
            raise DeclarationError(f"The prepare function of {self.resource.name} raised {message}") from None
        for name, value in extra.items():
            column = self.mapping.columns.get(name)
            if column is None or name in self.mapping.scope or column in set(self.mapping.key_columns):
                raise DeclarationError(
                    f'The prepare function of {self.resource.name} returned "{name}". It may return the columns of '
                    f"{self.mapping.table.name}, other than the key and the scope."
                    f"{suggestion(name, self.mapping.columns.keys() - {name})}"
                )
            (extra[name],), errors = self.converter.coerce(column, [value])
            if errors:
                reason = redacted_sentence(errors[0].reason, secrets)
                return Fault(None, "invalid", f"The {name} made for this row {reason}")
        return extra
