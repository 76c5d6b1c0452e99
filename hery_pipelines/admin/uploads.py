"""Receives a file, previews it any number of times, and then queues or discards it. The file is linked, not copied."""

import asyncio
import logging
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import sqlalchemy as sa
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from hery_pipelines.admin.access import Principal
from hery_pipelines.admin.pending_uploads import StagedFile, UnknownUploadError, all_staged, remove_abandoned
from hery_pipelines.database.errors import first_line
from hery_pipelines.database.scope import scope_key
from hery_pipelines.errors import HeryError, ImportFailedError, OptionsError
from hery_pipelines.formats.base import file_too_large
from hery_pipelines.formats.registry import import_format_name
from hery_pipelines.ledger import entries
from hery_pipelines.ledger.entries import LedgerEntry, delete_preview, find_entry, get_entry, preview_entries
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.messages import printable
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import UNFINISHED
from hery_pipelines.resource import Importable, Resource, own_options
from hery_pipelines.runs import control
from hery_pipelines.runs.api import run_import
from hery_pipelines.runs.runner import end_if_abandoned
from hery_pipelines.runs.submit import check_database, complete_options, new_import_id, record_import
from hery_pipelines.settings import load_settings
from hery_pipelines.shared_folder import SharedFolder

MAX_NAME_LENGTH = 200
log = logging.getLogger("hery_pipelines")


async def receive(request: Request, principal: Principal, name: str) -> StagedFile:
    """Writes the request's body, which is the file, to disk as it arrives, under a generated name."""
    staged = await run_in_threadpool(_begin, request, principal, name)
    try:
        with await run_in_threadpool(lambda: staged.path.open("wb")) as file:
            size, limit = 0, load_settings().max_file_bytes
            async for chunk in request.stream():
                if (size := size + len(chunk)) > limit:  # A body need not state its length.
                    raise _too_large()
                await run_in_threadpool(file.write, chunk)
            await run_in_threadpool(_finish, principal, staged, file)
        if await request.is_disconnected():  # Nobody would learn the upload's id, and so nobody could discard it.
            raise ClientDisconnect
    except BaseException:
        await asyncio.shield(asyncio.to_thread(staged.folder.remove))
        raise
    return staged


def _begin(request: Request, principal: Principal, name: str) -> StagedFile:
    declaration = principal.importable(name)
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the request's body, not in a form.")
    # The name is only ever shown. Its end is kept, since that is where the suffix is.
    file_name = printable(re.split(r"[/\\]", request.query_params.get("file_name", ""))[-1])[-MAX_NAME_LENGTH:] or None
    file_format = import_format_name(request.query_params.get("format") or own_options(declaration).format, file_name)
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > load_settings().max_file_bytes:
        raise _too_large()
    staged = StagedFile(
        id=new_import_id(), resource=name, file_name=file_name, format=file_format, owner=principal.owner
    )
    staged.folder.create()
    return staged


def stage_copy(
    principal: Principal, resource: str, folder: ImportFolder, path: Path, file_name: str | None, file_format: str
) -> StagedFile:
    """Makes an upload of a file that the server has already."""
    staged = StagedFile(
        id=new_import_id(), resource=resource, file_name=file_name, format=file_format, owner=principal.owner
    )
    _copy(folder, path, staged.folder, staged.path)
    staged.save()
    clean_up(principal)
    return staged


