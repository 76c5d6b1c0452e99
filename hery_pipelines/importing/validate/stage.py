"""Turns cells into the schema's types, runs the schema and the columns' limits, and finds repeated keys."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hery_pipelines.codecs.base import CellError
from hery_pipelines.database.caller_transaction import session_factory
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.postgresql.text_diff import TextDiffer
from hery_pipelines.database.preflight import reflect_or_raise
from hery_pipelines.database.related_records import scope_inputs
from hery_pipelines.formats.base import BadCell
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import StageContext, TargetTables
from hery_pipelines.importing.keys import KeySpelling, key_is_guarded, keys_of
from hery_pipelines.importing.options import ResolvedOptions
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.importing.prefetch import Prefetcher
from hery_pipelines.importing.row_errors import cell_fault
from hery_pipelines.importing.validate.closing_rows import without_closing_rows
from hery_pipelines.importing.validate.converter import CellConverter
from hery_pipelines.importing.validate.duplicates import DuplicateFinder
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.messages import listed
from hery_pipelines.resource import Resource, mapping_of
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.spool import Spool


@dataclass(frozen=True)
class ValidatedTable:
    """The objects that `validate` sets up for a resource, and that `resolve` also uses."""

    validator: RowValidator
    duplicates: DuplicateFinder
    text_differ: TextDiffer | None
    prefetcher: Prefetcher


@dataclass(frozen=True)
class ValidatedFile:
    parsed: ParsedFile
    batches: Spool[Batch]
    table: ValidatedTable | None
    """Set for a resource, and None for an `Importable`."""


def validate(context: StageContext, parsed: ParsedFile) -> ValidatedFile:
    context.progress("validate", 0)
    batches: Spool[Batch] = context.workspace.spool("validated")
    if not isinstance(context.declaration, Resource):
        parsed = without_closing_rows(context, parsed, None)
        for batch in _with_progress(context, parsed):
            batches.append(_with_raw_values(context, batch))
        return ValidatedFile(parsed, batches, None)
    table = _set_up(context, context.declaration, parsed)
    parsed, tables = without_closing_rows(context, parsed, table.validator), table.validator.converter.tables
    if empty := [context.fields[name].heading for name in table.validator.converter.empty_values]:
        warning = f"The file only ticks its cells in {listed(empty)}, so the empty ones were read as no."
        parsed = replace(parsed, findings=parsed.findings.with_warnings(warning))
    has_keys = bool(tables.mapping.key) and not tables.resolve_makes_keys

    def keys(batch: Batch) -> Sequence[Key | None]:
        return tables.spelling.usual_keys(batch, keys_of(tables.mapping, batch))

    with table.prefetcher:
        for batch in _with_progress(context, parsed):
            batch.values, batch.faults = table.validator.validate_new(batch.cells, len(batch))
            if has_keys:
                table.duplicates.add(keys(batch))
            batches.append(batch)
            table.prefetcher.read_ahead(batches)
    if has_keys:
        table.duplicates.find(batches, keys)
    return ValidatedFile(parsed, batches, table)


def _with_progress(context: StageContext, parsed: ParsedFile) -> Iterator[Batch]:
    done = 0
    for batch in parsed.batches:
        if batch.rows[-1] > parsed.total:
            batch = batch.take(range(max(parsed.total - done, 0)))
        if batch:
            yield batch
        context.progress("validate", done := done + len(batch), parsed.total)
    parsed.batches.discard()


def _set_up(context: StageContext, resource: Resource, parsed: ParsedFile) -> ValidatedTable:
    mapping, options, dialect = mapping_of(resource), context.options, dialect_of(context.engine)
    reflected = reflect_or_raise(context.engine, resource)
    inputs = context.read(partial(scope_inputs, mapping=mapping, scope=context.scope)) if mapping.scope_fields else {}
    spelling, sessions = context.read(partial(KeySpelling.read, mapping)), session_factory(resource, context.engine)
    tables = TargetTables(resource, mapping, reflected, context.scope, spelling, inputs, sessions)
    converter = CellConverter(tables, options, parsed.findings.notation, parsed.upload.epoch, dialect.rules)
    validator = RowValidator(converter, context.public)
    differ = _text_differ(tables, validator, options, parsed.header.fields) if dialect.has_copy else None
    # Nothing can be read ahead if `resolve` has yet to find the keys or the order of the rows.
    is_final = not (mapping.self_links or mapping.key_has_lookup)
    prefetches = len(parsed.batches) > 1 and tables.allows_second_thread and is_final and context.slot.has_connection
    prefetcher = Prefetcher(context.workspace, context.slot, differ if prefetches else None)
    duplicates = DuplicateFinder(context.workspace, parsed.total, options.keep_last)
    return ValidatedTable(validator, duplicates, differ, prefetcher)


def _text_differ(
    tables: TargetTables, validator: RowValidator, options: ResolvedOptions, in_file: Container[str]
) -> TextDiffer | None:
    mapping = tables.mapping
    columns = [each.column for each in mapping.stored_fields if each.name in in_file and each.column is not None]
    is_unique = bool(mapping.key) and key_is_guarded(mapping, tables.live)
    needs_every_id = options.mode in ("create", "sync") or options.amends or mapping.lists or mapping.soft_delete
    if tables.uses_orm or any(each.name in in_file for each in mapping.input_fields):
        return None  # Equal columns do not show that the row is unchanged.
    # A row that lacks a value, such as a blank password, has not been validated by the schema yet.
    is_validated_whole = all(each.has_default or name in in_file for name, each in mapping.fields.items())
    is_validated_whole &= validator.schema.by_column or not any(link.nested for _, link in mapping.links)
    if is_unique and is_validated_whole and not needs_every_id and TextDiffer.supports(mapping, columns):
        return TextDiffer(mapping, mapping.live_rows_in(tables.scope), columns)
    return None


def _with_raw_values(context: StageContext, batch: Batch) -> Batch:
    """Gives an `Importable` each cell as it is, with None for an empty one."""
    for name, cells in batch.cells.items():
        batch.values.add(name, [None if cell == "" else cell for cell in context.options.without_nulls(cells)])
        for position, cell in enumerate(batch.values[name]):
            if isinstance(cell, BadCell):
                fault = cell_fault(context.fields[name], cell, CellError(cell.reason))
                batch.faults.setdefault(position, []).append(fault)
    return batch
