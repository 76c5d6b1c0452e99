"""Parses integers, decimals and floats as people write them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import MAX_PREC, ROUND_HALF_UP, Context, Decimal
from typing import Any, ClassVar

from hery_pipelines.codecs.base import CellError, FastParser, Locale, ValueType
from hery_pipelines.codecs.cells import ZERO_WIDTH, to_cell
from hery_pipelines.codecs.packed import PackedCells
from hery_pipelines.codecs.types.languages import currency_named
from hery_pipelines.codecs.types.units import Amount, split_unit, units_in
from hery_pipelines.formats.base import SHEET_DIGITS, Cell, ProtectedText, ShownNumber
from hery_pipelines.formats.cell_text import AMBIGUOUS_DECIMAL
from hery_pipelines.messages import listed
from hery_pipelines.remedies import Remedy

MAX_LENGTH = 1000
SHORTENED_FROM = 10**11
"""A spreadsheet shows numbers of this size or more with an exponent, and saves them to CSV that way."""

_SIGNED = re.compile(r"\((?P<bracketed>[^()]*+)\)|(?P<before>[+-]?)\s*+(?P<body>.*?)(?P<after>-?)", re.DOTALL)
FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(ord("!"), ord("~") + 1)}
"""Maps the full-width characters of East Asian keyboards to ASCII. NFKC would also turn a superscript two into 2."""
_LOOK_ALIKES = FULL_WIDTH | ZERO_WIDTH | {0x2212: "-", 0x2013: "-", 0x2019: "'"}

WITH_POINT = rf"(?!{AMBIGUOUS_DECIMAL})-?[0-9]{{1,15}}+(?:\.[0-9]{{1,30}}+)?+"
GROUPED_WITH_POINT = r"-?(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}|[0-9]{1,15})\.[0-9]{1,2}"
WITH_COMMA = r"-?(?:[0-9]{1,15}(?:,[0-9]{1,2})?|[1-9][0-9]{0,2}(?:\.[0-9]{3}){1,4},[0-9]{1,2})"
_NO_MARK = r"[^\0.,\uff0c\uff0e]*+"

MAX_SAFE_INTEGER = 2**53
"""A float holds every integer up to this one exactly."""
UNROUNDED = Context(prec=MAX_PREC, traps=[])
"""A context that never rounds. Decimal's default context rounds at 28 digits."""
FLOAT_CONTEXT = Context(prec=SHEET_DIGITS)
"""Rounds to the digits that a float is sure to keep."""


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    # Groups of three, or the Indian groups of two before the last three.
    grouped = rf"[1-9][0-9]{{0,2}}(?P<by>[{group}'\s])(?:(?:[0-9]{{3}}(?P=by))*|(?:[0-9]{{2}}(?P=by))+)[0-9]{{3}}"
    fraction = rf"(?:[{mark}](?P<fraction>[0-9]*))?"
    return re.compile(
        rf"(?=[{mark}]?[0-9])(?P<whole>{grouped}|[0-9]*){fraction}(?(by)|(?P<power>[eE][+-]?[0-9]{{1,3}})?)"
    )


_BY_MARK = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _amount(text: str) -> Amount:
    return split_unit(text.translate(_LOOK_ALIKES)) if len(text) <= MAX_LENGTH else Amount("")


def interpretations(text: str) -> dict[str, Decimal]:
    """Returns the value of `text` for each decimal mark with which it is a valid number."""
    signed = _SIGNED.fullmatch(_amount(text).number)
    if signed is None or (signed["before"] and signed["after"]):
        return {}
    negative = signed["bracketed"] is not None or "-" in (signed["before"], signed["after"])
    digits = (signed["bracketed"] or "").strip() or signed["body"] or ""
    found = {}
    for mark, pattern in _BY_MARK.items():
        if parts := pattern.fullmatch(digits):
            whole = parts["whole"].replace(parts["by"], "") if parts["by"] else parts["whole"]
            found[mark] = Decimal(f"{'-' * negative}{whole}.{parts['fraction'] or ''}{parts['power'] or ''}")
    return found


def _from_text(text: str, locale: Locale, whole: bool = False) -> Decimal:
    amount = _amount(text)
    if amount.number == "-":
        raise CellError("could be zero, or empty.", Remedy.MAP_VALUE, "ambiguous_value")
    locale = replace(locale, assumes_point=False) if amount.currency else locale  # 1.500 € is seldom one and a half.
    number = _by_decimal_mark(amount.number, locale, whole and not amount.is_percent)
    _check_currency(amount.currency, locale)
    return _from_points(number, locale, whole) if amount.is_percent else number


