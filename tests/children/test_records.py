"""A parent and its children are one record, from the file to the undo."""

import functools
import random
from pathlib import Path

import orders as model
import pytest
from firm import broken_off, changes, contents
from orders import HEAD, Base, Order, lines
from shop import counts, faults
from workbooks import opened, saved, workbook

from hery_pipelines import resume_import, undo_import
from hery_pipelines.exporting.api import template
from hery_pipelines.formats.csv import CSV

THREE = HEAD + "A,Ann,x,1\nA,Ann,y,3\nB,Bo,x,2\n"


@pytest.fixture(params=["bulk", "orm"])
def orders(request, app):
    Base.metadata.create_all(app.engine)
    return functools.partial(model.orders, orm=request.param == "orm")


def test_rows_are_gathered_from_anywhere_and_keep_their_order(app, orders):
    rows = [f"o{n % 7},{'Ann' * (n < 7)},s{n:02},{n}\n" for n in range(40)]
    random.Random(1).shuffle(rows)
    assert counts(app.load(HEAD + "".join(rows), orders(), batch_size=4)) == (40, 0, 0, 0)
    stored = app.sql(
        "select sku from order_lines join orders on orders.id = order_id where number = 'o3' order by order_lines.id"
    )
    assert [sku for (sku,) in stored] == [row.split(",")[2] for row in rows if row.startswith("o3")]
    assert app.column(Order.buyer) == ["Ann"] * 7


def test_each_row_counts_by_what_it_brings(app, orders):
    app.load(THREE, orders())
    outcome = app.load(HEAD + "A,Ann,x,5\nA,Ann,y,3\nA,,z,4\nB,Bob,x,2\nC,Cy,,\n", orders())
    assert (counts(outcome), lines(app)) == ((2, 2, 1, 0), "A:x=5 A:y=3 A:z=4 B:x=2")
    assert changes(outcome) == [(2, "update", "lines.price", "1.00", "5"), (5, "update", "buyer", "Bo", "Bob")]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("A,Ann,x,1\nA,Ann,y,-3\n", [(2, None, "with_record"), (3, "lines.price", "invalid")]),
        ("A,Ann,x,1\nA,Al,y,3\n", [(2, None, "with_record"), (3, "buyer", "invalid")]),
        ("A,,x,1\nA,,y,3\n", [(2, "buyer", "required"), (3, None, "with_record")]),
        ("A,Ann,x,1\nA,Ann,x,3\n", [(2, None, "with_record"), (3, "lines.sku", "duplicate_key")]),
        ("A,Ann,x,1\nA,Ann,,3\n", [(2, None, "with_record"), (3, "lines.sku", "required")]),
        ("A,Ann,x,1\n,,y,3\n", [(2, None, "with_record"), (3, "number", "required")]),
        ("A,Ann,x,1\nA,Ann,y,3,more\n", [(2, None, "with_record"), (3, None, "extra_cells")]),
    ],
)
def test_one_fault_rejects_the_whole_record_and_no_other(app, orders, rows, expected):
    outcome = app.load(HEAD + rows + "B,Bo,x,2\n", orders())
    assert (faults(outcome), lines(app), app.column(Order.number)) == (expected, "B:x=2", ["B"])


def test_line_that_the_database_refuses_leaves_no_half_order(app, orders):
    app.load(THREE, orders())
    outcome = app.load(HEAD + "A,Al,x,7\nA,Al,z,5000\nC,Cy,x,1\nC,Cy,y,5000\nB,Bo,y,4\n", orders())
    assert (counts(outcome), lines(app)) == ((1, 0, 0, 4), "A:x=1 A:y=3 B:x=2 B:y=4")
    assert ([each.sheet_row for each in outcome.errors], app.column(Order.buyer)) == ([2, 3, 4, 5], ["Ann", "Bo"])


