"""Generates the benchmark's files, the same on every run."""

import csv
import random
import zipfile
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from io import BytesIO
from itertools import chain
from pathlib import Path
from xml.sax.saxutils import escape

import openpyxl

from benchmarks.contacts import COLUMNS, HEADER, ORDER_HEADER, ORDER_TABLES, WIDE_COLUMNS

NAMES = 200
DOMAINS = 1000
GROUP, COMPANY, BIRTHDAY, BALANCE = (HEADER.index(name) for name in ("group", "company", "birthday", "balance"))

Row = list[str]
Change = Callable[[int, Row], None]

_FIRST = ["Amara", "Björn", "Chen", "Dalia", "Emeka", "Françoise", "Gustavo", "Hana", "Ivan", "June", "Kofi", "Lucia"]
_SYLLABLES = [
    "an",
    "ber",
    "cas",
    "dor",
    "el",
    "fen",
    "gar",
    "hol",
    "is",
    "jon",
    "kel",
    "lin",
    "mor",
    "nes",
    "ov",
    "sen",
]
_NOTES = [
    "",
    "",
    "",
    "Prefers email",
    "Call after 2 pm, not on Fridays",
    'Asked for the "basic" plan',
    "Met at the fair",
]


def contact_rows(count: int) -> Iterator[Row]:
    draw = random.Random(1)
    for number in range(count):
        last = "".join(draw.choices(_SYLLABLES, k=3))
        yield [
            f"{last}.{number}@firm-{number % DOMAINS}.com",
            draw.choice(_FIRST),
            last.title(),
            f"{'+44 ' if number % 10 == 0 else '0'}20 {draw.randrange(10**8):08}",
            f"Group {draw.randrange(NAMES) + 1}",
            f"Company {draw.randrange(NAMES) + 1}",
            str(date(1950, 1, 1) + timedelta(days=draw.randrange(20_000))),
            f"{draw.randrange(-50_000, 5_000_000) / 100:.2f}",
            "Two sites:\nLyon and Annecy" if number % 100 == 0 else draw.choice(_NOTES),
        ]


def _every(step: int, place: int, cell: str) -> Change:
    def change(number: int, row: Row) -> None:
        if number % step == 0:
            row[place] = cell

    return change


def _resolve(_: int, row: Row) -> None:
    row[GROUP], row[COMPANY] = row[GROUP].split()[1], row[COMPANY].split()[1]


def _localise(_: int, row: Row) -> None:
    row[BIRTHDAY] = "/".join(reversed(row[BIRTHDAY].split("-")))
    row[BALANCE] = f"{float(row[BALANCE]):,.2f}".translate(str.maketrans(",.", ".,"))


def _many_names(number: int, row: Row) -> None:
    row[COMPANY] = f"Firm {number % 90_000}"


_CHANGES: dict[str, Change] = {
    "clean.csv": lambda number, row: None,
    "resolved.csv": _resolve,
    "changed.csv": _every(10, BALANCE, "0.01"),
    "local.csv": _localise,
    "some_bad.csv": _every(100, BIRTHDAY, "unknown"),
    "some_refused.csv": _every(1000, BALANCE, "2000000.00"),
    "all_bad.csv": _every(1, BIRTHDAY, "unknown"),
    "many_names.csv": _many_names,
}


def _order_rows(count: int) -> Iterator[Row]:
    draw = random.Random(1)
    for number in range(count // 4):
        placed = date(2020, 1, 1) + timedelta(days=draw.randrange(2000))
        order = [f"SO-{number + 1}", f"Company {draw.randrange(NAMES) + 1}", str(placed)]
        for sku in draw.sample(range(5000), 4):
            yield [*order, f"P{sku:05}", str(draw.randrange(1, 20)), f"{draw.randrange(100, 90_000) / 100:.2f}"]


_ORDER_FILES: dict[str, Callable[[list[Row]], tuple[Row, Iterable[Row]]]] = {
    "with_lines.csv": lambda rows: (ORDER_HEADER, rows),
    "shuffled_lines.csv": lambda rows: (ORDER_HEADER, random.Random(1).sample(rows, len(rows))),
    "orders.csv": lambda rows: (ORDER_TABLES["orders"], ([row[0], row[1].split()[1], row[2]] for row in rows[::4])),
    "order_lines.csv": lambda rows: (ORDER_TABLES["order_lines"], ([row[0][3:], *row[3:]] for row in rows)),
}


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, name: str, count: int) -> Path:
        path = self.folder / f"{count}-{name}"
        if path.exists():
            return path
        if name == "clean.xlsx":
            _write_workbook(path, contact_rows(count))
        elif name in _ORDER_FILES:
            _write_csv(path, *_ORDER_FILES[name](list(_order_rows(count))))
        elif name == "wide.csv":
            rows = ([f"w{row}", *(str((row * n) % 1000) for n in range(1, WIDE_COLUMNS))] for row in range(count))
            _write_csv(path, ["code", *(f"c{n}" for n in range(1, WIDE_COLUMNS))], rows)
        else:
            header = COLUMNS if name == "resolved.csv" else HEADER
            _write_csv(path, header, _changed(contact_rows(count), _CHANGES[name]), ";" if name == "local.csv" else ",")
        return path


def _changed(rows: Iterable[Row], change: Change) -> Iterator[Row]:
    for number, row in enumerate(rows):
        change(number, row)
        yield row


def _write_csv(path: Path, header: Row, rows: Iterable[Row], delimiter: str = ",") -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(header)
        writer.writerows(rows)


def _write_workbook(path: Path, rows: Iterable[Row]) -> None:
    """With every text in the shared strings, as Excel saves it. openpyxl gives the parts around those two."""
    shell, book = BytesIO(), openpyxl.Workbook()
    book.worksheets[0].append(["text", date(2020, 1, 1)])  # So that there is a string table, and a date style 1.
    book.save(shell)
    strings: dict[str, int] = {}

    def cell(place: int, number: int, text: str) -> str:
        start = f'<c r="{"ABCDEFGHI"[place]}{number}"'
        if number > 1 and place == BIRTHDAY:
            return f'{start} s="1"><v>{(date.fromisoformat(text) - date(1899, 12, 30)).days}</v></c>'
        if number > 1 and place == BALANCE:
            return f"{start}><v>{float(text):.17g}</v></c>"
        return f'{start} t="s"><v>{strings.setdefault(text, len(strings))}</v></c>' if text else ""

    namespaces = (
        'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
        ' xmlns:x14ac="http://schemas.microsoft.com/office/spreadsheetml/2009/9/ac"'
    )
    with zipfile.ZipFile(shell) as parts, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in set(parts.namelist()) - {"xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"}:
            archive.writestr(name, parts.read(name))
        with archive.open("xl/worksheets/sheet1.xml", "w") as part:
            part.write(f"<worksheet {namespaces}><sheetData>".encode())
            for number, row in enumerate(chain([HEADER], rows), 1):
                cells = "".join(cell(place, number, text) for place, text in enumerate(row))
                part.write(f'<row r="{number}" spans="1:9" x14ac:dyDescent="0.25">{cells}</row>'.encode())
            part.write(b"</sheetData></worksheet>")
        items = "".join(f"<si><t>{escape(text)}</t></si>" for text in strings)
        archive.writestr("xl/sharedStrings.xml", f"<sst {namespaces}>{items}</sst>")