def _by_decimal_mark(text: str, locale: Locale, whole: bool) -> Decimal:
    if not (found := interpretations(text)):
        example = "1234" if whole else f"1234{locale.decimal_mark or '.'}5"
        raise CellError(f"is not a number. Write it in digits, such as {example}.")
    if locale.decimal_mark is not None and locale.decimal_mark in found:
        return found[locale.decimal_mark]
    if locale.is_stated:
        raise CellError(f'does not have "{locale.decimal_mark}" as its decimal mark.', Remedy.CHANGE_DECIMAL_MARK)
    if len(set(found.values())) == 1:
        return next(iter(found.values()))
    if "." in text and locale.assumes_point and not whole:
        return found["."]
    fraction, thousands = sorted(found.values(), key=abs)
    raise CellError(f"could be {thousands} or about {fraction:.2g}.", Remedy.SET_DECIMAL_MARK, "ambiguous_value")


def _check_currency(currency: str | None, locale: Locale) -> None:
    if currency and len(locale.signs) > 1:
        cause = f"is in a column of several currencies ({listed(sorted(locale.signs))}), and the field keeps none."
        raise CellError(cause, "Convert the amounts to one currency.", "ambiguous_value")


def _from_points(points: Decimal, locale: Locale, whole: bool) -> Decimal:
    """Converts a percentage, such as 35 for 35%, to what the field means by it."""
    fraction = points.scaleb(-2, UNROUNDED)
    if whole or locale.percent == "points" or not points:
        return points
    if locale.percent is None:
        raise CellError(f"could be stored as {fraction:f} or as {points:f}.", Remedy.SET_PERCENT, "ambiguous_value")
    return fraction


def _parse_exact(cell: Cell, locale: Locale, whole: bool = False) -> Decimal:
    if isinstance(cell, str):
        number = _from_text(cell, locale, whole)
        _, digits, exponent = number.as_tuple()
        if abs(number) >= SHORTENED_FROM and int(exponent) > 0 and (len(digits) > 1 or "E+" in cell):
            raise CellError("looks like a long number that a spreadsheet has shortened. Write out all its digits.")
        return number
    if isinstance(cell, ShownNumber):
        _check_currency(_currency_of(type(cell)), locale)
        if cell.is_percent:
            return _from_points(Decimal(f"{sheet_number(cell).scaleb(2):f}"), locale, whole)
    if isinstance(cell, float):
        return sheet_number(cell)
    if isinstance(cell, int | Decimal) and not isinstance(cell, bool) and Decimal(cell).is_finite():
        return Decimal(cell)
    raise CellError("is not a number. If the spreadsheet made a date of it, format the cell as a number.")


def _currency_of(cls: type) -> str | None:
    return currency_named(cls.unit) if issubclass(cls, ShownNumber) and cls.unit else None


def _has_unit(cls: type) -> bool:
    return issubclass(cls, ShownNumber) and (cls.is_percent or _currency_of(cls) is not None)


def rounded(value: Any, places: int) -> Any:
    """Rounds a number that has more places, halves away from zero. Any other value is returned as it is."""
    number = sheet_number(value) if isinstance(value, float) and abs(value) < 10**SHEET_DIGITS else value
    if not (isinstance(number, Decimal) and number.is_finite() and -int(number.as_tuple().exponent) > places):
        return value
    return type(value)(number.quantize(Decimal(f"1e{-places}"), ROUND_HALF_UP, UNROUNDED))


def sheet_number(cell: float) -> Decimal:
    """Returns a spreadsheet's number as the spreadsheet shows it, without the noise of binary fractions."""
    if not math.isfinite(cell):
        raise CellError("is not a number.")
    if abs(cell) >= 10**SHEET_DIGITS:
        raise CellError("has more digits than a spreadsheet keeps. Format the cell as text and type it again.")
    return Decimal(f"{cell + 0.0:.{SHEET_DIGITS}g}")


