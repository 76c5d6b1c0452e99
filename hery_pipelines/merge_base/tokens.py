"""Writes and reads the texts in which a file carries its base. `docs/architecture.md` describes the format."""

import base64
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from hery_pipelines.merge_base.digests import CELL_BYTES, KEY_BYTES, SUM_BYTES

VERSION = "h1"
MAX_ENTRY_BYTES = 18_000
"""The most that one token holds. As text, that is well within the 32,767 characters of a spreadsheet's cell."""
_KEY_LIMIT = 1024
"""A key of this many bytes or more is left out of its token."""
_HEADER = struct.Struct(">4sQIHhH")
_CHECKSUM = struct.Struct(">I")


@dataclass(frozen=True)
class Layout:
    """The tags of the exported fields outside the key, in the order of their digests."""

    own: tuple[int, ...]
    children: tuple[int, ...] | None = None
    """None if no column of children was exported."""

    @property
    def own_size(self) -> int:
        return KEY_BYTES + CELL_BYTES * len(self.own) + SUM_BYTES * (self.children is not None)

    @property
    def child_size(self) -> int:
        return 0 if self.children is None else KEY_BYTES + CELL_BYTES * len(self.children)

    def split(self, entries: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yields each row's own entry and its child's, which is empty if it has none."""
        own, size, none = self.own_size, self.own_size + self.child_size, bytes(self.child_size)
        for start in range(0, len(entries), size):
            child = entries[start + own : start + size]
            yield entries[start : start + own], b"" if child == none else child


class Token(NamedTuple):
    """The entries of some exported rows, and what is needed to use them without the file's other tokens."""

    origin: bytes
    total: int
    """The sum of the entries of all exported records."""
    rows: int
    layout: Layout
    entries: bytes
    key: tuple[str, ...] = ()
    """The texts of the row's key and its child's, if a spreadsheet may change one."""

    def to_text(self) -> str:
        own, children = self.layout.own, self.layout.children
        tags = (*own, *(children or ()))
        key = "\0".join(self.key).encode(errors="replace")
        if len(key) >= _KEY_LIMIT:
            key = b""
        counts = len(own), -1 if children is None else len(children), len(key)
        data = _HEADER.pack(*self[:3], *counts) + struct.pack(f">{len(tags)}I", *tags) + key + self.entries
        return VERSION + base64.b64encode(data + _CHECKSUM.pack(zlib.crc32(data))).decode().rstrip("=")

    @classmethod
    def from_text(cls, text: str) -> Self | None:
        """Reads a token from its text. Returns None if the text is damaged."""
        try:
            data = base64.b64decode(text.removeprefix(VERSION) + "=" * (-(len(text) - len(VERSION)) % 4), validate=True)
            data, (checksum,) = data[: -_CHECKSUM.size], _CHECKSUM.unpack(data[-_CHECKSUM.size :])
            origin, total, rows, own, children, key_size = _HEADER.unpack_from(data)
            tags = struct.unpack_from(f">{own + max(children, 0)}I", data, _HEADER.size)
            layout = Layout(tags[:own], None if children < 0 else tags[own:])
            rest = data[_HEADER.size + 4 * len(tags) :]
            key = tuple(rest[:key_size].decode().split("\0")) if key_size else ()
        except (ValueError, struct.error):
            return None
        is_whole = checksum == zlib.crc32(data) and not (len(rest) - key_size) % (layout.own_size + layout.child_size)
        return cls(origin, total, rows, layout, rest[key_size:], key) if is_whole and text.startswith(VERSION) else None
