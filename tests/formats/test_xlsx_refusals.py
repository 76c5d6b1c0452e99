import random
import zipfile
from contextlib import suppress

import pytest

from hery_pipelines.formats.base import FileRefusal

COMPOUND = bytes.fromhex("d0cf11e0a1b11ae1").ljust(1024, b"\0")
FIRST = '<row r="1"><c r="A1"><v>1</v></c><c r="B1"><v>1</v></c></row>'


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "The file is empty"),
        (COMPOUND + "Workbook".encode("utf-16-le"), "an Excel 97-2003 workbook. End its name in .xls"),
        (COMPOUND + "EncryptedPackage".encode("utf-16-le"), "remove the password"),
        (b"code,name\na,Alpha\n", "plain text, such as CSV"),
        (b"PK,name\n1,Alpha\n", "plain text, such as CSV"),
        ("code\tname".encode("utf-16"), "plain text, such as CSV"),
        (b"\xef\xbb\xbf\n<html><table>", "a web page (HTML)"),
        (b"\x89PNG\r\n\x1a\n\0\0", "a picture"),
        ({"mimetype": "", "content.xml": ""}, "an OpenDocument spreadsheet. End its name in .ods"),
        ({"xl/workbook.bin": ""}, "Binary Workbook (.xlsb)"),
        ({"people.csv": ""}, "a zip archive or another kind of document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kind_of_file_is_named(books, content, words):
    code, message = books.refusal(books.save(content))
    assert code == "unreadable"
    assert words in message


def test_truncated_file_is_refused(books):
    assert "cut short" in books.refusal(books.save(books.build(FIRST).read_bytes()[:-30]))[1]


def test_changed_digit_fails_the_checksum(books):
    path = books.folder / "stored.xlsx"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in books.parts(FIRST + " " * 300_000).items():
            archive.writestr(name, text)
    assert "damaged" in books.refusal(books.save(path.read_bytes().replace(b"<v>1<", b"<v>7<")))[1]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (FIRST, "row 1 is repeated or out of order"),
        ('<row r="9999999"><c r="A9999999"><v>1</v></c></row>', "row 9999999 is repeated or out of order"),
        ('<row r="x"/>', "the row after row 1 has no proper number"),
        ('<row r="2"><c r="B2"><v>1</v></c><c r="A2"><v>2</v></c></row>', "cell A2 is repeated or out of order"),
        ('<row r="2"><c r="A2"><v>1</v></c><c r="A2"><v>2</v></c></row>', "cell A2 is repeated or out of order"),
        ('<row r="2"><c r="A3"><v>1</v></c></row>', "cell A3 is stored in row 2"),
        ('<row r="2"><c r="2A"><v>1</v></c></row>', "a cell of row 2 has no proper place"),
        ('<row r="2"><c r="A2"><v>1</v><v>2</v></c></row>', "cell A2 has two values"),
        ('<row r="2"><c r="A2" t="s"><v>1</v></c></row>', "cell A2 refers to"),
        ('<row r="2"><c r="A2" t="s"><v>-1</v></c></row>', "cell A2 refers to"),
        ('<row r="2"><c r="A2" s="7"><v>43915</v></c></row>', "cell A2 refers to"),
        ('<row r="2"><c r="A2" t="z"><v>1</v></c></row>', "cell A2 refers to"),
        ('<c r="A2"><v>1</v></c>', "missing or garbled"),
        ('<row r="2"><c r="A2" t="str"><v>&nbsp;</v></c></row>', "missing or garbled"),
        ('<row r="2"><c r="A2"><v>1</v></row>', "missing or garbled"),
        ("<extLst>" * 200 + "</extLst>" * 200, "missing or garbled"),
    ],
    ids=lambda value: value[:50],
)
def test_sheet_that_would_lose_or_misplace_data_is_refused(books, row, words):
    code, message = books.refusal(books.build(FIRST + row, strings="<si><t>only</t></si>"))
    assert code == "unreadable"
    assert words in message


