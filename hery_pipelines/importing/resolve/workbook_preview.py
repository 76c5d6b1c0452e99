"""Lets the dry run of a workbook's sheet find the records that the sheets before it would create."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.resolve.lookup.cache import Match
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.mapping.fields import Field
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.sql_types import Column


def _full_name(column: Column) -> str:
    return f"{column.table.fullname}.{column.name}"


def save_new_names(
    context: StageContext, mapping: TableMapping, batch: Batch, plan: Plan, new_parents: Sequence[tuple[Field, Any]]
) -> None:
    if context.entry.request.earlier_sheets is None:
        return
    with context.folder.new_names.open("a", encoding="utf-8") as file:
        for column, names in _new_names(mapping, batch, plan, new_parents):
            texts = [cell_text(to_cell(name)) for name in names if name is not None]
            print(json.dumps([_full_name(column), texts]), file=file)


def _new_names(
    mapping: TableMapping, batch: Batch, plan: Plan, new_parents: Sequence[tuple[Field, Any]]
) -> Iterator[tuple[Column, Iterable[Any]]]:
    """Yields each column that the batch would write to, with the values that a later sheet might look up."""
    prepared = {n: plan.prepared[n] for n in [*plan.creates, *plan.updates] if n in plan.prepared}
    for name, column in mapping.columns.items():
        field = mapping.field_of(column)
        if field is None or not field.secret:
            values = plan.written_values(batch, field.name) if field else {}
            yield column, (values | {n: row[name] for n, row in prepared.items() if name in row}).values()
    for lookup, link in mapping.links:
        yield link.target, [name for owner, name in new_parents if owner is lookup]


def load_earlier_names(context: StageContext, planner: Planner) -> None:
    context.folder.new_names.unlink(missing_ok=True)
    serials = count()  # Two rows with one name are two records, and so an ambiguous match.
    for column_name, texts in _read_new_names(context.entry.request.earlier_sheets or ()):
        for cache in planner.lookups.caches:
            if column_name == _full_name(cache.link.target):
                names, _ = planner.validator.converter.coerce(cache.link.target, texts)
                cache.add(Match("pending", name, id=next(serials)) for name in names if name is not None)


def _read_new_names(import_ids: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    for path in (ImportFolder(each).new_names for each in import_ids):
        if path.exists():
            with path.open(encoding="utf-8") as file:
                yield from map(json.loads, file)
