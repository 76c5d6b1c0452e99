"""Keeps today's format: `python -m tests.promises.keep NAME` writes `stored/NAME/`, for SQLite and for PostgreSQL."""

import io
import json
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from benchmarks.server import find_binaries, running_server
from hery_pipelines import ImportOptions, import_file
from hery_pipelines.ledger import tables
from hery_pipelines.ledger.entries import find_entries, recent_entries
from hery_pipelines.ledger.tables import encode_document
from hery_pipelines.runs.submit import submit_import

from .application import books, loans, metadata

STORED = Path(__file__).with_name("stored")
HOME = "$HERY_HOME"
"""Stands for the folder in an outcome's paths."""

FIRST = (
    "code,author,tags,price,printed,seen_at,cover\r\n"
    'A,Ann,"old, rare",12.50,1999-03-25,2020-03-25 01:02:03.000004+00:00,\\x00ff\r\n'
    "B,Ann,old,0.10,2001-12-01,2020-10-25 00:30:00+00:00,\\x01\r\n"
    "C,,,,,,\r\n"
)
SYNCED = "code,author,tags,price,printed,seen_at,cover\r\nA,Zoë,new,13.00,,,\r\nC,,,,,,\r\nD,Zoë,old,,,,\r\n"
FAULTY = "Ref;price;printed\nX;1.234,50;25/03/2020\nY;dear;03/04/2020\n"
LOANS = "reader,due\n" + "".join(f"r{n},{'soon' if n == 2 else f'0{n}/02/2020'}\n" for n in range(1, 8))


def _import_until_killed(url):
    def die(progress):
        if progress.stage == "write" and progress.done >= 4:
            os._exit(9)

    options = ImportOptions(batch_size=2, date_order="dmy")
    import_file(loans, io.BytesIO(LOANS.encode()), sa.create_engine(url), options, on_progress=die)


def make_history(url, home):
    """Returns the imports' ids."""
    os.environ["HERY_HOME"] = str(home)
    metadata.create_all(engine := sa.create_engine(url, poolclass=sa.NullPool))

    def load(text, branch, **options):
        options = ImportOptions(scope={"branch": branch}, **options)
        return import_file(books, io.BytesIO(text.encode()), engine, options).id

    ids = {"first": load(FIRST, 1), "synced": load(SYNCED, 1, mode="sync", batch_size=2)}
    ids["faulty"] = load(FAULTY, 2, column_map={"Ref": "code"})
    (process := multiprocessing.get_context("spawn").Process(target=_import_until_killed, args=[url])).start()
    process.join()
    (ids["killed"],) = (each.id for each in recent_entries(engine, "loans", 2))
    queued = ImportOptions(scope={"branch": 3}, null_values=["-"])
    ids["queued"] = submit_import(
        books, io.BytesIO(b"code,price\nQ,-\n"), engine, queued, for_queue=True, requested_by="ann"
    )

    for entry in find_entries(engine, tables.IMPORTS.c.outcome.is_not(None)):
        document = json.loads(entry.outcome.model_dump_json().replace(str(home), HOME))
        with engine.begin() as connection:
            connection.execute(tables.IMPORTS.update().filter_by(id=entry.id).values(outcome=encode_document(document)))
    return ids


def keep(folder, url, dump):
    with tempfile.TemporaryDirectory() as home:
        ids = make_history(url, Path(home).resolve())
        # Locks and work folders mean nothing once their process is gone.
        shutil.copytree(home, folder / "home", ignore=shutil.ignore_patterns("lock", "locks", "work"))
    (folder / "ids.json").write_text(json.dumps(ids, indent=2) + "\n")
    (folder / "database.sql").write_text("".join(f"{line}\n" for line in dump()), "utf-8")


def keep_sqlite(folder):
    with tempfile.TemporaryDirectory() as place, closing(sqlite3.connect(f"{place}/app.db")) as connection:
        keep(folder, f"sqlite:///{place}/app.db", connection.iterdump)


def keep_postgresql(folder):
    with running_server(find_binaries()) as server, server.database() as url:

        def dump():
            address = str(url.set(drivername="postgresql"))
            command = [server.binaries / "pg_dump", "--inserts", "--no-owner", address]
            lines = subprocess.check_output(command, encoding="utf-8").splitlines()
            return [
                line for line in lines if line and not line.startswith(("--", "\\", "SET ", "SELECT pg_catalog.set_c"))
            ]

        keep(folder, url, dump)


if __name__ == "__main__":
    (target := STORED / sys.argv[1]).mkdir(parents=True)  # One that is there is a promise, and is never made again.
    keep_sqlite(target / "sqlite")
    keep_postgresql(target / "postgresql")
