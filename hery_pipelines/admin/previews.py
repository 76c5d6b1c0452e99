"""Previews a staged file as often as its owner likes, and then queues it or discards it. The bytes are never copied."""

import logging
import os
import shutil
import threading
from contextlib import suppress

import sqlalchemy as sa

from hery_pipelines.admin.pending_uploads import StagedFile, UnknownUploadError, all_staged
from hery_pipelines.database.errors import first_line
from hery_pipelines.database.scope import scope_key
from hery_pipelines.errors import HeryError, ImportFailedError, OptionsError
from hery_pipelines.importing.workspace import ImportFolder
from hery_pipelines.ledger.entries import Request, delete_preview, find_entry, get_entry, preview_entries
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import UNFINISHED
from hery_pipelines.resource import Importable, Resource
from hery_pipelines.runs import control
from hery_pipelines.runs.api import run_import
from hery_pipelines.runs.runner import end_if_abandoned
from hery_pipelines.runs.submit import check_database, complete_options, new_import_id, record_import
from hery_pipelines.storage.atomic import copy_atomically

log = logging.getLogger("hery_pipelines")


def preview(
    declaration: Resource | Importable, staged: StagedFile, engine: sa.Engine, options: ImportOptions, by: str | None
) -> str:
    """Starts a dry run in a thread, in place of the file's last one, and returns its id at once.

    It does not pass Dagster's queue, whose launch alone takes longer than most previews. It does wait for a slot.
    """
    request = _request(declaration, staged, engine, options.model_copy(update={"dry_run": True}), by)
    with staged.locked() as current:
        current.preview_id = import_id = new_import_id()
        current.save()
        _record(declaration, current, engine, request, import_id)
    forget_stale_previews(engine)
    # A daemon, so that a long preview does not keep the server from stopping. It has written nothing.
    threading.Thread(target=_run, args=(declaration, import_id, engine), name="hery-preview", daemon=True).start()
    return import_id


def confirm(
    declaration: Resource | Importable, staged: StagedFile, engine: sa.Engine, options: ImportOptions, by: str | None
) -> None:
    """Records the import, under the upload's id, for the sensor `hery_uploads` to launch."""
    request = _request(declaration, staged, engine, options, by).model_copy(update={"for_queue": True})
    with staged.locked() as current:
        if find_entry(engine, current.id) is None:
            _record(declaration, current, engine, request, current.id)
        discard(current, engine)


def discard(staged: StagedFile, engine: sa.Engine) -> None:
    staged.remove()
    forget_stale_previews(engine)


def forget_stale_previews(engine: sa.Engine) -> None:
    """Those whose file is gone or has a newer one. One that still runs is told to stop, and goes when it has."""
    entries = preview_entries(engine)  # First, so that one which begins meanwhile is not taken for stale.
    current = {each.preview_id for each in all_staged()} if entries else set()
    for entry in entries:
        if entry.id in current:
            continue
        if entry.status in UNFINISHED:
            with suppress(HeryError):  # Another thread may have forgotten it first.
                control.cancel(engine, entry)
        else:
            ImportFolder(entry.id).remove()
            delete_preview(engine, entry.id)


def _request(
    declaration: Resource | Importable, staged: StagedFile, engine: sa.Engine, options: ImportOptions, by: str | None
) -> Request:
    options = options.model_copy(update={"format": options.format or staged.format})
    options = complete_options(declaration, options, staged.file_name, engine)
    check_database(declaration, engine)
    return Request(options=options, file_name=staged.file_name, requested_by=by)


def _record(
    declaration: Resource | Importable, staged: StagedFile, engine: sa.Engine, request: Request, import_id: str
) -> None:
    folder = ImportFolder(import_id)
    folder.create()
    try:
        _share_bytes(staged, folder)
        if import_id == staged.id:
            _keep_to_preview(declaration, staged, engine, request)
        record_import(declaration, engine, import_id, request, preview=import_id != staged.id)
    except BaseException:
        folder.remove()
        raise


def _keep_to_preview(
    declaration: Resource | Importable, staged: StagedFile, engine: sa.Engine, request: Request
) -> None:
    """Lets a sync delete only the rows that its preview listed."""
    preview = find_entry(engine, staged.preview_id or "")
    if preview and preview.scope_key == scope_key(declaration, request.options.scope, engine):
        with suppress(FileNotFoundError):  # It was no sync, or it has not ended.
            copy_atomically(ImportFolder(preview.id).deletions, ImportFolder(staged.id).confirmed_deletions)


def _share_bytes(staged: StagedFile, folder: ImportFolder) -> None:
    folder.upload.unlink(missing_ok=True)
    try:
        os.link(staged.path, folder.upload)
    except FileNotFoundError:
        raise UnknownUploadError from None
    except OSError:  # Some file systems have no hard links.
        shutil.copyfile(staged.path, folder.upload)


def _run(declaration: Resource | Importable, import_id: str, engine: sa.Engine) -> None:
    try:
        try:
            run_import(declaration, import_id, engine)
        except ImportFailedError:
            pass  # The ledger has the cause, and the dialog shows it.
        except OptionsError as error:
            end_if_abandoned(engine, get_entry(engine, import_id), "failed", str(error))
        forget_stale_previews(engine)
    except (HeryError, sa.exc.DBAPIError) as error:
        log.warning("The preview %s broke off: %s", import_id, first_line(error))
