"""Reads spreadsheets' number formats: whether one shows a date or a time, and how it shows a number."""

import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from hery_pipelines.formats.base import SHEET_DIGITS, ShownNumber
from hery_pipelines.formats.serial_dates import TemporalKind

# Of dates and times, only the kinds matter. Those from 27 up are East Asian and Thai. Some of them are a date in
# one language and a time in another; a time's format suits both, as it makes a date of any number from 1 up.
BUILT_IN = {
    2: "0.00",
    3: "#,##0",
    4: "#,##0.00",
    9: "0%",
    10: "0.00%",
    49: "@",
    **dict.fromkeys((14, 15, 16, 17, 22, *range(27, 32), 36, 50, 51, 54, 57, 58, *range(71, 75), 77, 81), "yyyy-mm-dd"),
    **dict.fromkeys((18, 19, 20, 21, 32, 33, 34, 35, 45, 47, 52, 53, 55, 56, 75, 76, 78, 80), "h:mm:ss"),
    **dict.fromkeys((46, 79), "[h]:mm:ss"),
}

BOOLEAN = '"TRUE";"TRUE";"FALSE"'  # Without it, LibreOffice may show 1 and 0.
_MAX_CODE_LENGTH = 1024  # Excel allows 255.
_TOKEN = re.compile(r'"[^"]*"?|[\\_*].|\[[^\]]*\]?|general|am/pm|a/p|e[+-]|s+[.,]0+|m+|.', re.IGNORECASE | re.DOTALL)
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]")
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?[0-9]+(?:\.[0-9]+)?)\]")
_COMPARISONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "=": eq, "<>": ne}
_DIGITS = ("0", "#", "?")
_NOT_SHOWN = ("/", "e+", "e-", "general", "@")
"""A number in a fraction's or an exponent's format is read by its digits, as is one with no format."""
_AROUND_DIGITS = re.compile(r"([^0-9]*)([0-9](?:.*[0-9])?)([^0-9]*)")


def _sections(code: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code[:_MAX_CODE_LENGTH]):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    """Returns the text that a token shows. The token must not be a digit placeholder."""
    if token.startswith("[$"):  # A currency's sign, and after a hyphen its locale.
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')


@lru_cache(maxsize=4096)
def temporal_kind(code: str) -> TemporalKind | None:
    sections = _sections(code)
    tokens = [token.lower() for section in sections[:2] for token in section]
    if any(_ELAPSED.fullmatch(token) for token in tokens):
        return "elapsed"
    # Programs write formats such as `0 days` without the quotes.
    if any(token.lower() in (*_DIGITS, "@", "general") for token in sections[0]):
        return None
    has_time = any(token[0] in "hs" or token in ("am/pm", "a/p", "[$-f400]", "[$-x-systime]") for token in tokens)
    has_date = any(token in ("d", "y", "[$-f800]", "[$-x-sysdate]") or token.startswith("mmm") for token in tokens)
    if has_date or (not has_time and any(token[0] == "m" for token in tokens)):
        # LibreOffice may save the quoted word as escaped letters.
        return "utc" if "UTC" in "".join(_literal(token) for token in sections[0] if token[0] in '"\\') else "date"
    return "time" if has_time else None


def _condition(comparison: str, bound: float) -> Callable[[float], bool]:
    return lambda number: bool(_COMPARISONS[comparison](number, bound))


@lru_cache(maxsize=4096)
def number_class(code: str) -> type[float]:
    """Returns the class for the numbers in a format: a `ShownNumber`, or float if the format adds nothing."""
    sections = [section for section in _sections(code) if "@" not in section]
    tests = list(zip(_tests(sections), sections, strict=False))
    if code == "0" or not any(_shows_digits(section) for _, section in tests):
        return float
    first = sections[0]

    class InFormat(ShownNumber):
        __slots__ = ()
        is_percent = "%" in first
        unit = "".join(_literal(token) for token in first if token not in (*_DIGITS, ".", ",", "%")).strip()

        @property
        def text(self) -> str:
            section = next((section for applies, section in tests if applies(self)), [])
            if not _shows_digits(section) or not abs(self) < 10**SHEET_DIGITS:
                return f"{Decimal(f'{self:.{SHEET_DIGITS}g}'):f}"
            # A section for negative numbers has its own sign, or only a colour.
            has_sign = section is not first and not {"-", "("}.isdisjoint("".join(map(_literal, section)))
            return "-" * (self < 0 and not has_sign) + _show(section, abs(self)).strip()

        def __reduce__(self) -> tuple[Any, ...]:
            return in_format, (float(self), code)

    InFormat.code = code
    return InFormat


