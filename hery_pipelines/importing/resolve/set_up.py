"""Gathers what must be known of the whole file, and of earlier imports, before its first batch is planned."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.database.preflight import has_unique_key
from hery_pipelines.database.raw.tables import RawTables
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import StageContext, TargetTables
from hery_pipelines.importing.parse.stage import ParsedFile
from hery_pipelines.importing.resolve.children.deletions import ChildDeletions
from hery_pipelines.importing.resolve.children.planner import ChildPlanner
from hery_pipelines.importing.resolve.damage_check import DamageCheck
from hery_pipelines.importing.resolve.exported_form import ExportedForm
from hery_pipelines.importing.resolve.large_rows import split_large_batches
from hery_pipelines.importing.resolve.lookup.cache import LookupCache
from hery_pipelines.importing.resolve.lookup.fields import Lookups
from hery_pipelines.importing.resolve.ordering import add_pending_names
from hery_pipelines.importing.resolve.orm.access import ModelAccess
from hery_pipelines.importing.resolve.orm.key_changes import KeyChanges
from hery_pipelines.importing.resolve.orm.trial import ModelTrial
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.resolve.twins import Twins
from hery_pipelines.importing.resolve.workbook_preview import load_earlier_names
from hery_pipelines.importing.validate.duplicates import DuplicateFinder
from hery_pipelines.importing.validate.stage import ValidatedFile, ValidatedTable
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.ledger.journal import Journal, Written
from hery_pipelines.mapping.fields import Field
from hery_pipelines.messages import listed
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.disk_dict import DiskDict
from hery_pipelines.storage.spool import Spool


def make_planner(context: StageContext, validated: ValidatedFile, table: ValidatedTable) -> Planner:
    """Looks up every name and finds every repeated key, and returns a planner that knows them."""
    tables, options = table.validator.converter.tables, context.options
    raw = context.read(lambda connection: RawTables(connection, tables.mapping, tables.reflected))
    planner = _planner_of(context, validated.parsed, table.validator, raw, table.duplicates.kept_row, None)
    planner = replace(planner, amended=imported_rows(context, _amended_imports(context)), text_differ=table.text_differ)
    planner = replace(planner, last_field=validated.parsed.header.last_field)
    _load_names(context, planner.lookups, validated.batches)
    key_changes = planner.key_changes
    if (children := tables.mapping.children) and table.children and raw.children:
        rows = _planner_of(
            context, validated.parsed, table.children, raw.children, context.workspace.scratch.dictionary(), planner
        )
        lines = _ChildBatches(validated.batches)
        _load_names(context, rows.lookups, lines)
        for batch in lines if tables.uses_orm else ():
            rows.key_changes.add_from_setters(children.mapping, batch)
        deletes = children.replaces or options.mode == "sync"
        deletions = ChildDeletions(context, children, rows, raw.owned, table.incomplete) if deletes else None
        planner = replace(planner, children=ChildPlanner(children, rows, deletions))
        if planner.trial:
            planner.trial.children = rows.trial
    load_earlier_names(context, planner)
    for batch in validated.batches if tables.resolve_makes_keys and tables.uses_orm else ():
        key_changes.add_from_setters(tables.mapping, batch)
    if table.may_match_large_rows:
        split_large_batches(context, planner, validated.batches)
    if tables.resolve_makes_keys:
        _find_duplicates(
            table.duplicates, validated.batches, lambda batch: tables.spelling.usual_keys(batch, planner.keys(batch))
        )
    if planner.kept_row and not all(map(tables.spelling.is_usual, validated.batches)):

        def distinct_keys(batch: Batch) -> list[Key | None]:
            return context.read(partial(planner.twins.distinct_keys, batch=batch, keys=planner.keys(batch)))

        _find_duplicates(table.duplicates, validated.batches, distinct_keys)
    add_pending_names(context, planner, validated.batches)
    return planner


def _planner_of(
    context: StageContext,
    parsed: ParsedFile,
    validator: RowValidator,
    raw: RawTables,
    kept_row: DiskDict[int, int],
    parent: Planner | None,
) -> Planner:
    tables = validator.converter.tables
    scratch = context.workspace.scratch
    options = context.options
    locale = parsed.findings.notation
    if parent and parent.tables.mapping.children:
        locale = locale.without_prefix(parent.tables.mapping.children.prefix)
    lookups = Lookups(tables, scratch, parent.lookups if parent else None)
    key_changes = KeyChanges(scratch, kept_row)
    model = ModelAccess(validator.converter, context.public, parent.model.sessions if parent else None)
    counts_first = options.dry_run or options.max_rejected is not None or options.mode == "sync"
    stored = ExistingRows(tables.mapping, tables.reflected, tables.scope)
    return Planner(
        tables,
        validator,
        lookups,
        ExportedForm(options, locale),
        stored,
        raw,
        options.mode,
        kept_row,
        scratch.dictionary(),
        None,
        model,
        key_changes,
        ModelTrial(model, lookups, key_changes, counts_first and not parent) if model.is_used else None,
        Twins(tables, stored, scratch),
        DamageCheck(tables, lookups, stored, scratch, bool(parsed.upload.delimiter)),
    )


@dataclass(frozen=True)
class _ChildBatches:
    batches: Spool[Batch]

    def __iter__(self) -> Iterator[Batch]:
        return (each.members.children for each in self.batches if each.members and each.members.children.cells)


def _find_duplicates(
    finder: DuplicateFinder, batches: Spool[Batch], keys_of: Callable[[Batch], Sequence[Key | None]]
) -> None:
    for batch in batches:
        finder.add(keys_of(batch))
    finder.find(batches, keys_of)


def key_warnings(tables: TargetTables) -> Iterator[str]:
    name, key = tables.resource.name, tables.mapping.scoped_key
    if not tables.mapping.key or has_unique_key(tables.mapping, tables.live):
        return
    if tables.live.is_partly_unique(key):
        yield (
            f"The key of {name} is unique only among some rows, and an import matches them all. "
            "If the others are deleted ones, name the column that marks them in soft_delete."
        )
    else:
        yield (
            f"The key of {name} has no unique index in the database, so nothing keeps two stored rows "
            f"from sharing one. Add one on {listed([column.name for column in key])}."
        )


def imported_rows(
    context: StageContext, import_ids: Iterable[str], lookups: Sequence[Field] = ()
) -> DiskDict[str, None]:
    """Returns the raw ids of the rows that these imports wrote or kept, and of those that `lookups` created."""
    imported = context.workspace.scratch.dictionary()
    for import_id in import_ids:
        for (document,) in checkpoints.batch_documents(context.engine, import_id, "journal"):
            journal = Journal.from_json(document) if document else Journal()
            parents = [each for field in lookups for each in journal.parents.get(field.name, Written()).ids]
            raw_ids = (*journal.created.ids, *journal.updated.ids, *journal.kept, *parents)
            imported.update((repr(each), None) for each in raw_ids)
    return imported


def _amended_imports(context: StageContext) -> Iterator[str]:
    amended = context.options.amends
    while amended:
        if (entry := get_entry(context.engine, amended)).status != "undone":
            yield amended
        amended = entry.request.options.amends


def _load_names(context: StageContext, lookups: Lookups, batches: Iterable[Batch]) -> None:
    for cache in dict.fromkeys(lookups.cache.values()):
        _load_cache(context, lookups, cache, batches)


def _load_cache(context: StageContext, lookups: Lookups, cache: LookupCache, batches: Iterable[Batch]) -> None:
    fields = [field for field in lookups.fields if lookups.cache[field.name] is cache]

    def names() -> Iterator[object]:
        before: dict[object, None] = {}
        for batch in batches:
            found = dict.fromkeys(name for field in fields for name in field.names_in(batch.values.packed(field.name)))
            yield from (name for name in found if name not in before)
            before = found

    with_retry(context.engine, lambda connection: cache.load(connection, names()))
