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
from typing import Any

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


class Spelled(Sequence[Any]):
    """The texts are joined by NUL, and an empty one is None."""

    def __init__(self, kind: type, joined: str, size: int) -> None:
        self.kind, self.joined, self._size = kind, joined, size

    def __reduce__(self) -> tuple[Any, ...]:
        return Spelled, (self.kind, self.joined, self._size)

    @cached_property
    def texts(self) -> list[str]:
        return self.joined.split("\0") if self._size else []

    @cached_property
    def values(self) -> list[Any]:
        if self.kind is str:
            return [text or None for text in self.texts] if "" in self.texts else self.texts
        read = _SPELLINGS[self.kind][1]
        return [read(text) if text else None for text in self.texts]

    @cached_property
    def distinct(self) -> list[Any]:
        """The values other than None, in the order of their first use."""
        texts = dict.fromkeys(self.texts)
        texts.pop("", None)
        return list(map(_SPELLINGS[self.kind][1], texts))

    def take(self, positions: Sequence[int]) -> "Spelled":
        return Spelled(self.kind, "\0".join(map(self.texts.__getitem__, positions)), len(positions))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)


def spell(values: Sequence[Any]) -> Spelled | None:
    """None unless the text would give back exactly these values."""
    if isinstance(values, Spelled):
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
    return Spelled(kind, joined, len(values))