def test_rejected_record_comes_back_whole_and_amends(app, orders):
    first = app.load(HEAD + "A,Ann,x,1\nB,Bo,x,2\nA,,y,-3\n", orders())
    mended = Path(first.rejected_file).read_text("utf-8-sig").replace(",-3,", ",3,")
    assert counts(app.load(mended, orders(), amends=first.id)) == (2, 0, 0, 0)
    assert lines(app) == "A:x=1 A:y=3 B:x=2"


def test_header_needs_the_prefix_only_where_the_parent_has_that_field(app, orders):
    app.load("number,buyer,note,lines.sku,price,lines.note,depot\nA,Ann,own,x,1,its,North\nA,,,y,2,,north\n", orders())
    assert app.text(orders()) == (
        "number,buyer,note,lines.sku,lines.price,lines.note,lines.depot\n"
        "A,Ann,own,x,1.00,its,North\nA,Ann,own,y,2.00,,North\n"
    )
    assert b"".join(template(orders(), CSV)).decode("utf-8-sig").strip() == app.text(orders()).split()[0]


def test_merged_cells_cover_their_rows(app, orders):
    book = workbook(HEAD.strip().split(","), ["A", "Ann", "x", 1], [None, None, "y", 3], ["B", "Bo", "x", 2])
    for area in ("A2:A3", "B2:B3"):
        book.active.merge_cells(area)
    outcome = app.load(saved(book), orders())
    assert (lines(app), [each for each in outcome.warnings if "merged" in each]) == ("A:x=1 A:y=3 B:x=2", [])


@pytest.mark.parametrize("options", [{"format": "csv"}, {"format": "xlsx"}, {"format": "csv", "editable": True}])
def test_export_repeats_the_parent_and_imports_unchanged(app, orders, options):
    app.load(THREE + "C,Cy,,\n", orders())
    exported = app.dump(orders(), **options)
    assert counts(app.load(exported, orders(replace=True), format=options["format"], mode="sync")) == (0, 0, 4, 0)
    if options["format"] == "xlsx":
        assert [row[0] for row in opened(exported).active.values] == ["number", "A", "A", "B", "C"]


def test_export_of_the_parents_columns_has_each_once(app, orders):
    app.load(THREE, orders())
    assert app.text(orders(), columns=["number", "buyer"]) == "number,buyer\nA,Ann\nB,Bo\n"
    assert (
        app.text(orders(), columns=["lines.sku", "number"], where=Order.buyer == "Ann")
        == "lines.sku,number\nx,A\ny,A\n"
    )


def test_file_with_no_column_of_the_children_leaves_them(app, orders):
    app.load(THREE, orders())
    assert counts(app.load("number,buyer\nA,Al\nB,Bo\n", orders(replace=True), mode="sync")) == (0, 1, 1, 0)
    assert lines(app) == "A:x=1 A:y=3 B:x=2"


def test_replace_is_previewed_and_limited(app, orders):
    app.load(THREE + "B,Bo,y,2\n", orders())
    file = HEAD + "A,Ann,x,1\nB,Bo,,\n"
    assert faults(app.load(file, orders(replace=True))) == [(None, None, "too_many_deleted")]
    preview = app.load(file, orders(replace=True), dry_run=True, max_deleted=3)
    assert [each[1:4] for each in changes(preview)] == [("delete", "lines.sku", sku) for sku in "yxy"]
    outcome = app.load(file, orders(replace=True), max_deleted=3)
    assert (outcome.deleted, changes(outcome), lines(app)) == (3, changes(preview), "A:x=1")


def test_child_that_others_refer_to_is_not_deleted(app, orders):
    app.load(THREE, orders())
    app.sql("insert into shipments (line_id) select id from order_lines where sku = 'y'")
    assert faults(app.load(HEAD + "A,Al,x,1\n", orders(replace=True))) == [(2, None, "constraint")]
    outcome = app.load(HEAD + "B,Bo,x,2\n", orders(), mode="sync", max_deleted="100%")
    assert (outcome.deleted, lines(app), app.column(Order.buyer)) == (0, "A:x=1 A:y=3 B:x=2", ["Ann", "Bo"])
    assert len(app.sql("select * from shipments")) == 1


