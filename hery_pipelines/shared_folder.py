"""A folder that every process of a deployment can read: in `HERY_HOME`, or in the store that `HERY_STORE_URL` names."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hery_pipelines.settings import load_settings
from hery_pipelines.storage import s3
from hery_pipelines.storage.atomic import blocks_of, copy_atomically, write_atomically

CACHE = "cache"
CACHE_SECONDS = 3600
"""How long a process keeps its unused copies of the store's files."""


class SharedFolder:
    """A folder whose files every process of a deployment can read.

    They are read and written under the local `path`. Call `fetch` before reading and `publish` after writing.
    Without a store those calls do nothing. With one, `path` is a cache, unless `HERY_HOME` had the folder already.
    """

    def __init__(self, kind: str, name: str) -> None:
        settings = load_settings()
        self.path, self.remote = settings.home / kind / name, None
        if settings.store and not self.path.exists():
            self.path, self.remote = settings.home / CACHE / kind / name, settings.store / kind / name

    def create(self) -> None:
        self.path.mkdir(mode=0o770, parents=True, exist_ok=True)

    @property
    def is_reachable(self) -> bool:
        """Whether this process can see the folder. If not, it belongs to another `HERY_HOME`."""
        return self.remote is not None or self.path.exists()

    def location(self, file: Path) -> str:
        """Returns the path or URL at which users find a file."""
        return str(self.remote / file.name if self.remote else file)

    def size_of(self, file: Path) -> int | None:
        if self.remote:
            return None if (version := s3.find_object(self.remote / file.name)) is None else version.size
        return file.stat().st_size if file.exists() else None

    def has(self, file: Path) -> bool:
        return self.size_of(file) is not None

    def fetch(self, file: Path) -> Path:
        """Brings the local copy up to date, and returns it. It does not exist if the folder has no such file."""
        if self.remote is None:
            return file
        version, etag = s3.find_object(self.remote / file.name), _etag_file(file)
        if version is None:
            if etag.exists():  # Otherwise it is new, and is yet to be published.
                _unlink(file)
        elif file.exists() and etag.exists() and etag.read_text() == version.etag:
            etag.touch()
        else:
            clear_cache()
            self.create()
            with s3.open_object(version) as source:
                write_atomically(file, blocks_of(source))
            write_atomically(etag, [version.etag.encode()])
        return file

    def publish(self, file: Path) -> str:
        """Makes a file that was written here visible to other processes. Returns its location."""
        if self.remote:
            clear_cache()
            copy_atomically(file, self.remote / file.name)
            self._note_version(file)
        return self.location(file)

    def copy_from(self, other: "SharedFolder", source: Path, file: Path) -> None:
        """Gives this folder another's file, without copying it if it can. Raises `FileNotFoundError` if it is gone."""
        self.create()
        file.unlink(missing_ok=True)
        try:
            os.link(other.fetch(source), file)
        except FileNotFoundError:
            raise
        except OSError:  # Some file systems have no hard links.
            copy_atomically(source, file)
        if self.remote and other.remote:
            s3.copy_object(other.remote / source.name, self.remote / file.name)
            self._note_version(file)
        else:
            self.publish(file)

    def _note_version(self, file: Path) -> None:
        if self.remote and (version := s3.find_object(self.remote / file.name)):
            write_atomically(_etag_file(file), [version.etag.encode()])

    def delete(self, file: Path) -> None:
        _unlink(file)
        if self.remote:
            s3.remove_object(self.remote / file.name)

    def drop_copies(self) -> None:
        """Frees the local copies of files that are in the store."""
        for etag in self.path.glob("*.etag"):
            _unlink(etag.with_suffix(""))

    def size(self) -> int:
        if self.remote:
            return sum(each.size for each in s3.list_all(self.remote))
        return sum(each.stat().st_size for each in self.path.rglob("*"))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        if self.remote:
            for each in s3.list_all(self.remote):
                s3.remove_object(each.path)

    @contextmanager
    def locked(self, timeout: float = 0) -> Iterator[bool]:
        """Tries to lock the folder against the processes that share its `path`, and yields whether it did."""
        with _locked(self.path, timeout) as free:
            yield free


@contextmanager
def _locked(folder: Path, timeout: float = 0) -> Iterator[bool]:
    lock = FileLock(folder / "lock")
    with suppress(Timeout):
        lock.acquire(timeout=timeout)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def _etag_file(file: Path) -> Path:
    return file.with_name(f"{file.name}.etag")


def _unlink(file: Path) -> None:
    file.unlink(missing_ok=True)
    _etag_file(file).unlink(missing_ok=True)


def list_folders(kind: str) -> dict[str, float]:
    """Returns the name of each folder of a kind, with the time at which it was last written to."""
    settings = load_settings()
    times = {each.name: _last_written(each) for each in (settings.home / kind).glob("*")}
    if settings.store:
        for each in s3.list_all(settings.store / kind):
            name = each.path.key.split("/")[-2]
            times[name] = max(times.get(name, 0), each.modified.timestamp())
    return times


def clear_cache(seconds: float = CACHE_SECONDS) -> None:
    """Removes this process's copies of the folders that it has not used for so long."""
    for folder in (load_settings().home / CACHE).glob("*/*"):
        if time.time() - _last_written(folder) > seconds:
            with _locked(folder) as free:
                if free:
                    shutil.rmtree(folder, ignore_errors=True)


def _last_written(folder: Path) -> float:
    try:
        return max(each.stat().st_mtime for each in (folder, *folder.iterdir()))
    except OSError:  # It is being written or removed at this moment.
        return time.time()
