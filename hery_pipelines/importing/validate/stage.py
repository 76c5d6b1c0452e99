"""Turns cells into the schema's types, runs the schema and the columns' limits, and finds repeated keys."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hery_pipelines.codecs.base import CellError, FileLocale
from hery_pipelines.database.caller_transaction import session_factory
from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.postgresql.text_diff import TextDiffer
from hery_pipelines.database.preflight import reflect_or_raise
from hery_pipelines.database.raw.sizes import may_have_large_rows
from hery_pipelines.database.related_records import scope_inputs
from hery_pipelines.formats.base import BadCell
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import Refusal, StageContext, TargetTables
from hery_pipelines.importing.keys import KeySpelling, key_is_guarded, keys_of
from hery_pipelines.importing.options import ResolvedOptions
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.importing.prefetch import Prefetcher
from hery_pipelines.importing.row_errors import cell_fault
from hery_pipelines.importing.validate.closing_rows import without_closing_rows
from hery_pipelines.importing.validate.converter import CellConverter
from hery_pipelines.importing.validate.duplicates import DuplicateFinder
from hery_pipelines.importing.validate.records import IncompleteRecords, RecordGrouper, TooManyChildren
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.messages import listed
from hery_pipelines.resource import Resource, child_resource, mapping_of
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.spool import Spool


@dataclass(frozen=True)
class ValidatedTable:
    """The objects that `validate` sets up for a resource, and that `resolve` also uses."""

    validator: RowValidator
    children: RowValidator | None
    duplicates: DuplicateFinder
    text_differ: TextDiffer | None
    prefetcher: Prefetcher
    incomplete: IncompleteRecords
    may_match_large_rows: bool


@dataclass(frozen=True)
class ValidatedFile:
    parsed: ParsedFile
    batches: Spool[Batch]
    table: ValidatedTable | None
    """Set for a resource, and None for an `Importable`."""


def validate(context: StageContext, parsed: ParsedFile) -> ValidatedFile | Refusal:
    context.progress("validate", 0)
    batches: Spool[Batch] = context.workspace.spool("validated")
    if not isinstance(context.declaration, Resource):
        parsed = without_closing_rows(context, parsed, None)
        for batch in _with_progress(context, _data_rows(parsed), parsed.total):
            batches.append(_with_raw_values(context, batch))
        return ValidatedFile(parsed, batches, None)
    table = _set_up(context, context.declaration, parsed)
    parsed = without_closing_rows(context, parsed, table.validator, table.children)
    converters = [each.converter for each in (table.validator, table.children) if each]
    if empty := [each.tables.mapping.fields[name].heading for each in converters for name in each.empty_values]:
        warning = f"The file only ticks its cells in {listed(empty)}, so the empty ones were read as no."
        parsed = replace(parsed, findings=parsed.findings.with_warnings(warning))
    try:
        _validate_rows(context, parsed, table, batches)
    except TooManyChildren as error:
        return Refusal(parsed.total, parsed.findings, [ErrorLine.of(error.refusal.as_error())])
    return ValidatedFile(parsed, batches, table)


def _validate_rows(context: StageContext, parsed: ParsedFile, table: ValidatedTable, batches: Spool[Batch]) -> None:
    tables, source = table.validator.converter.tables, _data_rows(parsed)
    if tables.mapping.children:
        source = RecordGrouper(context, table.validator, tables.mapping.children, table.incomplete).group(
            source, parsed.skipped
        )
    has_keys = bool(tables.mapping.key) and not tables.resolve_makes_keys

    def keys(batch: Batch) -> Sequence[Key | None]:
        return tables.spelling.usual_keys(batch, keys_of(tables.mapping, batch))

    with table.prefetcher:
        for batch in _with_progress(context, source, parsed.total):
            batch.values, batch.faults = table.validator.validate_new(batch.cells, len(batch))
            if table.children and batch.members and (rows := batch.members.children).cells:
                rows.cells.pack_texts()
                rows.values, rows.faults = table.children.validate_new(rows.cells, len(rows))
            if has_keys:
                table.duplicates.add(keys(batch))
            batches.append(batch)
            table.prefetcher.read_ahead(batches)
    if has_keys:
        table.duplicates.find(batches, keys)


def _data_rows(parsed: ParsedFile) -> Iterator[Batch]:
    for batch in parsed.batches:
        if batch.rows[0] <= parsed.total:
            yield batch if batch.rows[-1] <= parsed.total else batch.take(range(parsed.total - batch.rows[0] + 1))
    parsed.batches.discard()


def _with_progress(context: StageContext, batches: Iterable[Batch], total: int) -> Iterator[Batch]:
    done = 0
    for batch in batches:
        yield batch
        context.progress("validate", done := done + batch.count_rows(), total)


def _set_up(context: StageContext, resource: Resource, parsed: ParsedFile) -> ValidatedTable:
    mapping, options, locale = mapping_of(resource), context.options, parsed.findings.notation
    reflected = reflect_or_raise(context.engine, resource)

    def validator_of(each: Resource, locale: FileLocale, parent: TargetTables | None = None) -> RowValidator:
        own, sessions = mapping_of(each), session_factory(resource, context.engine)
        inputs = context.read(partial(scope_inputs, mapping=own, scope=context.scope)) if own.scope_fields else {}
        spelling = context.read(partial(KeySpelling.read, own))
        tables = TargetTables(each, own, reflected, context.scope, spelling, inputs, sessions, parent)
        rules = dialect_of(context.engine).rules
        return RowValidator(CellConverter(tables, options, locale, parsed.upload.epoch, rules), context.public)

    validator, children = validator_of(resource, locale), None
    tables = validator.converter.tables
    if mapping.children and (child := child_resource(resource)):
        children = validator_of(child, locale.without_prefix(mapping.children.prefix), tables)
    has_copy = dialect_of(context.engine).has_copy
    differ = _text_differ(tables, validator, options, parsed.header.fields) if has_copy and not children else None
    is_large = bool(mapping.key) and with_retry(
        context.engine,
        lambda connection: may_have_large_rows(
            connection, mapping, reflected[mapping.table], tables.read_columns, options.batch_size, parsed.total
        ),
    )
    # Nothing can be read ahead if `resolve` has yet to find the keys, the order of the rows or the size of the batches.
    is_final = not (mapping.self_links or mapping.key_has_lookup or is_large)
    prefetches = (
        len(parsed.batches) > 1 and tables.allows_second_thread and is_final and context.second_connection.is_usable
    )
    prefetcher = Prefetcher(context.workspace, context.second_connection, differ if prefetches else None)
    duplicates = DuplicateFinder(context.workspace, parsed.total, options.keep_last)
    incomplete = IncompleteRecords(context.workspace.scratch.dictionary())
    return ValidatedTable(validator, children, duplicates, differ, prefetcher, incomplete, is_large)


def _text_differ(
    tables: TargetTables, validator: RowValidator, options: ResolvedOptions, in_file: Container[str]
) -> TextDiffer | None:
    mapping = tables.mapping
    columns = [each.column for each in mapping.stored_fields if each.name in in_file and each.column is not None]
    is_unique = bool(mapping.key) and key_is_guarded(mapping, tables.live)
    needs_every_id = options.mode in ("create", "sync") or options.amends or mapping.lists or mapping.soft_delete
    if tables.uses_orm or any(
        each.name in in_file and (each.input_only or each.held_by) for each in mapping.fields.values()
    ):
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
