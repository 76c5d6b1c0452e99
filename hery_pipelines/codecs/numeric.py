"""Numbers as people write them."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal

from hery_pipelines.codecs.base import CellError
from hery_pipelines.formats.base import SHEET_DIGITS, Cell

LONGEST = 1000
SHORTENED_FROM = 10**11
"""A spreadsheet shows numbers from here on with an exponent, and saves them to CSV as it shows them."""

_SIGNED = re.compile(r"\((?P<bracketed>[^()]*+)\)|(?P<before>[+-]?)\s*+(?P<body>.*?)(?P<after>-?)", re.DOTALL)
FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(ord("!"), ord("~") + 1)}
"""As East Asian keyboards type them. Unicode's own folding would also make 2 of a superscript two."""
_LOOK_ALIKES = FULL_WIDTH | {0x2212: "-", 0x2013: "-", 0x2019: "'"}
_UNIT = re.compile(r"[%$€£¥₹₽₩]|\b[A-Z]{3}\b")


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    # Groups of three, or the Indian groups of two before the last three.
    grouped = rf"[1-9][0-9]{{0,2}}(?P<by>[{group}'\s])(?:(?:[0-9]{{3}}(?P=by))*|(?:[0-9]{{2}}(?P=by))+)[0-9]{{3}}"
    fraction = rf"(?:[{mark}](?P<fraction>[0-9]*))?"
    return re.compile(
        rf"(?=[{mark}]?[0-9])(?P<whole>{grouped}|[0-9]*){fraction}(?(by)|(?P<power>[eE][+-]?[0-9]{{1,3}})?)"
    )


_BY_MARK = {".": _pattern(".", ","), ",": _pattern(",", ".")}


@dataclass(frozen=True)
class DecimalMark:
    """What is known of one column's decimal mark."""

    mark: str | None = None
    stated: bool = False
    """Given as an option, so a number with the other mark is wrong."""
    point_is_usual: bool = True
    """With no mark known, 1.234 may be taken for a decimal."""


def readings(text: str) -> dict[str, Decimal]:
    """The number that `text` is under each decimal mark that fits it."""
    signed = _SIGNED.fullmatch(text.translate(_LOOK_ALIKES)) if len(text) <= LONGEST else None
    if signed is None or (signed["before"] and signed["after"]):
        return {}
    negative = signed["bracketed"] is not None or "-" in (signed["before"], signed["after"])
    digits, found = (signed["bracketed"] or "").strip() or signed["body"] or "", {}
    for mark, pattern in _BY_MARK.items():
        if parts := pattern.fullmatch(digits):
            whole = parts["whole"].replace(parts["by"], "") if parts["by"] else parts["whole"]
            found[mark] = Decimal(f"{'-' * negative}{whole}.{parts['fraction'] or ''}{parts['power'] or ''}")
    return found


def _from_text(text: str, known: DecimalMark, whole: bool = False) -> Decimal:
    found = readings(text)
    if not found:
        if _UNIT.search(text) and readings(_UNIT.sub("", text).strip()):
            raise CellError("has a currency or percent sign. Write the number alone, such as 12.5 or 0.15.")
        raise CellError("is not a number. Write it in digits, such as 1234.5.")
    if known.mark is not None and known.mark in found:
        return found[known.mark]
    if known.stated:
        raise CellError(f'does not have "{known.mark}" as its decimal mark. Rewrite it, or change decimal_mark.')
    if len(set(found.values())) == 1:
        return next(iter(found.values()))
    if "." in text.translate(FULL_WIDTH) and known.point_is_usual and not whole:
        return found["."]
    fraction, thousands = sorted(found.values(), key=abs)
    raise CellError(f'could be {thousands} or about {fraction:.2g}. Set decimal_mark to "." or ",".', "ambiguous_value")


def _exact(cell: Cell, known: DecimalMark, whole: bool = False) -> Decimal:
    if isinstance(cell, str):
        number = _from_text(cell, known, whole)
        _, digits, exponent = number.as_tuple()
        if abs(number) >= SHORTENED_FROM and int(exponent) > 0 and (len(digits) > 1 or "E+" in cell):
            raise CellError("looks like a long number that a spreadsheet has shortened. Write out all its digits.")
        return number
    if isinstance(cell, float):
        return sheet_number(cell)
    if isinstance(cell, int | Decimal) and not isinstance(cell, bool) and Decimal(cell).is_finite():
        return Decimal(cell)
    raise CellError("is not a number. If the spreadsheet made a date of it, format the cell as a number.")


def sheet_number(cell: float) -> Decimal:
    """A spreadsheet's number as the spreadsheet shows it, without the noise of binary fractions."""
    if not math.isfinite(cell):
        raise CellError("is not a number.")
    if abs(cell) >= 10**SHEET_DIGITS:
        raise CellError("has more digits than a spreadsheet keeps. Format the cell as text and type it again.")
    return Decimal(f"{cell + 0.0:.{SHEET_DIGITS}g}")


def read_decimal(cell: Cell, known: DecimalMark) -> Decimal:
    return _exact(cell, known)


def read_integer(cell: Cell, known: DecimalMark) -> int:
    number = _exact(cell, known, whole=True)
    if number != number.to_integral_value():
        raise CellError("is not a whole number.")
    return int(number)


def read_float(cell: Cell, known: DecimalMark) -> float:
    if isinstance(cell, float) and math.isfinite(cell):
        return float(cell)
    number = _from_text(cell, known) if isinstance(cell, str) else _exact(cell, known)
    value = float(number)
    if math.isinf(value) or (number and not value):
        raise CellError("is too large or too small for this column.")
    if number == number.to_integral_value() and number not in (Decimal(value), Decimal(repr(value))):
        raise CellError("has more digits than this column keeps.")
    return value
