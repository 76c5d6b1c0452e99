"""Reads stored rows from PostgreSQL in the background, while other batches are validated."""

from functools import partial
from typing import Self

from hery_pipelines.database.connection import SecondConnection
from hery_pipelines.database.dialects.postgresql.background import BackgroundTransaction
from hery_pipelines.database.dialects.postgresql.text_diff import StoredTexts, TextDiffer
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.workspace import Workspace
from hery_pipelines.storage.spool import Spool


class Prefetcher:
    """Reads ahead one batch at a time, inside a `with`. Without a differ it does nothing."""

    def __init__(self, workspace: Workspace, connection: SecondConnection, differ: TextDiffer | None) -> None:
        self._connection, self._differ = connection, differ
        self._results: Spool[StoredTexts | None] = workspace.spool("stored")
        self._running: BackgroundTransaction[StoredTexts | None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._collect()
        finally:
            if self._running:
                self._running.cancel()

    def read_ahead(self, batches: Spool[Batch]) -> None:
        """Starts to read for the next batch, unless a read is running. It never waits."""
        if self._differ is None or (self._running and not self._running.has_ended):
            return
        self._collect()
        if len(self._results) < len(batches):
            values = batches[len(self._results)].values
            key = {column: values.packed(name) for column, name in self._differ.key_fields.items()}
            self._running = BackgroundTransaction(
                self._connection.transaction(), partial(self._differ.prepare_read, values=key)
            )

    def texts_of(self, batches: Spool[Batch], index: int) -> StoredTexts | None:
        """Waits for a batch's stored rows and returns them, or None if they could not be read ahead."""
        if self._differ is None:
            return None
        while len(self._results) <= index:
            self.read_ahead(batches)
            if len(self._results) <= index:
                self._collect()
        self.read_ahead(batches)
        return self._results[index]

    def _collect(self) -> None:
        if self._running:
            self._results.append(self._running.result())
            self._running = None
