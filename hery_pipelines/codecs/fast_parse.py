"""Short cuts for the spellings that need no judgement, which most cells of most files are in.

Each gives what the full reading of the cell would, or raises ValueError.
"""

import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

from hery_pipelines.codecs.numeric import DecimalMark
from hery_pipelines.codecs.select import Kind, ValueType
from hery_pipelines.codecs.temporal import Calendar
from hery_pipelines.formats.base import SHEET_DIGITS
from hery_pipelines.formats.cell_text import LIKE_THOUSANDS


class Spelling(NamedTuple):
    others: Callable[[str], list[str]]
    """In cells that each follow a NUL, finds those that are neither empty nor spelled so."""
    convert: Callable[[str], Any]


class OwnSpelling(NamedTuple):
    """The one in which a value spells itself."""

    kind: type
    find_other: Callable[[str], object]


def _other_than(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\0(?!(?:{pattern})(?![^\0]))([^\0]+)")


def all_but(pattern: str) -> Callable[[str], list[str]]:
    return _other_than(pattern).findall


def _first_but(pattern: str) -> Callable[[str], object]:
    return _other_than(pattern).search


WITH_POINT = rf"(?!{LIKE_THOUSANDS})-?[0-9]{{1,15}}+(?:\.[0-9]{{1,30}}+)?+"
GROUPED_WITH_POINT = r"-?(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}|[0-9]{1,15})\.[0-9]{1,2}"
WITH_COMMA = r"-?(?:[0-9]{1,15}(?:,[0-9]{1,2})?|[1-9][0-9]{0,2}(?:\.[0-9]{3}){1,4},[0-9]{1,2})"
DAY_FIRST = r"[0-9]{1,2}[-/.](?:0?[1-9]|1[0-2])[-/.][0-9]{4}"
MONTH_FIRST = r"(?:0?[1-9]|1[0-2])[-/.][0-9]{1,2}[-/.][0-9]{4}"
_ISO_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_MOMENT = _ISO_DAY + r"[ T](?:[01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?"
_OWN: dict[Kind, OwnSpelling] = {
    "integer": OwnSpelling(int, _first_but(r"0|-?[1-9][0-9]{0,17}+")),
    "decimal": OwnSpelling(
        Decimal, _first_but(rf"(?!{LIKE_THOUSANDS})-?(?:0|[1-9][0-9]{{0,14}}+)(?:\.[0-9]{{1,6}}+)?+")
    ),
    "date": OwnSpelling(date, _first_but(_ISO_DAY)),
}
_date_parts = re.compile("[-/.]").split


def spellings(value_type: ValueType, calendar: Calendar, mark: DecimalMark) -> list[Spelling]:
    kind, found = value_type.kind, list[tuple[str, Callable[[str], Any]]]()
    if kind == "integer":
        found.append((r"-?[0-9]{1,18}+", int))
    if kind in ("decimal", "float"):
        number = Decimal if kind == "decimal" else float
        if not (mark.stated and mark.mark == ","):
            found += [(WITH_POINT, number), (GROUPED_WITH_POINT, lambda text: number(text.replace(",", "")))]
        if not (mark.stated and mark.mark == "."):
            found.append((WITH_COMMA, lambda text: number(text.replace(".", "").replace(",", "."))))
    if kind == "date":
        found.append((_ISO_DAY, date.fromisoformat))
        if calendar.order is not None:
            found.append((DAY_FIRST, _day_first) if calendar.order == "dmy" else (MONTH_FIRST, _month_first))
    if kind == "datetime" and not value_type.aware:
        found.append((_ISO_MOMENT, datetime.fromisoformat))
    return [Spelling(all_but(pattern), convert) for pattern, convert in found]


def own_spelling(value_type: ValueType, mark: DecimalMark) -> OwnSpelling | None:
    return None if value_type.kind == "decimal" and mark.stated and mark.mark == "," else _OWN.get(value_type.kind)


def _day_first(text: str) -> date:
    day, month, year = _date_parts(text)
    return date(int(year), int(month), int(day))


def _month_first(text: str) -> date:
    month, day, year = _date_parts(text)
    return date(int(year), int(month), int(day))


def _sheet_dates(cells: Sequence[datetime]) -> list[date]:
    if set(map(datetime.time, cells)) != {time()}:
        raise ValueError
    return list(map(datetime.date, cells))


def _sheet_decimals(cells: Sequence[float]) -> list[Decimal]:
    if not all(map((10.0**SHEET_DIGITS).__gt__, map(abs, cells))):
        raise ValueError
    return list(map(Decimal, map(f"%.{SHEET_DIGITS}g".__mod__, map((0.0).__add__, cells))))


def _sheet_integers(cells: Sequence[float]) -> list[int]:
    if not all(map(float.is_integer, cells)) or max(map(abs, cells)) >= 10**SHEET_DIGITS:
        raise ValueError
    return list(map(int, cells))


FROM_SHEET: dict[tuple[Kind, type], Callable[[Sequence[Any]], list[Any]]] = {
    ("date", datetime): _sheet_dates,
    ("decimal", float): _sheet_decimals,
    ("integer", float): _sheet_integers,
}
"""For a field's kind and the one type that a workbook's column holds."""
