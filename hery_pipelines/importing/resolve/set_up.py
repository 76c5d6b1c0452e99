"""Gathers what must be known of the whole file, and of earlier imports, before its first batch is planned."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from hery_pipelines.codecs.cells import value_text
from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.database.preflight import has_unique_key
from hery_pipelines.database.raw_tables import RawTables
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import StageContext, TargetTables
from hery_pipelines.importing.resolve.damage_check import DamageCheck
from hery_pipelines.importing.resolve.exported_form import ExportedForm
from hery_pipelines.importing.resolve.lookup_cache import LookupCache
from hery_pipelines.importing.resolve.lookups import Lookups
from hery_pipelines.importing.resolve.ordering import add_pending_names
from hery_pipelines.importing.resolve.orm.access import ModelAccess
from hery_pipelines.importing.resolve.orm.key_changes import KeyChanges
from hery_pipelines.importing.resolve.orm.trial import ModelTrial
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.importing.resolve.twins import Twins
from hery_pipelines.importing.resolve.workbook_preview import load_earlier_names
from hery_pipelines.importing.validate.duplicates import DuplicateFinder
from hery_pipelines.importing.validate.stage import ValidatedFile, ValidatedTable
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
    tables, scratch = table.validator.converter.tables, context.workspace.scratch
    lookups, options = Lookups(tables, scratch), context.options
    model, key_changes = (
        ModelAccess(table.validator.converter, context.public),
        KeyChanges(scratch, table.duplicates.kept_row),
    )
    counts_first = options.dry_run or options.max_rejected is not None or options.mode == "sync"
    stored, is_delimited = (
        ExistingRows(tables.mapping, tables.live, tables.scope),
        bool(validated.parsed.upload.delimiter),
    )
    planner = Planner(
        tables,
        table.validator,
        lookups,
        ExportedForm(context.options, validated.parsed.findings.notation),
        stored,
        context.read(lambda connection: RawTables(connection, tables.mapping, tables.reflected)),
        context.options.mode,
        table.duplicates.kept_row,
        imported_rows(context, _amended_imports(context)),
        table.text_differ,
        model,
        key_changes,
        ModelTrial(model, lookups, key_changes, counts_first) if model.is_used else None,
        Twins(tables, stored, scratch),
        DamageCheck(tables, lookups, stored, scratch, is_delimited),
    )
    for cache in planner.lookups.caches:
        _load_names(context, planner.lookups, cache, validated.batches)
    load_earlier_names(context, planner)
    for batch in validated.batches if tables.resolve_makes_keys and tables.uses_orm else ():
        key_changes.add_from_setters(tables.mapping, batch)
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


def _load_names(context: StageContext, lookups: Lookups, cache: LookupCache, batches: Spool[Batch]) -> None:
    fields = [field for field in lookups.fields if lookups.cache[field.name] is cache]
    names: DiskDict[str, object] = context.workspace.scratch.dictionary()
    before: dict[object, None] = {}
    for batch in batches:
        found = dict.fromkeys(name for field in fields for name in field.names_in(batch.values.packed(field.name)))
        names.update((value_text(name), name) for name in found if name not in before)
        before = found
    with_retry(context.engine, lambda connection: cache.load(connection, names.values()))
