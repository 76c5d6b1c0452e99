"""Which import a run is for."""

import uuid
from pathlib import Path

import dagster as dg
import sqlalchemy as sa

from hery_pipelines.database import ledger
from hery_pipelines.database.ledger import Entry, Request
from hery_pipelines.importing.attempt import RESUMABLE, settle_if_abandoned
from hery_pipelines.importing.folder import ImportFolder
from hery_pipelines.importing.intake import name_of, take_in
from hery_pipelines.options import ImportOptions
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.config import parse_config
from hery_pipelines.outcome import Outcome, Status
from hery_pipelines.resource import Importable, Resource


def own_import_id(run: dg.DagsterRun) -> str:
    """The id of an import that this run takes in itself. Whoever records it, it is recorded once."""
    return uuid.uuid5(uuid.NAMESPACE_OID, run.run_id).hex


def _earlier_import(engine: sa.Engine, instance: dg.DagsterInstance, run: dg.DagsterRun) -> Entry | None:
    """The import whose stored bytes the run is to read: that of the run that it re-executes, or that of its path."""
    parent = instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
    if parent is not None and parse_config(parent) == parse_config(run):
        entry = ledger.find(engine, parent.tags.get(tags.IMPORT_ID, ""))
        if entry is not None and ImportFolder(entry.id).upload.exists():
            return entry
    path = Path(parse_config(run).get("path", ""))
    return ledger.find(engine, path.parent.name) if ImportFolder(path.parent.name).upload == path else None


def _continued_import(engine: sa.Engine, instance: dg.DagsterInstance, run: dg.DagsterRun) -> Entry | None:
    """The recorded import that this run starts or resumes. Tags alone do not say, since the Launchpad copies them."""
    entry = _earlier_import(engine, instance, run)
    if entry is None or entry.status not in RESUMABLE:
        return None
    asked = run.parent_run_id is not None or run.tags.get(tags.RESUMES) == entry.id
    return entry if asked or (entry.status == "queued" and entry.stage is None) else None


def was_for_a_recorded_import(engine: sa.Engine, instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    entry = _earlier_import(engine, instance, run)
    return entry is not None and (run.parent_run_id is not None or run.tags.get(tags.IMPORT_ID) == entry.id)


def import_for(
    declaration: Resource | Importable, engine: sa.Engine, instance: dg.DagsterInstance, run: dg.DagsterRun
) -> str:
    ledger.ensure(engine)
    if continued := _continued_import(engine, instance, run):
        return continued.id
    config, earlier = parse_config(run), _earlier_import(engine, instance, run)
    path = Path(config.pop("path")).expanduser()
    source, file_name = (
        (ImportFolder(earlier.id).upload, earlier.request.file_name) if earlier else (path, name_of(path))
    )
    return take_in(
        declaration, source, engine, ImportOptions(**config), run.run_id, own_import_id(run), file_name=file_name
    )


def record_unstarted(engine: sa.Engine, run: dg.DagsterRun, status: Status, cause: str) -> Outcome | None:
    """Puts in the ledger a run that ended before it had taken its file in, so that it is announced like any other."""
    import_id = own_import_id(run)
    request = Request(options=ImportOptions(), file_name=name_of(str(parse_config(run).get("path", ""))))
    ImportFolder(import_id).create()
    ledger.add(
        engine, import_id, run.tags.get(tags.IMPORT) or run.job_name.removeprefix("import_"), request, run.run_id
    )
    return settle_if_abandoned(engine, ledger.entry(engine, import_id), status, cause)
