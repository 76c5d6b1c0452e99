"""Reads a date or a time from the many ways in which people and programs write one."""

import re
import unicodedata
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from hery_pipelines.codecs.base import CellError, Locale
from hery_pipelines.codecs.cells import ZERO_WIDTH
from hery_pipelines.codecs.types.languages import months_named, weekdays_named
from hery_pipelines.codecs.types.numeric import FULL_WIDTH
from hery_pipelines.formats.base import Cell, serial_to_timedelta
from hery_pipelines.messages import listed
from hery_pipelines.remedies import Remedy

# Not from the calendar module, whose names follow the process's locale.
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905

MAX_LENGTH = 100
_ANY_CENTURY = 2000
"""Stands for `earliest_year` where only the order of a date is asked for."""
_NO_DATE = "is not a date. Write it as 2020-03-25 or 25 March 2020."
NO_TIME = "is not a time of day. Write it as 14:30 or 2:30 PM."
PLAUSIBLE_SERIALS = range(10_000, 73_051)
"""The serial dates from 1927 to 2099. Any other number is more likely a year, an age or a code than a date."""

_GAP = r"(?:\s?[-/._]\s?|\s)"
_NAME_GAP = r"[-/.,\s]{0,3}"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|er|º)?"
_MONTH_NAME = r"(?P<month>[^\W\d_]{3,13})"
_WEEKDAY = r"(?:(?P<weekday>[^\W\d_][^\d\s.,]{1,13})\.?,?\s)?"
_YEAR = r"(?P<year>[0-9]{4}|'?[0-9]{2})"
_CLOCK = (
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?|(?=\s?[ap]))"
    r"\s?(?:(?P<half>[ap])\.?m\.?)?\s?"
    r"(?P<zone>(?:utc|gmt)?(?P<offset>[+-][0-9]{1,2}(?::?[0-9]{2}){0,2})|[a-z]{1,5})?"
)
_FORMS = [
    re.compile(
        rf"{_WEEKDAY}{day}(?:(?:(?P<iso>t)|,?\s(?:(?:at|um|à|-)\s)?){_CLOCK})?",
        re.IGNORECASE,
    )
    for day in (
        rf"(?P<year>[0-9]{{4}})(?:{_GAP}|年)(?P<month>[0-9]{{1,2}})(?:{_GAP}|月)(?P<day>[0-9]{{1,2}})[.日]?",
        rf"(?P<first>[0-9]{{1,2}})(?P<gap>{_GAP})(?P<other>[0-9]{{1,2}}){_GAP}{_YEAR}\.?",
        rf"{_DAY}(?:\s(?:of|de))?(?P<gap>{_NAME_GAP}){_MONTH_NAME}(?:\sde)?{_NAME_GAP}{_YEAR}(?:\s?[rгр]\.)?",
        rf"{_MONTH_NAME}{_NAME_GAP}{_DAY}[-/.,\s]{{1,3}}{_YEAR}",
        rf"(?P<year>[0-9]{{4}}){_NAME_GAP}{_MONTH_NAME}{_NAME_GAP}{_DAY}",
        r"(?P<year>(?:19|20)[0-9]{2})(?P<month>[0-9]{2})(?P<day>[0-9]{2})",
    )
]
# Java writes the year after the time.
_FORMS.append(re.compile(rf"{_WEEKDAY}{_MONTH_NAME}\s{_DAY}\s{_CLOCK}\s(?P<year>[0-9]{{4}})", re.IGNORECASE))
TIME_OF_DAY = re.compile(_CLOCK, re.IGNORECASE)
_SERIAL = re.compile(r"[0-9]+([.,][0-9]+)?")

Parts = dict[str, str | None]
_PART_NAMES = {"d": "day", "m": "month", "y": "year"}


