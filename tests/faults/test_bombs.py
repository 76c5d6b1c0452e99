"""Small files that are built to cost a great deal of time or memory."""

import pytest
from faults.capped import Capped
from faults.garbling import sound_parts, zipped
from faults.size import sized
from sheets import as_csv

SHEET, STRINGS = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"
LONGEST = "x" * 1_000_000


def book_with(part, before, text):
    parts = sound_parts()
    assert before in parts[part]
    return zipped(parts | {part: parts[part].replace(before, text + before, 1)})


def book_of(rows, strings=("key", "date")):
    table = "".join(f"<si><t>{text}</t></si>" for text in strings)
    header = '<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
    sheet = f"<worksheet><sheetData>{header}{rows}</sheetData></worksheet>"
    return zipped(sound_parts() | {SHEET: sheet, STRINGS: f"<sst>{table}</sst>"})


def column(name, cells):
    return as_csv(["key", name], enumerate(cells))


def nested(name, inside):
    return f"<{name}>{inside}</{name}>"


def attributes(count):
    return " ".join(f'a{n}=""' for n in range(count))


def described_with(text):
    return book_with("xl/workbook.xml", "</sheets>", text)


def naming_one_string(rows, text):
    lines = (f'<row><c><v>{n}</v></c><c t="s"><v>2</v></c></row>' for n in range(rows))
    return book_of("".join(lines), ["key", "date", text])


def placed_naming_one_string(rows, text):
    """In the shape that the reader's short cut takes."""
    lines = (f'<row r="{n}"><c r="A{n}"><v>{n}</v></c><c r="B{n}" t="s"><v>2</v></c></row>' for n in range(2, rows))
    return book_of("".join(lines), ["key", "date", text])


# Each gives the code that refuses the file, or how many rows are accepted and rejected.
QUICK = {
    "long name above many elements.xlsx": (lambda: described_with(nested(LONGEST, "<a/>" * 30_000)), "unreadable"),
    "endless sheets.xlsx": (lambda: described_with('<sheet name="more"/>' * 3_000_000), "too_large"),
    "endless styles.xlsx": (lambda: book_with("xl/styles.xml", "</cellXfs>", "<xf/>" * 2_000_000), "too_large"),
    "long name.xlsx": (lambda: book_with(SHEET, "<sheetData>", f"<{LONGEST}/>"), "unreadable"),
    "long style number.xlsx": (lambda: book_of(f'<row><c s="0{" " * 1_000_000}"><v>1</v></c></row>'), "unreadable"),
    "long duration.xlsx": (lambda: book_of(f'<row><c><v>1</v></c><c t="d"><v>P{"1" * 10**6}x</v></c></row>'), (0, 1)),
    "one long row.xlsx": (lambda: book_of(nested("row", f'<c t="str"><v>{LONGEST}</v></c>' * 40)), "too_large"),
    "one string in every row.xlsx": (lambda: naming_one_string(250, LONGEST), "too_large"),
    "one string in every plain row.xlsx": (lambda: placed_naming_one_string(250, LONGEST), "too_large"),
    "endless record.csv": (lambda: b"key,text\n" + b'"ab\n",' * 10_000_000, "too_large"),
    "endless line.csv": (lambda: b"key,text\n" + b"x" * 50_000_000, "too_large"),
    "quotes.csv": (lambda: b"key,text\n1," + b'" ' * 2_000_000, "unreadable"),
    "spaces before a quote.csv": (lambda: b'key,text\n"1" ,a' + b" " * 900_000 + b"b\n", (1, 0)),
    "spaces after a quote.csv": (lambda: b'key,text\n1,"a""' + b" " * 900_000 + b'b"\n', (1, 0)),
    "apostrophes.csv": (lambda: b"key,text\n1,'=1\n2," + b"'" * 900_000 + b"\n", (2, 0)),
    "line breaks in a list.csv": (lambda: as_csv(["key", "tags"], [[1, "a\n" * 400_000]]), (1, 0)),
    "spaces in brackets.csv": (lambda: column("decimal", [f"({' ' * 990}{n}" for n in range(200)]), (0, 200)),
    "deep JSON.csv": (lambda: column("document", ["[" * n + "]" * n for n in range(50, 1201, 50)]), (2, 22)),
}
SLOW = {
    "long sheet names.xlsx": (lambda: described_with(f'<sheet name="{LONGEST}"/>' * 450), "too_large"),
    "endless attributes.xlsx": (lambda: book_of(f"<row {attributes(1_200_000)}/>"), "unreadable"),
    "long tags.xlsx": (lambda: book_of(f'<row a="{LONGEST * 15}"/>' * 4), (0, 0)),
    "long shared strings.xlsx": (lambda: book_of("", ["key", "date", *[LONGEST * 7] * 20, *[LONGEST] * 40]), (0, 0)),
    "last row.xlsx": (lambda: book_of('<row r="1048576"><c><v>1</v></c></row>'), (1, 0)),
    "commas.csv": (lambda: b"key,text\n" + b"".join(b"%d,a%s\n" % (n, b"," * 7_000_000) for n in range(8)), (8, 0)),
    "commas in the header.csv": (lambda: b"key,text" + b"," * 7_000_000 + b"\n1,a\n", (1, 0)),
    "blank lines.csv": (lambda: b"\n" * 2_000_000 + b"key\n1\n", (1, 0)),
}


@pytest.mark.parametrize("name", sized(QUICK, QUICK | SLOW))
def test_costly_file_ends_in_an_outcome(sqlite, name):
    make, expected = (QUICK | SLOW)[name]
    with Capped(sqlite.url) as capped:
        outcome = capped.load(make(), format=name.rpartition(".")[2])
    assert (outcome.errors[0].code if outcome.status == "refused" else (outcome.accepted, outcome.rejected)) == expected


def test_string_counts_towards_the_unpacked_size_each_time_that_it_is_used(sqlite, monkeypatch):
    monkeypatch.setenv("HERY_MAX_UNPACKED_MB", "1")
    with Capped(sqlite.url) as capped:
        outcome = capped.load(placed_naming_one_string(600, "x" * 5000), format="xlsx")
    assert "unpacks to more than 1 MB" in outcome.errors[0].message
