"""A throwaway PostgreSQL server on loopback, from the system's binaries. The tests use it too."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

HOW_TO_GET = "PostgreSQL's server is not installed: `apt-get install postgresql`, or put initdb on PATH"


def find_binaries() -> Path | None:
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return versions[-1].parent if versions else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, binaries: Path, folder: Path, settings: tuple[str, ...]) -> None:
        self.binaries, self._folder, port = binaries, folder, free_port()
        self._options = " ".join(
            f"-c {each}"
            for each in (f"port={port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings)
        )
        self.url = sa.make_url(f"postgresql+psycopg://hery@127.0.0.1:{port}/postgres")
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-U", "hery", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self.binaries / program), "-D", str(self._folder / "data"), *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        self._run("pg_ctl", "-l", str(self._folder / "log"), "-o", self._options, "-w", "start")

    def stop(self) -> None:
        self._run("pg_ctl", "-m", "immediate", "-w", "stop")

    @contextmanager
    def database(self) -> Iterator[sa.URL]:
        """A new, empty one."""
        url = self.url.set(database=f"case_{uuid.uuid4().hex}")
        self._execute(f"create database {url.database}")
        try:
            yield url
        finally:
            self._execute(f"drop database {url.database} with (force)")

    def _execute(self, statement: str) -> None:
        with sa.create_engine(self.url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
            connection.exec_driver_sql(statement)


@contextmanager
def running_server(binaries: Path, *settings: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="hery-postgres-") as folder:
        server = Server(binaries, Path(folder), settings)
        server.start()
        try:
            yield server
        finally:
            server.stop()
