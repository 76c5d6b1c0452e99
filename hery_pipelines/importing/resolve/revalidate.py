"""The judgement of rows that had to wait for `resolve`: with their parents' ids, and then by `prepare_row`."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from hery_pipelines.importing.batch import Columns, Fault, Faults, take
from hery_pipelines.importing.resolve.lookup_cache import Lookups
from hery_pipelines.importing.resolve.lookup_errors import add_lookup_faults
from hery_pipelines.importing.validate.validation_pass import ValidationResult
from hery_pipelines.importing.validate.validator import RowValidator


def validate_with_ids(
    connection: sa.Connection,
    judge: RowValidator,
    lookups: Lookups,
    cells: Columns,
    size: int,
    given: dict[str, dict[int, Any]],
    faults: Faults,
    kept: Mapping[str, set[int]],
) -> ValidationResult:
    """Judges rows with the ids that their names stand for, and adds every fault to `faults`."""
    for field, link in judge.mapping.links:
        if link.schema_sees_id and field.name in cells:
            names, _ = judge.read(field.name, cells[field.name])
            if field.association:
                names = [each and judge.fit(link.target, each)[0] for each in names]
            else:
                names, _ = judge.fit(link.target, names)
            cache, inputs = lookups.cache[field.name], given.setdefault(field.name, {})
            ids = {name: cache.placeholder(match) for name, match in lookups.match(field, names, connection).items()}
            for n, each in enumerate(names):
                if each is not None and not (field.association and None in each):
                    inputs.setdefault(n, take(ids, each) if field.association else ids[each])
    verdict = judge.judge(cells, size, given, final=True)
    for n, found in verdict.faults.items():
        faults.setdefault(n, []).extend(found)
    for field in lookups.fields:
        values = {n: value for n, value in enumerate(verdict.values[field.name]) if n not in kept.get(field.name, ())}
        add_lookup_faults(field, values, lookups.match(field, values.values(), connection), faults)
    return verdict


def prepare_row(
    judge: RowValidator, verdict: ValidationResult, cells: Columns, n: int, faults: Faults
) -> dict[str, Any] | None:
    """The row's further values; or None, with a fault added, if `prepare_row` rejects it."""
    result = judge.prepare(verdict.instances[n], judge.secrets(cells, n)) if judge.resource.prepare else {}
    if isinstance(result, Fault):
        faults[n] = [result]
        return None
    return result
