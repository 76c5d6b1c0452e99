"""A real file system that can be filled: a tmpfs, which only one process of its own sees. It needs no root."""

import itertools
import os
import pickle
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from faults.cases import told
from faults.children import engine_at

from hery_pipelines import HeryError, export_file, get_import

DISK = Path("disk")
_MOUNTED = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'mount -t tmpfs -o size=16m disk {DISK} && "$@"', "-"]


def on_small_disk(work, *arguments):
    """What a function of this module returns, with `HERY_HOME` on that disk."""
    DISK.mkdir(exist_ok=True)
    try:
        subprocess.run([*_MOUNTED, "true"], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("A full disk takes Linux's `unshare`, and user namespaces")
    environment = os.environ | {"HERY_HOME": str(DISK / "home"), "PYTHONPATH": os.pathsep.join(sys.path)}
    program = "import pickle, sys; f, a = pickle.load(sys.stdin.buffer); pickle.dump(f(*a), sys.stdout.buffer)"
    command, job = [*_MOUNTED, sys.executable, "-c", program], pickle.dumps((work, arguments))
    return pickle.loads(subprocess.run(command, input=job, env=environment, stdout=subprocess.PIPE, check=True).stdout)


@contextmanager
def ballast():
    """Gives a function that fills the disk, but for so many bytes."""

    def fill(free):
        with (DISK / "ballast").open("wb", buffering=0) as file:
            with suppress(OSError):
                while True:
                    file.write(bytes(2**20))
            file.truncate(max(0, file.tell() - free))

    try:
        yield fill
    finally:
        (DISK / "ballast").unlink(missing_ok=True)


def _error_of(work, *arguments):
    try:
        work(*arguments)
    except HeryError as error:
        return error
    return None


def imports(case, url, moments):
    """For each (stage, report, free bytes): the error, the files that it left, and the rows and outcome in the end."""
    with engine_at(url) as engine:
        return [_import(case, engine, *moment) for moment in moments]


def _import(case, engine, stage, step, free):
    case.set_up(engine)
    ids, steps, earlier = [], itertools.count(), set(DISK.glob("home/imports/*"))

    def on_progress(progress):
        ids.append(progress.import_id)
        if progress.stage == stage and next(steps) == step:
            fill(free)

    with ballast() as fill:
        if stage == "upload":
            fill(free)
        error = _error_of(case.load, engine, on_progress)
        left = {path.name for folder in set(DISK.glob("home/imports/*")) - earlier for path in folder.iterdir()}
    import_id = error.outcome.id if hasattr(error, "outcome") else next(iter(ids), None)
    status = import_id and get_import(import_id, engine).status
    outcome = case.resume(engine, import_id) if import_id else case.load(engine)
    return error and str(error), status, left, case.rows(engine), told(outcome)


def undoes(case, url, free):
    """The error, and the second undo's outcome and rows."""
    with engine_at(url) as engine:
        case.set_up(engine)
        import_id = case.load(engine).id
        engine.dispose()  # Or the write-ahead log would keep the room that it has.
        with ballast() as fill:
            fill(free)
            error = _error_of(case.undo, engine, import_id)
        return str(error), case.undo(engine, import_id), case.rows(engine)


def exports(case, url, name, free):
    """The error, what the folder then holds, and the row count once there is room."""
    (folder := DISK / "exports").mkdir()
    (folder / name).write_bytes(b"yesterday's")
    with engine_at(url) as engine:
        with ballast() as fill:
            fill(free)
            error = _error_of(export_file, case.resource, folder / name, engine)
        left = {path.name: path.read_bytes() for path in folder.iterdir()}
        return repr(error), left, export_file(case.resource, folder / name, engine)
