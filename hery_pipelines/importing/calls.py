"""The functions by which a program imports."""

import sqlalchemy as sa

from hery_pipelines.database import ledger
from hery_pipelines.database.ledger_tables import ensure_ledger
from hery_pipelines.importing.attempt import Attempt, settle_if_abandoned
from hery_pipelines.importing.intake import Source, take_in
from hery_pipelines.importing.report import running_outcome
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import REPORTED, OnProgress, Outcome, Progress
from hery_pipelines.resource import Importable, Resource


def import_file(
    resource: Resource | Importable,
    source: Source,
    engine: sa.Engine,
    options: ImportOptions | None = None,
    *,
    on_progress: OnProgress | None = None,
) -> Outcome:
    """Imports a path or a binary stream, after waiting for a free slot.

    Whatever is wrong inside the file is in the outcome. Raises `ImportFailedError` if the import breaks off.
    """
    return carry_out(resource, take_in(resource, source, engine, options), engine, on_progress)


def resume_import(
    resource: Resource | Importable, import_id: str, engine: sa.Engine, *, on_progress: OnProgress | None = None
) -> Outcome:
    """Carries on after the last committed batch, from the stored bytes. For a finished import, returns its outcome."""
    ensure_ledger(engine)
    entry = ledger.entry(engine, import_id, resource.name)
    if entry.outcome is not None and entry.status in REPORTED:
        return entry.outcome
    return carry_out(resource, import_id, engine, on_progress)


def carry_out(
    resource: Resource | Importable, import_id: str, engine: sa.Engine, on_progress: OnProgress | None = None
) -> Outcome:
    with Attempt(resource, import_id, engine, on_progress) as attempt:
        attempt.advance()
    assert attempt.outcome is not None
    return attempt.outcome


def get_import(import_id: str, engine: sa.Engine) -> Outcome:
    """An import's outcome; or while it is queued or running, its counts so far and its latest progress."""
    ensure_ledger(engine)
    return outcome_of(engine, ledger.entry(engine, import_id))


def outcome_of(engine: sa.Engine, entry: ledger.Entry) -> Outcome:
    if entry.outcome is not None:
        return entry.outcome
    if entry.stage is not None and (settled := settle_if_abandoned(engine, entry)):
        return settled
    outcome = running_outcome(engine, entry)
    outcome.progress = Progress(entry.id, entry.stage or "waiting", entry.done, entry.total)
    return outcome
