"""Detects whether a run's process is alive, by a lock that is released when the process dies."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from hery_pipelines.settings import load_settings


def _folder() -> Path:
    return load_settings().home / "locks" / "runs"


@contextmanager
def run_lock(run_id: str) -> Iterator[None]:
    """Holds the run's lock and marker file. Only a process that dies abruptly leaves the marker behind."""
    _folder().mkdir(parents=True, exist_ok=True)
    marker = _folder() / f"{run_id}.{uuid.uuid4().hex[:8]}.alive"
    with FileLock(marker.with_suffix(".lock")):
        marker.touch()
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)
    marker.with_suffix(".lock").unlink(missing_ok=True)


def lost_by_run() -> dict[str, bool]:
    """Returns, for each run that has a marker file, whether its process has died."""
    lost: dict[str, bool] = {}
    for marker in _folder().glob("*.alive"):
        run_id = marker.name.partition(".")[0]
        lost.setdefault(run_id, False)
        with suppress(Timeout), FileLock(marker.with_suffix(".lock"), timeout=0):
            lost[run_id] |= marker.exists()
    return lost


def remove_markers(run_id: str) -> None:
    for path in _folder().glob(f"{run_id}.*"):
        path.unlink(missing_ok=True)


def home_lock(name: str) -> BaseFileLock:
    """Returns a lock for the processes that share `HERY_HOME`. It raises `Timeout` at once if another holds it."""
    (folder := load_settings().home / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(folder / name, timeout=0)
