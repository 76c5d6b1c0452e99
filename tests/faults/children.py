"""Real processes, forked from one that has the libraries loaded, so that hundreds can be started."""

import multiprocessing
import os
import time
from contextlib import contextmanager

from waiting import PATIENCE

from hery_pipelines.database.engines import make_engine

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    ["hery_pipelines", "openpyxl", "psycopg", "pytest", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"]
)


class Child:
    """Calls `work(pipe, *arguments)`."""

    def __init__(self, work, *arguments):
        self.pipe, theirs = _forks.Pipe()
        self.process = _forks.Process(target=_main, args=(dict(os.environ), work, theirs, *arguments), daemon=True)
        self.process.start()
        theirs.close()

    def messages(self):
        """Until the process ends."""
        while True:
            assert self.pipe.poll(PATIENCE), "The process hangs"
            try:
                yield self.pipe.recv()
            except (EOFError, ConnectionResetError):
                return

    def kill(self):
        self.process.kill()
        self.process.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.pipe.close()


def _main(environment, work, *arguments):
    os.environ.clear()
    os.environ.update(environment)
    work(*arguments)


@contextmanager
def engine_at(url):
    """With the settings that `hery` itself uses."""
    engine = make_engine(url and url.render_as_string(hide_password=False))
    try:
        yield engine
    finally:
        engine.dispose()


def importing(pipe, case, url, import_id=None):
    """Imports or resumes. Sends the stage, the time and the id at each progress, and last the stage "done"."""

    def tell(progress):
        pipe.send((progress.stage, time.monotonic(), progress.import_id))

    with engine_at(url) as engine:
        outcome = case.resume(engine, import_id, tell) if import_id else case.load(engine, tell)
        pipe.send(("done", time.monotonic(), outcome.id))


def undoing(pipe, case, url, import_id):
    with engine_at(url) as engine:
        engine.connect().close()
        pipe.send(("undo", time.monotonic(), import_id))
        case.undo(engine, import_id)
        pipe.send(("done", time.monotonic(), import_id))
