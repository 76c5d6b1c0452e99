"""An import's own folder in `HERY_HOME`: its stored upload, its reports, its lock and its work."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from hery_pipelines.settings import MEGABYTE, load_settings
from hery_pipelines.storage.disk_dict import Scratch
from hery_pipelines.storage.spool import Spool


def imports_folder() -> Path:
    return load_settings().home / "imports"


class ImportFolder:
    def __init__(self, import_id: str) -> None:
        self.path = imports_folder() / import_id
        self.upload = self.path / "upload"
        self.errors = self.path / "errors.csv"
        self.changes = self.path / "changes.csv"
        self.conflicts = self.path / "conflicts.csv"
        self.baseline = self.path / "stock"
        """The rows that were stored when a sync first began."""
        self.deletions = self.path / "deletions"
        """The rows that a dry run of a sync would delete."""
        self.confirmed_deletions = self.path / "confirmed-deletions"
        """The deletions of the preview that this import was confirmed from."""
        self.child_deletions = self.path / "child-deletions"
        """The children that the first attempt planned to delete."""
        self.exported_deletions = self.path / "exported-deletions"
        """The rows that a synced export lacks, and that were unchanged at the first attempt."""
        self.preview_rows = self.path / "preview-rows"
        self.work = self.path / "work"
        self.new_names = self.path / "foreseen"
        """The names that a dry run of a workbook's sheet would create."""

    def create(self) -> None:
        self.path.mkdir(mode=0o770, parents=True, exist_ok=True)

    def rejected(self, format_name: str) -> Path:
        return self.path / f"rejected.{format_name}"

    def store(self, source: BinaryIO, limit: int) -> bool:
        """Saves the upload. Returns False, and keeps none of it, as soon as it exceeds the limit."""
        self.create()
        with self.upload.open("wb") as target:
            while chunk := source.read(MEGABYTE):
                if target.tell() + len(chunk) > limit:
                    target.truncate(0)
                    return False
                target.write(chunk)
            target.flush()
            os.fsync(target.fileno())
        return True

    @contextmanager
    def locked(self, timeout: float = 0) -> Iterator[bool]:
        """Tries to lock the import, and yields whether it did. The lock is released if the process dies."""
        lock = FileLock(self.path / "lock")
        with suppress(Timeout):
            lock.acquire(timeout=timeout)
        try:
            yield lock.is_locked
        finally:
            lock.release()

    @contextmanager
    def scratch(self) -> Iterator[Scratch]:
        """Yields a scratch file in an empty work folder. The caller must hold the lock."""
        self.clear_work()
        try:
            self.work.mkdir(mode=0o700, parents=True)
            with Scratch(self.work / "scratch") as scratch:
                yield scratch
        finally:
            self.clear_work()

    def clear_work(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class Workspace:
    """The temporary files of one attempt at an import. They are removed when it ends."""

    def __init__(self, folder: ImportFolder, stack: ExitStack) -> None:
        self._path, self._stack, self._count = folder.work, stack, 0
        self.scratch = stack.enter_context(folder.scratch())

    def spool(self, name: str) -> Spool[Any]:
        self._count += 1
        spool: Spool[Any] = Spool(self._path / f"{self._count}-{name}")
        self._stack.callback(self._discard, spool)
        return spool

    @staticmethod
    def _discard(spool: Spool[Any]) -> None:
        with suppress(OSError):  # On a full disk, closing tries once more to write.
            spool.discard()
