"""Cancels and resumes imports through the ledger, from any process, without reaching Dagster."""

import sqlalchemy as sa

from hery_pipelines.errors import OptionsError
from hery_pipelines.importing.later_imports import check_not_overtaken
from hery_pipelines.ledger import checkpoints, transitions
from hery_pipelines.ledger.entries import LedgerEntry, get_entry
from hery_pipelines.ledger.lease import lease
from hery_pipelines.outcome import INTERRUPTED, UNFINISHED, Outcome
from hery_pipelines.runs.runner import CANCELLED, LOCK_WAIT_SECONDS, end_if_abandoned, has_upload


def cancel(engine: sa.Engine, entry: LedgerEntry) -> None:
    """Cancels an import: a queued one at once, and a running one after its batch. An ended one is left alone."""
    # If it were ended here, a caller that is about to start it would resume it. That caller will see the request.
    about_to_start = entry.awaits_launch and not entry.request.for_queue
    if transitions.request_cancel(engine, entry.id) and not about_to_start:
        end_if_abandoned(engine, entry, "cancelled", CANCELLED)


def can_amend(entry: LedgerEntry, outcome: Outcome) -> bool:
    return (
        outcome.status in ("completed", *INTERRUPTED) and outcome.rejected > 0 and not (outcome.dry_run or entry.pruned)
    )


def can_undo(entry: LedgerEntry, outcome: Outcome) -> bool:
    """Whether the import wrote rows that can be undone. An `Importable` reports no such counts, so it has no undo."""
    wrote = not outcome.dry_run and outcome.created + outcome.updated + outcome.deleted > 0
    return wrote and outcome.status in ("completed", *INTERRUPTED) and not entry.pruned


def can_resume(engine: sa.Engine, entry: LedgerEntry) -> bool:
    return (
        entry.status in INTERRUPTED
        and not (entry.preview or entry.undo_status)
        and has_upload(entry.id)
        and not checkpoints.undo_has_begun(engine, entry.id)
    )


def queue_again(engine: sa.Engine, entry: LedgerEntry) -> None:
    """Queues a failed or cancelled import for the sensor `hery_uploads` to resume. Asking twice resumes it once."""
    if entry.status in UNFINISHED:
        return
    if not can_resume(engine, entry):
        raise OptionsError(
            "Only an import that failed or was cancelled can be resumed, while its file is kept and nothing of it "
            "has been undone. Import the file again."
        )
    check_not_overtaken(engine, entry)
    with lease(engine, entry.id, LOCK_WAIT_SECONDS) as leased:
        if leased is None:
            raise OptionsError("Something else is at work on this import. Try again in a moment.")
        if can_resume(engine, current := get_entry(engine, entry.id)):
            transitions.requeue(leased, current)
