"""The patterns must give just what expat gives, refusals too, wherever the blocks are cut."""

import random
from functools import partialmethod

import pytest

from hery_pipelines.formats.archive import Archive
from hery_pipelines.formats.base import FileRefusal
from hery_pipelines.formats.xlsx.parsing import RecordParser
from hery_pipelines.formats.xlsx.rows import RowParser

TEXTS = ["a", "", " é😀 ", "a &amp;lt; b", "x&#10;y&#13;", "a\r\nb\rc", "_x000D_", "_xD800_", "]] >", 'q"/>']
ODD_TEXTS = ["&#233;", "&bad;", "&", "]]>", "\x01", "\uffff", "<![CDATA[</row></si>]]>", "<!--</row>-->", "x" * 30]
CELLS = [
    "><v>1.5</v></c>",
    "><v></v></c>",
    "><v> </v></c>",
    ' s="1"><v>43915.25</v></c>',
    ' s="1" t="n"><v>60</v></c>',
    ' s="2"><v>42</v></c>',
    ' s="1"/>',
    ' s="0" t="s"><v>{index}</v></c>',
    ' t="b"><v>0</v></c>',
    ' t="e"><f>1/0</f><v>#DIV/0!</v></c>',
    ' t="d"><v>2020-03-25</v></c>',
    ' t="str"><f aca="false">{text}</f><v>{text}</v></c>',
    '><f t="shared" si="0"/><v>0</v></c>',
    ' t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>',
]
ODD_CELLS = [
    "><f>A1</f></c>",
    "><f>A1</f><v></v></c>",
    "><f>A1</f><v> </v></c>",
    "><f>A1</f><v>&#10;</v></c>",
    "><is><t>7</t></is></c>",
    "><v>1</t></is></c>",
    ' t="inlineStr"><v>{text}</v></c>',
    ' t="inlineStr"><is><r><t>{text}</t></r></is></c>',
    ' t="s" s="1"><v>0</v></c>',
    ' t="s"><v>99</v></c>',
    ' s="1" s="1"/>',
    ' s="9"><v>1</v></c>',
    " s='1'><v>1</v></c>",
]
ROW_ATTRIBUTES = ["", ' spans="1:4" x14ac:dyDescent="0.25"', ' hidden="1"', ' ht="12.8" hidden="false"']
ODD_ROW_ATTRIBUTES = [' r="3"', ' a="1" a="1"', " hidden='1'", ' hidden = "1"', ' hidden="&#49;"', ' a="', 'a="1"']
BETWEEN = ["\n", "<!-- </row>", "-->", "<![CDATA[</row>", "]]>", "<?pi </row>", "?>", "<row/>", "<extLst><row></row>"]


def random_parts(books, chance):
    oddity = chance.choice([0, 0.005, 0.03])

    def pick(usual, odd):
        return chance.choice(odd if chance.random() < oddity else usual)

    rows, number = [], 0
    for _ in range(12):
        number += pick([1, 1, 1, 3], [0, -1])
        columns = pick([sorted(chance.sample("ABCD", chance.randint(0, 4)))], ["BA", "AA", "AG", "b"])
        cells = "".join(
            f'<c r="{column}{pick([number], [number + 1, ""])}"'
            + pick(CELLS, ODD_CELLS).format(index=chance.randrange(8), text=pick(TEXTS, ODD_TEXTS))
            for column in columns
        ) + chance.choice(["", f'<c r="XFD{number}" s="1"/>'])
        content = f">{cells}</row>" if cells else "/>"
        rows.append(f'{pick([""], BETWEEN)}<row r="{number}"{pick(ROW_ATTRIBUTES, ODD_ROW_ATTRIBUTES)}{content}')
    strings = "".join(f"<si><t>{pick(TEXTS, ODD_TEXTS)}</t></si>{pick([''], ['<si/>'])}" for _ in range(8))
    after = chance.choice(["", "", '<calcPr fullCalcOnLoad="1"/>'])
    parts = books.parts("".join(rows), strings=strings, formats=[22, "0000"], after=after)
    encoding = chance.choice(["UTF-8"] * 5 + ["ISO-8859-1"])
    return {name: f'<?xml version="1.0" encoding="{encoding}"?>{text}' for name, text in parts.items()}


def result(books, path):
    try:
        reading = books.read(path, HERY_MAX_CELL_LENGTH=25, HERY_MAX_COLUMNS=6)
    except FileRefusal as refusal:
        return refusal.code, str(refusal)
    return reading.exact, reading.warnings


@pytest.fixture
def taken(monkeypatch):
    """Whether the fast path took each piece of a sheet that it was offered."""
    answers = []
    parse_fast = RowParser.parse_fast

    def noting(self, piece):
        answers.append(parse_fast(self, piece))
        return answers[-1]

    monkeypatch.setattr(RowParser, "parse_fast", noting)
    return answers


def test_fast_path_gives_what_expat_gives(books, monkeypatch, taken):
    for seed in range(600):
        chance = random.Random(seed)
        path = books.save(random_parts(books, chance))
        with monkeypatch.context() as patch:
            for parser in RecordParser.__subclasses__():
                patch.setattr(parser, "parse_fast", lambda *_: False)
            expected = result(books, path)
        with monkeypatch.context() as patch:
            patch.setattr(Archive, "blocks", partialmethod(cut_every, Archive.blocks, chance.choice([90, 300, 5000])))
            assert result(books, path) == expected, f"seed {seed}"
    assert taken.count(True) > 500
    assert taken.count(False) > 300


def cut_every(archive, blocks, size, name, *_):
    yield from blocks(archive, name, size)


def test_rows_within_a_comment_are_not_read(books, monkeypatch):
    monkeypatch.setattr(Archive, "blocks", partialmethod(cut_every, Archive.blocks, 100))
    rows = [f'<row r="{number}"><c r="A{number}"><v>1</v></c></row>' for number in range(1, 30)]
    assert books.read(books.build(f"{rows[0]}<!--{''.join(rows[1:])}-->")).rows == [[1.0]]


def test_one_odd_row_costs_only_its_own_piece(books, taken):
    rows = [f'<row r="{number}"><c r="A{number}"><v>{number}</v></c></row>' for number in range(1, 10_001)]
    rows[4000] += "\n"
    assert books.read(books.build("".join(rows))).rows == [[number] for number in range(1, 10_001)]
    assert taken == [True, False, True, True, False]
