"""Keeps uploaded files until their owners confirm the import."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from hery_pipelines.errors import HeryError
from hery_pipelines.shared_folder import SharedFolder, list_folders
from hery_pipelines.storage.atomic import write_atomically

UNCONFIRMED, ABOUT = "unconfirmed", "about.json"
KEPT_SECONDS = 12 * 3600
KEPT_PER_OWNER = 10


class UnknownUploadError(HeryError):
    def __init__(self) -> None:
        super().__init__("This upload is no longer kept. Choose the file again.")


class StagedFile(BaseModel):
    id: str
    """The import gets the same id, so that confirming twice imports once."""
    resource: str
    file_name: str | None
    format: str
    owner: str
    preview_id: str | None = None

    @property
    def folder(self) -> SharedFolder:
        return SharedFolder(UNCONFIRMED, self.id)

    @property
    def path(self) -> Path:
        return (folder := self.folder).fetch(folder.path / "upload")

    @classmethod
    def load(cls, upload_id: str) -> Self:
        if len(upload_id) == 32 and upload_id.isalnum():
            folder = SharedFolder(UNCONFIRMED, upload_id)
            with suppress(FileNotFoundError):
                return cls.model_validate_json(folder.fetch(folder.path / ABOUT).read_bytes())
        raise UnknownUploadError

    def save(self) -> None:
        """Writes the metadata, without which the upload cannot be loaded. Call it after the last byte is stored."""
        write_atomically(path := self.folder.path / ABOUT, [self.model_dump_json().encode()])
        self.folder.publish(path)

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Locks the upload and yields its current state. Raises if another request has confirmed or discarded it."""
        with self.folder.locked(timeout=-1):
            try:
                current = self.load(self.id)
            except UnknownUploadError:
                self.folder.remove()  # The lock has made it again.
                raise
            yield current


def all_staged() -> list[StagedFile]:
    """Returns every pending upload, the most recently used first."""
    uploads = []
    for name, _ in sorted(list_folders(UNCONFIRMED).items(), key=itemgetter(1), reverse=True):
        with suppress(UnknownUploadError):
            uploads.append(StagedFile.load(name))
    return uploads


def remove_abandoned(owner: str) -> None:
    """Removes everybody's expired uploads, and this owner's oldest if there are too many."""
    for name, last_used in list_folders(UNCONFIRMED).items():
        if time.time() - last_used > KEPT_SECONDS:
            SharedFolder(UNCONFIRMED, name).remove()
    for surplus in [each for each in all_staged() if each.owner == owner][KEPT_PER_OWNER:]:
        surplus.folder.remove()
