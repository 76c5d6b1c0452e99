"""The interface of a file format, and the values that pass between a format and the engine."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal, Self

from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import RowError
from hery_pipelines.settings import Settings

SHEET_DIGITS = 15
"""The number of significant digits that a spreadsheet keeps."""
MILLISECONDS_A_DAY = 86_400_000


@dataclass(frozen=True)
class BadCell:
    """A cell that holds no value, such as #N/A. `reason` continues a sentence that begins with `text`."""

    text: str
    reason: str


class PaddedNumber(float):
    """A number that its sheet shows with leading zeros, such as the postal code 01234. `text` is what is shown."""

    text: str

    def __new__(cls, value: float, text: str = "") -> Self:
        number = super().__new__(cls, value)
        number.text = text
        return number


Cell = str | bool | int | float | Decimal | datetime | date | time | timedelta | BadCell | None
"""An empty cell is "" or None. A float is a spreadsheet's number, good to 15 digits; an int or a Decimal is exact."""


@dataclass(frozen=True)
class Faulty:
    """Marks a cell of a rejected row that has an error, so that the format can highlight it."""

    cell: Cell


class FileRefusal(Exception):
    """A reader raises this to refuse the whole file. The message tells the file's owner what to do."""

    def __init__(
        self, message: str, code: Literal["unreadable", "too_large"] = "unreadable", *, option: str | None = None
    ) -> None:
        """`option` names the import option that would let the file be read."""
        super().__init__(message)
        self.code, self.option = code, option

    def as_error(self) -> RowError:
        return RowError(None, None, self.code, str(self), option=self.option)


@dataclass
class Upload:
    """A stored file to read. The reader sets the last three attributes while it reads."""

    path: Path
    options: ImportOptions
    settings: Settings
    count_known_headers: Callable[[Sequence[Cell]], int]
    other_sheets_are_read: bool = False
    work_folder: Path | None = field(default=None, kw_only=True)
    """The folder for temporary files. None means the system's default."""
    warnings: list[str] = field(default_factory=list)
    delimiter: str | None = None
    epoch: datetime | None = None
    """The day that a workbook's serial dates count from."""


@dataclass(frozen=True)
class Heading:
    """Describes a column to write. Only the title is needed; the rest are hints that a format may show."""

    title: str
    kind: str = "any"
    """text, integer, decimal, float, boolean, date, datetime, time, duration, or any."""
    required: bool = False
    description: str | None = None
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sheet:
    """A table to write. A row may be longer than the headings.

    Rows hold `Faulty`, `BadCell` and `PaddedNumber` cells only if the purpose is "rejected". A format gets `Faulty`
    cells only if it sets `highlights`.
    """

    name: str
    headings: Sequence[Heading]
    rows: Iterable[Sequence[Cell | Faulty]]
    purpose: Literal["export", "template", "rejected"] = "export"
    delimiter: str | None = None
    encoding: str | None = None
    bom: bool = True
    escape_formulas: bool = True
    epoch: datetime | None = None


@dataclass(frozen=True)
class Format:
    """A file format. Its name is also its suffix.

    `read` yields the cells of every row, blank ones too, so that the nth is the one that a spreadsheet numbers n.
    `write` yields the file's bytes, piece by piece, and raises `ExportError` for what the format cannot hold.
    """

    name: str
    read: Callable[[Upload], Generator[Sequence[Cell], None, None]]
    write: Callable[[Sheet], Iterator[bytes]]
    media_type: str = "application/octet-stream"
    highlights: bool = False


def serial_to_timedelta(days: float) -> timedelta:
    """Converts a spreadsheet's count of days to a duration, rounded to the millisecond as it is shown."""
    return timedelta(milliseconds=round(days * MILLISECONDS_A_DAY))


def column_letters(index: int) -> str:
    """Returns a spreadsheet's name for the column at `index`: A for 0, AA for 26."""
    before, last = divmod(index, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)


def over_limit(cause: str, remedy: str, variable: str) -> FileRefusal:
    """Returns the refusal of a file that exceeds the limit in this environment variable."""
    return FileRefusal(f"{cause}. {remedy}, or have {variable} raised.", "too_large")


def file_too_large(settings: Settings) -> FileRefusal:
    return over_limit(f"This file is larger than {settings.max_file_mb:,} MB", "Split it", "HERY_MAX_FILE_MB")


def too_many_columns(sheet_row: int, settings: Settings) -> FileRefusal:
    cause = f"Row {sheet_row} has more than {settings.max_columns:,} columns"
    return over_limit(cause, "Delete the columns that are not needed", "HERY_MAX_COLUMNS")


def cell_too_long(sheet_row: int, settings: Settings) -> FileRefusal:
    cause = f"Row {sheet_row} has a cell of more than {settings.max_cell_length:,} characters"
    return over_limit(cause, "Shorten it", "HERY_MAX_CELL_LENGTH")
