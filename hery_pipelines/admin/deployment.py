"""The declarations and the database that an admin serves."""

import threading
import weakref

import sqlalchemy as sa

from hery_pipelines.database.engines import configured_engine, create_tables_if_embedded
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.registry import Registry


class Deployment:
    def __init__(self, registry: Registry, engine: sa.Engine | None) -> None:
        self.registry, self._owns_engine = registry, engine is None
        self._engine = engine or configured_engine()
        self._ready, self._lock = False, threading.Lock()
        if self._owns_engine:
            weakref.finalize(self, self._engine.dispose)  # A mounted admin is never told to close.

    @property
    def engine(self) -> sa.Engine:
        """Prepared at its first use, so that an application starts even while its database is down. May block."""
        with self._lock:
            if not self._ready:
                if self._owns_engine:
                    create_tables_if_embedded(self._engine, self.registry)
                ensure_ledger(self._engine)
                self._ready = True
        return self._engine

    def close(self) -> None:
        if self._owns_engine:
            self._engine.dispose()
