"""An import's own folder: its stored upload, its reports, its lock and its work."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hery_pipelines.settings import MEGABYTE, load_settings
from hery_pipelines.shared_folder import SharedFolder
from hery_pipelines.storage.disk_dict import Scratch

IMPORTS_FOLDER = "imports"


def imports_folder() -> Path:
    return load_settings().home / IMPORTS_FOLDER


class ImportFolder(SharedFolder):
    def __init__(self, import_id: str) -> None:
        super().__init__(IMPORTS_FOLDER, import_id)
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

    def fetch_inputs(self) -> None:
        """Fetches what an attempt reads: the upload, and the lists that limit what it may delete."""
        for each in (
            self.upload,
            self.baseline,
            self.confirmed_deletions,
            self.child_deletions,
            self.exported_deletions,
        ):
            self.fetch(each)

    def report(self, location: str) -> Path:
        """Returns a report's path here. The process that wrote it may have seen `HERY_HOME` at another."""
        return self.path / Path(location).name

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
