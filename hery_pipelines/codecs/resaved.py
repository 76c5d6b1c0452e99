"""Recognises what a spreadsheet makes of an exported value that nobody has edited."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from typing import cast

from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.codec import Codec
from hery_pipelines.codecs.damage import digits_kept, is_damaged
from hery_pipelines.formats.base import SHEET_DIGITS, Cell, ProtectedText
from hery_pipelines.formats.cell_text import cell_text

GENERAL_WIDTH = 11
"""The characters with which Excel shows a number that has no format, and so saves it as CSV."""
_MONTHS = {
    name: n
    for n, name in enumerate(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"], 1)
}
_LIKE_A_DATE = re.compile(r"(?:[0-9]{1,4}|[A-Za-z]{3,9})(?:[-/. ]?(?:[0-9]{1,4}|[A-Za-z]{3,9})){1,2}")
_WITH_MONTH = re.compile(r"[0-9]{1,2}(?:-|\. )[A-Z][a-z]{2}(?:-[0-9]{2})?|[A-Z][a-z]{2}[- ][0-9]{2}")
_LOCAL_DATE = re.compile(r"[0-9]{1,2}([/.])[0-9]{1,2}\1[0-9]{2}(?:[0-9]{2})?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_SECONDS = re.compile(r":[0-9]{2}:[0-9]{2}")
MAX_ZEROS = 20


def readings(codec: Codec, cell: Cell) -> list[Cell]:
    """Returns each value that an ambiguous cell may have."""
    return list(map(to_cell, codec.effective_type.interpretations(cell).values())) if isinstance(cell, str) else []


def is_resaved(cell: Cell, values: Sequence[Cell], exported: Cell, is_delimited: bool) -> bool:
    """Whether a cell that may have these values is what a spreadsheet saves for the exported one."""
    if isinstance(exported, str):
        is_retyped = is_delimited if isinstance(cell, str) else not isinstance(cell, ProtectedText)
        return is_retyped and _is_retyped(cell_text(cell), exported.strip())
    text = cell if isinstance(cell, str) else None
    return any(each == exported or _is_rounded(each, exported, text) for each in values)


def originals(cell: Cell, is_delimited: bool) -> list[str]:
    """Returns the likeliest texts of which a spreadsheet makes this cell."""
    text = cell_text(cell)
    if not (is_delimited and isinstance(cell, str)):
        return []
    if digits_kept(text):
        zeros = ["0" * count for count in range(1, MAX_ZEROS)]
        return ["+" + text, *(each + text for each in zeros), *(text + each for each in zeros if "." in text)]
    return [text.lower(), text.capitalize()] if text in ("TRUE", "FALSE") else []


def _is_retyped(text: str, exported: str) -> bool:
    if is_damaged(text, exported) or (text in ("TRUE", "FALSE") and text == exported.upper()):
        return True
    is_date = _WITH_MONTH.fullmatch(text) or (_LOCAL_DATE.fullmatch(text) and _ISO_DATE.fullmatch(exported))
    months = [set(_MONTHS).intersection(re.findall("(?<![a-z])[a-z]{3}", each.lower())) for each in (exported, text)]
    if not (is_date and months[0] <= months[1] and _LIKE_A_DATE.fullmatch(exported)):
        return False
    return _date_parts(text) == _date_parts(exported)


def _date_parts(text: str) -> list[int]:
    parts = re.findall("[0-9]+|[a-z]+", text.lower())
    return sorted(int(each) % 100 if each.isdigit() else _MONTHS.get(each[:3], -1) for each in parts)


def _is_rounded(value: Cell, exported: Cell, text: str | None) -> bool:
    if isinstance(exported, datetime | time) and type(value) is type(exported):
        return _is_shortened_time(value, exported, text)
    if not ({type(value), type(exported)} <= {int, float, Decimal}):
        return False
    number, whole = Decimal(str(value)), Decimal(str(exported))
    if not (number.is_finite() and whole.is_finite() and whole):
        return False
    digits = [SHEET_DIGITS]
    if text is not None and "E" in text:
        digits.append(sum(map(str.isdigit, text.partition("E")[0])))
    elif text is not None and -GENERAL_WIDTH // 2 < whole.adjusted() < GENERAL_WIDTH - 1:
        digits.append(GENERAL_WIDTH - 1 + min(whole.adjusted(), 0))
    forms = {Context(each, rounding).plus(whole) for each in digits for rounding in (ROUND_DOWN, ROUND_HALF_UP)}
    return number in forms or (isinstance(exported, float) and Context(SHEET_DIGITS).plus(number) in forms)


def _is_shortened_time(value: datetime | time, exported: datetime | time, text: str | None) -> bool:
    if isinstance(value, time) or isinstance(exported, time):
        value, exported = (datetime.combine(date.min, cast("time", each)) for each in (value, exported))
    if (value.tzinfo is None) != (exported.tzinfo is None):
        return False
    if text is not None and not _SECONDS.search(text):
        return value == exported.replace(second=0, microsecond=0)
    whole = exported.replace(microsecond=0)
    cuts = ((exported.microsecond + half) // unit * unit for unit in (1000, 1_000_000) for half in (0, unit // 2))
    return any(value == whole + timedelta(microseconds=each) for each in cuts)
