"""Records which rows a sync may delete: those that were stored when it first began, or that its preview listed."""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.database.preflight import reflect_or_raise
from hery_pipelines.database.scope import scope_values
from hery_pipelines.importing.keys import key_text
from hery_pipelines.ledger.entries import LedgerEntry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.lease import publish_as_holder
from hery_pipelines.resource import Resource, mapping_of
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.atomic import write_atomically
from hery_pipelines.storage.disk_dict import DiskDict, Scratch

_DIGEST = struct.Struct("<q")
_BLOCK_BYTES = 8192 * _DIGEST.size


def save_baseline(resource: Resource, engine: sa.Engine, entry: LedgerEntry) -> None:
    """Saves the list of the scope's stored rows, unless an earlier attempt began. Call it before reading the file."""
    if (path := ImportFolder(entry.id).baseline).exists():
        return
    write_atomically(path, [])  # If this attempt fails now, the next one must not take the later rows for the first.
    publish_as_holder(engine, entry.id, path)
    if entry.total or entry.stage not in (None, "waiting"):  # The release that began it kept no list.
        return
    mapping, scope = mapping_of(resource), scope_values(resource, entry.request.options.scope, engine)
    stored = ExistingRows(mapping, reflect_or_raise(engine, resource), scope)
    with_retry(engine, lambda connection: write_rows(path, stored.all_keys(connection)))
    publish_as_holder(engine, entry.id, path)


def write_rows(path: Path, pieces: Iterable[Iterable[tuple[Key, Key]]]) -> None:
    """Saves a digest of each row's identity and key. The key tells apart a new row that reuses an id."""
    write_atomically(path, (b"".join(map(_digest, rows)) for rows in pieces))


def _digest(row: tuple[Key, Key]) -> bytes:
    return hashlib.blake2b(key_text(row[0] + row[1]).encode(errors="replace"), digest_size=_DIGEST.size).digest()


class RowSet:
    """The rows that `write_rows` has listed in a file."""

    def __init__(self, path: Path, scratch: Scratch) -> None:
        self._path = path
        self._digests: DiskDict[int, None] = scratch.dictionary()
        self.count = path.stat().st_size // _DIGEST.size

    def has(self, rows: Iterable[tuple[Key, Key]]) -> list[bool]:
        if self.count and not self._digests:  # Many syncs have nothing to delete, and never ask.
            self._digests.update((each, None) for each in self._read())
        digests = [_DIGEST.unpack(_digest(row))[0] for row in rows]
        return list(map(self._digests.get_many(digests).__contains__, digests))

    def _read(self) -> Iterator[int]:
        with self._path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield from (each for (each,) in _DIGEST.iter_unpack(block))
