"""The public functions that start, resume and look up imports."""

import sqlalchemy as sa

from hery_pipelines.database.caller_transaction import Bind, as_engine, writing_through
from hery_pipelines.importing.report.stage import running_outcome
from hery_pipelines.ledger.entries import LedgerEntry, get_entry
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import REPORTED, OnProgress, Outcome, Progress
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs.runner import ImportRunner, end_if_abandoned
from hery_pipelines.runs.submit import Source, submit_import


def import_file(
    resource: Resource | Importable,
    source: Source,
    engine: Bind,
    options: ImportOptions | None = None,
    *,
    on_progress: OnProgress | None = None,
    requested_by: str | None = None,
) -> Outcome:
    """Imports a path or a binary stream, after waiting for a free slot.

    With a `Connection` or a `Session` as the engine, it works in their transaction and commits nothing.
    Whatever is wrong inside the file is in the outcome. Raises `ImportFailedError` if the import stops early.
    """
    with writing_through(engine, resource) as bound:
        import_id = submit_import(resource, source, bound, options, requested_by=requested_by)
        return run_import(resource, import_id, bound, on_progress)


def resume_import(
    resource: Resource | Importable, import_id: str, engine: Bind, *, on_progress: OnProgress | None = None
) -> Outcome:
    """Continues an import after its last committed batch. For a finished import, returns its outcome."""
    with writing_through(engine, resource) as bound:
        ensure_ledger(bound)
        entry = get_entry(bound, import_id, resource.name)
        if entry.outcome is not None and entry.status in REPORTED:
            return entry.outcome
        return run_import(resource, import_id, bound, on_progress)


def run_import(
    resource: Resource | Importable, import_id: str, engine: sa.Engine, on_progress: OnProgress | None = None
) -> Outcome:
    with ImportRunner(resource, import_id, engine, on_progress) as runner:
        runner.advance()
    assert runner.outcome is not None
    return runner.outcome


def get_import(import_id: str, engine: Bind) -> Outcome:
    """Returns an import's outcome. While it is queued or running, that has its counts and progress so far."""
    ensure_ledger(bound := as_engine(engine))
    return outcome_of(bound, get_entry(bound, import_id))


def outcome_of(engine: sa.Engine, entry: LedgerEntry) -> Outcome:
    if entry.outcome is not None:
        return entry.outcome
    if entry.stage is not None and (ended := end_if_abandoned(engine, entry)):
        return ended
    outcome = running_outcome(engine, entry)
    outcome.progress = Progress(entry.id, entry.stage or "waiting", entry.done, entry.total)
    return outcome
