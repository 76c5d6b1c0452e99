"""Lists for the admin's preview each rejected row with its cells, and the first new rows as they will be stored."""

from collections.abc import Iterable, Mapping
from itertools import islice

from hery_pipelines.formats.cell_text import sheet_text
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.preview_rows import Cells, PreviewRows
from hery_pipelines.importing.resolve.batch_record import batch_record
from hery_pipelines.importing.resolve.diff import new_text
from hery_pipelines.importing.resolve.plan import HIDDEN, Plan, change_text
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.mapping.columns import constant_default, has_insert_default
from hery_pipelines.mapping.field_mapper import looks_confidential
from hery_pipelines.mapping.fields import Field
from hery_pipelines.outcome import MAX_LISTED

LONGEST_CELL = 10_000
AUTOMATIC = "(automatic)"


def list_preview_rows(context: StageContext, planner: Planner | None, planned: Iterable[tuple[Batch, Plan]]) -> None:
    room = MAX_LISTED
    with PreviewRows.create(context.folder.preview_rows) as rows:
        for batch, plan in planned:
            if plan.faults:
                rows.add_errors(errors := batch_record(plan, batch, context.fields).errors)
                rows.add("rejected", _rejected_cells(context.fields, batch, plan, errors))
            if planner and room > 0:
                rows.add("new", new := _new_rows(planner, batch, plan, room))
                room -= len(new)
    context.folder.publish(context.folder.preview_rows)


def _rejected_cells(fields: Mapping[str, Field], batch: Batch, plan: Plan, errors: list[ErrorLine]) -> dict[int, Cells]:
    """Returns the cells that may be shown. A cell that is too long for that is None."""
    rows, columns = batch, dict(batch.cells)
    if (members := batch.members) and plan.children:
        rows, prefix = members.children, plan.children.prefix
        columns = {**members.parent_cells, **{prefix + name: column for name, column in members.children.cells.items()}}
    shown = {fields[name].heading: column for name, column in columns.items() if not fields[name].secret}
    has_secrets = any(each.secret for each in fields.values())
    quoted_in = dict[int | None, set[str | None]]()
    for error in errors:
        headings = quoted_in.setdefault(error.sheet_row, set())
        if error.value is not None or error.code == "required":
            headings.add(error.column)
    # A secret may have slipped into another column, so beside one only what the errors quote anyway is shown.
    return {
        number: {
            heading: text if len(text := sheet_text(column[n])) <= LONGEST_CELL else None
            for heading, column in shown.items()
            if not has_secrets or heading in quoted_in[number]
        }
        for n, number in enumerate(rows.sheet_rows)
        if number in quoted_in
    }


def _new_rows(planner: Planner, batch: Batch, plan: Plan, room: int) -> dict[int, Cells]:
    own = _as_stored(planner, batch, plan, plan.creates[:room])
    if (members := batch.members) is None:
        return {batch.sheet_rows[n]: cells for n, cells in own.items()}
    new = {n: cells for record, cells in own.items() for n in members.of(record)}
    for children, rows, written in islice(planner.levels(batch, plan), 1, None):
        for n, cells in _as_stored(children, rows, written, written.creates[:room]).items():
            key = {
                each.heading: sheet_text(batch.cells[each.name][members.record_of(n)])
                for each in planner.tables.mapping.key
            }
            new[n] = new.get(n, key) | cells
    return {members.children.sheet_rows[n]: new[n] for n in sorted(new)[:room]}


def _as_stored(planner: Planner, batch: Batch, plan: Plan, positions: list[int]) -> dict[int, dict[str, str | None]]:
    mapping, rows = planner.tables.mapping, {n: dict[str, str | None]() for n in positions}
    for field in mapping.stored_fields if positions else ():
        column, values = field.column, plan.new_values(batch)[field.name]
        means_null = field.nullable and field.name in batch.cells
        default = None
        if column is not None and has_insert_default(column, mapping.defaults) and not means_null:
            default = change_text(field.codec, constant_default(column)) if not field.link else None
            default = default or AUTOMATIC
        for n, row in rows.items():
            value = values[n] if field.link else plan.prepared.get(n, {}).get(field.attribute, values[n])
            text = plan.as_made.get(n, {}).get(field.name) or new_text(planner.lookups, field, value) or default
            row[field.heading] = HIDDEN[0] if text and (field.secret or looks_confidential(field.name)) else text
    return rows
