"""A database, its files, and the means to time one thing at a time on them."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from benchmarks import contacts
from benchmarks.files import NAMES, Files
from benchmarks.server import free_port
from hery_pipelines.ledger.tables import ensure_ledger

ROOT = Path(__file__).parents[1]

_DIGEST = (
    "select count(*), coalesce(sum(hashtextextended(row(email, first_name, last_name, phone, group_id, company_id,"
    " birthday, balance, nullif(notes, ''))::text, 0)), 0) from contacts"
)


class Timing(NamedTuple):
    seconds: float
    megabytes: float | None = None
    result: Any = None


class Sample(NamedTuple):
    case: str
    timing: Timing
    baseline: str = ""
    baseline_seconds: float = 0


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"The case did not do its work: found {found}, and expected {wanted}.")


class Bench:
    def __init__(self, url: sa.URL, psql: Path, folder: Path) -> None:
        self.url, self._psql, self.folder, self.files = url, psql, folder, Files(folder)
        self.engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        self._environment = os.environ | {
            "HERY_HOME": str(folder / "home"),
            "HERY_RESOURCES": contacts.__name__,
            "HERY_DATABASE_URL": str(url),
            "HERY_NOTIFY_URL": "",
            "HERY_DAGSTER_DATABASE_URL": "",
            "PYTHONPATH": str(ROOT),
        }

    def sql(self, *statements: str) -> Any:
        with self.engine.connect() as connection:
            results = [connection.exec_driver_sql(statement) for statement in statements]
            return tuple(results[-1].one()) if results[-1].returns_rows else None

    def reset(self) -> None:
        """Empty tables, and 200 names in each parent."""
        self.sql("drop schema if exists public, dlt, dlt_staging cascade", "create schema public")
        shutil.rmtree(self.folder / "home" / "imports", ignore_errors=True)
        furnish(self.engine)
        ensure_ledger(self.engine)  # A deployment creates it once, not with each import.
        # Once the parents are analysed, COPY's foreign key checks turn to scans, and it takes far longer.
        self.sql(*(f"alter table {name} set (autovacuum_enabled = false)" for name in contacts.metadata.tables))
        self.sql("checkpoint")

    def settle(self) -> None:
        """Leaves the table as one that has been in use: analysed, and with nothing left to write out."""
        self.sql("vacuum analyze contacts", "checkpoint")

    def digest(self) -> tuple[int, int]:
        count, total = self.sql(_DIGEST)
        return int(count), int(total)

    def psql(self, command: str) -> Timing:
        """By psql's own clock, so without its start."""
        words = [self._psql, "-X", "-v", "ON_ERROR_STOP=1", str(self.url.set(drivername="postgresql"))]
        output = _run([*words, "-c", "\\timing on", "-c", command], self._environment | {"LC_MESSAGES": "C"})
        return Timing(float(re.findall(r"Time: ([0-9.]+) ms", output)[-1]) / 1000)

    def copy(self, rows: int) -> Timing:
        source = self.files.get("resolved.csv", rows)
        return self.psql(f"\\copy contacts ({', '.join(contacts.COLUMNS)}) from '{source}' csv header")

    def measure(self, name: str, *arguments: object, url: object = None) -> Timing:
        command = [sys.executable, "-m", "benchmarks.measured", name, url or self.url, *arguments]
        return Timing(**json.loads(_run(command, self._environment).splitlines()[-1]))

    def command(self, *words: object) -> Timing:
        """The whole of a `hery` command, from its start."""
        start = time.perf_counter()
        _run([Path(sys.executable).with_name("hery"), *words], self._environment, self.folder)
        return Timing(time.perf_counter() - start)

    @contextmanager
    def deployment(self) -> Iterator[None]:
        """Runs `hery dev`."""
        command = [str(Path(sys.executable).with_name("hery")), "dev", "--port", str(free_port())]
        with (self.folder / "dev.log").open("w") as log:
            process = subprocess.Popen(command, env=self._environment, cwd=self.folder, stdout=log, stderr=log)
            try:
                yield
            finally:
                process.terminate()
                process.wait()


def furnish(engine: sa.Engine) -> None:
    contacts.metadata.create_all(engine)
    with engine.begin() as connection:
        for table, word in ((contacts.groups, "Group"), (contacts.companies, "Company")):
            connection.execute(table.insert(), [{"name": f"{word} {n + 1}"} for n in range(NAMES)])


def _run(command: list[Any], environment: dict[str, str], folder: Path = ROOT) -> str:
    done = subprocess.run(list(map(str, command)), env=environment, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[:4]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
