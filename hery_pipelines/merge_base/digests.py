"""Makes the digests by which an import tells whether a cell is still the exported one."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Self

import sqlalchemy as sa

from hery_pipelines.codecs.cells import canonical_text, value_text
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.formats.base import Cell
from hery_pipelines.mapping.fields import StoredField
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.scope import Scope

KEY_BYTES = 8
CELL_BYTES = 5
SUM_BYTES = 8
MODULUS: int = 256**SUM_BYTES
KNOWN_CELLS, KNOWN_PER_COLUMN, KNOWN_LENGTH = 100_000, 25_000, 60


def field_tag(field: StoredField) -> int:
    """Returns a number that stands for a field, and for where its cells come from."""
    column = field.value_column
    return zlib.crc32(repr((field.name, getattr(column.table, "name", None), column.name)).encode())


def with_within(mapping: TableMapping, fields: Iterable[StoredField]) -> list[StoredField]:
    """Returns these fields, and then those within which their names are looked up."""
    found = list(fields)
    for each in found:
        outer = (mapping.fields[name] for name in (each.link.within if each.link else ()))
        found += [other for other in outer if isinstance(other, StoredField) and other not in found]
    return found


def merge_key(mapping: TableMapping) -> list[StoredField]:
    """Returns the fields whose cells identify an exported row."""
    return with_within(mapping, mapping.key)


class Digester:
    """Makes digests under the secret of one table and scope, so that they mean nothing anywhere else."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.origin = hashlib.blake2b(secret, digest_size=4, person=b"origin").digest()
        self._known: dict[tuple[int, frozenset[type]], dict[Cell, bytes]] = {}
        """For each column and class of its cells, the digests of recent short cells, which often come again."""

    @classmethod
    def read(cls, connection: sa.Connection, mapping: TableMapping, scope: Scope) -> Self:
        place = dialect_of(connection).place_of(connection, mapping.table)
        values = sorted((name, value_text(value)) for name, value in scope.items())
        origin = repr((place, mapping.table.name, list(map(field_tag, mapping.key)), values))
        return cls(hashlib.blake2b(origin.encode(errors="replace"), digest_size=16).digest())

    def _of_texts(self, texts: Iterable[str], size: int) -> list[bytes]:
        secret, blake2b = self._secret, hashlib.blake2b
        return [blake2b(secret + text.encode("utf-8", "replace")).digest()[:size] for text in texts]

    def of_cells(self, cells: Sequence[Cell], slot: int = -1) -> list[bytes]:
        if len(classes := frozenset(map(type, cells)) - {type(None)}) > 1:  # True equals 1, and has another text.
            return self._of_texts(map(canonical_text, cells), CELL_BYTES)
        digests = self._known.pop((slot, classes), {})
        texts = list(map(canonical_text, new := set(cells).difference(digests)))
        digests.update(zip(new, self._of_texts(texts, CELL_BYTES), strict=True))
        has_room = len(digests) < KNOWN_PER_COLUMN and sum(map(len, self._known.values())) < KNOWN_CELLS
        if has_room and max(map(len, texts), default=0) <= KNOWN_LENGTH:
            self._known[slot, classes] = digests
        return list(map(digests.__getitem__, cells))

    def of_keys(self, columns: Iterable[Iterable[Cell]]) -> list[bytes]:
        texts = zip(*(map(canonical_text, column) for column in columns), strict=True)
        return self._of_texts(map("\0".join, texts), KEY_BYTES)

    def entries(self, key: Sequence[Sequence[Cell]], others: Iterable[Sequence[Cell]]) -> list[bytes]:
        """Returns each row's entry: the digest of its key, and then those of its other cells."""
        return list(map(b"".join, zip(self.of_keys(key), *map(self.of_cells, others, count()), strict=True)))


def cell_digest(entry: bytes, slot: int) -> bytes:
    return entry[KEY_BYTES + slot * CELL_BYTES :][:CELL_BYTES]


def sum_of(entries: Iterable[bytes]) -> int:
    """Adds entries up. The sum shows whether some rows are exactly those that a file has lost, in whatever order."""
    return sum(int.from_bytes(hashlib.blake2b(each).digest()[:SUM_BYTES]) for each in entries) % MODULUS


def with_children(entry: bytes, children: Iterable[bytes]) -> bytes:
    """Ends a parent's entry with the sum of its children's."""
    return entry + sum_of(children).to_bytes(SUM_BYTES)


def sum_of_children(entry: bytes) -> int:
    return int.from_bytes(entry[-SUM_BYTES:])
