"""The interface of a file format, and the values that pass between a format and the engine."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Self

from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import RowError
from hery_pipelines.remedies import Remedy
from hery_pipelines.settings import Settings

ERRORS_COLUMN = "hery_errors"
"""The column that a file of rejected rows adds."""
BASE_COLUMN = "hery_base"
"""The column in which an editable export says what its rows were."""
BASE_SHEET = "hery.base"
"""The hidden sheet that a workbook has in place of that column."""
SHEET_DIGITS = 15
"""The number of significant digits that a spreadsheet keeps."""
MILLISECOND = timedelta(milliseconds=1)
MILLISECONDS_A_DAY = 86_400_000


@dataclass(frozen=True)
class BadCell:
    """A cell that holds no value, such as #N/A. `reason` continues a sentence that begins with `text`."""

    text: str
    reason: str


class ShownNumber(float):
    """A number whose format shows more than its digits, such as 01234, 1.10, 35% or $5.

    Each format is a subclass, from `number_formats.number_class`, so that a cell costs no more than a float.
    """

    __slots__ = ()
    code: ClassVar[str]
    is_percent: ClassVar[bool]
    unit: ClassVar[str]
    """The text around the digits, such as a currency's sign."""

    @property
    def text(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class ProtectedText:
    """Text that is marked so that a spreadsheet keeps it as it is, such as ="007"."""

    text: str


@dataclass(frozen=True)
class LinkedText:
    """The text of a link, and its address."""

    text: str
    address: str


class Area(NamedTuple):
    """A range of cells, by sheet rows and column indexes, both inclusive."""

    top: int
    left: int
    bottom: int
    right: int


Cell = (
    str
    | bool
    | int
    | float
    | Decimal
    | datetime
    | date
    | time
    | timedelta
    | BadCell
    | ProtectedText
    | LinkedText
    | None
)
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

    @classmethod
    def with_remedy(cls, cause: str, remedy: Remedy) -> Self:
        return cls(f"{cause} {remedy}", option=remedy.option)

    def as_error(self) -> RowError:
        return RowError(None, None, self.code, str(self), option=self.option)


@dataclass
class Upload:
    """A stored file to read. The reader sets the attributes from `warnings` on while it reads."""

    path: Path
    options: ImportOptions
    settings: Settings
    count_known_headers: Callable[[Sequence[Cell]], int]
    other_sheets_are_read: bool = False
    work_folder: Path | None = field(default=None, kw_only=True)
    """The folder for temporary files. None means the system's default."""
    fills_merged_cells: bool = field(default=False, kw_only=True)
    """Whether the import itself repeats a merged cell in its rows, so that the reader need not warn of it."""
    warnings: list[str] = field(default_factory=list)
    delimiter: str | None = None
    epoch: datetime | None = None
    """The day that a workbook's serial dates count from."""
    merged_areas: Callable[[], Iterable[Area]] = field(default=tuple, kw_only=True)
    """Lists the merged cells, at least of the rows so far. It may be slow."""
    totals_rows: Collection[int] = field(default=(), kw_only=True)
    """The sheet rows that the workbook marks as the totals of a table."""
    has_base_sheet: bool = field(default=False, kw_only=True)
    ends_with_record: bool = field(default=False, kw_only=True)
    """Whether the file shows that its last row is no total, as an export does."""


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

    Rows hold `Faulty` cells, and any that its reader gave, only if the purpose is "rejected". A format gets `Faulty`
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
    base: Iterable[str] | None = field(default=None, kw_only=True)
    """For XLSX, the cells of the hidden sheet of an editable export. They are known once the rows have been read."""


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
    sheet_names: Callable[[Path, Settings], list[str]] | None = field(default=None, kw_only=True)
    """For a workbook, returns the names of the visible sheets."""


def serial_to_timedelta(days: float) -> timedelta:
    """Converts a spreadsheet's count of days to a duration, rounded to the millisecond as it is shown."""
    return MILLISECOND * round(days * MILLISECONDS_A_DAY)


def column_letters(index: int) -> str:
    """Returns a spreadsheet's name for the column at `index`: A for 0, AA for 26."""
    before, last = divmod(index, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)


@cache
def column_index(letters: str) -> int:
    """Returns the index of the column with these capital letters."""
    return (column_index(letters[:-1]) + 1 if letters[:-1] else 0) * 26 + ord(letters[-1]) - ord("A")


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


def unpacks_too_large(settings: Settings) -> FileRefusal:
    cause = f"The file unpacks to more than {settings.max_unpacked_mb:,} MB"
    return over_limit(cause, "Split it into smaller files", "HERY_MAX_UNPACKED_MB")
