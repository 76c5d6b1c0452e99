"""Dictionaries on disk, so that memory stays flat however many keys or names a file has."""

import copyreg
import enum
import io
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel

from hery_pipelines.storage.chunking import chunks

K = TypeVar("K", int, str)
V = TypeVar("V")

CHUNK = 900

_classes: dict[int, type] = {}


def _class(number: int) -> type:
    return _classes[number]


def _by_number(cls: type) -> tuple[Any, ...]:
    _classes[id(cls)] = cls
    return _class, (id(cls),)


class _Pickler(pickle.Pickler):
    dispatch_table = copyreg.dispatch_table | {enum.EnumType: _by_number, type(BaseModel): _by_number}


def pickle_by_number(metaclass: type) -> None:
    """Lets instances be pickled whose classes have this metaclass. A class that is made in a function has no name."""
    _Pickler.dispatch_table[metaclass] = _by_number


def pickle_value(value: object) -> bytes:
    """Pickles a value for `pickle.loads` in this process only. Scratch data never outlives its process."""
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


class Scratch:
    """A throwaway SQLite file that holds any number of dictionaries."""

    Error = sqlite3.Error

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._connection.executescript("pragma journal_mode = off; pragma synchronous = off; begin")
        self._count = 0

    def dictionary(self) -> "DiskDict[Any, Any]":
        self._count += 1
        return DiskDict(self._connection, f"d{self._count}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()


class DiskDict(Generic[K, V]):
    """A dictionary in an SQLite table. It reads and writes many keys at a time, and iterates in key order."""

    def __init__(self, connection: sqlite3.Connection, table: str) -> None:
        self._connection, self._table, self._size = connection, table, 0
        connection.execute(f"create table {table} (key primary key, value) without rowid")

    def __bool__(self) -> bool:
        return self._size > 0

    def __len__(self) -> int:
        return int(self._connection.execute(f"select count(*) from {self._table}").fetchone()[0])

    def update(self, items: Iterable[tuple[K, V]]) -> None:
        rows = ((key, _packed(value)) for key, value in items)
        self._size += self._connection.executemany(f"replace into {self._table} values (?, ?)", rows).rowcount

    def clear(self) -> None:
        self._connection.execute(f"delete from {self._table}")
        self._size = 0

    def get_many(self, keys: Iterable[K]) -> dict[K, V]:
        """Returns the items for these keys. Missing keys are left out."""
        found: dict[K, V] = {}
        for chunk in chunks(keys if self else (), CHUNK):
            query = f"select key, value from {self._table} where key in ({','.join('?' * len(chunk))})"
            found.update(map(_unpacked, self._connection.execute(query, chunk)))
        return found

    def get(self, key: K) -> V | None:
        return self.get_many([key]).get(key)

    def items(self, page_size: int = CHUNK) -> Iterator[tuple[K, V]]:
        """Yields the items in key order. Values may be replaced during the iteration."""
        select, order = f"select key, value from {self._table}", f"order by key limit {page_size}"
        rows = self._connection.execute(f"{select} {order}").fetchall()
        while rows:
            yield from map(_unpacked, rows)
            rows = self._connection.execute(f"{select} where key > ? {order}", rows[-1][:1]).fetchall()

    def values(self, page_size: int = CHUNK) -> Iterator[V]:
        return map(itemgetter(1), self.items(page_size))


def _packed(value: object) -> object:
    return value if value is None or (type(value) is int and abs(value) < 2**63) else pickle_value(value)


def _unpacked(row: tuple[Any, Any]) -> tuple[Any, Any]:
    return row[0], pickle.loads(row[1]) if isinstance(row[1], bytes) else row[1]
