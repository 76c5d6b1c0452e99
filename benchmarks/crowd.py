"""Starts many imports at once, each in a process of its own, and times the application's queries meanwhile."""

import io
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.synchronize import Barrier
from statistics import median, quantiles

import click
import sqlalchemy as sa

from benchmarks.contacts import HEADER, contacts, declared, metadata
from benchmarks.server import HOW_TO_GET, find_binaries, running_server
from hery_pipelines import import_file
from hery_pipelines.database.engines import make_engine

STORED = 20_000
PAUSE_SECONDS = 0.01
QUIET_SECONDS = 3
SESSIONS = "select count(*) from pg_stat_activity where application_name = 'crowd'"


def content(owner: str, rows: int) -> io.BytesIO:
    lines = (
        f"{n}@{owner}.example,Ann,Lee,555 {n},Group {n % 200},Firm {n % 199},1990-03-25,{n}.5,\n" for n in range(rows)
    )
    return io.BytesIO((",".join(HEADER) + "\n" + "".join(lines)).encode())


def _import(url: sa.URL, owner: str, rows: int, start: Barrier, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    engine = make_engine(url.update_query_dict({"application_name": "crowd"}).render_as_string())
    source = content(owner, rows)
    start.wait()
    import_file(declared, source, engine)


@contextmanager
def crowd(url: sa.URL, imports: int, rows: int) -> Iterator[Callable[[], bool]]:
    """Lets them all go at one moment. Gives a function that says whether any is still there."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["benchmarks.contacts", "psycopg", "sqlalchemy.dialects.postgresql"])
    start = forks.Barrier(imports + 1)
    processes = [
        forks.Process(target=_import, args=(url, f"owner{n}", rows, start, dict(os.environ)), daemon=True)
        for n in range(imports)
    ]
    for process in processes:
        process.start()
    start.wait()
    yield lambda: any(process.is_alive() for process in processes)
    if any(process.exitcode for process in processes):
        raise click.ClickException("An import failed.")


@dataclass
class Timings:
    reads: list[float] = field(default_factory=list)
    writes: list[float] = field(default_factory=list)
    sessions: list[int] = field(default_factory=list)
    seconds: float = 0

    def line(self, name: str) -> str:
        spreads = (f"{median(each):.1f} | {quantiles(each, n=100)[-1]:.1f}" for each in (self.reads, self.writes))
        connections = f"{median(self.sessions):.0f} | {max(self.sessions)}"
        return f"| {name} | {self.seconds:.1f} | {' | '.join(spreads)} | {connections} |"


def application(engine: sa.Engine, goes_on: Callable[[], bool]) -> Timings:
    """Reads a contact by its key and changes it, over and over, in the table that is being filled."""
    timings, draw, began = Timings(), random.Random(1), time.perf_counter()
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        while goes_on():
            one = contacts.c.email == f"{draw.randrange(STORED)}@stored.example"
            change = contacts.update().where(one).values(balance=contacts.c.balance + 1)
            for statement, times in ((contacts.select().where(one), timings.reads), (change, timings.writes)):
                start = time.perf_counter()
                assert connection.execute(statement).rowcount == 1
                times.append(1000 * (time.perf_counter() - start))
            timings.sessions.append(connection.exec_driver_sql(SESSIONS).scalar_one())
            time.sleep(PAUSE_SECONDS)
    timings.seconds = time.perf_counter() - began
    return timings


@click.command()
@click.option("--imports", default=50, show_default=True)
@click.option("--rows", default=10_000, show_default=True, help="Of each import.")
@click.option("--limit", "limits", multiple=True, default=(1, 4), show_default=True, help="IMPORT_CONCURRENCY.")
def main(imports: int, rows: int, limits: tuple[int, ...]) -> None:
    """Time the application's reads and writes, in milliseconds: alone, and beside a crowd of imports."""
    if (binaries := find_binaries()) is None:
        raise click.ClickException(HOW_TO_GET)
    titles = [f"{each}, {figure}" for each in ("Read", "Write") for figure in ("median ms", "99% ms")]
    titles = ["Beside", "Seconds", *titles, "Imports' connections, median", "Peak"]
    click.echo(f"| {' | '.join(titles)} |\n" + "| --- " * len(titles) + "|")
    with tempfile.TemporaryDirectory() as home, running_server(binaries) as server:
        for limit in (None, *limits):
            os.environ.update(HERY_HOME=home, IMPORT_CONCURRENCY=str(limit or 1), HERY_NOTIFY_URL="")
            with server.database() as url:
                click.echo(
                    _measure(url, imports if limit else 0, rows).line(
                        f"{imports} imports, {limit} at a time" if limit else "Nothing"
                    )
                )


def _measure(url: sa.URL, imports: int, rows: int) -> Timings:
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    metadata.create_all(engine)
    import_file(declared, content("stored", STORED), engine)
    if not imports:
        end = time.monotonic() + QUIET_SECONDS
        return application(engine, lambda: time.monotonic() < end)
    with crowd(url, imports, rows) as goes_on:
        timings = application(engine, goes_on)
    with engine.connect() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(contacts)) == STORED + imports * rows
    return timings


if __name__ == "__main__":
    main()
