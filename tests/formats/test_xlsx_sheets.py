from datetime import datetime

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from places import PUBLIC_DATA

from hery_pipelines.formats.base import BadCell
from hery_pipelines.formats.xlsx import XLSX, shared_strings

SAMPLES = PUBLIC_DATA / "calamine-xlsx"


def with_sheets(*names, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name in names:
        sheet = book.create_sheet(name)
        sheet["A1"] = name
        sheet.sheet_state = "hidden" if name in hidden else "visible"
    return book


def test_rows_and_cells_stand_where_their_references_say(books):
    rows = (
        '<row r="2"><c r="C2"><v>1</v></c><c r="XFD2" s="0"/></row><row r="3"/><row r="5"><c r="A5"><v>2</v></c></row>'
    )
    assert books.read(books.build(rows)).rows == [[], ["", "", 1.0], [], [], [2.0]]


def test_row_or_cell_without_a_reference_follows_the_one_before(books):
    rows = (
        '<row><c/><c><v>1</v></c></row><row/><row><c r="B4"><v>2</v></c><c><v>3</v></c></row><row><c><v>4</v></c></row>'
    )
    assert books.read(books.build(rows)).rows == [["", 1.0], [], [], ["", 2.0, 3.0], [4.0]]


def test_prefixed_utf16_sheet_with_a_wrong_dimension_is_read_whole(books):
    rows = "<x:row><x:c><x:v>1</x:v></x:c></x:row>" * 2
    sheet = (
        f'<x:worksheet xmlns:x="x"><x:dimension ref="A1"/><x:sheetData>{rows}</x:sheetData>'
        "<x:controls><xdr:row>7</xdr:row></x:controls></x:worksheet>"
    )
    assert books.read(books.save(books.parts() | {"xl/sheet.xml": sheet.encode("utf-16")})).rows == [[1.0], [1.0]]


def test_style_within_alternate_content_counts_once(books):
    styles = (
        '<styleSheet><cellXfs><mc:AlternateContent><mc:Choice><xf numFmtId="0"/></mc:Choice><mc:Fallback>'
        '<xf numFmtId="0"/></mc:Fallback></mc:AlternateContent><xf numFmtId="14"/></cellXfs></styleSheet>'
    )
    parts = books.parts('<row><c s="1"><v>43915</v></c></row>') | {"xl/styles.xml": styles}
    assert books.read(books.save(parts)).rows == [[datetime(2020, 3, 25)]]


def test_first_visible_worksheet_is_read_and_the_other_visible_ones_are_named(books):
    book = with_sheets("Lists", "People", "Notes", hidden=["Lists"])
    book.create_chartsheet("Chart", 0)
    book.active = 2
    reading = books.read(books.save(book))
    assert reading.rows == [["People"]]
    assert reading.warnings == ['Only the sheet "People" was read, not "Notes". Set sheet to read another.']


@pytest.mark.parametrize(("wanted", "found"), [("People ", "People "), ("People", "People"), (" LISTS", "Lists")])
def test_sheet_is_chosen_by_its_exact_name_or_else_loosely(books, wanted, found):
    path = books.save(with_sheets("People", "People ", "Lists", hidden=["Lists"]))
    assert books.read(path, sheet=wanted).rows == [[found]]


@pytest.mark.parametrize(
    ("wanted", "problem"),
    [
        ("Order", 'The workbook has no sheet "Order". Did you mean "Orders"?'),
        ("people", 'More than one sheet has a name like "people".'),
    ],
)
def test_unknown_or_doubtful_sheet_is_refused_with_the_names(books, wanted, problem):
    path = books.save(with_sheets("People", "People ", "Orders"))
    message = f'{problem} The sheets are "People", "People ", "Orders". Set sheet to one of them.'
    assert books.refusal(path, sheet=wanted) == ("unreadable", message)


def test_merged_cells_and_hidden_rows_give_one_warning_each(books):
    book = openpyxl.Workbook()
    for number in range(1, 5):
        book.active.append([number])
    book.active.merge_cells("A1:C1")
    for number in (2, 4, 9):
        book.active.row_dimensions[number].hidden = True
    reading = books.read(books.save(book))
    assert reading.rows == [[1.0], [2.0], [3.0], [4.0]]
    assert [warning.partition(".")[0] for warning in reading.warnings] == [
        "The sheet has merged cells (A1:C1)",
        "The sheet has hidden or filtered rows (row 2 and 1 more)",
    ]


def test_epoch_is_known_at_the_first_row(books):
    book = with_sheets("People")
    assert books.read(books.save(book)).epoch == datetime(1899, 12, 30)
    book.epoch = CALENDAR_MAC_1904
    rows = XLSX.read(upload := books.upload(books.save(book)))
    next(rows)
    assert upload.epoch == datetime(1904, 1, 1)
    rows.close()


def test_paged_strings_are_found_in_any_order_and_leave_no_file(books, monkeypatch):
    monkeypatch.setattr(shared_strings, "RESIDENT_BYTES", 5_000)
    monkeypatch.setattr(shared_strings, "CACHE_BYTES", 5_000)
    (work := books.folder / "work").mkdir()
    order = [number * 7919 % 9001 for number in range(9001)]
    strings = "".join(f"<si><t>é {number}</t></si>" for number in range(9001))
    rows = "".join(f'<row r="{n}"><c r="A{n}" t="s"><v>{index}</v></c></row>' for n, index in enumerate(order, 1))
    upload = books.upload(books.build(rows, strings=strings))
    upload.work_folder = work
    assert list(XLSX.read(upload)) == [[f"é {index}"] for index in order]
    assert list(work.iterdir()) == []


def as_openpyxl_gives(cell):
    return cell.text if isinstance(cell, BadCell) else cell


def filled(rows):
    return {(r, c): cell for r, row in enumerate(rows) for c, cell in enumerate(row) if cell not in ("", None)}


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="The public data is absent")
class TestWorkbooksOfManyWriters:
    # What openpyxl cannot open or gets wrong: the number of rows, and the start of the first.
    BEYOND_OPENPYXL = (
        ("date_iso", 6, [datetime(2021, 1, 1)]),
        ("empty_s_attribute", 5, ["Name", "Value"]),
        ("has_x000D_", 1, ["ABC\r\nDEF"]),
        ("has_x000D_inline", 1, ["ABC\r\nDEF"]),
        ("minimal_package", 196, ["ARREST BOOKINGS for 01/30/17"]),
        ("strict_iso_paths", 76, ["Item", "Thickness"]),
    )

    @pytest.mark.filterwarnings("ignore::UserWarning:openpyxl")
    @pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.xlsx")), ids=lambda path: path.stem)
    def test_every_sheet_reads_as_in_openpyxl_or_as_stated(self, books, path):
        stated = {name: (length, start) for name, length, start in self.BEYOND_OPENPYXL}
        if path.stem == "pass_protected":
            assert "protected with a password" in books.refusal(path)[1]
        elif path.stem in stated:
            rows = books.read(path).rows
            assert (len(rows), rows[0][:2]) == stated[path.stem]
        else:
            for sheet in openpyxl.load_workbook(path, data_only=True).worksheets:
                rows = [map(as_openpyxl_gives, row) for row in books.read(path, sheet=sheet.title).rows]
                assert filled(rows) == filled(sheet.values)
