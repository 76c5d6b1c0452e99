"""A column of plain values held as one text.

That is far quicker to write to disk than the values are, and it is what PostgreSQL's COPY reads.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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

    def __init__(self, value_class: type, joined: str | bytes, size: int) -> None:
        """As bytes it passes through a file at little cost, and is decoded only if it is looked at."""
        self.value_class, self._given, self._size = value_class, joined, size

    def __reduce__(self) -> tuple[Any, ...]:
        found = {"distinct": self.distinct} if "distinct" in vars(self) else None
        return type(self), (self.value_class, self.encoded, self._size), found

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
        if self.value_class is str:
            return [text or None for text in self.texts] if self.has_gaps else self.texts
        read = _SPELLINGS[self.value_class][1]
        return [read(text) if text else None for text in self.texts] if self.has_gaps else list(map(read, self.texts))

    @cached_property
    def filled(self) -> list[Any]:
        """The values other than None."""
        texts = list(filter(None, self.texts)) if self.has_gaps else self.texts
        return texts if self.value_class is str else list(map(_SPELLINGS[self.value_class][1], texts))

    @cached_property
    def has_gaps(self) -> bool:
        return self._size > 0 and "\0\0" in f"\0{self.joined}\0"

    @cached_property
    def distinct(self) -> list[Any]:
        """The values other than None, in the order of their first use."""
        texts = dict.fromkeys(self.texts)
        texts.pop("", None)
        return list(map(_SPELLINGS[self.value_class][1], texts))

    def take(self, positions: Sequence[int]) -> Self:
        texts = map(self.texts.__getitem__, positions) if positions else ()
        return type(self)(self.value_class, "\0".join(texts), len(positions))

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

    def read_as(self, value_class: type) -> PackedColumn:
        column = PackedColumn(value_class, self.encoded, self._size)
        column.joined = self.joined
        return column


def pack_cells(cells: Sequence[Any]) -> PackedCells | None:
    try:
        joined = "\0".join(cells)
    except TypeError:
        return None
    return PackedCells(str, joined, len(cells)) if joined.count("\0") < len(cells) else None


def concatenate(parts: Sequence[Sequence[Any]]) -> PackedColumn | None:
    """None unless all are held as text, and of one class."""
    spelled = [part for part in parts if isinstance(part, PackedColumn)]
    if len(spelled) < len(parts) or len({(type(part), part.value_class) for part in spelled}) != 1:
        return None
    return type(spelled[0])(spelled[0].value_class, "\0".join(part.joined for part in spelled), sum(map(len, spelled)))


def same_text(one: Sequence[Any], other: Sequence[Any]) -> bool:
    return isinstance(one, PackedColumn) and isinstance(other, PackedColumn) and one.encoded == other.encoded


def pack_column(values: Sequence[Any]) -> PackedColumn | None:
    """None unless the text would give back exactly these values."""
    if isinstance(values, PackedColumn):
        return values
    classes = set(map(type, values))
    value_class, *others = classes - {NoneType} or {str}
    if others or value_class not in _SPELLINGS:
        return None
    if value_class is datetime and not {value.tzinfo for value in values if value} <= {None, UTC}:
        return None
    texts: Iterable[str]
    if value_class is str:
        texts = [value or "" for value in values] if NoneType in classes else values
    else:
        write = _SPELLINGS[value_class][0]
        texts = (
            ["" if value is None else write(value) for value in values] if NoneType in classes else map(write, values)
        )
    joined = "\0".join(texts)
    if value_class is str and ("" in values or joined.count("\0") != max(len(values) - 1, 0)):
        return None
    return PackedColumn(value_class, joined, len(values))


def translate(names: Sequence[Any], table: Mapping[Any, Any]) -> Sequence[Any]:
    """Replaces each value by its entry in the table, or by None. Packed texts give a packed column."""
    if isinstance(names, PackedColumn) and names.value_class is str and (packed := pack_column(list(table.values()))):
        text_of = defaultdict(str, zip(table, packed.texts, strict=True))
        return PackedColumn(packed.value_class, "\0".join(map(text_of.__getitem__, names.texts)), len(names))
    return list(map(table.get, names))
