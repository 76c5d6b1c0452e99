"""Holds a column of plain values as one text.

That is much faster to write to disk than the values are, and it is what PostgreSQL's COPY reads.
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

_CONVERTERS: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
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
    """A sequence of values of one class, held as their texts joined by NUL. An empty text means None."""

    def __init__(self, value_class: type, joined: str | bytes, size: int) -> None:
        """`joined` may be bytes, which are cheap to pass through a file and are decoded only when needed."""
        self.value_class, self._data, self._size = value_class, joined, size

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"distinct": self.distinct} if "distinct" in vars(self) else None
        return type(self), (self.value_class, self.encoded, self._size), state

    @cached_property
    def joined(self) -> str:
        return self._data if isinstance(self._data, str) else self._data.decode(errors="surrogatepass")

    @cached_property
    def encoded(self) -> bytes:
        return self._data if isinstance(self._data, bytes) else self._data.encode(errors="surrogatepass")

    @cached_property
    def texts(self) -> list[str]:
        return self.joined.split("\0") if self._size else []

    @cached_property
    def values(self) -> list[Any]:
        if self.value_class is str:
            return [text or None for text in self.texts] if self.has_nulls else self.texts
        filled = iter(self.filled)
        return [next(filled) if text else None for text in self.texts] if self.has_nulls else self.filled

    @cached_property
    def filled(self) -> list[Any]:
        """The values other than None."""
        texts = list(filter(None, self.texts)) if self.has_nulls else self.texts
        return texts if self.value_class is str else list(map(_CONVERTERS[self.value_class][1], texts))

    @cached_property
    def has_nulls(self) -> bool:
        return self._size > 0 and "\0\0" in f"\0{self.joined}\0"

    @cached_property
    def distinct(self) -> list[Any]:
        """The values other than None, in the order of their first use."""
        texts = dict.fromkeys(self.texts)
        texts.pop("", None)
        return list(map(_CONVERTERS[self.value_class][1], texts))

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
    """A packed column of text cells. An empty cell stays "" and does not become None."""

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
    """Joins packed columns into one. Returns None unless all are packed and of one class."""
    packed = [part for part in parts if isinstance(part, PackedColumn)]
    if len(packed) < len(parts) or len({(type(part), part.value_class) for part in packed}) != 1:
        return None
    return type(packed[0])(packed[0].value_class, "\0".join(part.joined for part in packed), sum(map(len, packed)))


def same_text(one: Sequence[Any], other: Sequence[Any]) -> bool:
    return isinstance(one, PackedColumn) and isinstance(other, PackedColumn) and one.encoded == other.encoded


def pack_column(values: Sequence[Any]) -> PackedColumn | None:
    """Packs values into one text. Returns None if unpacking would not give exactly the same values."""
    if isinstance(values, PackedColumn):
        return values
    classes = set(map(type, values))
    value_class, *others = classes - {NoneType} or {str}
    if others or value_class not in _CONVERTERS:
        return None
    if value_class is datetime and not {value.tzinfo for value in values if value} <= {None, UTC}:
        return None
    to_text = _CONVERTERS[value_class][0]
    texts: Iterable[str]
    if value_class is str:
        texts = [value or "" for value in values] if NoneType in classes else values
    elif NoneType in classes:
        texts = ["" if value is None else to_text(value) for value in values]
    else:
        texts = map(to_text, values)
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
