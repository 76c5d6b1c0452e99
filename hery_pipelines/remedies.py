"""The sentences that end an error message by naming the option that fixes the error.

An error takes its `option` from its remedy, and the admin shows its own words for each, so no code reads a message.
"""

from enum import StrEnum
from typing import Self


class Remedy(StrEnum):
    """The last sentence of a message."""

    option: str

    def __new__(cls, option: str, text: str) -> Self:
        remedy = str.__new__(cls, text)
        remedy._value_, remedy.option = text, option
        return remedy

    SET_DATE_ORDER = "date_order", "Set date_order to dmy or mdy."
    CHANGE_DATE_ORDER = "date_order", "Rewrite it, or change date_order."
    CHECK_DATE_ORDER = "date_order", "If not, set date_order."
    SET_DECIMAL_MARK = "decimal_mark", 'Set decimal_mark to "." or ",".'
    CHANGE_DECIMAL_MARK = "decimal_mark", "Rewrite it, or change decimal_mark."
    CHECK_DECIMAL_MARK = "decimal_mark", "If not, set decimal_mark."
    SET_ENCODING = (
        "encoding",
        'Save it as "CSV UTF-8", or set encoding: cp1252 for a CSV from Excel on Windows, utf-16 for its '
        '"Unicode Text", mac_roman for an older Mac.',
    )
    SET_FORMAT = "format", "Set format to one of them."
    READ_AS_CSV = "format", "End its name in .csv, or set format to csv."
    READ_OTHER_SHEET = "sheet", "Set sheet to read another."
    MAP_COLUMN = "column_map", "Rename the column, or set column_map."
    IGNORE_COLUMN = "ignore_columns", "Remove it, or set ignore_columns."
    RAISE_MAX_DELETED = "max_deleted", "Check that the file is whole, or raise max_deleted."
    RAISE_MAX_REJECTED = "max_rejected", "Mend them and import the whole file again, or raise max_rejected."


def option_of(remedy: str) -> str | None:
    return remedy.option if isinstance(remedy, Remedy) else None
