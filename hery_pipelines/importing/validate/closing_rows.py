"""Takes off the end of a file the rows that are no data: a total, and closing lines after a blank row."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.base import Locale
from hery_pipelines.codecs.sums import ANY_NUMBER, RunningSum
from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.database.lookup_queries import LookupQueries
from hery_pipelines.formats.base import Cell
from hery_pipelines.importing.batch import Batch, Columns, take
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.keys import keys_of
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.importing.validate.records import has_child_key
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.fields import LinkedField
from hery_pipelines.remedies import Remedy
from hery_pipelines.storage.spool import Spool


def without_closing_rows(
    context: StageContext, parsed: ParsedFile, validator: RowValidator | None, children: RowValidator | None = None
) -> ParsedFile:
    """Returns the file with a lower `total`, if it ends in a total or in lines such as "End of report"."""
    is_whole = parsed.upload.ends_with_record or parsed.header.errors_position is not None
    if is_whole or not any(row.has_total_label or row.follows_blank for row in parsed.tail):
        return parsed
    rows, batch = parsed.tail, _last_rows(parsed.batches, parsed.total - len(parsed.tail))
    rejected, stored = (set(batch.broken), set[int]()) if validator is None else _judge(context, validator, batch)

    @cache
    def is_total(n: int) -> bool:
        return (
            rows[n].has_total_label
            and n not in stored
            and _sums_a_column(context, parsed, [validator, children], batch, n)
        )

    def is_closing(n: int) -> bool:
        return is_total(n) or (n in rejected and n not in stored and rows[n].is_sparse)

    end = len(rows)
    while end:
        start = next((n for n in reversed(range(end)) if rows[n].follows_blank or is_total(n)), end)
        if start == end or not all(map(is_closing, range(start, end))):
            break
        end = start
    warnings = [
        f"Row {rows[n].sheet_row} is {'a total' if is_total(n) else 'a closing line'}, and was passed over."
        for n in range(end, len(rows))
    ]
    warnings += [
        f"Row {rows[n].sheet_row} was read as data, though it may be a total. {Remedy.SKIP_ROW}"
        for n in range(end)
        if rows[n].has_total_label and n not in rejected | stored
    ]
    if end < len(rows):
        parsed.skipped.append(batch.take(range(end, len(rows))))
    return replace(parsed, total=parsed.total - len(rows) + end, findings=parsed.findings.with_warnings(*warnings))


def _last_rows(batches: Spool[Batch], after: int) -> Batch:
    parts: list[Batch] = []
    for index in reversed(range(len(batches))):
        batch = batches[index]
        parts.insert(0, batch.take([n for n, row in enumerate(batch.rows) if row > after]))
        if batch.rows[0] <= after:
            break
    return Batch.join(parts)


def _judge(context: StageContext, validator: RowValidator, batch: Batch) -> tuple[set[int], set[int]]:
    """Returns the rows that would be rejected if they were new, and those that name a stored row."""
    tables = validator.converter.tables
    own = {name: batch.cells[name] for name in batch.cells if name in tables.mapping.fields}
    result = validator.validate(own, len(batch), final=True)
    batch = replace(batch, values=Columns(result.values), faults=result.faults)

    def stored(connection: sa.Connection) -> set[int]:
        def ids_of(field: LinkedField, names: Sequence[Any]) -> list[Any]:
            if field.link.within:  # Such a row is spared by a sync all the same.
                return [None] * len(names)
            queries = LookupQueries(field, tables.reflected[field.link.target.table], tables.scope)
            return field.translate(
                names, {name: each for each, name in queries.named(connection, field.names_in(names))}
            )

        keys = keys_of(tables.mapping, batch, ids_of)
        found = ExistingRows(tables.mapping, tables.reflected, tables.scope).by_key(connection, filter(None, keys)).keys
        return {n for n, key in enumerate(keys) if key in found}

    rejected = set(range(len(batch))) if context.options.mode == "update" else {*batch.faults, *batch.broken}
    if children := tables.mapping.children:
        rejected = {n for n in rejected if not has_child_key(children, batch, n)}
    return rejected, context.read(stored) if tables.mapping.key else set()


def _sums_a_column(
    context: StageContext, parsed: ParsedFile, validators: list[RowValidator | None], last: Batch, n: int
) -> bool:
    def numbers(name: str, cells: Sequence[Cell]) -> list[Any]:
        prefix, _, own = name.rpartition(".")
        validator = validators[bool(prefix)]
        return (validator.converter.parse(own, cells) if validator else ANY_NUMBER.parser(Locale()).parse(cells))[0]

    names = [name for name in parsed.header.columns if not any(validators) or context.fields[name].codec.is_number]
    totals = {name: total for name in names if (total := numbers(name, [last.cells[name][n]])[0])}
    sums = {name: RunningSum() for name in totals}
    labelled = {row.sheet_row for row in parsed.tail if row.has_total_label}
    for batch in parsed.batches if totals else ():
        above = [i for i, row in enumerate(batch.sheet_rows) if row < last.sheet_rows[n] and row not in labelled]
        for name, each in sums.items():
            each.add(numbers(name, take(batch.cells[name], above)))
    return any(sums[name].equals(total) for name, total in totals.items())
