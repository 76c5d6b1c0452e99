"""The cases. Each suite is one round: it times its cases in turn with their baselines, and checks what they did."""

import shutil
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import sqlalchemy as sa

from benchmarks.bench import Bench, Sample, Timing, expect, furnish
from benchmarks.contacts import EXPORT_QUERY, HEADER, ORDER_TABLES, WIDE_COLUMNS
from benchmarks.large_cases import LARGE
from hery_pipelines.admin.pagination import PAGE_SIZE

API_IMPORT, FIRST_IMPORT = "First CSV import, API schema", "First CSV import"
DROPPED_FILES = 26


def _import(
    bench: Bench, file: str, rows: int, resource: str = "contacts", url: str | None = None, **counts: int
) -> Timing:
    timing = bench.measure("importing", bench.files.get(file, rows), resource, url=url)
    expect({name: count for name, count in timing.result.items() if count and name != "id"}, counts)
    return timing


def _baseline(bench: Bench, rows: int) -> tuple[float, tuple[int, int]]:
    """COPY's time and the table that it makes. Leaves the table empty."""
    bench.reset()
    seconds, digest = bench.copy(rows).seconds, bench.digest()
    bench.reset()
    return seconds, digest


def api(bench: Bench, rows: int) -> Iterator[Sample]:
    copy, table = _baseline(bench, rows)
    yield Sample(API_IMPORT, _import(bench, "clean.csv", rows, "api", created=rows), "COPY", copy)
    expect(bench.digest(), table)
    bench.settle()
    again = _import(bench, "clean.csv", rows, "api", unchanged=rows)
    yield Sample("The same file again, API schema", again, "COPY", copy)


def targets(bench: Bench, rows: int) -> Iterator[Sample]:
    copy, table = _baseline(bench, rows)
    yield Sample(FIRST_IMPORT, first := _import(bench, "clean.csv", rows, created=rows), "COPY", copy)
    expect(bench.digest(), table)
    bench.settle()
    yield Sample("The same file again", _import(bench, "clean.csv", rows, unchanged=rows), "COPY", copy)

    copy_to = bench.psql(f"\\copy ({EXPORT_QUERY}) to '{bench.folder / 'copy.csv'}' csv header").seconds
    yield Sample("CSV export", export := bench.measure("exporting", bench.folder / "out.csv"), "COPY TO", copy_to)
    expect(export.result, {"rows": rows})
    tenth = len(range(0, rows, 10))
    changed = _import(bench, "changed.csv", rows, updated=tenth, unchanged=rows - tenth)
    yield Sample("A tenth of the rows changed", changed, "COPY", copy)
    bench.measure("undoing", changed.result["id"])
    expect(bench.digest(), table)
    yield Sample("Undo of the first import", undo := bench.measure("undoing", first.result["id"]), "COPY", copy)
    expect(undo.result, {"removed": rows, "restored": 0})


def stages(bench: Bench, rows: int) -> Iterator[Sample]:
    bench.reset()
    for case, file in (("First import", "clean.csv"), ("A tenth changed", "changed.csv")):
        before, whole = bench.digest(), bench.measure("staging", bench.files.get(file, rows))
        expect((bench.digest()[0], bench.digest() != before), (rows, True))
        for stage, seconds in whole.result.items():
            yield Sample(f"{case}: {stage}", Timing(seconds), "the whole import", whole.seconds)
        bench.settle()


def workbooks(bench: Bench, rows: int) -> Iterator[Sample]:
    copy, table = _baseline(bench, rows)
    yield Sample("XLSX import", _import(bench, "clean.xlsx", rows, created=rows), "COPY", copy)
    expect(bench.digest(), table)


