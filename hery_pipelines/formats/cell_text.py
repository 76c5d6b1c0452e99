"""Converts cells to text, and escapes text that a spreadsheet would run as a formula."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from hery_pipelines.formats.base import SHEET_DIGITS, BadCell, Cell, LinkedText, ProtectedText, ShownNumber

PROTECTED_DIGITS = r"'+[0-9][-0-9]*\s*\Z"
NEEDS_ESCAPE = re.compile(rf"'*[=+\-@\t\r]|{PROTECTED_DIGITS}")
"""Matches text that a spreadsheet would run as a formula, and text that an import would take for an escaped one."""
_PROTECTED = re.compile(r"""="((?:[^"]|"")*)"|'([0-9][-0-9]*)""")
TOTAL_LABEL = re.compile(
    r"(?:(?:sub-?|grand |(?P<subject>\w{1,15} ))?totals?(?: g[eé]n[eé]ral)?|"
    r"sum|(?:gesamt|end)?summe|gesamt(?:ergebnis)?|ergebnis|"
    r"(?:eind)?totaal|totale|totalt|totaux|summa|suma|somme|razem|celkem|итого|всего)(?: ?\(.{0,30}\))?\W{0,5}",
    re.IGNORECASE,
)
"""Matches the words with which spreadsheets and reports label their last row."""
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
        case BadCell() | ProtectedText() | LinkedText():
            return cell.text
        case ShownNumber():
            return _unrounded_text(cell)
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


def _unrounded_text(cell: ShownNumber) -> str:
    """Returns a number as it is shown, unless that hides some of its digits."""
    digits, shown = Decimal(sheet_text(float(cell))).scaleb(2 * cell.is_percent), cell.text
    is_whole = re.sub("[^0-9]", "", f"{digits:f}").strip("0") in re.sub("[^0-9]", "", shown)
    return shown if is_whole else f"{digits:f}" + "%" * cell.is_percent


def sheet_text(cell: Cell) -> str:
    """Returns a file's cell as its owner knows it: a spreadsheet's number has no more than 15 digits."""
    return f"{cell:.{SHEET_DIGITS}g}" if type(cell) is float and abs(cell) < 10**SHEET_DIGITS else cell_text(cell)


def _duration_text(duration: timedelta) -> str:
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    fraction = f".{rest.microseconds:06}" if rest.microseconds else ""
    return f"{'-' if duration < timedelta() else ''}{hours}:{rest.seconds // 60:02}:{rest.seconds % 60:02}{fraction}"


def escape_formula(text: str) -> str:
    return "'" + text if NEEDS_ESCAPE.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and NEEDS_ESCAPE.match(text) else text


def unprotect(text: str) -> str | ProtectedText:
    """Removes what keeps a spreadsheet from changing a text: ="…" around it, or an apostrophe before it."""
    if not text.startswith(("'", "=")):
        return text
    if match := _PROTECTED.fullmatch(text.rstrip()):
        inner = match[2] or match[1].replace('""', '"').strip()
        return ProtectedText(inner) if inner else ""
    return unescape_formula(text)
