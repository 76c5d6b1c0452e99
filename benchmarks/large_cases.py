"""The cases that test memory with large rows, and time with missing indexes, wide sheets and a long history."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Sample, expect
from benchmarks.large import SHEET_WIDTHS, Base
from hery_pipelines.formats.base import Heading, Sheet
from hery_pipelines.formats.xlsx import XLSX

ROWS = 5000
TREE_ROWS = 40_000
SHEET_CELLS = 2_000_000
_30_KB = "(select string_agg(md5(n || '-' || part), '') from generate_series(1, 940) part)"


def _reset(bench: Bench, *statements: str) -> None:
    bench.reset()
    Base.metadata.create_all(bench.engine)
    bench.sql(*statements, "checkpoint")


def _file(bench: Bench, header: str, rows: Iterable[Sequence[object]]) -> Path:
    with (path := bench.folder / "large.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header.split(",")])
        csv.writer(file).writerows(rows)
    return path


def _import(bench: Bench, case: str, path: Path, resource: str, options: dict[str, Any], **counts: int) -> Sample:
    timing = bench.measure("importing", path, resource, json.dumps(options))
    expect({name: count for name, count in timing.result.items() if count and name != "id"}, counts)
    return Sample(case, timing)


def _undo(bench: Bench, imported: Sample, resource: str, **counts: int) -> Sample:
    timing = bench.measure("undoing", imported.timing.result["id"], resource)
    expect({name: count for name, count in timing.result.items() if count}, counts)
    return Sample(f"Undo of: {imported.case}", timing)


def large_rows(bench: Bench, _: int) -> Iterator[Sample]:
    _reset(bench, f"insert into documents (code, body) select n, {_30_KB} from generate_series(1, {ROWS}) n")
    path = _file(bench, "code,status", ((n, "read") for n in range(1, ROWS + 1)))
    yield _import(bench, "5,000 short rows that update rows of 30 KB", path, "documents", {}, updated=ROWS)
    for name in ("out.csv", "out.xlsx"):
        yield Sample(
            f"Their export to {name}", export := bench.measure("exporting", bench.folder / name, "plain", "documents")
        )
        expect(export.result, {"rows": ROWS})
    yield _import(bench, "Import of that CSV export", bench.folder / "out.csv", "documents", {}, unchanged=ROWS)

    scans = f"select n, convert_to({_30_KB}, 'utf8') from generate_series(1, {2 * ROWS + 1}) n"
    _reset(bench, f"insert into documents (code, scan) {scans}")
    case = "A sync that deletes 10,000 rows with an undeclared 30 KB blob"
    options = {"mode": "sync", "max_deleted": "100%"}
    yield (
        sync := _import(bench, case, _file(bench, "code", [[1]]), "documents", options, unchanged=1, deleted=2 * ROWS)
    )
    yield _undo(bench, sync, "documents", restored=2 * ROWS)

    _reset(bench)
    path = _file(bench, "code,body", ((n, f"{n:09} " * 99_999) for n in range(200)))
    yield _import(bench, "200 cells of a million characters", path, "documents", {}, created=200)


def long_lists(bench: Bench, _: int) -> Iterator[Sample]:
    def tagged(shift: int) -> Path:
        return _file(
            bench, "code,tags", ((n, ",".join(f"t{(n + k + shift) % 500}" for k in range(50))) for n in range(ROWS))
        )

    _reset(bench)
    yield (first := _import(bench, "5,000 rows of 50 list items", tagged(0), "articles", {}, created=ROWS))
    changed = _import(
        bench, "Five items changed in each, with no index on the links", tagged(5), "articles", {}, updated=ROWS
    )
    yield changed
    yield _undo(bench, changed, "articles", restored=ROWS)
    expect(bench.sql("select count(*) from article_tags"), (50 * first.timing.result["created"],))


def many_parents(bench: Bench, _: int) -> Iterator[Sample]:
    _reset(bench, "insert into authors select gen_random_uuid(), 'Author ' || n from generate_series(1, 500000) n")
    path = _file(bench, "code,author", ((n, f"Newcomer {n}") for n in range(10)))
    timing = bench.measure(
        "importing_beside", path, "articles", "insert into authors values (gen_random_uuid(), 'NEWCOMER 1')"
    )
    expect((timing.result, bench.sql("select count(*) from authors")), (10, (500_010,)))
    yield Sample("10 rows, while the application adds to 500,000 UUID parents", timing)


def trees(bench: Bench, _: int) -> Iterator[Sample]:
    path = _file(bench, "name,parent", ((n, n // 10 or "") for n in range(1, TREE_ROWS + 1)))
    for case, statements in (("without", []), ("with", ["create index on folders (parent_id)"])):
        _reset(bench, *statements)
        imported = _import(
            bench, f"A tree of 40,000 rows, {case} an index on its parent", path, "folders", {}, created=TREE_ROWS
        )
        yield _undo(bench, imported, "folders", removed=TREE_ROWS)


def wide_sheets(bench: Bench, _: int) -> Iterator[Sample]:
    _reset(bench)
    for width in SHEET_WIDTHS:
        count, headings = SHEET_CELLS // width, [Heading(f"q{n}" if n else "code") for n in range(width)]
        rows = ([row, *((row * n) % 7 for n in range(1, width))] for row in range(count))
        (path := bench.folder / "wide.xlsx").write_bytes(b"".join(XLSX.write(Sheet("survey", headings, rows))))
        yield _import(bench, f"Two million XLSX cells in {width:,} columns", path, f"survey_{width}", {}, created=count)


def history(bench: Bench, _: int) -> Iterator[Sample]:
    _reset(bench)
    bench.measure("filling_history", _file(bench, "code", [[1]]), ROWS)
    for case, kind in (("`hery prune --dry-run` of 5,000 imports", "dry"), ("`hery prune` of them", "real")):
        yield Sample(case, timing := bench.measure("pruning", kind))
        expect(timing.result, ROWS)


LARGE = {
    "large-rows": large_rows,
    "long-lists": long_lists,
    "many-parents": many_parents,
    "trees": trees,
    "wide-sheets": wide_sheets,
    "history": history,
}
