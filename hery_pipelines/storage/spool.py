"""A list of large values that lives in a file."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from hery_pipelines.storage.disk_dict import pickle_value

T = TypeVar("T")


class Spool(Generic[T]):
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("w+b")
        self._extents: list[tuple[int, int]] = []

    def append(self, value: T) -> None:
        self._extents.append(self._write(value))

    def split_each(self, parts_of: Callable[[T], Sequence[T]]) -> None:
        """Replaces each value by its parts, if it has more than one."""
        extents: list[tuple[int, int]] = []
        for index in range(len(self)):
            if len(parts := parts_of(self[index])) > 1:
                extents += map(self._write, parts)
            else:
                extents.append(self._extents[index])
        self._extents = extents

    def _write(self, value: T) -> tuple[int, int]:
        data, start = pickle_value(value), self._file.seek(0, os.SEEK_END)
        self._file.write(data)
        self._file.flush()
        return start, len(data)

    def __len__(self) -> int:
        return len(self._extents)

    def __getitem__(self, index: int) -> T:
        start, size = self._extents[index]
        self._file.seek(start)
        return pickle.loads(self._file.read(size))  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()
