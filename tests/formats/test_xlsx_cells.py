from datetime import UTC, datetime, time, timedelta

import pytest

from hery_pipelines.formats.base import BadCell
from hery_pipelines.formats.number_formats import BUILT_IN, in_format

NO_DATE = "is formatted as a date, but there is no such date. Type the date again."
UNCALCULATED = (
    "is a formula that has not been calculated. Open the workbook in Excel or LibreOffice and save it, "
    "or type the value."
)


@pytest.fixture
def reads_as(books):
    """The cell stands in two rows, since the first is always expat's and the second may take the fast path."""

    def check(cell, expected, **others):
        rows = "".join(f'<row r="{n}"><c r="A{n}"{cell}</c><c r="B{n}"><v>9</v></c></row>' for n in (1, 2))
        assert books.read(books.build(rows, **others)).exact == books.exact([[expected, 9.0]] * 2)

    return check


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        ('<t xml:space="preserve"> 007 </t>', " 007 "),
        ("<t>a &amp;lt; &lt;b&gt; &#233;&#10;</t>", "a &lt; <b> é\n"),
        ("<t>a_x000D_\r\nb</t>", "a\r\nb"),
        ("<t>_x005F_x000D_ _x00_</t>", "_x000D_ _x00_"),
        ("<t>_xD83D__xde00_</t>", "😀"),
        ("<t><![CDATA[<b>&amp;</row></si>]]></t>", "<b>&amp;</row></si>"),
        ("<r><rPr><b/></rPr><t>bold</t></r> <r><t> plain</t></r>", "bold plain"),
        ("<r><t>_x00</t></r><r><t>41_</t></r>", "_x0041_"),
        ('<t>東京</t><rPh sb="0" eb="2"><t>トウキョウ</t></rPh><phoneticPr fontId="1"/>', "東京"),
        ("<t/>", ""),
        ("<t>a_xD83D_</t>", BadCell("a?", "has a broken character. Type it again.")),
    ],
)
def test_text_reads_alike_shared_and_inline(reads_as, xml, text):
    reads_as(f' t="inlineStr"><is>{xml}</is>', text)
    reads_as(' t="s"><v>1</v>', text, strings=f"<si><t>first</t></si><si>{xml}</si>")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("><v>0.30000000000000004</v>", 0.30000000000000004),
        (' t="n"><v>-1.5E+20</v>', -1.5e20),
        ("><v>0</v>", 0.0),
        ("><v/>", ""),
        (' t="b"><v>0</v>', False),
        (' t="b"><v>true</v>', True),
        (' t="e"><v>#N/A</v>', BadCell("#N/A", "is an error in the spreadsheet. Mend the formula or type the value.")),
        ("><v>NaN</v>", BadCell("NaN", "is stored as a number, but is none. Type the value again.")),
        ("><v>1_0</v>", BadCell("1_0", "is stored as a number, but is none. Type the value again.")),
        ("><f>1+1</f><v>2</v>", 2.0),
        ("><f>1-1</f><v>0</v>", 0.0),
        (' t="str"><f>A9</f><v>a_x000A_b</v>', "a\nb"),
        (' t="str"><f>""</f><v></v>', ""),
        ("><f>1+1</f>", BadCell("=1+1", UNCALCULATED)),
        ("><f>1+1</f><v></v>", BadCell("=1+1", UNCALCULATED)),
        (' t="str"><f>A9</f>', BadCell("=A9", UNCALCULATED)),
        ('><f t="shared" si="0"/>', BadCell("=", UNCALCULATED)),
    ],
)
def test_cell_reads_by_its_type(reads_as, cell, value):
    reads_as(cell, value)


@pytest.mark.parametrize(("number", "value"), [(1, True), (0, False), (5, 5.0)])
def test_number_that_libreoffice_shows_as_a_boolean_is_one(reads_as, number, value):
    reads_as(f' s="1" t="n"><v>{number}</v>', value, formats=['"TRUE";"TRUE";"FALSE"'])


def test_placeholder_zero_of_a_program_that_cannot_calculate_is_no_value(reads_as):
    asks = '<calcPr fullCalcOnLoad="1"/>'
    reads_as("><f>1+1</f><v>0</v>", BadCell("=1+1", UNCALCULATED.replace(" or LibreOffice", "")), after=asks)
    reads_as("><f>1+1</f><v>2</v>", 2.0, after=asks)
    reads_as("><v>0</v>", 0.0, after=asks)


