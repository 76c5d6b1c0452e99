"""Imports each file that is dropped in object storage exactly once, even if the process dies.

An object cannot be renamed, so nothing can claim it. Instead its import's id is made from its name, time and ETag,
and it is deleted once the ledger has that id.
"""

import logging
import time
import uuid
from collections.abc import Iterator
from datetime import UTC
from functools import partial
from pathlib import PurePosixPath

import sqlalchemy as sa

from hery_pipelines.dropfolder import common
from hery_pipelines.dropfolder.common import OnRefusal, SeenFiles
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.registry import Registry
from hery_pipelines.runs.notify import original_suffix, write_result
from hery_pipelines.storage.s3 import ObjectPath, ObjectVersion, copy_object, delete_object, list_folder, open_object

log = logging.getLogger("hery_pipelines")


class DropBucket:
    """A drop folder in object storage."""

    def __init__(self, registry: Registry, engine: sa.Engine, root: ObjectPath, on_refusal: OnRefusal) -> None:
        self._registry, self._engine, self._root, self._on_refusal = registry, engine, root, on_refusal

    def sweep(self, before: SeenFiles, deadline: float) -> SeenFiles:
        """Queues the files that are ready, until the monotonic `deadline`. Returns the next sweep's `before`."""
        try:
            files = {str(each.path): each for each in self._scan(self._root)}
        except OSError as error:  # Imports that were queued in other ways must still be launched.
            log.warning("The drop folder %s could not be listed: %s", self._root, error)
            return dict(before)
        # An object is whole from the start. The wait gives one that is dropped again a later time, and so a new id.
        now = time.time()
        states = {path: (each.size, each.modified.timestamp()) for path, each in files.items()}
        seen = common.observe(states, before, now)
        # A gateway may publish a copy that has stalled, though, and a sync would delete what that lacks.
        syncs = {path for path, each in files.items() if common.is_for_sync(self._registry, self._dropped(each))}
        for path in common.ready_files(seen, now, syncs.__contains__):
            if time.monotonic() > deadline:
                break
            with common.logging_errors(path):
                self._process(files[path])
                del seen[path]
        return seen

    def _scan(self, folder: ObjectPath) -> Iterator[ObjectVersion]:
        folders, files = list_folder(folder)
        yield from (each for each in files if not common.is_ignored(each.path.name))
        for each in folders:
            if common.is_watched(each.name, folder == self._root, self._registry):
                yield from self._scan(each)

    def _dropped(self, file: ObjectVersion) -> PurePosixPath:
        return PurePosixPath(file.path.key.removeprefix(self._root.key).lstrip("/"))

    def _process(self, file: ObjectVersion) -> None:
        import_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{file.path} {int(file.modified.timestamp())} {file.etag}").hex
        dropped = self._dropped(file)
        store = partial(_download, file)
        queue = partial(common.queue_file, self._registry, self._engine, import_id, dropped, file.size, store)
        if refusal := common.queue_once(self._engine, import_id, dropped, queue):
            folder = self._root / str(dropped.parent) if dropped.parent.parts else self._root
            base = write_result(folder, dropped.name, file.modified.astimezone(UTC), refusal)
            assert isinstance(base, ObjectPath)
            copy_object(file.path, ObjectPath(base.bucket, base.key + original_suffix(dropped)))
            self._on_refusal(str(dropped), refusal.errors[0].message)
        delete_object(file)


def _download(file: ObjectVersion, folder: ImportFolder) -> None:
    """Downloads an object. A failure is not the file's fault, so it raises `OSError` and the next sweep retries."""
    try:
        with open_object(file) as source:
            folder.store(source, file.size)
        if folder.upload.stat().st_size != file.size:
            raise OSError("The download is not of the listed size.")
    except BaseException:
        folder.remove()
        raise
