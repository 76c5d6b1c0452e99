"""Has PostgreSQL find the batches' stored rows while other batches are judged, when it would otherwise be idle."""

from functools import partial
from typing import Self

from hery_pipelines.database.dialects.postgresql.background import BackgroundTransaction
from hery_pipelines.database.dialects.postgresql.text_diff import StoredTexts, TextDiffer
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.workspace import Workspace
from hery_pipelines.ledger.locks import ConcurrencySlot
from hery_pipelines.storage.spool import Spool


class Prefetcher:
    """Reads for one batch after another, on the slot's connection, within a `with`; with no comparer, nothing."""

    def __init__(self, work: Workspace, slot: ConcurrencySlot, comparer: TextDiffer | None) -> None:
        self._slot, self._comparer = slot, comparer
        self._read: Spool[StoredTexts | None] = work.spool("stored")
        self._errand: BackgroundTransaction[StoredTexts | None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._collect()
        finally:
            if self._errand:
                self._errand.cancel()

    def keep_busy(self, batches: Spool[Batch]) -> None:
        """Never waits."""
        if self._comparer is None or (self._errand and not self._errand.has_ended):
            return
        self._collect()
        if len(self._read) < len(batches):
            values = batches[len(self._read)].values
            key = {column: values.unread(name) for column, name in self._comparer.key_fields.items()}
            self._errand = BackgroundTransaction(self._slot.transaction(), partial(self._comparer.ask, values=key))

    def texts_of(self, batches: Spool[Batch], index: int) -> StoredTexts | None:
        """None if they could not be read in this way."""
        if self._comparer is None:
            return None
        while len(self._read) <= index:
            self.keep_busy(batches)
            if len(self._read) <= index:
                self._collect()
        self.keep_busy(batches)
        return self._read[index]

    def _collect(self) -> None:
        if self._errand:
            self._read.append(self._errand.result())
            self._errand = None
