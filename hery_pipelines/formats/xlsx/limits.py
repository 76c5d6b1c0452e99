"""What a sheet can hold."""

from hery_pipelines.formats.base import FileRefusal
from hery_pipelines.formats.xlsx.archive import unpacks_too_large
from hery_pipelines.settings import MEGABYTE, Settings

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_TEXT_LENGTH = 32_767
# A streamed part must declare zip64 before its size is known, and some spreadsheet programs cannot open zip64.
MAX_SHEET_BYTES = 2_000_000_000


STRETCH_ROWS = 250
"""About as many as an import holds before it weighs them."""
STRETCH_IN_CELLS = 32


class TextBudget:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._most = settings, STRETCH_IN_CELLS * max(settings.max_cell_length, 1_000_000)
        self._rows = self._in_stretch = self._in_all = 0

    def spend(self, characters: int, sheet_row: int) -> None:
        self._in_stretch += characters
        if self._in_stretch > self._most:
            raise FileRefusal(
                f"Row {sheet_row} and those just above it hold more than {self._most:,} characters. "
                "Shorten their cells, or have HERY_MAX_CELL_LENGTH raised.",
                "too_large",
            )

    def end_row(self) -> None:
        self._rows += 1
        if self._rows == STRETCH_ROWS:
            self._in_all += self._in_stretch
            self._rows = self._in_stretch = 0
            if self._in_all > self._settings.max_unpacked_mb * MEGABYTE:
                raise unpacks_too_large(self._settings)
