"""Runs an undo under the import's lock and a slot, and reports what it did."""

import uuid
from functools import partial

import sqlalchemy as sa

from hery_pipelines.database.caller_transaction import Bind, writing_through
from hery_pipelines.database.connection import prepare_to_write, with_retry
from hery_pipelines.database.constraint_errors import commit_isolating
from hery_pipelines.database.errors import first_line
from hery_pipelines.database.preflight import reflect_or_raise
from hery_pipelines.errors import DatabaseUnavailableError, OptionsError
from hery_pipelines.importing.report.result_files import SortedLines, write_list
from hery_pipelines.importing.report.stage import running_outcome
from hery_pipelines.importing.workspace import ImportFolder
from hery_pipelines.ledger import checkpoints, transitions
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.ledger.entries import LedgerEntry, get_entry
from hery_pipelines.ledger.locks import ConcurrencySlot, lock_tables
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.outcome import UndoOutcome, first_in_row_order
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs.runner import LOCK_WAIT_SECONDS, StaleLaunchError
from hery_pipelines.storage.disk_dict import Scratch
from hery_pipelines.undo.batch import BatchUndo
from hery_pipelines.undo.context import UndoContext
from hery_pipelines.undo.queue import UndoProgress, check_can_undo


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
    folder = ImportFolder(import_id)
    folder.create()
    with folder.locked(LOCK_WAIT_SECONDS) as free:
        entry = get_entry(engine, import_id)
        if not free:
            state = "being undone. Wait for that" if entry.undo_status else "still running. Wait for it, or cancel it"
            raise OptionsError(f'The import "{import_id}" is {state}.')
        queued = entry.undo_run if entry.undo_status == "queued" else None
        if run_key and (queued is None or queued.key != run_key):
            raise StaleLaunchError
        try:
            with UndoProgress(engine, import_id, queued) as progress, folder.scratch() as scratch:
                _undo_batches(resource, entry, engine, scratch, progress)
                return _finish(engine, import_id, scratch)
        except (DatabaseUnavailableError, sa.exc.DBAPIError) as error:
            raise DatabaseUnavailableError(
                f"The undo of import {import_id} broke off. {first_line(error)}. Undo it again to take back the rest."
            ) from error


def _undo_batches(
    resource: Resource, entry: LedgerEntry, engine: sa.Engine, scratch: Scratch, progress: UndoProgress
) -> None:
    slot, attempt = ConcurrencySlot(engine), uuid.uuid4().hex
    slot.acquire(lambda: None)
    try:
        with_retry(engine, partial(lock_tables, declaration=resource), writing=True)
        context = with_retry(engine, partial(UndoContext, resource, reflect_or_raise(engine, resource), entry, scratch))
        numbers = checkpoints.batch_numbers(engine, entry.id)
        for done, number in enumerate(reversed(numbers)):
            progress.report(done, len(numbers))
            slot.reacquire_if_lost(lambda: None)
            if commit_isolating(engine, partial(_undo_batch, context, engine, number, attempt)):
                with_retry(engine, partial(context.load_deletions, number=number))
    finally:
        slot.release()


def _undo_batch(context: UndoContext, engine: sa.Engine, number: int, attempt: str, connection: sa.Connection) -> bool:
    """Undoes one batch, and returns whether any of its deleted rows has been inserted again."""
    lock_tables(connection, context.resource)
    import_id = context.entry.id
    record = checkpoints.undo_record(connection, import_id, number)
    if record is None or (record.left and record.attempt != attempt):
        prepare_to_write(connection, engine)
        journal = checkpoints.read_journal(connection, import_id, number)
        record = BatchUndo(context, connection, number, journal).undo(record)
        record.attempt = attempt
        checkpoints.save_undo_record(connection, import_id, number, record)
    return bool(record.returned)


def _finish(engine: sa.Engine, import_id: str, scratch: Scratch) -> UndoOutcome:
    path, lines = ImportFolder(import_id).conflicts, SortedLines(ErrorLine, scratch)
    took_back = has_leftovers = False
    for record in checkpoints.undo_records(engine, import_id):
        lines.add(list(map(ErrorLine.of, record.conflicts)))
        took_back, has_leftovers = took_back or record.undid_rows, has_leftovers or bool(record.left)
    if lines:
        write_list(path, ErrorLine._fields, lines)
    else:
        path.unlink(missing_ok=True)
    if took_back or not has_leftovers:
        entry = get_entry(engine, import_id)
        transitions.mark_undone(engine, entry.outcome or running_outcome(engine, entry))
    return undo_outcome(engine, import_id) or UndoOutcome(id=import_id)


def undo_outcome(engine: sa.Engine, import_id: str) -> UndoOutcome | None:
    """Returns what the undos of an import have done so far, or None if none has reached a batch."""
    outcome = None
    for record in checkpoints.undo_records(engine, import_id):
        outcome = outcome or UndoOutcome(id=import_id)
        outcome.restored += record.restored
        outcome.removed += record.removed
        outcome.conflict_count += record.conflict_count
        outcome.conflicts = first_in_row_order(outcome.conflicts + record.conflicts)
    if outcome and (path := ImportFolder(import_id).conflicts).exists():
        outcome.conflicts_file = str(path)
    return outcome


def has_leftovers(engine: sa.Engine, import_id: str) -> bool:
    """Whether an undo has left rows that another could try again."""
    return any(record.left for record in checkpoints.undo_records(engine, import_id))
