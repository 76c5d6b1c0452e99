"""Separates a number from its currency or percent sign."""

import re
from typing import NamedTuple

from hery_pipelines.codecs.types.languages import currency_named

_UNIT = r"[^\0\s0-9.,'()+\-][^\0\s0-9,'()+\-]{0,5}"
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+(]?)\s*(?P<before>{_UNIT})?\s*(?P<number>[-+(]?\s*[0-9.,][0-9.,'\s]*-?\)?|-)\s*"
    rf"(?P<after>{_UNIT})?\s*(?P<end>[-)]?)"
)
_NO_CENTS = re.compile(r"(?<=[0-9][.,])--?(?![0-9])")
"""Matches the dash in 45,- or 45.-, which stands for 00 and is no minus."""
MAY_HAVE_UNIT = re.compile(r"[^\0 0-9.,()+\-]")


class Amount(NamedTuple):
    """A number's text, apart from the sign that says what it counts."""

    number: str
    currency: str | None = None
    is_percent: bool = False


def split_unit(text: str) -> Amount:
    """Takes a currency or a percent sign off a number. Any other text is returned whole."""
    text = _NO_CENTS.sub("00", text) if "-" in text else text
    match = _WITH_UNIT.fullmatch(text) if MAY_HAVE_UNIT.search(text) else None
    if match is None or not (units := [unit for unit in (match["before"], match["after"]) if unit]):
        return Amount(text)
    number = match["number"].strip()
    number = match["sign"] + ("0" if number == "-" else number) + match["end"]  # The accounting dash is a zero.
    if units == ["%"]:
        return Amount(number, is_percent=True)
    currencies = list(map(currency_named, units))
    # In $5 CAD, the code says which dollar it is.
    return Amount(number, currencies[-1]) if all(currencies) else Amount(text)


def units_in(joined: str) -> set[str]:
    """Returns the currencies of the amounts among texts that are joined by NUL."""
    if not MAY_HAVE_UNIT.search(joined):
        return set()
    shapes = set(re.sub("[0-9][0-9.,]*", "1", joined).split("\0"))
    return {currency for shape in shapes if len(shape) < 30 and (currency := split_unit(shape).currency)}