@pytest.mark.parametrize("part", ["xl/workbook.xml", "xl/sheet.xml", "xl/strings.xml", "xl/styles.xml"])
def test_part_that_ends_early_is_refused(books, part):
    parts = books.parts(FIRST)
    assert "damaged" in books.refusal(books.save(parts | {part: parts[part].rpartition("<")[0]}))[1]


@pytest.mark.parametrize(
    ("part", "indent"), [("xl/sheet.xml", 9000), ("xl/strings.xml", 0), ("_rels/.rels", 0), ("docProps/app.xml", 0)]
)
def test_doctype_in_any_part_is_refused(books, part, indent):
    parts = books.parts(FIRST)
    parts[part] = " " * indent + '<!DOCTYPE a [<!ENTITY word "text">]>' + parts.get(part, "<a/>")
    assert "DOCTYPE" in books.refusal(books.save(parts))[1]


def test_endless_tag_is_refused_as_damage(books):
    assert "damaged" in books.refusal(books.build(f'<row spans="{"1" * 17_000_000}"/>'))[1]


def test_unpacked_size_is_limited(books):
    code, message = books.refusal(books.build(" " * 1_100_000), HERY_MAX_UNPACKED_MB=1)
    assert (code, "HERY_MAX_UNPACKED_MB" in message) == ("too_large", True)


def test_only_cells_with_content_count_as_columns(books):
    path = books.build(FIRST + '<row r="2"><c r="C2"><v>1</v></c><c r="XFD2" t="s"><v>0</v></c></row>', strings="<si/>")
    assert books.read(path, HERY_MAX_COLUMNS=3).rows == [[1.0, 1.0], ["", "", 1.0]]
    code, message = books.refusal(path, HERY_MAX_COLUMNS=2)
    assert (code, message.partition(".")[0]) == ("too_large", "Row 2 has more than 2 columns")


@pytest.mark.parametrize("length", [6, 400_000])
@pytest.mark.parametrize("cell", ['t="s"><v>1</v>', 't="inlineStr"><is><t>{}</t></is>', 't="str"><v>{}</v>'])
def test_cell_length_is_limited(books, cell, length):
    def holding(text):
        strings = f"<si><t>too long, but not used</t></si><si><t>{text}</t></si>"
        return books.build(f'{FIRST}<row r="2"><c r="A2" {cell.format(text)}</c></row>', strings=strings)

    assert books.read(holding("_x0041_" * 5), HERY_MAX_CELL_LENGTH=5).rows[1] == ["AAAAA"]
    code, message = books.refusal(holding("x" * length), HERY_MAX_CELL_LENGTH=5)
    assert (code, message.partition(".")[0]) == ("too_large", "Row 2 has a cell of more than 5 characters")


def garbled(content, chance, alphabet):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        content[chance.randrange(len(content))] = chance.choice(alphabet)
    return bytes(content)


def test_garbled_file_gives_the_same_rows_or_a_refusal(books):
    chance = random.Random(1)
    content = books.write([["text", 1.5, True]]).read_bytes()
    read = 0
    for _ in range(500):
        with suppress(FileRefusal):
            assert books.read(books.save(garbled(content, chance, range(256)))).rows == [["a"], ["text", 1.5, True]]
            read += 1
    assert 0 < read < 500


def test_garbled_xml_gives_rows_or_a_refusal(books):
    chance = random.Random(2)
    row = '<row r="2"><c r="A2" s="1"><v>43915</v></c><c r="B2" s="2"><v>1</v></c><c r="C2" t="s"><v>0</v></c></row>'
    parts = books.parts(FIRST + row, strings="<si><t>_x0041_</t></si>", formats=['[<9]d"x"h;s.0', "[>1]00\\-0;0"])
    read = 0
    for _ in range(800):
        name = chance.choice(list(parts))
        with suppress(FileRefusal):
            books.read(books.save(parts | {name: garbled(parts[name].encode(), chance, b'09ed-;[]\\"% /\xff')}))
            read += 1
    assert 0 < read < 800