def _split(text: str) -> Parts | None:
    if len(text) > MAX_LENGTH:
        return None
    text = " ".join(unicodedata.normalize("NFC", text).translate(FULL_WIDTH | ZERO_WIDTH).split())
    return next((match.groupdict() for form in _FORMS if (match := form.fullmatch(text))), None)


def _date_or_none(year: str | None, month: str | int | None, day: str | None, earliest_year: int) -> date | None:
    year = (year or "").lstrip("'")
    try:
        number = int(year) if len(year) == 4 else earliest_year + (int(year) - earliest_year) % 100
        return date(number, int(month or ""), int(day or ""))
    except ValueError:
        return None


def _by_order(parts: Parts, earliest_year: int) -> dict[str, date]:
    """Returns the date of a form such as 03/04/2020 in each order that fits it."""
    year, first, other = parts["year"] or "", parts["first"] or "", parts["other"] or ""
    orders = {"dmy": (year, other, first), "mdy": (year, first, other)}
    if len(year) == len(first) == len(other) == 2:
        orders["ymd"] = first, other, year
    found = {order: _date_or_none(*each, earliest_year) for order, each in orders.items()}
    return {order: day for order, day in found.items() if day}


def _likely_orders(parts: Parts, found: dict[str, date]) -> dict[str, date]:
    """Leaves out the year first where it has full stops, as 25.03.20 has. Only an option can ask for that."""
    return {order: day for order, day in found.items() if order != "ymd" or "." not in (parts["gap"] or "")}


def dates_by_order(text: str) -> dict[str, date]:
    parts = _split(text)  # Only a form such as 03/04/2020 depends on the order.
    found = _likely_orders(parts, _by_order(parts, _ANY_CENTURY)) if parts and "first" in parts else {}
    return {} if set(found) == {"ymd"} else found  # One slip, such as 31/04/24, must not prove that order.


def _date_of(parts: Parts, locale: Locale) -> date:
    year, earliest_year = parts["year"] or "", locale.earliest_year or _ANY_CENTURY
    if parts["weekday"] and not weekdays_named(parts["weekday"]):
        raise CellError(_NO_DATE)
    if len(year) < 4 and locale.earliest_year is None:
        cause = "has a year of two digits, which could be in any century."
        raise CellError(cause, Remedy.SET_EARLIEST_YEAR, "ambiguous_value")
    if "first" in parts:
        day = _choose_date(parts, _by_order(parts, earliest_year), locale)
    elif "gap" in parts and len(year) == 2 and locale.date_order == "ymd" and locale.is_stated:
        day = _date_or_none(parts["day"], _month_of(parts["month"] or ""), year, earliest_year)
    else:
        day = _date_or_none(year, _month_of(parts["month"] or ""), parts["day"], earliest_year)
    if day is None:
        raise CellError("is not a day of the calendar. Check the day and the month.")
    if parts["weekday"] and day.weekday() not in weekdays_named(parts["weekday"]):
        raise CellError("names a day of the week that the date does not fall on. Correct one of them.")
    return day


def _month_of(text: str) -> int:
    months = {int(text)} if text.isdigit() else months_named(text)
    if len(months) != 1:
        cause = "has a name that stands for different months in different languages." if months else "names no month."
        raise CellError(cause, "Write the date as 2020-03-25.", "ambiguous_value" if months else "invalid")
    return min(months)


def _choose_date(parts: Parts, found: dict[str, date], locale: Locale) -> date | None:
    if locale.date_order is not None and locale.date_order in found:
        return found[locale.date_order]
    if found and locale.is_stated:
        order = ", ".join(_PART_NAMES[letter] for letter in locale.date_order or "")
        raise CellError(f"is not a date in the order {order}.", Remedy.CHANGE_DATE_ORDER)
    if set(found := _likely_orders(parts, found)) == {"ymd"}:
        raise CellError("is a date only if its year comes first.", Remedy.SET_DATE_ORDER, "ambiguous_value")
    if len(days := list(dict.fromkeys(found.values()))) > 1:
        with_year = len({day.year for day in days}) > 1
        readings = [f"{day.day} {MONTHS[day.month - 1]}" + f" {day.year}" * with_year for day in days]
        raise CellError(f"could be {listed(readings, 'or')}.", Remedy.SET_DATE_ORDER, "ambiguous_value")
    return next(iter(days), None)


