"""Validates the rows that had to wait for `resolve`, since the schema needs their parents' ids or stored values."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from hery_pipelines.importing.batch import Columns, Faults
from hery_pipelines.importing.resolve.lookup.fields import Lookups, add_lookup_faults
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.fields import ListField


def validate_with_ids(
    connection: sa.Connection,
    validator: RowValidator,
    lookups: Lookups,
    cells: Columns,
    size: int,
    given: dict[str, dict[int, Any]],
    faults: Faults,
    kept: Mapping[str, set[int]],
) -> ValidationResult:
    """Validates rows with the ids that their names stand for, and adds every fault to `faults`."""
    for field in lookups.fields:
        if field.schema_sees_id and field.name in cells:
            if field.link.within:
                values = validator.validate(cells, size, given).values[field.name]
                names = written = field.names_in(values)
            else:
                values, _ = validator.converter.parse(field.name, cells[field.name])
                written = field.names_in(values)
                names, _ = validator.converter.coerce(field.value_column, written)
            matches = lookups.match(field, [names] if isinstance(field, ListField) else names, connection)
            inputs = lookups.schema_inputs(connection, field, matches)
            pairs = zip(written, names, strict=True)
            ids = {text: inputs[name] for text, name in pairs if name is not None}
            for n, (value, translated) in enumerate(zip(values, field.translate(values, ids), strict=True)):
                if value is not None and ids.keys() >= set(field.names_in([value])):
                    given.setdefault(field.name, {}).setdefault(n, translated)
    result = validator.validate(cells, size, given, final=True)
    for n, found in result.faults.items():
        faults.setdefault(n, []).extend(found)
    for field in lookups.fields:
        new = {n: value for n, value in enumerate(result.values[field.name]) if n not in kept.get(field.name, ())}
        add_lookup_faults(field, new, lookups.match(field, new.values(), connection), faults)
    return result
