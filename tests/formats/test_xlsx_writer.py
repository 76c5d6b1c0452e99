import re
import zipfile
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import IntEnum, StrEnum
from itertools import count, islice, repeat

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hery_pipelines.errors import ExportError
from hery_pipelines.formats.base import BadCell, Faulty, Heading, Sheet
from hery_pipelines.formats.number_formats import in_format
from hery_pipelines.formats.xlsx import XLSX, writer

EPOCH_1904 = datetime(1904, 1, 1)
PARIS = timezone(timedelta(hours=2))


def to_milliseconds(value):
    return value.replace(microsecond=value.microsecond // 1000 * 1000)


awkward_texts = st.lists(st.sampled_from(["_x", "000D", "005F", "_", "\r", "\n", "\0", " ", "&", "]]>", "\uffff"]))
texts = st.text(min_size=1) | awkward_texts.map("".join).filter(bool)
floats = st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False)
moments = st.datetimes(min_value=EPOCH_1904 + timedelta(days=1)).map(to_milliseconds)
times = st.times().map(to_milliseconds)
durations = st.integers(0, 10**13).map(lambda milliseconds: timedelta(milliseconds=milliseconds))
epochs = st.sampled_from([None, EPOCH_1904])


def tables(cells):
    return st.lists(st.lists(cells, min_size=1, max_size=5), min_size=1, max_size=5)


@pytest.mark.parametrize(
    ("value", "read_back", "number_format"),
    [
        ("=SUM(A1)", "=SUM(A1)", "General"),
        (StrEnum("Colour", {"RED": "red"}).RED, "red", "General"),
        (IntEnum("Level", {"HIGH": 3}).HIGH, 3.0, "0"),
        (False, False, '"TRUE";"TRUE";"FALSE"'),
        (0, 0.0, "0"),
        (999_999_999_999_999, 999_999_999_999_999.0, "0"),
        (-(10**15), "-1000000000000000", "@"),
        (Decimal("-1.50"), -1.5, "0.00"),
        (Decimal("1.234"), 1.234, "0.000"),
        (Decimal("1E+3"), 1000.0, "0"),
        (Decimal("0.1234567890123456"), "0.1234567890123456", "@"),
        (Decimal("1E+20"), "100000000000000000000", "@"),
        (Decimal("NaN"), "NaN", "@"),
        (0.1 + 0.2, 0.30000000000000004, "General"),
        (123456789012.0, 123456789012.0, "0"),
        (float("-inf"), "-inf", "@"),
        (5e-324, "5e-324", "@"),
        (date(1900, 3, 1), datetime(1900, 3, 1), r"yyyy\-mm\-dd"),
        (date(1900, 2, 28), "1900-02-28", "@"),
        (datetime(2020, 3, 25), datetime(2020, 3, 25), r"yyyy\-mm\-dd\ hh:mm:ss"),
        (datetime(2020, 3, 25, 1, 2, 3, 4), "2020-03-25 01:02:03.000004", "@"),
        (
            datetime(2020, 3, 25, 9, tzinfo=PARIS),
            datetime(2020, 3, 25, 7, tzinfo=UTC),
            r'yyyy\-mm\-dd\ hh:mm:ss\ "UTC"',
        ),
        (datetime(1, 1, 1, tzinfo=PARIS), "0001-01-01 00:00:00+02:00", "@"),
        (time(23, 59, 59, 999000), time(23, 59, 59, 999000), "hh:mm:ss.000"),
        (time(1, 2, 3, 4), "01:02:03.000004", "@"),
        (time(9, tzinfo=PARIS), "09:00:00+02:00", "@"),
        (timedelta(hours=36), timedelta(hours=36), "[h]:mm:ss"),
        (timedelta(minutes=-90), "-1:30:00", "@"),
        (timedelta(days=5, microseconds=1), "120:00:00.000001", "@"),
    ],
)
def test_value_is_typed_only_where_nothing_is_lost(books, value, read_back, number_format):
    path = books.write([[value]])
    read_back = in_format(read_back, number_format) if isinstance(read_back, float) else read_back
    assert books.read(path).exact == books.exact([["a"], [read_back]])
    cell = openpyxl.load_workbook(path).active["A2"]
    assert (cell.number_format, cell.data_type == "s") == (number_format, isinstance(read_back, str))


