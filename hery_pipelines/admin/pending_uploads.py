"""Keeps uploaded files in `HERY_HOME` until their owners confirm the import."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import BaseModel

from hery_pipelines.errors import HeryError
from hery_pipelines.settings import load_settings
from hery_pipelines.storage.atomic import write_atomically

KEPT_SECONDS = 12 * 3600
KEPT_PER_OWNER = 10


class UnknownUploadError(HeryError):
    def __init__(self) -> None:
        super().__init__("This upload is no longer kept. Choose the file again.")


def _root() -> Path:
    return load_settings().home / "unconfirmed"


class StagedFile(BaseModel):
    id: str
    """The import gets the same id, so that confirming twice imports once."""
    resource: str
    file_name: str | None
    format: str
    owner: str
    preview_id: str | None = None

    @property
    def folder(self) -> Path:
        return _root() / self.id

    @property
    def path(self) -> Path:
        return self.folder / "upload"

    @classmethod
    def load(cls, upload_id: str) -> Self:
        if len(upload_id) == 32 and upload_id.isalnum():
            with suppress(FileNotFoundError):
                return cls.model_validate_json((_root() / upload_id / "about.json").read_bytes())
        raise UnknownUploadError

    def create(self) -> None:
        self.folder.mkdir(mode=0o770, parents=True)

    def save(self) -> None:
        """Writes the metadata, without which the upload cannot be loaded. Call it after the last byte is stored."""
        write_atomically(self.folder / "about.json", [self.model_dump_json().encode()])

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Locks the upload and yields its current state. Raises if another request has confirmed or discarded it."""
        with FileLock(self.folder / "lock"):
            yield self.load(self.id)


def all_staged() -> list[StagedFile]:
    """Returns every pending upload, the most recently used first."""
    uploads = []
    for folder in sorted(_root().glob("*"), key=_last_used, reverse=True):
        with suppress(UnknownUploadError):
            uploads.append(StagedFile.load(folder.name))
    return uploads


def remove_abandoned(owner: str) -> None:
    """Removes everybody's expired uploads, and this owner's oldest if there are too many."""
    for folder in _root().glob("*"):
        if time.time() - _last_used(folder) > KEPT_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
    for surplus in [each for each in all_staged() if each.owner == owner][KEPT_PER_OWNER:]:
        surplus.remove()


def _last_used(folder: Path) -> float:
    try:
        return max(each.stat().st_mtime for each in (folder, *folder.iterdir()))
    except OSError:  # It is being written or removed at this moment.
        return time.time()
