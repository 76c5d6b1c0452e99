"""The limits of a worksheet, and a guard against workbooks that expand to too much text."""

from hery_pipelines.formats.base import over_limit, unpacks_too_large
from hery_pipelines.settings import MEGABYTE, Settings

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_TEXT_LENGTH = 32_767
# A streamed part must declare zip64 before its size is known, and some spreadsheet programs cannot open zip64.
MAX_SHEET_BYTES = 2_000_000_000


WINDOW_ROWS = 250
"""An import holds about this many rows before it measures their size."""
WINDOW_LENGTH_FACTOR = 32


class TextBudget:
    """Limits the text in each window of rows and in the whole sheet, since many cells can share one long string."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._limit = settings, WINDOW_LENGTH_FACTOR * max(settings.max_cell_length, 1_000_000)
        self._rows = self._in_window = self._total = 0

    def add(self, characters: int, sheet_row: int) -> None:
        self._in_window += characters
        if self._in_window > self._limit:
            cause = f"Row {sheet_row} and those just above it hold more than {self._limit:,} characters"
            raise over_limit(cause, "Shorten their cells", "HERY_MAX_CELL_LENGTH")

    def end_row(self) -> None:
        self._rows += 1
        if self._rows == WINDOW_ROWS:
            self._total += self._in_window
            self._rows = self._in_window = 0
            if self._total > self._settings.max_unpacked_mb * MEGABYTE:
                raise unpacks_too_large(self._settings)
