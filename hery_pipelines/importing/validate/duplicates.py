"""Finds the rows of a file that share a key, in memory that does not grow with the file."""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.keys import key_text
from hery_pipelines.importing.workspace import Workspace
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.disk_dict import DiskDict
from hery_pipelines.storage.spool import Spool

HASHES_IN_MEMORY = 100_000


class DuplicateFinder:
    """Writes each key's hash to disk, and then compares in full only the keys with equal hashes."""

    def __init__(self, workspace: Workspace, total: int, keep_last: bool) -> None:
        self._direction = -1 if keep_last else 1
        self._workspace, self._hashes = workspace, workspace.spool("hashes")
        self._parts = total // HASHES_IN_MEMORY + 1
        self.kept_row: DiskDict[int, int] = workspace.scratch.dictionary()
        """For each row whose key is repeated, the sheet row of the one that is kept, which may be its own."""

    def add(self, keys: Sequence[Key | None]) -> None:
        hashes = sorted(map(hash, filter(None, keys)))
        cuts = [bisect_left(hashes, -(2**63) + 2**64 * part // self._parts) for part in range(self._parts + 1)]
        for start, end in pairwise(cuts):
            self._hashes.append(array("q", hashes[start:end]))

    def find(self, batches: Spool[Batch], keys_of: Callable[[Batch], Sequence[Key | None]]) -> None:
        """Fills `kept_row`. Call it after the keys of every batch have been added. It can then begin anew."""
        repeated: DiskDict[int, None] = self._workspace.scratch.dictionary()
        repeated.update((each, None) for each in self._repeated_hashes())
        self._hashes.discard()
        self._hashes = self._workspace.spool("hashes")
        self.kept_row.clear()
        if not repeated:
            return
        kept: DiskDict[str, tuple[int, int]] = self._workspace.scratch.dictionary()
        for index in range(len(batches))[:: self._direction]:
            batch = batches[index]
            keys = {position: key for position, key in enumerate(keys_of(batch)) if key}
            candidates = repeated.get_many(map(hash, keys.values()))
            texts = [(position, key_text(key)) for position, key in keys.items() if hash(key) in candidates]
            first, kept_rows = kept.get_many(text for _, text in texts), {}
            for position, text in texts[:: self._direction]:
                row, sheet_row = first.setdefault(text, (batch.rows[position], batch.sheet_rows[position]))
                if row != batch.rows[position]:
                    kept_rows[row] = kept_rows[batch.rows[position]] = sheet_row
            kept.update(first.items())
            self.kept_row.update(kept_rows.items())

    def _repeated_hashes(self) -> Iterator[int]:
        for part in range(self._parts):
            counts: Counter[int] = Counter()
            size = 0
            for index in range(part, len(self._hashes), self._parts):
                counts.update(hashes := self._hashes[index])
                size += len(hashes)
            if len(counts) < size:
                yield from (each for each, count in counts.items() if count > 1)
