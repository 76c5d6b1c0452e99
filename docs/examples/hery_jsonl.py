"""JSON Lines as a format: one array a row, the first holding the column names."""

import json
from collections.abc import Generator, Iterator

from hery_pipelines.formats import Cell, FileRefusal, Format, Sheet, Upload, cell_text


def read(upload: Upload) -> Generator[list[Cell], None, None]:
    with upload.path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                # Numbers stay text, so that the field's type decides and nothing is rounded.
                cells = json.loads(line.strip() or b"[]", parse_int=str, parse_float=str)
            except ValueError:
                cells = None
            if not isinstance(cells, list):
                raise FileRefusal(f"Line {number} is not a JSON array. Write each row as one.")
            yield [json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in cells]


def write(sheet: Sheet) -> Iterator[bytes]:
    yield json.dumps([heading.title for heading in sheet.headings]).encode() + b"\n"
    for row in sheet.rows:
        yield json.dumps([cell_text(cell) or None for cell in row]).encode() + b"\n"


JSONL = Format("jsonl", read, write, "application/jsonl")
