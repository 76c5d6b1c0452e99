"""Recognises what a spreadsheet makes of a text that looks like a number."""

import re
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from typing import Any

import sqlalchemy as sa

from hery_pipelines.formats.base import SHEET_DIGITS
from hery_pipelines.sql_types import Expression

_NUMBER = re.compile(r"\+?[0-9]{1,40}(?:[.,][0-9]{1,30})?")
_SAVED = r"(?:0|[1-9][0-9]{0,39})(?:[.,][0-9]{0,29}[1-9])?|[1-9](?:[.,][0-9]{1,14})?E\+[1-9][0-9]"
_SAVED_NUMBER = re.compile(_SAVED)
_SAVED_AMONG = re.compile(rf"\0(?:{_SAVED})(?![^\0])")
SHORTENED_DIGITS = 12
"""A spreadsheet shows a number of this many digits or more with an exponent."""


def has_saved_number(joined: str) -> bool:
    """Whether one of some texts, which are joined by NUL, is as a spreadsheet saves a number."""
    return bool(_SAVED_AMONG.search("\0" + joined))


def digits_kept(text: Any) -> int | None:
    """Returns how many digits of the original a text would hold, if a spreadsheet had saved it as a number."""
    if not (isinstance(text, str) and _SAVED_NUMBER.fullmatch(text)):
        return None
    mantissa, is_shortened, _ = text.partition("E")
    return sum(map(str.isdigit, mantissa)) if is_shortened else SHEET_DIGITS


def saved_number(text: str) -> str:
    """Returns the number of a text that `digits_kept` accepts, in the form that `damaged_numbers` gives."""
    return str(Decimal(text.replace(",", ".")).normalize(Context(len(text))))


def damaged_numbers(stored: Any, digits: int) -> set[str]:
    """Returns the numbers that a spreadsheet makes of a stored text, if it keeps so many digits."""
    if not (isinstance(stored, str) and _NUMBER.fullmatch(stored)):
        return set()
    number = Decimal(stored.replace(",", "."))
    # Excel cuts off the digits that it cannot keep, and rounds those that it does not show.
    return {str(number.normalize(Context(digits, rounding))) for rounding in (ROUND_DOWN, ROUND_HALF_UP)}


def is_at_risk(stored: Any, digits: int) -> bool:
    """Whether a spreadsheet that keeps so many digits may change a stored text."""
    if not (isinstance(stored, str) and _NUMBER.fullmatch(stored)):
        return False
    return len(stored) >= _long_from(digits) or not _SAVED_NUMBER.fullmatch(stored)


def may_be_at_risk(column: Expression, digits: int) -> Expression:
    """Returns a condition that is true at least where `is_at_risk` is."""
    text = sa.type_coerce(column, sa.Text)
    first, last = sa.func.substr(text, 1, 1), sa.func.substr(text, size := sa.func.char_length(text))
    return sa.or_(first.in_(["0", "+"]), last == "0", size >= _long_from(digits))


def _long_from(digits: int) -> int:
    return SHORTENED_DIGITS if digits < SHEET_DIGITS else SHEET_DIGITS + 1


def is_damaged(text: Any, stored: Any) -> bool:
    """Whether a text is what a spreadsheet makes of another, such as 7 of 007 or 4.47701E+11 of a phone number."""
    digits = digits_kept(text)
    if digits is None or text.replace(",", ".") == str(stored).replace(",", "."):
        return False
    return saved_number(text) in damaged_numbers(stored, digits)