def workbook_exports(bench: Bench, rows: int) -> Iterator[Sample]:
    bench.reset()
    bench.copy(rows)
    bench.settle()
    # openpyxl takes minutes over the large file, and only that file's memory is wanted.
    theirs = bench.measure("openpyxl_export", bench.folder / "theirs.xlsx").seconds if rows <= 200_000 else 0
    yield Sample("XLSX export", export := bench.measure("exporting", bench.folder / "out.xlsx"), "openpyxl", theirs)
    expect(export.result, {"rows": rows})
    editable = bench.measure("exporting", bench.folder / "editable.xlsx", "editable")
    yield Sample("Editable XLSX export", editable, "a plain one", export.seconds)
    plain, merged = (bench.measure("importing", bench.folder / name) for name in ("out.xlsx", "editable.xlsx"))
    yield Sample("Import of that export", merged, "that of a plain one", plain.seconds)
    expect((plain.result["unchanged"], merged.result["unchanged"]), (rows, rows))


def orders(bench: Bench, rows: int) -> Iterator[Sample]:
    def digest() -> object:
        return bench.sql(
            "select count(*), sum(hashtextextended(row(number, company_id, placed, sku, quantity, price)::text, 0))"
            " from order_lines join orders on orders.id = order_id"
        )

    bench.reset()
    copy = sum(
        bench.psql(
            f"\\copy {table} ({', '.join(columns)}) from '{bench.files.get(f'{table}.csv', rows)}' csv header"
        ).seconds
        for table, columns in ORDER_TABLES.items()
    )
    tables = digest()
    for case, file in (("Orders of four lines", "with_lines.csv"), ("Those lines, shuffled", "shuffled_lines.csv")):
        bench.reset()
        yield Sample(case, _import(bench, file, rows, "orders", created=rows), "COPY of both tables", copy)
        expect(digest(), tables)


def orm(bench: Bench, rows: int) -> Iterator[Sample]:
    bench.reset()
    loop, table = bench.measure("session_loop", bench.files.get("clean.csv", rows)).seconds, bench.digest()
    bench.reset()
    timing = _import(bench, "clean.csv", rows, "checked", created=rows)
    yield Sample("A model with @validates", timing, "a session.add loop", loop)
    expect(bench.digest(), table)


def refused(bench: Bench, rows: int) -> Iterator[Sample]:
    copy, _ = _baseline(bench, rows)
    bad = len(range(0, rows, 1000))
    timing = _import(bench, "some_refused.csv", rows, created=rows - bad, rejected=bad)
    yield Sample("One row in 1,000 refused by the database", timing, "COPY", copy)


def new_names(bench: Bench, rows: int) -> Iterator[Sample]:
    copy, _ = _baseline(bench, rows)
    yield Sample("90,000 new lookup names", _import(bench, "many_names.csv", rows, created=rows), "COPY", copy)
    expect(bench.sql("select count(distinct company_id) from contacts"), (min(rows, 90_000),))


def awkward(bench: Bench, rows: int) -> Iterator[Sample]:
    copy, table = _baseline(bench, rows)
    yield Sample("Local dates and decimal commas", _import(bench, "local.csv", rows, created=rows), "COPY", copy)
    expect(bench.digest(), table)
    bench.reset()
    bad = len(range(0, rows, 100))
    yield Sample("1% bad rows", _import(bench, "some_bad.csv", rows, created=rows - bad, rejected=bad), "COPY", copy)
    bench.reset()
    yield Sample("Every row rejected", all_bad := _import(bench, "all_bad.csv", rows, rejected=rows), "COPY", copy)
    for case, state in (("The first page of its errors", "new"), ("A later page", "indexed")):
        yield Sample(case, page := bench.measure("paging", all_bad.result["id"], state))
        expect(page.result, min(rows, PAGE_SIZE))

    (database := bench.folder / "app.db").unlink(missing_ok=True)
    furnish(sa.create_engine(url := f"sqlite:///{database}", poolclass=sa.NullPool))
    yield Sample("SQLite, first import", _import(bench, "clean.csv", rows, url=url, created=rows), "COPY", copy)
    yield Sample("SQLite, the same again", _import(bench, "clean.csv", rows, url=url, unchanged=rows), "COPY", copy)

    few = rows * len(HEADER) // WIDE_COLUMNS
    bench.reset()
    yield Sample("200 columns, as many cells", _import(bench, "wide.csv", few, "wide", created=few), "COPY", copy)


