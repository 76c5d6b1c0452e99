"""Finds out which import a Dagster run is for."""

import filecmp
import uuid
from pathlib import Path

import dagster as dg
import sqlalchemy as sa

from hery_pipelines.errors import OptionsError
from hery_pipelines.ledger.entries import LedgerEntry, Request, add_entry, find_entry, get_entry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.options import ImportOptions
from hery_pipelines.orchestration import tags
from hery_pipelines.orchestration.config import is_config_of, parse_op_config, stored_config, stored_import_id
from hery_pipelines.outcome import RESUMABLE, Outcome, Status
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs.runner import end_if_abandoned, has_upload
from hery_pipelines.runs.submit import name_of, submit_import


def own_import_id(run: dg.DagsterRun) -> str:
    """Returns the id for an import that this run submits. It follows from the run's id, so it is recorded once."""
    return uuid.uuid5(uuid.NAMESPACE_OID, run.run_id).hex


def _parent_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> dg.DagsterRun | None:
    """Returns the run that this one re-executes, or None if there is none or the config was changed."""
    parent = instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
    return parent if parent is not None and parse_op_config(parent) == parse_op_config(run) else None


def _with_stored_file(engine: sa.Engine, import_id: str) -> LedgerEntry | None:
    entry = find_entry(engine, import_id)
    return entry if entry is not None and has_upload(entry.id) else None


def recorded_import(engine: sa.Engine, instance: dg.DagsterInstance, run: dg.DagsterRun) -> LedgerEntry | None:
    """Returns the import that the run was launched for, if the ledger already had it.

    The tag alone is not enough: the Launchpad copies tags to a run whose path or options may have been edited.
    """
    if parent := _parent_of(instance, run):
        return _with_stored_file(engine, parent.tags.get(tags.IMPORT_ID, ""))
    entry = find_entry(engine, run.tags.get(tags.IMPORT_ID, ""))
    return entry if entry and is_config_of(parse_op_config(run), entry.id, entry.request.options) else None


def queued_run_key(engine: sa.Engine, instance: dg.DagsterInstance, run: dg.DagsterRun) -> str | None:
    """Returns the run key if the run was launched for a queued import. The runner checks it under its lease."""
    return run.tags.get(tags.RUN_KEY) if run.parent_run_id is None and recorded_import(engine, instance, run) else None


def import_for(
    declaration: Resource | Importable, engine: sa.Engine, instance: dg.DagsterInstance, run: dg.DagsterRun
) -> str:
    """Returns the id of the import to run, submitting it if it is new. Raises if it would be repeated by accident."""
    ensure_ledger(engine)
    config = parse_op_config(run)
    path = Path(config.pop("path", "")).expanduser()
    earlier = recorded_import(engine, instance, run)
    if earlier is not None and _starts_at_parse(run):
        _check_same_file(path, earlier)
    if earlier is None:
        earlier = _with_stored_file(engine, stored_import_id(path) or "")
    elif queued_run_key(engine, instance, run) or not _makes_new_import(earlier, _parent_of(instance, run), run):
        return earlier.id
    source = _upload_of(earlier) if earlier else path
    file_name = earlier.request.file_name if earlier else name_of(path)
    options = ImportOptions(**config)
    return submit_import(declaration, source, engine, options, run.run_id, own_import_id(run), file_name=file_name)


def _upload_of(entry: LedgerEntry) -> Path:
    return (folder := ImportFolder(entry.id)).fetch(folder.upload)


def _starts_at_parse(run: dg.DagsterRun) -> bool:
    return run.step_keys_to_execute is None or "parse" in run.step_keys_to_execute


def _check_same_file(path: Path, entry: LedgerEntry) -> None:
    """Raises if a re-execution shows one file in its config, and would import another."""
    if stored_import_id(path) or (path.is_file() and filecmp.cmp(path, _upload_of(entry), shallow=False)):
        return
    stored = stored_config(entry.id, entry.request.options)["path"]
    resume = f"run `hery resume {entry.id}`" if entry.status in RESUMABLE else f"launch it with the path {stored}"
    raise OptionsError(
        f'"{path}" has {"changed" if path.is_file() else "gone"} since the run that this one re-executes, so nothing '
        "was imported. To import the file as it is now, open this run in the Launchpad and launch it. "
        f"For the file as it was, {resume}."
    )


def _makes_new_import(entry: LedgerEntry, parent: dg.DagsterRun | None, run: dg.DagsterRun) -> bool:
    """Whether the run makes a second import of the entry's file. If not, it starts or resumes the entry itself."""
    if entry.status in RESUMABLE:
        if entry.awaits_launch or parent is not None or run.tags.get(tags.RESUMES) == entry.id:
            return False
        remedy = "Wait for it." if entry.outcome is None else f"To carry on with it, run `hery resume {entry.id}`."
        raise OptionsError(f'Another run has already begun the import "{entry.id}". {remedy}')
    if parent is not None and (entry.status == "refused" or (parent.is_success and _starts_at_parse(run))):
        return True
    raise OptionsError(
        f'The import "{entry.id}" is already {entry.status}, so this run did nothing. '
        f"To import its file again, launch it without the tag {tags.IMPORT_ID}."
    )


def record_unstarted(engine: sa.Engine, run: dg.DagsterRun, status: Status, cause: str) -> Outcome | None:
    """Records a run that ended before it stored its file, so that it is notified like any other import."""
    import_id = own_import_id(run)
    request = Request(options=ImportOptions(), file_name=name_of(str(parse_op_config(run).get("path", ""))))
    ImportFolder(import_id).create()
    add_entry(engine, import_id, run.tags.get(tags.IMPORT) or run.job_name.removeprefix("import_"), request, run.run_id)
    return end_if_abandoned(engine, get_entry(engine, import_id), status, cause)
