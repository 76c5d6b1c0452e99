"""Receives a file, and passes it to the engine with the options that its owner may give."""

import asyncio
import os
import re
from collections.abc import Callable
from typing import Any, BinaryIO

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from hery_pipelines.admin import previews
from hery_pipelines.admin.access import Principal
from hery_pipelines.admin.pending_uploads import StagedFile, UnknownUploadError, remove_abandoned
from hery_pipelines.errors import OptionsError
from hery_pipelines.formats.base import file_too_large
from hery_pipelines.formats.registry import choose_format
from hery_pipelines.importing.parse.sniff import Inspection, inspect_file
from hery_pipelines.ledger.entries import LedgerEntry, find_entry
from hery_pipelines.messages import printable
from hery_pipelines.options import ImportOptions
from hery_pipelines.resource import own_options
from hery_pipelines.runs.submit import complete_options, new_import_id
from hery_pipelines.settings import load_settings

LONGEST_NAME = 200


async def receive(request: Request, visitor: Principal, name: str) -> StagedFile:
    """The request's body is the file. It goes to disk as it arrives, under a generated name."""
    staged = await run_in_threadpool(_begin, request, visitor, name)
    try:
        with await run_in_threadpool(staged.path.open, "wb") as file:
            size, limit = 0, load_settings().max_file_bytes
            async for chunk in request.stream():
                if (size := size + len(chunk)) > limit:  # A body need not state its length.
                    raise _too_large()
                await run_in_threadpool(file.write, chunk)
            await run_in_threadpool(_finish, visitor, staged, file)
    except BaseException:
        await asyncio.shield(asyncio.to_thread(staged.remove))
        raise
    return staged


def _begin(request: Request, visitor: Principal, name: str) -> StagedFile:
    declaration = visitor.importable(name)
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the request's body, not in a form.")
    # The name is only ever shown. Its end is kept, since that is where the suffix is.
    file_name = printable(re.split(r"[/\\]", request.query_params.get("file_name", ""))[-1])[-LONGEST_NAME:] or None
    file_format = choose_format(request.query_params.get("format") or own_options(declaration).format, file_name)
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > load_settings().max_file_bytes:
        raise _too_large()
    staged = StagedFile(
        id=new_import_id(), resource=name, file_name=file_name, format=file_format.name, owner=visitor.owner
    )
    staged.create()
    return staged


def _finish(visitor: Principal, staged: StagedFile, file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
    staged.save()
    tidy(visitor)


def tidy(visitor: Principal) -> None:
    remove_abandoned(visitor.owner)
    previews.forget_stale_previews(visitor.engine)


def _too_large() -> HTTPException:
    return HTTPException(413, str(file_too_large(load_settings())))


def permitted(visitor: Principal, staged: StagedFile, given: dict[str, Any]) -> ImportOptions:
    """The given options, with the visitor's scope in them."""
    if "self" in given:  # Python would take it for the model itself.
        raise OptionsError('There is no option "self".')
    options = ImportOptions(**given)
    if options.amends and visitor.entry(options.amends).preview:
        raise OptionsError("A preview wrote nothing, so there is nothing to amend. Leave amends out.")
    scope = visitor.scope_for(visitor.importable(staged.resource), options.scope)
    return options.model_copy(update={"scope": scope, "format": options.format or staged.format})


def completed(visitor: Principal, staged: StagedFile, options: ImportOptions) -> ImportOptions:
    return complete_options(visitor.importable(staged.resource), options, staged.file_name, visitor.engine)


def inspect(visitor: Principal, staged: StagedFile, options: ImportOptions) -> Inspection:
    return inspect_file(visitor.importable(staged.resource), staged.path, completed(visitor, staged, options))


def preview(visitor: Principal, staged: StagedFile, options: ImportOptions) -> LedgerEntry:
    declaration = visitor.importable(staged.resource)
    return visitor.entry(previews.preview(declaration, staged, visitor.engine, options, visitor.name))


def confirm(visitor: Principal, upload_id: str, options_for: Callable[[StagedFile], ImportOptions]) -> LedgerEntry:
    """A request that is sent again, as after a lost answer, gets the import that the first one made."""
    try:
        staged = visitor.staged(upload_id)
        declaration = visitor.importable(staged.resource)
        previews.confirm(declaration, staged, visitor.engine, options_for(staged), visitor.name)
    except UnknownUploadError:
        if find_entry(visitor.engine, upload_id) is None:
            raise
    return visitor.entry(upload_id)