def test_undo_takes_back_a_sync_of_parents_and_children(app, orders):
    app.load(THREE + "C,Cy,x,1\n", orders())
    before = contents(app, Base.metadata)
    file = "number,buyer,sku,price,depot\nA,Al,x,9,North\nA,,z,1,\nC,Cy,x,1,\nD,Di,x,4,South\n"
    outcome = app.load(file, orders(), mode="sync", max_deleted="100%")
    assert (lines(app), outcome.related_created) == ("A:x=9 A:z=1 C:x=1 D:x=4", {"lines.depot": 2})
    assert (undo_import(orders(), outcome.id, app.engine).conflicts, contents(app, Base.metadata)) == ([], before)


@pytest.mark.parametrize(
    "edit",
    [
        "update order_lines set price = 77 where sku = 'z'",
        "insert into order_lines (order_id, sku, price) select id, 'w', 1 from orders where number = 'D'",
        "insert into shipments (line_id) select id from order_lines where sku = 'z'",
    ],
)
def test_undo_leaves_the_whole_record_if_a_child_was_touched(app, orders, edit):
    outcome = app.load(HEAD + "D,Di,x,4\nD,Di,z,5\nE,Ed,x,1\n", orders())
    app.sql(edit)
    kept = lines(app).removesuffix(" E:x=1")
    undone = undo_import(orders(), outcome.id, app.engine)
    assert (undone.conflict_count, lines(app), app.column(Order.number)) == (1, kept, ["D"])


def test_undo_of_a_changed_record_keeps_a_later_edit_of_its_child(app, orders):
    app.load(THREE, orders())
    outcome = app.load(HEAD + "A,Al,x,5\nA,Al,z,6\nB,Bo,x,7\n", orders())
    app.sql("update order_lines set price = 8 where price = 5")
    assert undo_import(orders(), outcome.id, app.engine).conflict_count == 1
    assert (lines(app), app.column(Order.buyer)) == ("A:x=8 A:y=3 A:z=6 B:x=2", ["Al", "Bo"])


def test_no_record_is_split_when_an_import_breaks_off(app, orders):
    file = HEAD + "".join(f"o{n % 4},Ann,s{n},1\n" for n in range(12))
    import_id = broken_off(app, file, orders(), batches=2, batch_size=4)
    assert app.sql("select count(*) from order_lines group by order_id") == [(3,), (3,)]
    assert counts(resume_import(orders(), import_id, app.engine)) == (12, 0, 0, 0)


def test_resumed_replace_spares_a_child_that_came_meanwhile(app, orders):
    app.load(THREE + "B,Bo,y,2\n", orders())
    file = HEAD + "A,Ann,x,1\nB,Bo,x,2\n"
    import_id = broken_off(app, file, orders(replace=True), batches=1, batch_size=1, max_deleted=5)
    app.sql("insert into order_lines (order_id, sku, price) select id, 'w', 1 from orders where number = 'B'")
    assert (resume_import(orders(replace=True), import_id, app.engine).deleted, lines(app)) == (2, "A:x=1 B:w=1 B:x=2")