def test_date_before_the_epoch_is_text(books):
    reading = books.read(books.write([[date(1903, 12, 31), date(1904, 1, 1)]], epoch=EPOCH_1904))
    assert (reading.rows[1], reading.epoch) == (["1903-12-31", EPOCH_1904], EPOCH_1904)


@settings(max_examples=60)
@given(tables(texts | st.booleans() | floats | moments | times | durations), epochs)
def test_export_reads_back_the_same(books, rows, epoch):
    assert books.read(books.write(rows, epoch=epoch)).exact[1:] == books.exact(rows)


@settings(max_examples=60)
@given(st.lists(st.integers() | st.decimals(allow_nan=False, allow_infinity=False), min_size=1))
def test_exact_number_keeps_every_digit(books, numbers):
    cells = books.read(books.write([numbers])).rows[1]
    assert [Decimal(cell if isinstance(cell, str) else f"{cell:.15g}") for cell in cells] == numbers
    assert not any(re.fullmatch(r"-?\d{1,3}\.\d{3}", cell) for cell in cells if isinstance(cell, str))


plain_texts = st.text(st.characters(categories=["L", "N", "Zs"], include_characters="<&\"'\n"), min_size=1)
common_cells = plain_texts | st.booleans() | st.integers(-(10**14), 10**14) | moments | times | durations


@settings(max_examples=60)
@given(tables(common_cells), epochs)
def test_openpyxl_reads_what_we_write(books, rows, epoch):
    values = openpyxl.load_workbook(books.write(rows, epoch=epoch)).active.values
    assert [[cell for cell in row if cell is not None] for row in values][1:] == rows


@settings(max_examples=60)
@given(tables(common_cells), epochs)
def test_we_read_what_openpyxl_writes(books, rows, epoch):
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    for row in rows:
        book.active.append(row)
    assert books.read(books.save(book)).rows == rows


padded = st.builds(
    in_format,
    st.integers(0, 10**6),
    st.sampled_from(["00000000", "0.00", '"ID "0000000', "0%", "#,##0 [$€-407]"]),
)
utc_moments = moments.map(lambda moment: moment.replace(tzinfo=UTC))
any_moments = st.datetimes().map(to_milliseconds) | st.just(datetime(1900, 2, 28))


@settings(max_examples=60)
@given(tables(texts | floats | padded | any_moments | utc_moments | times | durations.map(lambda span: -span)), epochs)
def test_rejected_cells_read_back_as_the_reader_gave_them(books, rows, epoch):
    marked = [[Faulty(row[0]), *row[1:]] for row in rows]
    assert books.read(books.write(marked, purpose="rejected", epoch=epoch)).exact[1:] == books.exact(rows)


def test_faulty_cells_are_highlighted_and_bad_ones_stay_bad(books):
    row = ["good", Faulty("bad"), Faulty(None), Faulty(BadCell("#DIV/0!", "")), BadCell("=B1", "")]
    path = books.write([row], purpose="rejected")
    cells = openpyxl.load_workbook(path).active[2]
    assert [cell.fill.patternType for cell in cells] == [None, "solid", "solid", "solid", None]
    reason = "is an error in the spreadsheet. Mend the formula or type the value."
    assert books.read(path).rows[1] == ["good", "bad", "", BadCell("#DIV/0!", reason), BadCell("#VALUE!", reason)]


def test_header_is_bold_and_frozen_and_columns_fit_their_text(books):
    path = books.write([["007", "x" * 30, "x" * 500], [None, "", "y"]], [Heading("code", "text"), "name", "notes"])
    sheet = openpyxl.load_workbook(path).active
    assert (sheet.freeze_panes, sheet["A1"].font.bold, sheet["A2"].font.bold) == ("A2", True, False)
    assert [sheet.column_dimensions[column].width for column in "ABC"] == [10, 32, 62]
    assert (sheet["A2"].number_format, sheet.column_dimensions["A"].number_format) == ("@", "@")
    assert zipfile.Path(path, "xl/worksheets/sheet1.xml").read_bytes().count(b"<c ") == 7


