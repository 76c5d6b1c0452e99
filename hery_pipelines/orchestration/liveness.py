"""Whether a run's process is still there, told by a lock that dies with it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hery_pipelines.settings import load_settings


def _folder() -> Path:
    return load_settings().home / "locks" / "runs"


@contextmanager
def alive(run_id: str) -> Iterator[None]:
    """A process that leaves this in any orderly way takes its file with it."""
    _folder().mkdir(parents=True, exist_ok=True)
    mark = _folder() / f"{run_id}.{uuid.uuid4().hex[:8]}.alive"
    with FileLock(mark.with_suffix(".lock"), thread_local=False):
        mark.touch()
        try:
            yield
        finally:
            mark.unlink(missing_ok=True)
    mark.with_suffix(".lock").unlink(missing_ok=True)


def marked_runs() -> dict[str, bool]:
    """For each run that has a process or has lost one, whether it has lost one."""
    lost: dict[str, bool] = {}
    for mark in _folder().glob("*.alive"):
        run_id = mark.name.partition(".")[0]
        lost.setdefault(run_id, False)
        with suppress(Timeout), FileLock(mark.with_suffix(".lock"), timeout=0):
            lost[run_id] |= mark.exists()
    return lost


def forget(run_id: str) -> None:
    for path in _folder().glob(f"{run_id}.*"):
        path.unlink(missing_ok=True)