def in_format(number: float, code: str) -> float:
    return number_class(code)(number)


def _shows_digits(section: list[str]) -> bool:
    return any(token in _DIGITS for token in section) and not any(token.lower() in _NOT_SHOWN for token in section)


def _tests(sections: list[list[str]]) -> list[Callable[[float], bool]]:
    """Returns for each section the test of the numbers that it formats. The first that passes applies."""
    conditions = [next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections]
    if any(conditions):
        return [_condition(match[1], float(match[2])) if match else _condition(">=", 0) for match in conditions]
    if len(sections) == 1:
        return [lambda _: True]
    return [_condition(">=" if len(sections) == 2 else ">", 0), _condition("<", 0), _condition("=", 0)]


def _show(tokens: list[str], number: float) -> str:
    """Formats a number that is not negative."""
    point = tokens.index(".") if "." in tokens else len(tokens)
    whole, fraction = tokens[:point], tokens[point + 1 :]
    last = max(n for n, token in enumerate(tokens) if token in _DIGITS)
    # A comma between digits groups them, and one after them divides by a thousand.
    scaled = Decimal(f"{number:.{SHEET_DIGITS}g}").scaleb(2 * tokens.count("%") - 3 * tokens[last:].count(","))
    with localcontext(rounding=ROUND_HALF_UP):
        digits, _, decimals = f"{scaled:.{sum(token in _DIGITS for token in fraction)}f}".partition(".")
    digits = digits.lstrip("0")
    if digits and "," in tokens[:last]:
        digits = f"{int(digits):,}"
    after = _fill(fraction, decimals.rstrip("0"))
    return _fill(whole, digits, from_right=True) + "." * any(map(str.isdigit, after[:1])) + after


def _fill(tokens: list[str], digits: str, from_right: bool = False) -> str:
    """Puts the digits in the placeholders. The last placeholder to be filled takes all that are left."""
    step = -1 if from_right else 1
    left = sum(token in _DIGITS for token in tokens)
    shown = []
    rest = digits[::step]
    for token in tokens[::step]:
        if token in _DIGITS:
            size = 1 if (left := left - 1) else len(rest)
            shown.append(rest[:size][::step] or "0" * (token == "0"))
            rest = rest[size:]
        elif token != ",":
            shown.append(_literal(token))
    return "".join(shown[::step]) + rest[::step]


def code_showing(number: float, shown: str, is_percent: bool) -> str:
    """Returns a format for a number that a file shows in this way, perhaps with another language's marks."""
    if not (match := _AROUND_DIGITS.fullmatch(shown)) or re.search("[A-Za-z]", match[2]):
        return "0.##########%" if is_percent else "General"
    before, body, after = match.groups()
    size = abs(number) * (100 if is_percent else 1)
    *groups, last = re.split("[^0-9]", body)
    has_fraction = bool(groups) and len(f"{size:.0f}") < len(("".join(groups) + last).lstrip("0") or "00")
    has_fraction |= bool(groups) and size < 1 and body[-len(last) - 1] in ".,"
    whole = body[: -len(last) - 1] if has_fraction else body
    if re.fullmatch(r"[1-9][0-9]{0,2}([^0-9-][0-9]{3})+", whole):
        code = "#,##0"
    elif whole[0] == "0" or "-" in whole:
        code = "".join("0" if each.isdigit() else f"\\{each}" for each in whole)
    else:
        code = "0"
    before, after = (re.sub('["%()\u2212-]' if number < 0 else '["%]', "", each) for each in (before, after))
    if has_fraction:
        code += "." + "0" * len(last)
    if is_percent:
        code += "%"
    prefix = f'"{before}"' if before else ""
    suffix = f'"{after}"' if after.strip() else ""
    return prefix + code + suffix
