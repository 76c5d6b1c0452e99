"""A column of plain values held as one text.

That is far quicker to write to disk than the values are, and it is what PostgreSQL's COPY reads.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from operator import methodcaller
from types import NoneType
from typing import Any, Self

_SPELLINGS: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    str: (str, str),
    int: (int.__repr__, int),
    float: (float.__repr__, float),
    Decimal: (Decimal.__str__, Decimal),
    bool: (("f", "t").__getitem__, "t".__eq__),
    date: (date.isoformat, date.fromisoformat),
    datetime: (methodcaller("isoformat", " "), datetime.fromisoformat),
    uuid.UUID: (str, uuid.UUID),
}


class PackedColumn(Sequence[Any]):
    """The texts are joined by NUL, and an empty one is None."""

    def __init__(self, kind: type, joined: str | bytes, size: int) -> None:
        """As bytes it passes through a file at little cost, and is decoded only if it is looked at."""
        self.kind, self._given, self._size = kind, joined, size

    def __reduce__(self) -> tuple[Any, ...]:
        found = {"distinct": self.distinct} if "distinct" in vars(self) else None
        return type(self), (self.kind, self.encoded, self._size), found

    @cached_property
    def joined(self) -> str:
        return self._given if isinstance(self._given, str) else self._given.decode(errors="surrogatepass")

    @cached_property
    def encoded(self) -> bytes:
        return self._given if isinstance(self._given, bytes) else self._given.encode(errors="surrogatepass")

    @cached_property
    def texts(self) -> list[str]:
        return self.joined.split("\0") if self._size else []

    @cached_property
    def values(self) -> list[Any]:
        if self.kind is str:
            return [text or None for text in self.texts] if self.has_gaps else self.texts
        read = _SPELLINGS[self.kind][1]
        return [read(text) if text else None for text in self.texts] if self.has_gaps else list(map(read, self.texts))

    @cached_property
    def filled(self) -> list[Any]:
        """The values other than None."""
        texts = list(filter(None, self.texts)) if self.has_gaps else self.texts
        return texts if self.kind is str else list(map(_SPELLINGS[self.kind][1], texts))

    @cached_property
    def has_gaps(self) -> bool:
        return self._size > 0 and "\0\0" in f"\0{self.joined}\0"

    @cached_property
    def distinct(self) -> list[Any]:
        """The values other than None, in the order of their first use."""
        texts = dict.fromkeys(self.texts)
        texts.pop("", None)
        return list(map(_SPELLINGS[self.kind][1], texts))

    def take(self, positions: Sequence[int]) -> Self:
        texts = map(self.texts.__getitem__, positions) if positions else ()
        return type(self)(self.kind, "\0".join(texts), len(positions))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)


class PackedCells(PackedColumn):
    """Cells that are all text. An empty one stays the empty text."""

    @cached_property
    def values(self) -> list[Any]:
        return self.texts

    def read_as(self, kind: type) -> PackedColumn:
        column = PackedColumn(kind, self.encoded, self._size)
        column.joined = self.joined
        return column


def pack_cells(cells: Sequence[Any]) -> PackedCells | None:
    try:
        joined = "\0".join(cells)
    except TypeError:
        return None
    return PackedCells(str, joined, len(cells)) if joined.count("\0") < len(cells) else None


def concatenate(parts: Sequence[Sequence[Any]]) -> PackedColumn | None:
    """None unless all are held as text, and of one kind."""
    spelled = [part for part in parts if isinstance(part, PackedColumn)]
    if len(spelled) < len(parts) or len({(type(part), part.kind) for part in spelled}) != 1:
        return None
    return type(spelled[0])(spelled[0].kind, "\0".join(part.joined for part in spelled), sum(map(len, spelled)))


def same_text(one: Sequence[Any], other: Sequence[Any]) -> bool:
    return isinstance(one, PackedColumn) and isinstance(other, PackedColumn) and one.encoded == other.encoded


def pack_column(values: Sequence[Any]) -> PackedColumn | None:
    """None unless the text would give back exactly these values."""
    if isinstance(values, PackedColumn):
        return values
    kinds = set(map(type, values))
    kind, *others = kinds - {NoneType} or {str}
    if others or kind not in _SPELLINGS:
        return None
    if kind is datetime and not {value.tzinfo for value in values if value} <= {None, UTC}:
        return None
    texts: Iterable[str]
    if kind is str:
        texts = [value or "" for value in values] if NoneType in kinds else values
    else:
        write = _SPELLINGS[kind][0]
        texts = ["" if value is None else write(value) for value in values] if NoneType in kinds else map(write, values)
    joined = "\0".join(texts)
    if kind is str and ("" in values or joined.count("\0") != max(len(values) - 1, 0)):
        return None
    return PackedColumn(kind, joined, len(values))
