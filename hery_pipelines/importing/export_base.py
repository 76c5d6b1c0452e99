"""Holds the base that an edited export brings back, by the digests of its keys."""

from collections.abc import Iterable
from typing import NamedTuple

from hery_pipelines.formats.base import FileRefusal
from hery_pipelines.merge_base.digests import KEY_BYTES, MODULUS, Digester, sum_of
from hery_pipelines.merge_base.tokens import Layout, Token
from hery_pipelines.remedies import Remedy
from hery_pipelines.storage.disk_dict import DiskDict, Scratch


class ExportedRow(NamedTuple):
    """What an export had under one key."""

    entry: bytes | None
    """None if it had several rows with this key."""
    children: dict[bytes, bytes | None]
    """The entries of the children that the file still has, by the digests of their keys."""


class ExportBase:
    """Gathers the tokens of a file, wherever its rows have been moved or copied to."""

    def __init__(self, digester: Digester, scratch: Scratch) -> None:
        self.digester, self.is_foreign = digester, False
        self.layout: Layout | None = None
        self._rows: DiskDict[int, tuple[bytes | None, dict[bytes, bytes | None]]] = scratch.dictionary()
        self._totals: set[int] = set()
        self._sum = 0
        self.is_whole = False
        """Whether the entries of all exported rows are known, also of those that were deleted from the file."""

    def add(self, tokens: Iterable[Token]) -> int:
        """Keeps the entries of the tokens that are of this table, and returns how many there were."""
        entries: list[tuple[bytes, bytes]] = []
        for token in tokens:
            if token.origin != self.digester.origin:
                self.is_foreign = True
                continue
            if self.layout not in (None, token.layout):
                raise FileRefusal.with_remedy("This file joins exports that had different columns.", Remedy.DROP_BASE)
            self.layout = token.layout
            self._totals.update([token.total] * (len(self._totals) < 2))
            entries += token.layout.split(token.entries)
        rows, new = self._rows.get_many({_number(own) for own, _ in entries}), []
        for own, child in entries:
            if (number := _number(own)) not in rows:
                rows[number] = own, {}
                new.append(own)
            first, children = rows[number]
            if first != own:
                rows[number] = None, children
            if child and children.setdefault(child[:KEY_BYTES], child) != child:
                children[child[:KEY_BYTES]] = None
        self._rows.update(rows.items())
        self._sum += 0 if self.is_whole else sum_of(new)
        return len(entries)

    def find(self, keys: Iterable[bytes]) -> dict[bytes, ExportedRow]:
        numbers = {_number(key): key for key in keys}
        return {numbers[number]: ExportedRow(*row) for number, row in self._rows.get_many(numbers).items()}

    @property
    def is_empty(self) -> bool:
        return not self._rows

    @property
    def lost(self) -> int | None:
        """The sum of the entries that were deleted from the file with their rows, or None if that is not known."""
        if self.is_foreign or len(self._totals) != 1:
            return None
        return 0 if self.is_whole else (min(self._totals) - self._sum) % MODULUS


def _number(entry: bytes) -> int:
    return int.from_bytes(entry[:KEY_BYTES], signed=True)
