"""Runs an undo under the import's lease and a slot, and reports what it did."""

import uuid
from functools import partial

import sqlalchemy as sa

from hery_pipelines.database.caller_transaction import Bind, writing_through
from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.constraint_errors import commit_isolating
from hery_pipelines.database.errors import first_line
from hery_pipelines.database.locked_rows import LockWait
from hery_pipelines.database.preflight import reflect_or_raise
from hery_pipelines.database.raw.foreign_keys import missing_indexes
from hery_pipelines.errors import DatabaseUnavailableError, OptionsError
from hery_pipelines.importing.report.result_files import SortedLines, write_list
from hery_pipelines.importing.report.stage import running_outcome
from hery_pipelines.ledger import checkpoints, transitions
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.ledger.entries import LedgerEntry, get_entry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.lease import check_lease, lease
from hery_pipelines.ledger.locks import lock_tables
from hery_pipelines.ledger.slots import slot
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.outcome import UndoOutcome, first_in_row_order
from hery_pipelines.resource import Importable, Resource, mapping_of
from hery_pipelines.runs.runner import LOCK_WAIT_SECONDS, StaleLaunchError
from hery_pipelines.storage.disk_dict import Scratch
from hery_pipelines.undo.batch import BatchUndo
from hery_pipelines.undo.context import UndoContext
from hery_pipelines.undo.queue import UndoProgress, check_can_undo, check_not_pruned


def undo_import(resource: Resource | Importable, import_id: str, engine: Bind) -> UndoOutcome:
    """Restores what an import changed or deleted, and removes what it created.

    Calling it again tries the rows that it had to leave.
    """
    with writing_through(engine, table := undoable(resource)) as bound:
        return run_undo(table, import_id, bound)


def undoable(declaration: Resource | Importable) -> Resource:
    if not isinstance(declaration, Resource):
        raise OptionsError(f"{declaration.name} writes its own rows, so its imports cannot be undone.")
    return declaration


def run_undo(resource: Resource, import_id: str, engine: sa.Engine, run_key: str | None = None) -> UndoOutcome:
    """Runs an undo. With a `run_key`, it raises `StaleLaunchError` unless that undo is still queued."""
    ensure_ledger(engine)
    entry = get_entry(engine, import_id, resource.name)
    check_can_undo(engine, entry)
    if entry.status == "refused" or entry.request.options.dry_run:
        return UndoOutcome(id=import_id)
    with lease(engine, import_id, LOCK_WAIT_SECONDS) as leased:
        entry = get_entry(engine, import_id)
        if leased is None:
            state = "being undone. Wait for that" if entry.undo_status else "still running. Wait for it, or cancel it"
            raise OptionsError(f'The import "{import_id}" is {state}.')
        check_not_pruned(entry)
        queued = entry.undo_run if entry.undo_status == "queued" else None
        if run_key and (queued is None or queued.key != run_key):
            raise StaleLaunchError
        try:
            with UndoProgress(leased, import_id, queued) as progress, ImportFolder(import_id).scratch() as scratch:
                _undo_batches(resource, entry, leased, scratch, progress)
                outcome = _finish(leased, import_id, scratch)
                tables = _tables_deleted_from(resource, entry, outcome)
                outcome.warnings = with_retry(leased, partial(missing_indexes, tables=tables))
                return outcome
        except (DatabaseUnavailableError, sa.exc.DBAPIError) as error:
            raise DatabaseUnavailableError(
                f"The undo of import {import_id} broke off. {first_line(error)}. Undo it again to take back the rest."
            ) from error


def _undo_batches(
    resource: Resource, entry: LedgerEntry, engine: sa.Engine, scratch: Scratch, progress: UndoProgress
) -> None:
    attempt = uuid.uuid4().hex
    with slot(engine, entry.id, "import", lambda: None):
        context = with_retry(engine, partial(UndoContext, resource, reflect_or_raise(engine, resource), entry, scratch))
        numbers = checkpoints.batch_numbers(engine, entry.id)
        for done, number in enumerate(reversed(numbers)):
            progress.report(done, len(numbers))
            wait = LockWait(engine, lambda: None, rejects_rows=False)
            if wait.run(partial(commit_isolating, engine, partial(_undo_batch, context, wait, number, attempt))):
                with_retry(engine, partial(context.load_deletions, number=number))


def _undo_batch(context: UndoContext, wait: LockWait, number: int, attempt: str, connection: sa.Connection) -> bool:
    """Undoes one batch, and returns whether any of its deleted rows has been inserted again."""
    with wait.taking_turns(connection):
        lock_tables(connection, context.resource)
    import_id = context.entry.id
    record = checkpoints.undo_record(connection, import_id, number)
    if record is None or (record.left and record.attempt != attempt):
        journal = checkpoints.read_journal(connection, import_id, number)
        before = record.rows_undone if record else 0
        with wait.writing(connection):
            record = BatchUndo(context, connection, number, journal).undo(record)
        record.attempt = attempt
        checkpoints.save_undo_record(connection, import_id, number, record)
        check_lease(connection, import_id)
        if record.rows_undone > before:
            transitions.mark_table_changed(connection, import_id)
    return bool(record.returned)


def _finish(engine: sa.Engine, import_id: str, scratch: Scratch) -> UndoOutcome:
    folder, lines = ImportFolder(import_id), SortedLines(ErrorLine, scratch)
    took_back = has_leftovers = False
    for record in checkpoints.undo_records(engine, import_id):
        lines.add(list(map(ErrorLine.of, record.conflicts)))
        took_back, has_leftovers = took_back or record.undid_rows, has_leftovers or bool(record.left)
    if lines:
        folder.publish(write_list(folder.conflicts, ErrorLine._fields, lines))
    else:
        folder.delete(folder.conflicts)
    if took_back or not has_leftovers:
        entry = get_entry(engine, import_id)
        transitions.mark_undone(engine, entry.outcome or running_outcome(engine, entry))
    return undo_outcome(engine, import_id) or UndoOutcome(id=import_id)


def _tables_deleted_from(resource: Resource, entry: LedgerEntry, outcome: UndoOutcome) -> list[sa.Table]:
    mapping, created = mapping_of(resource), entry.outcome.related_created if entry.outcome else {}
    parents = [each.link.target.table for each in mapping.file_fields.values() if each.link and each.heading in created]
    return [mapping.table, *parents] if outcome.removed else parents


def undo_outcome(engine: sa.Engine, import_id: str) -> UndoOutcome | None:
    """Returns what the undos of an import have done so far, or None if none has reached a batch."""
    outcome = None
    for record in checkpoints.undo_records(engine, import_id):
        outcome = outcome or UndoOutcome(id=import_id)
        outcome.restored += record.restored
        outcome.removed += record.removed
        outcome.conflict_count += record.conflict_count
        outcome.conflicts = first_in_row_order(outcome.conflicts + record.conflicts)
    if outcome and (folder := ImportFolder(import_id)).has(folder.conflicts):
        outcome.conflicts_file = folder.location(folder.conflicts)
    return outcome


def has_leftovers(engine: sa.Engine, import_id: str) -> bool:
    """Whether an undo has left rows that another could try again."""
    return any(record.left for record in checkpoints.undo_records(engine, import_id))
