"""Lets one process at a time work on an import, and tells whether that process is still alive.

The ledger names the holder. Processes that share its disk see its file lock, which goes the moment that it dies.
Others see the time until which it has renewed its lease.
"""

import contextvars
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from hery_pipelines.database.caller_transaction import callers_connection
from hery_pipelines.database.connection import brief_transaction, transaction, with_retry
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.errors import DatabaseUnavailableError, LeaseLostError
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.tables import IMPORTS

LEASE_SECONDS = 60
RENEW_SECONDS = 10
POLL_SECONDS = 0.1
_OPTION = "hery_holder"
_FREE = dict.fromkeys(("holder", "held_until", "slot_kind", "slot_ticket"))


class Holder(NamedTuple):
    """The process that the ledger names for an import."""

    import_id: str
    token: str
    is_renewed: bool | None
    """None on a database without a clock, where nothing is renewed."""

    @property
    def is_local(self) -> bool:
        """Whether it shares this process's disk. Without a clock there is no store, so the upload shows that too."""
        has_upload = self.is_renewed is None and ImportFolder(self.import_id).upload.exists()
        return has_upload or _marker(self.import_id, self.token).exists()

    def is_alive(self) -> bool | None:
        """Returns None if this process cannot tell."""
        if not self.is_local:
            return self.is_renewed
        with ImportFolder(self.import_id).locked() as free:
            return not free


def _marker(import_id: str, token: str) -> Path:
    return ImportFolder(import_id).path / f"holder-{token}"


def holders(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Holder]:
    clock = dialect_of(connection).clock
    query = sa.select(IMPORTS.c.id, IMPORTS.c.holder, sa.null() if clock is None else IMPORTS.c.held_until > clock)
    return [Holder(*row) for row in connection.execute(query.where(IMPORTS.c.holder.is_not(None), *conditions))]


def holder_of(engine: sa.Engine, import_id: str) -> Holder | None:
    return with_retry(engine, partial(_read_holder, import_id=import_id))


def _read_holder(connection: sa.Connection, import_id: str) -> Holder | None:
    return next(iter(holders(connection, IMPORTS.c.id == import_id)), None)


def may_be_running(engine: sa.Engine, import_id: str) -> bool:
    """Whether the import has a holder that is not known to be dead."""
    return (holder := holder_of(engine, import_id)) is not None and holder.is_alive() is not False


def replace_holder(connection: sa.Connection, import_id: str, old: str | None, **values: object) -> bool:
    """Takes an import from the holder `old`. It waits for a commit that has passed `check_lease`."""
    row = sa.select(IMPORTS.c.holder).filter_by(id=import_id).with_for_update()
    # The new holder is there already if this repeats a commit whose answer was lost.
    if connection.execute(row).first() not in [(old,), (values.get("holder", old),)]:
        return False
    connection.execute(IMPORTS.update().filter_by(id=import_id).values(_FREE | values))
    return True


def own_token(connection: sa.Connection) -> str | None:
    """Returns the token of the lease whose engine the connection is from."""
    token: str | None = connection.get_execution_options().get(_OPTION)
    return token


def check_lease(connection: sa.Connection, import_id: str) -> None:
    """Raises if another process has taken the import over. After this check none can, until the transaction ends."""
    query = sa.select(IMPORTS.c.holder).filter_by(id=import_id).with_for_update(read=True, key_share=True)
    if token := own_token(connection):
        # Or a process that froze here would bar a takeover for good.
        dialect_of(connection).limit_idling(connection, LEASE_SECONDS // 2)
        if connection.scalar(query) != token:
            raise LeaseLostError


def publish_as_holder(engine: sa.Engine, import_id: str, path: Path) -> None:
    """Publishes one of an import's files, unless another process has taken over and may have its own there."""
    if (folder := ImportFolder(import_id)).remote:
        with_retry(engine, partial(check_lease, import_id=import_id))
        folder.publish(path)


@contextmanager
def lease(engine: sa.Engine, import_id: str, timeout: float = 0) -> Iterator[sa.Engine | None]:
    """Tries to become an import's holder. Yields None if another is, or else the engine to work on it with.

    Nothing that is written to the import's entry or batches through that engine commits once the lease is lost.
    """
    folder, token, deadline = ImportFolder(import_id), uuid.uuid4().hex, time.monotonic() + timeout
    folder.create()
    with folder.locked(timeout) as free:
        while free and not _take(engine, import_id, token):
            if free := time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
        if not free:
            yield None
            return
        try:
            with _renewing(engine, import_id, token):
                yield engine.execution_options(**{_OPTION: token})
        finally:
            # If this fails, the marker shows the next process that the holder is gone, or else the lease runs out.
            with suppress(DatabaseUnavailableError, sa.exc.SQLAlchemyError):
                with transaction(engine, writing=True) as connection:
                    connection.execute(IMPORTS.update().filter_by(id=import_id, holder=token).values(_FREE))
                _marker(import_id, token).unlink(missing_ok=True)


def _take(engine: sa.Engine, import_id: str, token: str) -> bool:
    """Names this process as the holder. It has the file lock, so a holder on the same disk is dead."""

    def take(connection: sa.Connection) -> bool:
        old = _read_holder(connection, import_id)
        if old and old.is_renewed and not old.is_local:
            return False
        _marker(import_id, token).touch()
        return replace_holder(connection, import_id, old and old.token, holder=token, held_until=_end_of_lease(engine))

    is_taken = with_retry(engine, take, writing=True)
    for each in ImportFolder(import_id).path.glob("holder-*"):
        if not (is_taken and each == _marker(import_id, token)):
            each.unlink(missing_ok=True)
    return is_taken


def _end_of_lease(engine: sa.Engine) -> sa.ColumnElement[float] | None:
    return None if (clock := dialect_of(engine).clock) is None else clock + LEASE_SECONDS


@contextmanager
def _renewing(engine: sa.Engine, import_id: str, token: str) -> Iterator[None]:
    ended, until = threading.Event(), _end_of_lease(engine)

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(DatabaseUnavailableError, sa.exc.SQLAlchemyError), brief_transaction(engine) as connection:
                connection.execute(IMPORTS.update().filter_by(id=import_id, holder=token).values(held_until=until))

    if until is not None and not callers_connection(engine):  # That one's transaction has the entry locked.
        threading.Thread(target=contextvars.copy_context().run, args=(renew,), name="hery-lease", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