@pytest.mark.parametrize(
    ("code", "serial", "value"),
    [
        (14, "43915", datetime(2020, 3, 25)),
        (31, "43915", datetime(2020, 3, 25)),
        (55, "43915", datetime(2020, 3, 25)),
        (22, "43915.999999999", datetime(2020, 3, 26)),
        (14, "1", datetime(1900, 1, 1)),
        (14, "59", datetime(1900, 2, 28)),
        (14, "61", datetime(1900, 3, 1)),
        (14, "00059", datetime(1900, 2, 28)),
        (14, "9999", datetime(1927, 5, 17)),
        (14, "10000", datetime(1927, 5, 18)),
        (14, "99999", datetime(2173, 10, 13)),
        (14, "100000", datetime(2173, 10, 14)),
        (14, "2958465", datetime(9999, 12, 31)),
        ("[$-409]MMMM\\ D;@", "43915", datetime(2020, 3, 25)),
        ('[$-411]ggge"年"m"月"', "43915", datetime(2020, 3, 25)),
        ("mm", "43915", datetime(2020, 3, 25)),
        ("yyyy-mm-dd hh:mm:ss.000", "43915.500001423614", datetime(2020, 3, 25, 12, 0, 0, 123000)),
        ('yyyy-mm-dd hh:mm "UTC"', "43915.5", datetime(2020, 3, 25, 12, tzinfo=UTC)),
        (20, "0", time(0)),
        ("h:mm AM/PM", "0.75", time(18)),
        ("mm:ss.0", "0.001", time(0, 1, 26, 400000)),
        ("h:mm", "43915.75", datetime(2020, 3, 25, 18)),
        (46, "1.5", timedelta(hours=36)),
        ("[mm]:ss", "-0.25", timedelta(hours=-6)),
        ("[ss].00", "0", timedelta(0)),
        *((14, serial, BadCell(serial, NO_DATE)) for serial in ("60", "60.5", "0", "-1", "2958466", "1e308")),
        (20, "-0.5", BadCell("-0.5", NO_DATE)),
    ],
)
def test_date_format_makes_a_date(reads_as, code, serial, value):
    reads_as(f' s="1"><v>{serial}</v>', value, formats=[code])


@pytest.mark.parametrize(
    "code",
    [
        *(2, 10, 11, 44, 49, "General", "0", "#,##0", "00.00", "00%", "00E+00", "00/00", "@ St"),
        *('0 "days"', "0\\h", "0 days", "[Red]General", "[$USD-409] 0", "0_m*s", '"a;d"0', '"yes";"yes";"no"'),
    ],
)
def test_other_format_leaves_a_number(reads_as, code):
    reads_as(
        ' s="1"><v>5</v>', in_format(5, BUILT_IN.get(code, code) if code not in (11, 44) else "General"), formats=[code]
    )


@pytest.mark.parametrize(("serial", "value"), [("0", datetime(1904, 1, 1)), ("42453", datetime(2020, 3, 25))])
def test_dates_count_from_1904_where_the_workbook_says_so(reads_as, serial, value):
    reads_as(f' s="1"><v>{serial}</v>', value, formats=[14], before='<workbookPr date1904="true"/>')


@pytest.mark.parametrize(
    ("code", "text", "value"),
    [
        (14, "2020-03-25", datetime(2020, 3, 25)),
        (0, "1850-03-25T10:00:00.12351", datetime(1850, 3, 25, 10, 0, 0, 124000)),
        (22, "2020-03-25T10:00:00+02:00", datetime(2020, 3, 25, 8, tzinfo=UTC)),
        (21, "10:09:59.99999999", time(10, 10)),
        (21, "1899-12-31T10:10:00", time(10, 10)),
        (46, "10:10:00", timedelta(hours=10, minutes=10)),
        (46, "PT36H0M1.5S", timedelta(hours=36, seconds=1.5)),
        (14, "2020-02-30", BadCell("2020-02-30", NO_DATE)),
    ],
)
def test_iso_cell_is_a_date(reads_as, code, text, value):
    reads_as(f' s="1" t="d"><v>{text}</v>', value, formats=[code])


@pytest.mark.parametrize(
    ("code", "number", "shown"),
    [
        ("00000", 1234, "01234"),
        ("00000", 0, "00000"),
        ("00000", 1234567, "1234567"),
        ("00000", -12, "-00012"),
        ("000-00-0000", 12345678, "012-34-5678"),
        ("000-00-0000", 123456789, "123-45-6789"),
        ("00000\\-0000;@", 12345678, "01234-5678"),
        ("[<=99999]00000;00000\\-0000", 1234, "01234"),
        ("[<=99999]00000;00000\\-0000", 12345678, "01234-5678"),
        ('0#" "##" "##" "##" "##', 612345678, "06 12 34 56 78"),
        ('"0"#', 612345678, "0612345678"),
        ('[Blue]"ID-"0000_)', 42, "ID-0042"),
        ("0.00", 1.1, "1.10"),
        ("0.0#", 1.256, "1.26"),
        ("#.##", 0.5, ".5"),
        ("0%", 0.4, "40%"),
        ("0.00;[Red]0.00", -5, "-5.00"),
        ("0.0%", -0.075, "-7.5%"),
        ("#,##0", 1234567, "1,234,567"),
        ('#,##0,"k"', 1234567, "1,235k"),
        ('"$"#,##0.00_);\\("$"#,##0.00\\)', -1234.5, "($1,234.50)"),
        ("#,##0.00\\ [$€-407]", 5, "5.00 €"),
        ("00000", 1234567890123456, "1234567890123460"),
    ],
)
def test_number_knows_how_it_is_shown(reads_as, code, number, shown):
    reads_as(f' s="1"><v>{number}</v>', in_format(number, code), formats=[code])
    assert in_format(number, code).text == shown
