"""Imports each file that is dropped in `uploads/<name>/` exactly once, even if the process dies.

A file is first claimed: it is moved into a hidden folder named after its import's id. Every later step can be repeated.
A sync's file stays there until its import has ended, since a stalled copy may continue writing to it.
"""

import os
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import psutil
import sqlalchemy as sa

from hery_pipelines.dropfolder import common
from hery_pipelines.dropfolder.common import OnRefusal, SeenFiles
from hery_pipelines.dropfolder.s3 import DropBucket
from hery_pipelines.errors import HeryError, OptionsError
from hery_pipelines.formats.base import Upload
from hery_pipelines.formats.registry import import_format_name
from hery_pipelines.importing.parse.headers import HeaderRules
from hery_pipelines.importing.partial_files import TAKEN, may_be_partial
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.messages import replace_surrogates
from hery_pipelines.outcome import RESUMABLE
from hery_pipelines.registry import Registry
from hery_pipelines.resource import own_options
from hery_pipelines.runs.notify import original_suffix, write_result
from hery_pipelines.runs.submit import check_database, new_import_id, store_upload
from hery_pipelines.settings import load_settings
from hery_pipelines.storage.s3 import ObjectPath


def open_drop_folder(
    registry: Registry, engine: sa.Engine, on_refusal: OnRefusal = lambda *_: None
) -> "DropFolder | DropBucket":
    root = load_settings().upload_dir
    if isinstance(root, ObjectPath):
        return DropBucket(registry, engine, root, on_refusal)
    return DropFolder(registry, engine, root, on_refusal)


class DropFolder:
    """A drop folder on the local file system."""

    def __init__(self, registry: Registry, engine: sa.Engine, root: Path, on_refusal: OnRefusal) -> None:
        self._registry, self._engine, self._root, self._on_refusal = registry, engine, root, on_refusal

    def sweep(self, before: SeenFiles, deadline: float) -> SeenFiles:
        """Queues the files that are ready, until the monotonic `deadline`. Returns the next sweep's `before`."""
        for name in self._registry.imports:
            with suppress(OSError):
                (self._root / name).mkdir(parents=True, exist_ok=True)
        files, claims = self._scan()
        now, states = time.time(), {}
        for path in files:
            with suppress(OSError):
                states[str(path)] = _state(path)
        seen = common.observe(states, before, now)
        ready = common.ready_files(seen, now, lambda path: self._may_be_partial(Path(path), seen[path].grew))
        being_written = _open_for_writing() if ready else set()

        for path in [*claims, *(Path(path) for path in ready if path not in being_written)]:
            if time.monotonic() > deadline:
                break
            with common.logging_errors(path):
                if path in claims:
                    self._finish(path)
                elif _state(path) == seen[str(path)][:2]:  # It may have been replaced while others were taken.
                    self._check_database(path)
                    self._finish(self._claim(path))
                    del seen[str(path)]
        return seen

    def _may_be_partial(self, path: Path, seen_growing: bool) -> bool:
        dropped = path.relative_to(self._root)
        declaration = common.declaration_for(self._registry, dropped)
        if declaration is None or path.is_symlink() or not path.is_file():
            return False
        try:
            options = own_options(declaration)
            options = options.model_copy(update={"format": import_format_name(options.format, path.name)})
            upload = Upload(path, options, load_settings(), HeaderRules(declaration, options).count_known)
            return options.mode == "sync" or may_be_partial(upload, seen_growing)
        except (HeryError, OSError):  # Taking it will say why.
            return False

    def _check_database(self, path: Path) -> None:
        """Raises while a migration is pending, so that the file waits where it can be seen."""
        if declaration := common.declaration_for(self._registry, path.relative_to(self._root)):
            check_database(declaration, self._engine)

    def _scan(self) -> tuple[list[Path], list[Path]]:
        """Returns the dropped files, and the claim folders that an earlier sweep left unfinished."""
        files: list[Path] = []
        claims: list[Path] = []
        for directory, folders, names in os.walk(self._root):
            folder = Path(directory)
            if TAKEN in folders and not (folder / TAKEN).is_symlink():
                claims += _claims_in(folder / TAKEN)
            folders[:] = [name for name in folders if common.is_watched(name, folder == self._root, self._registry)]
            links = [name for name in folders if (folder / name).is_symlink()]  # Not followed, but refused.
            files += [folder / name for name in names + links if not common.is_ignored(name)]
        return files, sorted(claims, key=lambda claim: claim.stat().st_mtime)

    @staticmethod
    def _claim(path: Path) -> Path:
        if (path.parent / TAKEN).is_symlink():
            raise PermissionError(f"{TAKEN} is a link, and is not followed")
        claim = path.parent / TAKEN / new_import_id()
        claim.mkdir(parents=True)
        try:
            path.rename(claim / path.name)
        except OSError:
            claim.rmdir()
            raise
        return claim

    def _finish(self, claim: Path) -> None:
        if claimed := next(claim.iterdir(), None):  # It is empty if a sweep died just after its first or last step.
            self._process(claimed)
            if claimed.exists():
                return
        claim.rmdir()

    def _process(self, claimed: Path) -> None:
        import_id, dropped = claimed.parent.name, claimed.parents[2].relative_to(self._root) / claimed.name
        queue = partial(self._queue, claimed, import_id, dropped)
        if refusal := common.queue_once(self._engine, import_id, dropped, queue):
            stamp = datetime.fromtimestamp(claimed.parent.stat().st_mtime, UTC)
            base = write_result(self._root / dropped.parent, replace_surrogates(dropped.name), stamp, refusal)
            self._on_refusal(replace_surrogates(dropped), refusal.errors[0].message)
            claimed.rename(f"{base}{original_suffix(dropped)}")
            return
        entry, folder = get_entry(self._engine, import_id), ImportFolder(import_id)
        if entry.request.options.mode == "sync" and entry.status in RESUMABLE:
            return
        if folder.size_of(folder.upload) in (None, claimed.stat().st_size):
            claimed.unlink()
        elif not os.path.lexists(self._root / dropped):  # It has grown since, so it is dropped anew.
            claimed.rename(self._root / dropped)

    def _queue(self, claimed: Path, import_id: str, dropped: Path) -> None:
        if claimed.is_symlink() or not claimed.is_file():
            raise OptionsError("This is a link or a device, and is not followed. Drop a copy of the file itself.")
        size = claimed.stat().st_size
        common.queue_file(self._registry, self._engine, import_id, dropped, size, lambda to: store_upload(to, claimed))


def _state(path: Path) -> tuple[int, float]:
    stat = path.lstat()
    return stat.st_size, stat.st_mtime


def _claims_in(folder: Path) -> list[Path]:
    named_as_ids = [each for each in folder.iterdir() if re.fullmatch("[0-9a-f]{32}", each.name)]
    return [each for each in named_as_ids if each.is_dir() and not each.is_symlink()]


def _open_for_writing() -> set[str]:
    """Returns the files that visible processes have open for writing. A stalled copy looks finished otherwise."""
    return {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "r") != "r"
    }