class Number(ValueType):
    compatible_kinds: ClassVar[tuple[str, ...]] = ("integer", "decimal", "float", "text", "choice")
    locale_option = "decimal_mark"

    def fast_parsers(self, locale: Locale) -> list[FastParser]:
        number, found = self.native or float, list[FastParser]()
        if not (locale.is_stated and locale.decimal_mark == ","):
            found += [(WITH_POINT, number), (GROUPED_WITH_POINT, lambda text: number(text.replace(",", "")))]
        if not (locale.is_stated and locale.decimal_mark == "."):
            found.append((WITH_COMMA, lambda text: number(text.replace(".", "").replace(",", "."))))
        return found

    def interpretations(self, text: str) -> Mapping[str, Decimal]:
        return interpretations(text)

    def signs_in(self, cells: Sequence[Cell], joined: str) -> set[str]:
        classes = () if isinstance(cells, PackedCells) else set(map(type, cells))
        return units_in(joined).union(filter(None, map(_currency_of, classes)))

    def plain_cells(self, cells: Sequence[Cell]) -> Sequence[Cell]:
        classes = set(map(type, cells))
        if only_shown := {each for each in classes if issubclass(each, ShownNumber) and not _has_unit(each)}:
            cells = [float(cell) if type(cell) in only_shown else cell for cell in cells]  # type: ignore[arg-type]
        return super().plain_cells(cells) if ProtectedText in classes else cells

    def uninformative_pattern(self, proved: str | None, has_ambiguous: bool) -> str:
        return {None: "", ".": f"{WITH_POINT}|{GROUPED_WITH_POINT}|", ",": f"{WITH_COMMA}|"}[proved] + _NO_MARK


class Integer(Number):
    kind, native, compatible_kinds = "integer", int, (*Number.compatible_kinds, "boolean")

    def parse(self, cell: Cell, locale: Locale) -> int:
        number = _parse_exact(cell, locale, whole=True)
        if number != number.to_integral_value() and not locale.rounding:
            raise CellError("is not a whole number.", Remedy.SET_ROUNDING)
        return int(rounded(number, 0))

    def fast_parsers(self, locale: Locale) -> list[FastParser]:
        return [(r"-?[0-9]{1,18}+", int)]

    def packed_pattern(self, locale: Locale) -> str:
        return r"0|-?[1-9][0-9]{0,17}+"

    def parse_sheet_column(self, cells: Sequence[Any]) -> list[int]:
        if type(cells[0]) is not float or not all(map(float.is_integer, cells)):
            raise ValueError
        if max(map(abs, cells)) >= 10**SHEET_DIGITS:
            raise ValueError
        return list(map(int, cells))

    def interpretations(self, text: str) -> Mapping[str, Decimal]:
        found = interpretations(text)
        # A fraction in a column of whole numbers is a mistake, which proves nothing.
        return found if any(each == each.to_integral_value() for each in found.values()) else {}

    def coerce(self, value: Any, locale: Locale) -> Any:
        if isinstance(cell := to_cell(value), float) and abs(cell) > MAX_SAFE_INTEGER:
            raise CellError("has more digits than the schema's float keeps.")
        return int(cell) if isinstance(cell, bool) else super().coerce(cell, locale)


class ExactDecimal(Number):
    kind, native = "decimal", Decimal

    def parse(self, cell: Cell, locale: Locale) -> Decimal:
        number = _parse_exact(cell, locale)
        return number if locale.places is None else rounded(number, locale.places)

    def packed_pattern(self, locale: Locale) -> str | None:
        if locale.is_stated and locale.decimal_mark == ",":
            return None
        return rf"(?!{AMBIGUOUS_DECIMAL})-?(?:0|[1-9][0-9]{{0,14}}+)(?:\.[0-9]{{1,6}}+)?+"

    def parse_sheet_column(self, cells: Sequence[Any]) -> list[Decimal]:
        if type(cells[0]) is not float or not all(map((10.0**SHEET_DIGITS).__gt__, map(abs, cells))):
            raise ValueError
        return list(map(Decimal, map(f"%.{SHEET_DIGITS}g".__mod__, map((0.0).__add__, cells))))

    def to_cell(self, value: Any) -> Cell:
        if isinstance(value, float) and float(f"{value:.{SHEET_DIGITS}g}") != value:
            return Decimal(repr(value))  # As a spreadsheet's number, only 15 digits of it would be read again.
        return to_cell(value)

    def are_cells(self, classes: set[type]) -> bool:
        return float not in classes and super().are_cells(classes)


class Float(Number):
    kind, native = "float", float

    def parse(self, cell: Cell, locale: Locale) -> float:
        if isinstance(cell, float) and math.isfinite(cell) and not _has_unit(type(cell)):
            return float(cell)
        number = _from_text(cell, locale) if isinstance(cell, str) else _parse_exact(cell, locale)
        value = float(number)
        if math.isinf(value) or (number and not value):
            raise CellError("is too large or too small for this column.")
        if number == number.to_integral_value() and number not in (Decimal(value), Decimal(repr(value))):
            raise CellError("has more digits than this column keeps.")
        return value


def as_decimal(value: object) -> Decimal | None:
    """Converts a number to the decimal that it prints as. Returns None for any other value."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    return Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