def test_edit_of_a_child_between_planning_and_writing_is_seen(app, orders):
    app.load(THREE, orders())

    def meddle(progress):
        if (progress.stage, progress.done) == ("write", 0):
            app.sql("insert into order_lines (order_id, sku, price) select id, 'z', 1 from orders where number = 'A'")

    assert counts(app.load(HEAD + "A,Ann,z,9\n", orders(), on_progress=meddle)) == (0, 1, 0, 0)
    assert lines(app) == "A:x=1 A:y=3 A:z=9 B:x=2"


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ("A,Ann,x,7\nA,Ann,y,3\nB,Bo,z,2\n", {"skip_rows": [3]}, "A:x=7 A:y=3 B:z=2"),
        ("A,Ann,x,7\n,Ann,y,3\n", {}, "A:x=1 A:y=3 B:x=2"),
        ("A,Ann,x,7\n\n,,y,3\n", {}, "A:x=1 A:y=3 B:x=2"),
        ("A,Ann,x,7\nB,Bo,x,2\n,Ann,y,3\n", {}, "A:x=7 A:y=3 B:x=2"),
    ],
)
def test_child_in_a_row_that_is_skipped_or_has_no_key_is_not_deleted(app, orders, rows, options, expected):
    app.load(THREE, orders())
    app.load(HEAD + rows, orders(replace=True), max_deleted="100%", **options)
    assert lines(app) == expected


def test_null_values_are_blank_cells(app, orders):
    outcome = app.load(HEAD + "A,Ann,x,1\nA,NULL,y,3\nC,Cy,NULL,NULL\n", orders(), null_values=["NULL"])
    assert (outcome.errors, lines(app), app.column(Order.buyer)) == ([], "A:x=1 A:y=3", ["Ann", "Cy"])


def test_record_with_too_many_rows_refuses_the_file(app, orders, monkeypatch):
    monkeypatch.setenv("HERY_MAX_CHILDREN", "2")
    outcome = app.load(THREE + "A,Ann,z,1\n", orders())
    assert (outcome.status, "HERY_MAX_CHILDREN" in outcome.errors[0].message, lines(app)) == ("refused", True, "")


def test_total_below_the_lines_is_no_record(app, orders):
    assert counts(app.load(THREE + "Total,,,6\n", orders())) == (3, 0, 0, 0)


@pytest.mark.parametrize("batch_size", [1, 2, 100])
@pytest.mark.parametrize("mode", ["upsert", "sync"])
def test_child_with_a_key_that_is_unique_among_all_parents_moves(app, orders, batch_size, mode):
    app.sql("create unique index one_sku on order_lines (sku)")
    app.load(HEAD + "A,Ann,x,1\nB,Bo,y,2\nC,Cy,z,3\n", orders())
    before, file = contents(app, Base.metadata), HEAD + "D,Di,x,1\nA,Ann,y,2\nB,Bo,z,3\nC,Cy,,\n"
    outcome = app.load(file, orders(replace=True), batch_size=batch_size, mode=mode, max_deleted=3)
    assert (faults(outcome), lines(app)) == ([], "A:y=2 B:z=3 D:x=1")
    assert undo_import(orders(), outcome.id, app.engine).conflicts == []
    assert lines(app) == "A:x=1 B:y=2 C:z=3"
    assert contents(app, Base.metadata)["orders"] == before["orders"]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_records_that_swap_such_children_lose_none(app, orders, batch_size):
    app.sql("create unique index one_sku on order_lines (sku)")
    app.load(HEAD + "A,Ann,x,1\nB,Bo,y,2\n", orders())
    outcome = app.load(HEAD + "A,Ann,y,2\nB,Bo,x,1\n", orders(replace=True), batch_size=batch_size, max_deleted=2)
    is_swapped = batch_size > 1 and not orders().orm  # The ORM inserts before it deletes.
    assert (outcome.rejected, lines(app)) == ((0, "A:y=2 B:x=1") if is_swapped else (2, "A:x=1 B:y=2"))


def test_neighbours_that_swap_such_children_stay_in_one_batch(app):
    Base.metadata.create_all(app.engine)
    app.sql("create unique index one_sku on order_lines (sku)")
    app.load(HEAD + "".join(f"o{n},Ann,s{n},1\n" for n in range(8)), model.orders())
    swapped = HEAD + "".join(f"o{n},Ann,s{n ^ 1},1\n" for n in range(8))
    assert counts(app.load(swapped, model.orders(replace=True), batch_size=4, max_deleted=8)) == (8, 0, 0, 0)