@pytest.mark.parametrize(
    ("name", "title"),
    [("a/b: [c]?", "a_b_ _c__"), ("😀" * 20, "😀" * 15), ("'<&\">'", '<&">'), ("", "Sheet1"), ("history", "history_")],
)
def test_sheet_name_is_one_that_excel_takes(books, name, title):
    assert openpyxl.load_workbook(books.write([], name=name)).sheetnames == [title]


def test_bytes_come_while_rows_remain():
    numbers = count()
    pieces = XLSX.write(Sheet("data", [Heading("a")], ([number] for number in numbers)))
    assert sum(map(len, islice(pieces, 20))) > 50_000
    assert next(numbers) < 100_000
    pieces.close()


def test_longest_text_is_written_whole(books):
    assert books.read(books.write([["x" * 32_767]])).rows[1] == ["x" * 32_767]


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ([["a"], ["😀" * 16_384]], 'Row 3, column "notes" has 32,768 characters'),
        ([[b"bytes"]], 'Row 2, column "notes" holds a value of the type bytes'),
        ([[1] * 16_385], "Row 2 has 16,385 columns"),
        (repeat((), 1_048_576), "Row 1,048,577 is one too many"),
    ],
    ids=["text", "type", "columns", "rows"],
)
def test_what_a_sheet_cannot_hold_is_an_error_that_recommends_csv(books, rows, problem):
    with pytest.raises(ExportError, match=f"^{problem}.* Use CSV"):
        books.write(rows, ["notes"])


def test_sheet_that_would_need_zip64_is_an_error(books, monkeypatch):
    monkeypatch.setattr(writer, "MAX_SHEET_BYTES", 10_000)
    with pytest.raises(ExportError, match="Use CSV"):
        books.write([["x" * 10_000]])


class TestTemplate:
    HEADINGS = (
        Heading("code", "text", required=True, description='The "badge" <number>\nof a member'),
        Heading("level", "text", choices=("01", 'a, "b"')),
        Heading("active", "boolean"),
        Heading("joined", "date", description="x" * 300),
        Heading("size" * 10, "integer", choices=("1",)),
    )

    @pytest.fixture
    def book(self, books):
        return openpyxl.load_workbook(books.write([], self.HEADINGS, purpose="template"))

    @pytest.fixture
    def rules(self, book):
        return {str(rule.sqref).partition(":")[0]: rule for rule in book.active.data_validations.dataValidation}

    def test_required_column_differs_in_style_alone(self, book):
        required, optional = book.active[1][:2]
        assert (required.value, optional.value) == ("code", "level")
        assert required.fill.fgColor.rgb != optional.fill.fgColor.rgb

    def test_prompts_describe_the_columns_within_excels_limits(self, rules):
        assert rules["A1"].prompt == 'Required. The "badge" <number>\nof a member'
        assert rules["D1"].prompt == f"Optional. {'x' * 244}…"
        assert (len(rules["E1"].promptTitle), rules["A1"].showInputMessage) == (32, True)

    def test_drop_downs_offer_the_choices_from_a_hidden_sheet(self, book, rules):
        assert [rules[cell].formula1 for cell in ("B2", "C2", "E2")] == [
            "'hery.choices'!$A$2:$A$3",
            '"TRUE,FALSE"',
            "'hery.choices'!$A$4:$A$4",
        ]
        choices = book["hery.choices"]
        assert (choices.sheet_state, [cell.value for cell in choices["A"][1:]]) == ("hidden", ["01", 'a, "b"', "1"])

    def test_columns_are_formatted_for_what_is_typed_into_them(self, book):
        formats = [book.active.column_dimensions[column].number_format for column in "ABCDE"]
        assert formats == ["@", "@", "General", r"yyyy\-mm\-dd", "@"]

    def test_filled_in_it_reads_without_a_warning(self, books, book):
        book.active.append(row := ["007", "01", True, datetime(2020, 3, 25)])
        reading = books.read(books.save(book))
        assert (reading.rows, reading.warnings) == ([[heading.title for heading in self.HEADINGS], row], [])
