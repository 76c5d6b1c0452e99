"""Frees the space that finished imports take."""

from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from hery_pipelines.ledger import checkpoints, transitions
from hery_pipelines.ledger.entries import entries_with_status, get_entry, ids_ended_before, utc_now
from hery_pipelines.ledger.folder import ImportFolder, imports_folder
from hery_pipelines.ledger.lease import lease
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.outcome import REPORTED, RESUMABLE, Outcome
from hery_pipelines.shared_folder import clear_cache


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
    needed, imports, work_folders, size = _still_needed(engine), 0, 0, 0
    for import_id in ids_ended_before(engine, utc_now() - older_than, [*REPORTED, "undone"]):
        folder, entry = ImportFolder(import_id), get_entry(engine, import_id)
        half_undone = entry.status != "undone" and checkpoints.undo_has_begun(engine, import_id)
        if import_id in needed or half_undone or entry.undo_status or entry.answer_due or entry.unannounced:
            continue
        if dry_run:
            imports, size = imports + 1, size + folder.size()
            continue
        with lease(engine, import_id) as leased:
            if leased is not None:
                imports, size = imports + 1, size + folder.size()
                folder.remove()  # First, since a pruned import is not looked at again.
                transitions.mark_pruned(leased, entry, entry.outcome and _without_cells(entry.outcome))
    if not dry_run:
        clear_cache(seconds=60)
    for work in imports_folder().glob("*/work"):
        folder = ImportFolder(work.parent.name)
        with folder.locked() as free:
            if free:
                work_folders, size = work_folders + 1, size + sum(each.stat().st_size for each in work.rglob("*"))
            if free and not dry_run:
                folder.clear_work()
    return Pruned(imports, work_folders, size)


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