def _finish(principal: Principal, staged: StagedFile, file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
    staged.folder.publish(staged.path)
    staged.save()
    clean_up(principal)


def clean_up(principal: Principal) -> None:
    """Removes abandoned uploads and their previews."""
    remove_abandoned(principal.owner)
    remove_stale_previews(principal.engine)


def _too_large() -> HTTPException:
    return HTTPException(413, str(file_too_large(load_settings())))


def parse_options(principal: Principal, staged: StagedFile, given: dict[str, Any]) -> ImportOptions:
    """Returns the options that the user gave, checked, with the user's scope and the file's format added."""
    if "self" in given:  # Python would take it for the model itself.
        raise OptionsError('There is no option "self".')
    options = ImportOptions(**given)
    if options.amends and principal.entry(options.amends).preview:
        raise OptionsError("A preview wrote nothing, so there is nothing to amend. Leave amends out.")
    scope = principal.scope_for(principal.importable(staged.resource), options.scope)
    return options.model_copy(update={"scope": scope, "format": options.format or staged.format})


def with_defaults(principal: Principal, staged: StagedFile, options: ImportOptions) -> ImportOptions:
    """Returns the options that the import would run with. Raises if they cannot be used."""
    return complete_options(principal.importable(staged.resource), options, staged.file_name, principal.engine)


def preview(principal: Principal, staged: StagedFile, options: ImportOptions) -> LedgerEntry:
    """Starts a dry run in a thread, and returns at once. It replaces the file's previous preview.

    It skips Dagster's queue, whose launch alone takes longer than most previews. It waits only for other dry runs.
    """
    declaration, engine = principal.importable(staged.resource), principal.engine
    request = _ledger_request(principal, declaration, staged, options.model_copy(update={"dry_run": True}))
    with staged.locked() as current:
        current.preview_id = import_id = new_import_id()
        current.save()
        _record(principal, current, request, import_id)
    remove_stale_previews(engine)
    # A daemon, so that a long preview does not keep the server from stopping. It has written nothing.
    threading.Thread(target=_run, args=(declaration, import_id, engine), name="hery-preview", daemon=True).start()
    return principal.entry(import_id)


def confirm(principal: Principal, upload_id: str, options_for: Callable[[StagedFile], ImportOptions]) -> LedgerEntry:
    """Queues the import, under the upload's id. A repeated request gets the import that the first one made."""
    try:
        staged = principal.staged(upload_id)
        request = _ledger_request(principal, principal.importable(staged.resource), staged, options_for(staged))
        with staged.locked() as current:
            if find_entry(principal.engine, current.id) is None:
                _record(principal, current, request.model_copy(update={"for_queue": True}), current.id)
            discard(current, principal.engine)
    except UnknownUploadError:
        if find_entry(principal.engine, upload_id) is None:
            raise
    return principal.entry(upload_id)


def discard(staged: StagedFile, engine: sa.Engine) -> None:
    staged.folder.remove()
    remove_stale_previews(engine)


def remove_stale_previews(engine: sa.Engine) -> None:
    """Removes previews whose file is gone or has a newer preview. A running one is cancelled, and removed later."""
    previews = preview_entries(engine)  # Read first, so that a preview which starts now does not look stale.
    current = {each.preview_id for each in all_staged()} if previews else set()
    for entry in previews:
        if entry.id in current:
            continue
        if entry.status in UNFINISHED:
            with suppress(HeryError):  # Another thread may have removed it first.
                control.cancel(engine, entry)
        else:
            ImportFolder(entry.id).remove()
            delete_preview(engine, entry.id)


def _ledger_request(
    principal: Principal, declaration: Resource | Importable, staged: StagedFile, options: ImportOptions
) -> entries.Request:
    options = complete_options(declaration, options, staged.file_name, principal.engine)
    check_database(declaration, principal.engine)
    return entries.Request(options=options, file_name=staged.file_name, requested_by=principal.name)


def _record(principal: Principal, staged: StagedFile, request: entries.Request, import_id: str) -> None:
    """Adds a preview, or under the upload's own id the real import, to the ledger."""
    declaration, engine = principal.importable(staged.resource), principal.engine
    folder, is_preview = ImportFolder(import_id), import_id != staged.id
    try:
        _copy(staged.folder, staged.path, folder, folder.upload)
        # A sync may delete only the rows that its preview listed.
        previewed = None if is_preview else find_entry(engine, staged.preview_id or "")
        if previewed and previewed.scope_key == scope_key(declaration, request.options.scope, engine):
            with suppress(FileNotFoundError):  # The preview was not a sync, or it has not finished.
                preview_folder = ImportFolder(previewed.id)
                folder.copy_from(preview_folder, preview_folder.deletions, folder.confirmed_deletions)
        record_import(declaration, engine, import_id, request, preview=is_preview)
    except BaseException:
        if is_preview or find_entry(engine, import_id) is None:  # Another replica may have confirmed it meanwhile.
            folder.remove()
        raise


def _copy(source_folder: SharedFolder, source: Path, folder: SharedFolder, target: Path) -> None:
    try:
        folder.copy_from(source_folder, source, target)
    except FileNotFoundError:
        raise UnknownUploadError from None


def _run(declaration: Resource | Importable, import_id: str, engine: sa.Engine) -> None:
    try:
        try:
            run_import(declaration, import_id, engine)
        except ImportFailedError:
            pass  # The ledger has the cause, and the dialog shows it.
        except OptionsError as error:
            end_if_abandoned(engine, get_entry(engine, import_id), "failed", str(error))
        remove_stale_previews(engine)
    except (HeryError, sa.exc.DBAPIError) as error:
        log.warning("The preview %s broke off: %s", import_id, first_line(error))
