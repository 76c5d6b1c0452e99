"""The sentences that end an error message by naming the option that fixes the error.

An error takes its `option` from its remedy, and the admin shows its own words for each, so no code reads a message.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Self


class Remedy(StrEnum):
    """The last sentence of a message."""

    option: str
    by_hand: str
    """What a person can do who has only the file, and can set no option."""

    def __new__(cls, option: str, text: str, by_hand: str) -> Self:
        remedy = str.__new__(cls, text)
        remedy._value_, remedy.option, remedy.by_hand = text, option, by_hand
        return remedy

    SET_DATE_ORDER = "date_order", "Set date_order to dmy, mdy or ymd.", "Write it as 2020-03-25"
    CHANGE_DATE_ORDER = "date_order", "Rewrite it, or change date_order.", "Write it as 2020-03-25"
    CHECK_DATE_ORDER = "date_order", "If not, set date_order.", "If not, write them as 2020-03-25"
    SET_EARLIEST_YEAR = "earliest_year", "Set earliest_year to the first year that it may be.", "Write all four digits"
    SET_TIMEZONE = "timezone", "Set timezone to the zone that has it.", "Write an offset such as -05:00 in its place"
    SET_DECIMAL_MARK = (
        "decimal_mark",
        'Set decimal_mark to "." or ",".',
        "Write it without a thousands separator, or add a zero to its fraction",
    )
    CHANGE_DECIMAL_MARK = "decimal_mark", "Rewrite it, or change decimal_mark.", "Rewrite it"
    CHECK_DECIMAL_MARK = "decimal_mark", "If not, set decimal_mark.", "If not, write them without thousands separators"
    SET_PERCENT = "percent", "Set percent to fraction or points.", "Write the number that is meant, with no sign"
    SET_ROUNDING = "rounding", "Round it, or set rounding.", "Round it"
    DROP_TIME = "rounding", "Remove the time, or set rounding.", "Remove the time"
    SET_NULL_VALUES = "null_values", "If it means empty, set null_values.", "If it means empty, empty it"
    MAP_VALUE = "value_map", "To read it as something else, set value_map.", "Rewrite it"
    SET_ENCODING = (
        "encoding",
        'Save it as "CSV UTF-8", or set encoding by the language of the computer that saved it: cp1252 for Western '
        "European languages, cp1250 for Czech, Polish or Hungarian, cp1251 for Russian or Ukrainian, cp1253 for Greek, "
        'cp1254 for Turkish, cp1257 for the Baltic languages. Excel\'s "Unicode Text" is utf-16, and an older Mac has '
        "mac_roman.",
        'Save it as "CSV UTF-8"',
    )
    SET_DELIMITER = "delimiter", "Set delimiter.", "Add a header"
    SET_FORMAT = "format", "Set format to one of them.", "Save it as one of them"
    READ_AS_CSV = "format", "End its name in .csv, or set format to csv.", "End its name in .csv"
    READ_AS_XLSX = "format", "End its name in .xlsx, or set format to xlsx.", "End its name in .xlsx"
    READ_AS_XLS = "format", "End its name in .xls, or set format to xls.", "End its name in .xls"
    READ_AS_ODS = "format", "End its name in .ods, or set format to ods.", "End its name in .ods"
    READ_OTHER_SHEET = "sheet", "Set sheet to read another.", "To import another, make it the first"
    CHOOSE_SHEET = "sheet", "Set sheet to one of them.", "Show the sheet that is meant, under that name"
    SET_HEADER_ROW = "header_row", "Set header_row to its number, or to 0 for none.", "Put the header in the first row"
    MAP_COLUMN = "column_map", "Rename the column, or set column_map.", "Rename the column"
    IGNORE_COLUMN = "ignore_columns", "Remove it, or set ignore_columns.", "Remove it"
    IGNORE_LETTER = (
        "ignore_columns",
        "Give it a header, or name it as @ and its letter in ignore_columns or column_map.",
        "Give it a header, or remove it",
    )
    IGNORE_ONE = (
        "ignore_columns",
        "Remove one, or name it as @ and its letter in ignore_columns.",
        "Remove or rename one",
    )
    SET_CONSTANT = "constants", "Add it, or give all rows one value in constants.", "Add it"
    SKIP_ROW = "skip_rows", "Remove it, or set skip_rows.", "Remove it"
    SETTLE_CONFLICT = (
        "on_conflict",
        "Make the edit in a new export, or set on_conflict to keep or overwrite.",
        "Make the edit in a new export",
    )
    CHECK_KEPT = (
        "on_conflict",
        "To write the file as it is, set on_conflict to overwrite.",
        "To change them, edit a new export",
    )
    DROP_BASE = (
        "on_conflict",
        "Make the edits in a new export, or set on_conflict to overwrite to import the file as it is.",
        "Make the edits in a new export",
    )
    RAISE_MAX_DELETED = "max_deleted", "Check that the file is whole, or raise max_deleted.", "Check that it is whole"
    RAISE_MAX_REJECTED = (
        "max_rejected",
        "Mend them and import the whole file again, or raise max_rejected.",
        "Mend them and drop the whole file again",
    )


FOR_DROPPED_FILES: dict[str, str] = {
    each: f"{each.by_hand}, or ask the application's owner to set {each.option} for this folder." for each in Remedy
}
"""The wording for a file in the drop folder, which has only its resource's options."""


def option_of(remedy: str) -> str | None:
    return remedy.option if isinstance(remedy, Remedy) else None


def reword(message: str, wording: Mapping[str, str]) -> str:
    """Replaces the remedy at the end of a message by its other wording."""
    remedy = next((each for each in wording if message.endswith(each)), None)
    return message if remedy is None else message.removesuffix(remedy) + wording[remedy]
