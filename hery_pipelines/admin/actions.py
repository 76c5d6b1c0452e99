"""Cancels, resumes or undoes the import that a request names. The pages and the JSON routes both use it."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException

from hery_pipelines.admin.web import Context
from hery_pipelines.errors import OptionsError
from hery_pipelines.outcome import UndoOutcome
from hery_pipelines.runs import control
from hery_pipelines.undo.api import undo_import, undoable
from hery_pipelines.undo.queue import end_unless_running, queue_undo


@contextmanager
def _as_conflict() -> Iterator[None]:
    """Turns an `OptionsError` into status 409: the request is valid, but the import's state does not allow it."""
    try:
        yield
    except OptionsError as error:
        raise HTTPException(409, str(error)) from None


def cancel(ctx: Context) -> None:
    """Cancels an import, or an undo of it that has not been launched."""
    control.cancel(ctx.principal.engine, entry := ctx.entry())
    if entry.undo_status == "queued":
        end_unless_running(ctx.principal.engine, entry, None)


def start_undo(ctx: Context) -> None:
    with _as_conflict():
        undoable(ctx.principal.importable(ctx.entry().resource))
        queue_undo(ctx.principal.engine, ctx.entry(), ctx.principal.name)


def resume(ctx: Context) -> None:
    with _as_conflict():
        control.queue_again(ctx.principal.engine, ctx.entry())


def undo(ctx: Context) -> UndoOutcome:
    declaration = ctx.principal.importable(ctx.entry().resource)
    with _as_conflict():
        return undo_import(declaration, ctx.path("id"), ctx.principal.engine)
