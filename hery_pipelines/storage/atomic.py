"""Writes a file that appears whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from hery_pipelines.storage.s3 import AnyPath, ObjectPath, write_object

COPY_BYTES = 1024 * 1024


def write_atomically(path: AnyPath, chunks: Iterable[bytes]) -> int:
    """Writes the chunks to a file that appears only once it is complete. Returns its size."""
    if isinstance(path, ObjectPath):
        return write_object(path, chunks)
    # Hidden, so that nothing which watches the folder takes it.
    partial = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.part")
    try:
        with partial.open("xb") as file:
            size = sum(map(file.write, chunks))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return size


def copy_atomically(source: Path, target: AnyPath) -> None:
    with source.open("rb") as file:
        write_atomically(target, blocks_of(file))


def blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(COPY_BYTES), b"")
