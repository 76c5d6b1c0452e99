"""What can be done to an import, for a button and a JSON route alike."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException

from hery_pipelines.admin.access import Principal
from hery_pipelines.errors import OptionsError
from hery_pipelines.outcome import UndoOutcome
from hery_pipelines.runs import control
from hery_pipelines.undo.api import undo_import


@contextmanager
def _as_conflict() -> Iterator[None]:
    """The request is sound, but the import is not in a state for it."""
    try:
        yield
    except OptionsError as error:
        raise HTTPException(409, str(error)) from None


def cancel(visitor: Principal, import_id: str) -> None:
    control.cancel(visitor.engine, visitor.entry(import_id))


def resume(visitor: Principal, import_id: str) -> None:
    with _as_conflict():
        control.queue_again(visitor.engine, visitor.entry(import_id))


def undo(visitor: Principal, import_id: str) -> UndoOutcome:
    declaration = visitor.importable(visitor.entry(import_id).resource)
    with _as_conflict():
        return undo_import(declaration, import_id, visitor.engine)
