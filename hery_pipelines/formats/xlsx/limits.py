"""What a sheet can hold."""

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_TEXT_LENGTH = 32_767
# A streamed part must declare zip64 before its size is known, and some spreadsheet programs cannot open zip64.
MAX_SHEET_BYTES = 2_000_000_000
