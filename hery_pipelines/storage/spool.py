"""A list of large values that lives in a file."""

import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

from hery_pipelines.storage.disk_dict import pickle_value

T = TypeVar("T")


class Spool(Generic[T]):
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("w+b")
        self._extents: list[tuple[int, int]] = []

    def append(self, value: T) -> None:
        data = pickle_value(value)
        self._extents.append((self._file.seek(0, os.SEEK_END), len(data)))
        self._file.write(data)
        self._file.flush()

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