def time_of(parts: Parts) -> time:
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    fraction = (parts["fraction"] or "").rstrip("0")
    if len(fraction) > 6:
        raise CellError("is finer than a millionth of a second, which cannot be stored. Shorten it.")
    try:
        if half := parts["half"]:
            if not 1 <= hour <= 12:
                raise ValueError
            hour = hour % 12 + (12 if half.lower() == "p" else 0)
        return time(hour, minute, second, int(fraction.ljust(6, "0")), _zone_of(parts))
    except ValueError:
        raise CellError(NO_TIME) from None


def _looks_like_a_range(parts: Parts) -> bool:
    """Whether an offset is more likely the end of a range, as in 9:00-11:00.

    Programs that write offsets also write seconds or the T of ISO 8601.
    """
    zone = parts["zone"] or ""
    if parts["second"] or parts.get("iso") or not zone.startswith("-") or ":" not in zone:
        return False
    end = zone[1:].partition(":")[0]
    return len(end) == 1 or int(end) >= int(parts["hour"] or 0)


def _zone_of(parts: Parts) -> tzinfo | None:
    if offset := parts["offset"]:
        digits = offset[1:].replace(":", "")
        digits = digits.zfill(len(digits) + len(digits) % 2).ljust(6, "0")
        shift = datetime.combine(date.min, time(int(digits[:2]), int(digits[2:4]), int(digits[4:]))) - datetime.min
        if shift > timedelta(hours=12 if offset[0] == "-" else 14) or _looks_like_a_range(parts):
            remedy = "Write one time; if that is its offset, write it as 14:00:00-05:00."
            raise CellError(f"looks like a span of time. {remedy}")
        return timezone(-shift if offset[0] == "-" else shift)
    if parts["zone"] and parts["zone"].lower() not in ("z", "utc", "gmt"):
        raise CellError("has a time zone's short name, and those are not unique. Write an offset such as -05:00.")
    return UTC if parts["zone"] else None


def parse_datetime(cell: Cell, locale: Locale) -> datetime:
    if isinstance(cell, datetime):
        return cell
    if isinstance(cell, date):
        return datetime.combine(cell, time())
    if isinstance(cell, float) and locale.epoch and PLAUSIBLE_SERIALS.start <= cell < PLAUSIBLE_SERIALS.stop:
        return locale.epoch + serial_to_timedelta(cell)
    if not isinstance(cell, str):
        raise CellError("is not a date. Type a date, such as 2020-03-25.")
    parts = _split(cell)
    if parts is None:
        if _SERIAL.fullmatch(cell):
            raise CellError("is a number, not a date. Format the spreadsheet's column as dates and save it again.")
        raise CellError(_NO_DATE)
    if (name := (parts["zone"] or "").upper()).isalpha() and name not in ("Z", "UTC", "GMT"):
        return _in_named_zone(datetime.combine(_date_of(parts, locale), time_of(parts | {"zone": None})), name, locale)
    return datetime.combine(_date_of(parts, locale), time_of(parts))


def _in_named_zone(moment: datetime, name: str, locale: Locale) -> datetime:
    """Reads a zone's abbreviation, such as CST. They are not unique, so it must be the one of the file's zone."""
    for fold in (0, 1):
        if (aware := moment.replace(tzinfo=locale.zone, fold=fold)).tzname() == name:
            return moment.replace(tzinfo=timezone(aware.utcoffset() or timedelta()))
    raise CellError(f"has a zone's short name that {locale.zone} does not have on that day.", Remedy.SET_TIMEZONE)
