"""Finds out whether a number format shows a date, a time, or a code with leading zeros."""

import re
from collections.abc import Callable
from functools import partial
from operator import eq, ge, gt, le, lt, ne

from hery_pipelines.formats.base import SHEET_DIGITS
from hery_pipelines.formats.xlsx.dates import TemporalKind

# Only their kinds matter. Those from 27 up are East Asian and Thai. Some of them are a date in one language and a
# time in another; a time's format suits both, as it makes a date of any number from 1 up.
BUILT_IN = {
    **dict.fromkeys((14, 15, 16, 17, 22, *range(27, 32), 36, 50, 51, 54, 57, 58, *range(71, 75), 77, 81), "yyyy-mm-dd"),
    **dict.fromkeys((18, 19, 20, 21, 32, 33, 34, 35, 45, 47, 52, 53, 55, 56, 75, 76, 78, 80), "h:mm:ss"),
    **dict.fromkeys((46, 79), "[h]:mm:ss"),
}

_MAX_CODE_LENGTH = 1024  # Excel allows 255.
_TOKEN = re.compile(r'"[^"]*"?|[\\_*].|\[[^\]]*\]?|general|am/pm|a/p|e[+-]|s+[.,]0+|m+|.', re.IGNORECASE | re.DOTALL)
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]")
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?[0-9]+(?:\.[0-9]+)?)\]")
_COMPARISONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "=": eq, "<>": ne}
_DIGITS = ("0", "#", "?")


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
    if token[0] in "[_*":
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')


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


def _pad(sections: list[tuple[Callable[[float], bool], list[str] | None]], number: float) -> str | None:
    """Formats a number by the first section whose test it passes. A section of None is not for whole digits.

    Returns None if the format does not pad the number, or if it has more digits than a spreadsheet keeps.
    """
    tokens = next((tokens for applies, tokens in sections if applies(number)), None)
    if tokens is None or not number.is_integer() or abs(number) >= 10**SHEET_DIGITS:
        return None
    digits = list(str(abs(int(number))).lstrip("0"))
    placeholders = sum(token in _DIGITS for token in tokens)
    shown = []
    for token in reversed(tokens):
        if token not in _DIGITS:
            shown.append(_literal(token))
            continue
        placeholders -= 1
        if not digits:
            shown.append("0" if token == "0" else "")
        else:
            shown.append(digits.pop() if placeholders else "".join(digits))
    return ("-" if number < 0 else "") + "".join(reversed(shown))


def zero_padder(code: str) -> Callable[[float], str | None] | None:
    """Returns a function that applies a format such as 00000 or 000-00-0000, or None if it shows no leading zeros."""
    sections = [section for section in _sections(code) if "@" not in section]
    if not any(_is_whole(section) and _has_leading_zeros(section) for section in sections):
        return None
    conditions = [next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections]
    if any(conditions):
        tests = [_condition(match[1], float(match[2])) if match else _condition(">=", 0) for match in conditions]
    elif len(sections) == 1:
        tests = [lambda _: True]
    else:
        # The other sections are for negative numbers and for zero, which are no codes.
        tests = [_condition(">=" if len(sections) == 2 else ">", 0)]
    pairs = zip(tests, sections, strict=False)
    return partial(_pad, [(test, section if _is_whole(section) else None) for test, section in pairs])


def _condition(comparison: str, bound: float) -> Callable[[float], bool]:
    return lambda number: bool(_COMPARISONS[comparison](number, bound))


def _is_whole(section: list[str]) -> bool:
    arithmetic = (".", ",", "%", "/", "e+", "e-", "general")
    return any(token in _DIGITS for token in section) and not any(token.lower() in arithmetic for token in section)


def _has_leading_zeros(section: list[str]) -> bool:
    placeholders = [token for token in section if token in _DIGITS]
    prefix = "".join(map(_literal, section[: section.index(placeholders[0])]))
    return "0" in placeholders[:-1] or prefix.startswith("0")


def padding_code(number: float, shown: str) -> str | None:
    """Returns a number format that shows `number` as `shown`, or None if there is none."""
    digits = list(f"{abs(number):.0f}".lstrip("0"))
    tokens = []
    for character in reversed(shown.removeprefix("-") if number < 0 else shown):
        if character == (digits[-1] if digits else "0"):
            tokens.append("0")
            del digits[-1:]
        else:
            tokens.append(f"\\{character}")
    code = "".join(reversed(tokens))
    pad = zero_padder(code) if len(code) <= 255 and shown.isprintable() else None
    return code if pad and pad(number) == shown else None
