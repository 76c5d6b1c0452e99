"""What is timed. Each runs in a process of its own, which prints its seconds and its peak memory."""

import csv
import json
import re
import shutil
import sys
import time
import uuid
from collections.abc import Callable
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

import hery_pipelines as hery
from benchmarks.contacts import EXPORT_QUERY, HEADER, RESOURCES, CheckedContact, Contact, companies, groups
from hery_pipelines.admin.pagination import errors_of
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.tables import BATCHES, IMPORTS
from hery_pipelines.runs.prune import prune

Work = Callable[[], Any]


def _declared(name: str) -> hery.Resource:
    if name in RESOURCES:
        return RESOURCES[name]
    from benchmarks import large  # Only now, since its thousand columns would slow the other cases' garbage collection.

    return large.RESOURCES[name]


def importing(engine: sa.Engine, path: str, resource: str = "contacts", options: str = "{}") -> Work:
    counts = {"id", "created", "updated", "unchanged", "rejected", "deleted"}
    given = hery.ImportOptions(**json.loads(options))
    declared = _declared(resource)
    return lambda: hery.import_file(declared, path, engine, given).model_dump(include=counts)


def importing_beside(engine: sa.Engine, path: str, resource: str, statement: str) -> Work:
    """An import during which the application runs a statement, just before the first write."""

    def interfere(progress: hery.Progress) -> None:
        if (progress.stage, progress.done) == ("write", 0):
            with engine.begin() as connection:
                connection.exec_driver_sql(statement)

    declared = _declared(resource)
    return lambda: hery.import_file(declared, path, engine, on_progress=interfere).created


def filling_history(engine: sa.Engine, path: str, count: str) -> Work:
    """One real import, and copies of its entry, its batches and its folder."""

    def work() -> None:
        first = hery.import_file(_declared("documents"), path, engine).id
        with engine.begin() as connection:
            entry, batch = (dict(connection.execute(each.select()).mappings().one()) for each in (IMPORTS, BATCHES))
            ids = [uuid.uuid4().hex for _ in range(int(count) - 1)]
            connection.execute(IMPORTS.insert(), [entry | {"id": each} for each in ids])
            connection.execute(BATCHES.insert(), [batch | {"import_id": each} for each in ids])
        for each in ids:
            shutil.copytree(ImportFolder(first).path, ImportFolder(each).path)

    return work


def pruning(engine: sa.Engine, kind: str) -> Work:
    return lambda: prune(engine, timedelta(), dry_run=kind == "dry").imports


def staging(engine: sa.Engine, path: str) -> Work:
    """An import that gives each stage's seconds. What comes before the first stage counts as part of it."""

    def work() -> dict[str, float]:
        starts = {"parse": time.perf_counter()}

        def note(progress: hery.Progress) -> None:
            starts.setdefault(progress.stage, time.perf_counter())

        hery.import_file(RESOURCES["contacts"], path, engine, on_progress=note)
        spans = pairwise([*starts.values(), time.perf_counter()])
        return {stage: end - start for stage, (start, end) in zip(starts, spans, strict=True)}

    return work


def undoing(engine: sa.Engine, import_id: str, resource: str = "contacts") -> Work:
    declared = _declared(resource)
    return lambda: hery.undo_import(declared, import_id, engine).model_dump(include={"removed", "restored"})


def paging(engine: sa.Engine, import_id: str, state: str) -> Work:
    """A page of one column's errors, as the admin gets it."""

    def work() -> int:
        return len(errors_of(hery.get_import(import_id, engine)).page(1, "birthday").lines)

    if state == "indexed":
        work()
    return work


def exporting(engine: sa.Engine, path: str, kind: str = "plain", resource: str = "contacts") -> Work:
    options = hery.ExportOptions(editable=kind == "editable")
    declared = _declared(resource)
    return lambda: {"rows": hery.export_file(declared, path, engine, options)}


def session_loop(engine: sa.Engine, path: str) -> Work:
    """What a developer would write: validate each row, add its instance, and commit every 5,000."""

    def work() -> None:
        with Session(engine) as session, Path(path).open(encoding="utf-8", newline="") as file:
            parents = {"group": groups, "company": companies}
            ids = {name: {row.name: row.id for row in session.execute(each.select())} for name, each in parents.items()}
            for number, cells in enumerate(csv.DictReader(file), 1):
                values = Contact.model_validate({name: cell or None for name, cell in cells.items()}).model_dump()
                keys = {f"{name}_id": ids[name][values.pop(name)] for name in parents}
                session.add(CheckedContact(**values, **keys))
                if number % 5000 == 0:
                    session.commit()
            session.commit()

    return work


def openpyxl_export(engine: sa.Engine, path: str) -> Work:
    import openpyxl

    def work() -> None:
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        sheet.append(HEADER)
        with engine.connect() as connection:
            for row in connection.execution_options(yield_per=2000).exec_driver_sql(EXPORT_QUERY):
                sheet.append(tuple(row))
        book.save(path)

    return work


def peak_megabytes() -> float | None:
    """From Linux's own record: the `ru_maxrss` of a child includes its parent's peak."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) / 1024 if found else None


def main(name: str, url: str, *arguments: str) -> None:
    prepare: Callable[..., Work]
    if name in globals():
        prepare = globals()[name]
    else:
        from benchmarks import peers

        prepare = getattr(peers, name)
    work = prepare(sa.create_engine(url), *arguments)
    start = time.perf_counter()
    result = work()
    print(json.dumps({"seconds": time.perf_counter() - start, "megabytes": peak_megabytes(), "result": result}))


if __name__ == "__main__":
    main(*sys.argv[1:])