def fixed_costs(bench: Bench, rows: int) -> Iterator[Sample]:
    bench.reset()
    bench.command("import", "contacts", bench.files.get("clean.csv", 1))  # Creates the ledger and Dagster's history.
    for size in (100, rows):
        bench.sql("truncate contacts")
        direct = _import(bench, "clean.csv", size, created=size).seconds
        bench.sql("truncate contacts")
        whole = bench.command("import", "contacts", bench.files.get("clean.csv", size)).seconds
        yield Sample(f"`hery import` less `import_file`, {size:,} rows", Timing(whole - direct))
    bench.sql("truncate contacts")
    empty = _import(bench, "clean.csv", 100, created=100).seconds
    bench.sql(
        "truncate contacts",
        "insert into contacts (email, first_name, last_name)"
        " select md5(n::text), 'A', 'B' from generate_series(1, 1000000) n",
    )
    bench.settle()
    yield Sample("100 rows into a million", _import(bench, "clean.csv", 100, created=100), "an empty table", empty)


def drop_folder(bench: Bench, _: int) -> Iterator[Sample]:
    bench.reset()
    (folder := bench.folder / "uploads" / "contacts").mkdir(parents=True, exist_ok=True)
    for number in range(DROPPED_FILES):
        (folder / f"{number}.csv").write_text(f"email,first_name,last_name\nc{number}@example.com,A,B\n")
    deadline, ended = time.monotonic() + 600, "from hery_imports where status = 'completed' and run_id is not null"
    with bench.deployment():
        while bench.sql(f"select count(*) {ended}") < (DROPPED_FILES,) and time.monotonic() < deadline:
            time.sleep(1)
    expect(bench.sql("select count(*) from contacts"), (DROPPED_FILES,))
    (span,) = bench.sql(f"select max(finished_at) - min(finished_at) {ended}")
    yield Sample("Each one-row file through the drop folder", Timing(span.total_seconds() / (DROPPED_FILES - 1)))


def _peer(case: str, name: str, file: str, needs: str) -> Callable[[Bench, int], Iterator[Sample]]:
    def suite(bench: Bench, rows: int) -> Iterator[Sample]:
        if not (find_spec(needs) or shutil.which(needs)):
            raise SystemExit(f"{needs} is not installed. Use `uv run --group peers`; pgloader is a system package.")
        copy, table = _baseline(bench, rows)
        timing = bench.measure(name, bench.files.get(file, rows))
        if needs == "dlt":  # It makes a table of its own, with no foreign keys.
            expect(bench.sql("select count(*) from dlt.contacts"), (rows,))
        else:
            expect(bench.digest(), table)
        yield Sample(case, timing._replace(megabytes=None), "COPY", copy)

    return suite


PEERS = {
    "pgloader": _peer("pgloader", "pgloader", "resolved.csv", "pgloader"),
    "pandas": _peer("pandas to_sql", "pandas_to_sql", "resolved.csv", "pandas"),
    "dlt": _peer("dlt, merge", "dlt_merge", "resolved.csv", "dlt"),
    "django-tuned": _peer("django-import-export, tuned", "django_tuned", "clean.csv", "import_export"),
    "django-default": _peer("django-import-export, default", "django_default", "clean.csv", "import_export"),
}
SUITES = {
    "api": api,
    "targets": targets,
    "stages": stages,
    "workbooks": workbooks,
    "workbook-exports": workbook_exports,
    "refused": refused,
    "new-names": new_names,
    "orders": orders,
    "orm": orm,
    "awkward": awkward,
    "fixed-costs": fixed_costs,
    "drop-folder": drop_folder,
    **LARGE,
    **PEERS,
}
