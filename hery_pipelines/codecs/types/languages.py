"""The names of months, weekdays and currencies in the major European languages, from Babel's CLDR data."""

import unicodedata
from functools import cache
from typing import Any

LOCALES = [
    "en_US",
    "en_GB",
    "de_DE",
    "de_AT",
    "de_CH",
    "fr_FR",
    "es_ES",
    "it_IT",
    "pt_PT",
    "pt_BR",
    "nl_NL",
    "pl_PL",
    "cs_CZ",
    "sk_SK",
    "hu_HU",
    "ro_RO",
    "bg_BG",
    "el_GR",
    "sv_SE",
    "da_DK",
    "nb_NO",
    "fi_FI",
    "ru_RU",
    "uk_UA",
    "tr_TR",
]
_WIDTHS = [(context, width) for context in ("format", "stand-alone") for width in ("wide", "abbreviated")]
_NOT_MONEY = "¢"
"""The sign of a hundredth, which is not the amount as it is written."""


def _locales() -> list[Any]:
    import babel

    return list(map(babel.Locale.parse, LOCALES))


def plain_word(word: str) -> str:
    """Returns a word without case, accents or full stops, since exports often lack them."""
    letters = unicodedata.normalize("NFD", word.casefold())
    return "".join(each for each in letters if not unicodedata.combining(each)).replace(".", "")


@cache
def _numbers_by_word(calendar_part: str) -> dict[str, set[int]]:
    found: dict[str, set[int]] = {}
    for locale in _locales():
        for context, width in _WIDTHS:
            for number, name in getattr(locale, calendar_part)[context][width].items():
                found.setdefault(plain_word(name), set()).add(number)
    return found


def months_named(word: str) -> set[int]:
    """Returns the months that a word stands for in any of the languages."""
    return _numbers_by_word("months").get(plain_word(word), set())


def weekdays_named(word: str) -> set[int]:
    """Returns the days that a word stands for in any of the languages, with 0 for Monday."""
    words, word = _numbers_by_word("days"), plain_word(word)
    return words.get(word) or words.get(word[:3], set())


@cache
def _currencies() -> dict[str, str]:
    """Returns each currency's code, by its code and by its signs. A sign that English has means what it does there."""
    from babel import numbers
    from babel.core import get_global

    codes = {
        code for territory in get_global("territory_currencies") for code in numbers.get_territory_currencies(territory)
    }
    found = {code: code for code in codes}
    for locale in _locales():
        own = numbers.get_territory_currencies(locale.territory)
        for code, sign in locale.currency_symbols.items():
            if code in own or (code in codes and any(map(_is_sign, sign))):
                found.setdefault(sign.rstrip("."), code)
    return found


def _is_sign(character: str) -> bool:
    return unicodedata.category(character) == "Sc" and character != _NOT_MONEY


def currency_named(unit: str) -> str | None:
    """Returns what identifies the currency that a sign or a code stands for, or None if it is neither."""
    return _currencies().get(unit.rstrip(".")) or (unit if len(unit) == 1 and _is_sign(unit) else None)
