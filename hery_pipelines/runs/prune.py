"""Frees the space that finished imports take."""

from datetime import timedelta
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.ledger import checkpoints, transitions
from hery_pipelines.ledger.entries import entries_with_status, get_entry, ids_ended_before, read_entries, utc_now
from hery_pipelines.ledger.folder import ImportFolder, imports_folder
from hery_pipelines.ledger.lease import holders
from hery_pipelines.ledger.tables import IMPORTS, ensure_ledger
from hery_pipelines.outcome import REPORTED, RESUMABLE, Outcome
from hery_pipelines.shared_folder import clear_cache
from hery_pipelines.storage.chunking import chunks

PRUNABLE = [*REPORTED, "undone"]
IMPORTS_PER_TRANSACTION = 50


class Pruned(NamedTuple):
    """How much `prune` removed, or would remove in a dry run."""

    imports: int
    work_folders: int
    bytes: int


def prune(engine: sa.Engine, older_than: timedelta, dry_run: bool = False) -> Pruned:
    """Deletes the uploads, reports and journals of old finished imports, and any work folder not in use.

    An import's entry in the ledger stays, with its counts. A folder that this ledger does not know is left alone:
    it may be another database's.
    """
    ensure_ledger(engine)
    kept = _still_needed(engine)
    imports = work_folders = size = 0
    ids = ids_ended_before(engine, utc_now() - older_than, PRUNABLE)
    for some in chunks((each for each in ids if each not in kept), IMPORTS_PER_TRANSACTION):
        sizes = with_retry(engine, partial(_prune_entries, ids=some, dry_run=dry_run), writing=not dry_run)
        imports += len(sizes)
        size += sum(sizes)
    if not dry_run:
        clear_cache(seconds=60)
    for work in imports_folder().glob("*/work"):
        folder = ImportFolder(work.parent.name)
        with folder.locked() as free:
            if free:
                work_folders += 1
                size += sum(each.stat().st_size for each in work.rglob("*"))
            if free and not dry_run:
                folder.clear_work()
    return Pruned(imports, work_folders, size)


def _prune_entries(connection: sa.Connection, ids: list[str], dry_run: bool) -> list[int]:
    """Prunes those of the imports that are idle, and returns the size of each one's files.

    Their entries stay locked meanwhile, so no process can take an import's lease.
    """
    is_settled = (
        IMPORTS.c.answer_due == sa.false(),
        IMPORTS.c.unannounced == sa.false(),
        IMPORTS.c.undo_status.is_(None),
    )
    entries = read_entries(
        connection, IMPORTS.c.id.in_(ids), IMPORTS.c.status.in_(PRUNABLE), *is_settled, lock=not dry_run
    )
    busy = {each.import_id for each in holders(connection, IMPORTS.c.id.in_(ids)) if each.is_alive()}
    undone = checkpoints.with_undone_rows(connection, ids)
    entries = [each for each in entries if each.id not in busy and (each.status == "undone" or each.id not in undone)]
    sizes = []
    for folder in (ImportFolder(each.id) for each in entries):
        sizes.append(folder.size())
        if not dry_run:
            folder.remove()  # First, since a pruned import is not looked at again.
    if entries and not dry_run:
        transitions.mark_pruned(connection, [(each, each.outcome and _without_cells(each.outcome)) for each in entries])
    return sizes


def _without_cells(outcome: Outcome) -> Outcome:
    """Removes all that may quote cells. Even a refusal may, as when a file's first row was read as its header."""
    files = dict.fromkeys(("errors_file", "rejected_file", "changes_file"))
    return outcome.model_copy(update={"errors": [], "changes": [], "warnings": [], "unmatched": [], **files})


def _still_needed(engine: sa.Engine) -> set[str]:
    """Returns the ids of the imports that an unfinished import amends, directly or indirectly."""
    needed = set()
    for entry in entries_with_status(engine, RESUMABLE):
        while (amended := entry.request.options.amends) and amended not in needed:
            needed.add(amended)
            entry = get_entry(engine, amended)
    return needed
