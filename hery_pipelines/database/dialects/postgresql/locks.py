"""PostgreSQL's advisory locks, which work across machines and never block the application's queries."""

import zlib
from collections.abc import Iterable

import sqlalchemy as sa

from hery_pipelines.database.names import qualified_name

LOCK_CLASS = 0x68657279
"""The first half of every advisory lock's key on PostgreSQL: "hery" in ASCII."""


def lock_ledger_creation(connection: sa.Connection) -> None:
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(LOCK_CLASS, -1)))


def lock_slot_queue(connection: sa.Connection) -> None:
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(LOCK_CLASS, -2)))


def lock_for_import(connection: sa.Connection, tables: Iterable[sa.Table], wait: bool) -> bool:
    """Takes a lock for each table until the transaction ends. Returns False if it would have had to wait."""
    keys = sorted({zlib.crc32(qualified_name(connection, table).encode()) >> 1 for table in tables})
    lock = sa.func.pg_advisory_xact_lock if wait else sa.func.pg_try_advisory_xact_lock
    return all(connection.scalar(sa.select(lock(LOCK_CLASS + 1, key))) or wait for key in keys)
