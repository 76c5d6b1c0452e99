"""Holds the table of strings that a workbook's cells refer to by number. All but its start is paged to disk."""

import pickle
import re
from array import array
from collections.abc import Iterable
from typing import IO, ClassVar

from hery_pipelines.formats.base import BadCell
from hery_pipelines.formats.xlsx.cell_reader import CellTooLong, text_cell
from hery_pipelines.formats.xlsx.parsing import RecordParser, expand_references
from hery_pipelines.formats.xlsx.text import decode_escapes

# Strings are numbered by first use, so those that recur are mostly at the start, and the others are met in order.
# Small pages keep the cost low where they are not.
PAGE_LENGTH = 32
RESIDENT_BYTES = 6 * 1024 * 1024
CACHE_BYTES = 4 * 1024 * 1024
_PAGE_OVERHEAD = 60 * PAGE_LENGTH
_LONG_PAGE = 128 * PAGE_LENGTH

_PLAIN_STRING = re.compile(r'<si><t(?: xml:space="preserve"|)>([^<]*)</t></si>')

_Entry = str | BadCell | None
"""A shared string. None means that it is too long, which matters only if the chosen sheet uses it."""


class SharedStrings:
    """Looks up strings by index. `spill` must be an empty temporary file that only this process uses."""

    def __init__(self, spill: IO[bytes]) -> None:
        self._spill = spill
        self._resident: list[_Entry] = []
        self._resident_bytes = 0
        self._offsets = array("q", [0])
        self._cache: dict[int, list[_Entry]] = {}
        self._cache_bytes = 0
        self._count = 0
        self.any_long = self.any_protected = False

    def load(self, blocks: Iterable[bytes], max_length: int) -> None:
        parser = _StringParser(max_length)
        entries = parser.entries
        for _ in parser.parse(blocks):
            whole = len(entries) - len(entries) % PAGE_LENGTH
            for start in range(0, whole, PAGE_LENGTH):
                self._store_page(entries[start : start + PAGE_LENGTH])
            del entries[:whole]
        self._store_page(entries)

    def look_up(self, text: str) -> str | BadCell:
        index = int(text)
        if 0 <= index < len(self._resident):
            entry = self._resident[index]
        elif not 0 <= index < self._count:
            raise ValueError(text)
        else:
            number, index_in_page = divmod(index - len(self._resident), PAGE_LENGTH)
            entry = (self._cache.get(number) or self._load_page(number))[index_in_page]
        if entry is None:
            raise CellTooLong
        return entry

    def _store_page(self, page: list[_Entry]) -> None:
        pickled = pickle.dumps(page)
        self._count += len(page)
        self.any_long = self.any_long or len(pickled) > _LONG_PAGE
        self.any_protected = self.any_protected or (b"'" in pickled and any(map(_has_apostrophe, page)))
        if self._resident_bytes < RESIDENT_BYTES:
            self._resident += page
            self._resident_bytes += len(pickled) + _PAGE_OVERHEAD
        else:
            self._offsets.append(self._offsets[-1] + self._spill.write(pickled))

    def _load_page(self, number: int) -> list[_Entry]:
        if self._cache_bytes > CACHE_BYTES:
            self._cache.clear()
            self._cache_bytes = 0
        self._spill.seek(self._offsets[number])
        pickled = self._spill.read(self._offsets[number + 1] - self._offsets[number])
        self._cache_bytes += len(pickled) + _PAGE_OVERHEAD
        self._cache[number] = pickle.loads(pickled)
        return self._cache[number]


def _has_apostrophe(entry: _Entry) -> bool:
    return isinstance(entry, str) and entry.startswith("'")


class _StringParser(RecordParser):
    record = "si"
    children: ClassVar = {"": ("sst",), "sst": ("si",), "si": ("t", "r"), "r": ("t",)}

    def __init__(self, max_length: int) -> None:
        super().__init__(max_length)
        self.entries: list[_Entry] = []
        self._max_length = max_length
        self._overflowed = False
        self.on_end["si"] = self._end_string

    def parse_fast(self, piece: str) -> bool:
        parts = _PLAIN_STRING.split(piece)
        if any(parts[::2]):
            return False
        self.entries += [
            self._entry(decode_escapes(expand_references(text)))
            if "&" in text or "_x" in text or len(text) > self._max_length
            else text
            for text in parts[1::2]
        ]
        return True

    def overflow(self) -> None:
        self._overflowed = True

    def _end_string(self) -> None:
        text = self.take_runs()
        self.entries.append(None if self._overflowed else self._entry(text))
        self._overflowed = False
        self.text_length = 0

    def _entry(self, text: str) -> _Entry:
        return None if len(text) > self._max_length else text_cell(text, self._max_length)
