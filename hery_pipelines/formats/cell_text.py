"""Converts cells to text, and escapes text that a spreadsheet would run as a formula."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from hery_pipelines.formats.base import BadCell, Cell, PaddedNumber

FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
"""Matches the start of text that a spreadsheet would run as a formula, or of such text already escaped."""
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
AMBIGUOUS_DECIMAL = r"-?[1-9][0-9]{0,2}\.[0-9]{3}(?![0-9])"
"""Matches a decimal, such as 1.234, that could also be a whole number with a thousands separator."""


_FAST_CONVERTERS: dict[type, Callable[[Any], str]] = {str: str, int: str, date: date.isoformat, Decimal: "{:f}".format}


def cell_text(cell: Cell) -> str:
    if to_text := _FAST_CONVERTERS.get(type(cell)):
        return to_text(cell)
    match cell:
        case str():
            return cell
        case None:
            return ""
        case bool():
            return "true" if cell else "false"
        case BadCell() | PaddedNumber():
            return cell.text
        case float():
            return repr(cell).removesuffix(".0")
        case Decimal():
            return format(cell, "f")
        case datetime():
            return cell.isoformat(" ")
        case date() | time():
            return cell.isoformat()
        case timedelta():
            return _duration_text(cell)
        case _:
            return str(cell)


def _duration_text(duration: timedelta) -> str:
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    fraction = f".{rest.microseconds:06}" if rest.microseconds else ""
    return f"{'-' if duration < timedelta() else ''}{hours}:{rest.seconds // 60:02}:{rest.seconds % 60:02}{fraction}"


def escape_formula(text: str) -> str:
    return "'" + text if FORMULA_START.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA_START.match(text) else text
