"""The locks that let one process at a time write to a table, or join the queue for a slot."""

import sqlalchemy as sa

from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.postgresql.locks import lock_for_import, lock_slot_queue
from hery_pipelines.ledger.tables import BATCHES, VERSIONS
from hery_pipelines.resource import Importable, Resource, mapping_of


def lock_tables(connection: sa.Connection, declaration: Resource | Importable, wait: bool = True) -> bool:
    """Keeps other imports from its tables until the transaction ends. Returns False if it would have had to wait.

    It also waits for a commit that is still in progress, from a killed process or over a lost connection.
    """
    if dialect_of(connection).has_advisory_locks:
        tables = mapping_of(declaration).written_tables if isinstance(declaration, Resource) else [BATCHES]
        return lock_for_import(connection, tables, wait)
    _lock_ledger(connection)
    return True


def lock_queue(connection: sa.Connection) -> None:
    (lock_slot_queue if dialect_of(connection).has_advisory_locks else _lock_ledger)(connection)


def _lock_ledger(connection: sa.Connection) -> None:
    connection.execute(VERSIONS.update().values(version=VERSIONS.c.version))
