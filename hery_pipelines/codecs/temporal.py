"""Parses dates, times and durations as people write them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any

from hery_pipelines.codecs.base import CellError, FastParser, Locale, ValueType
from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.numeric import FULL_WIDTH
from hery_pipelines.formats.base import Cell, serial_to_timedelta
from hery_pipelines.remedies import Remedy

# Not from the calendar module, whose names follow the process's locale.
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:size].lower(): n for n, name in enumerate(MONTHS, 1) for size in (3, None)} | {"sept": 9}
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

MAX_LENGTH = 100
PLAUSIBLE_SERIALS = range(10_000, 73_051)
"""The serial dates from 1927 to 2099. Any other number is more likely a year, an age or a code than a date."""

_GAP = r"(?:\s?[-/._]\s?|\s)"
_NAME_GAP = r"[-/.,\s]{0,3}"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?P<month>[a-z]{3,9})"
_YEAR = r"(?P<year>[0-9]{4}|'?[0-9]{2})"
_CLOCK = (
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?|(?=\s?[ap]))"
    r"\s?(?:(?P<half>[ap])\.?m\.?)?\s?"
    r"(?P<zone>(?:utc|gmt)?(?P<offset>[+-][0-9]{1,2}(?::?[0-9]{2}){0,2})|[a-z]{1,5})?"
)
_FORMS = [
    re.compile(
        rf"(?:(?P<weekday>{'|'.join(_WEEKDAYS)})[a-z]*\.?,?\s)?{day}(?:(?:(?P<iso>t)|,?\s(?:at\s)?){_CLOCK})?",
        re.IGNORECASE,
    )
    for day in (
        rf"(?P<year>[0-9]{{4}})(?:{_GAP}|年)(?P<month>[0-9]{{1,2}})(?:{_GAP}|月)(?P<day>[0-9]{{1,2}})[.日]?",
        rf"(?P<first>[0-9]{{1,2}}){_GAP}(?P<other>[0-9]{{1,2}}){_GAP}{_YEAR}\.?",
        rf"{_DAY}(?:\sof)?{_NAME_GAP}{_MONTH_NAME}{_NAME_GAP}{_YEAR}",
        rf"{_MONTH_NAME}{_NAME_GAP}{_DAY}[-/.,\s]{{1,3}}{_YEAR}",
        rf"(?P<year>[0-9]{{4}}){_NAME_GAP}{_MONTH_NAME}{_NAME_GAP}{_DAY}",
        r"(?P<year>(?:19|20)[0-9]{2})(?P<month>[0-9]{2})(?P<day>[0-9]{2})",
    )
]
_TIME = re.compile(_CLOCK, re.IGNORECASE)
_SERIAL = re.compile(r"[0-9]+([.,][0-9]+)?")
_DURATION = re.compile(r"(?:(-?[0-9]{1,7}) days?,? )?(-?)([0-9]{1,9}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{1,6})?)")
DAY_FIRST = r"[0-9]{1,2}[-/.](?:0?[1-9]|1[0-2])[-/.][0-9]{4}"
MONTH_FIRST = r"(?:0?[1-9]|1[0-2])[-/.][0-9]{1,2}[-/.][0-9]{4}"
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_DATETIME = _ISO_DATE + r"[ T](?:[01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?"
_date_parts = re.compile("[-/.]").split
_YEAR_FIRST = r"[0-9]{4}[^\0]*+"

Parts = dict[str, str | None]


def _split(text: str) -> Parts | None:
    if len(text) > MAX_LENGTH:
        return None
    text = " ".join(text.translate(FULL_WIDTH).split())
    return next((match.groupdict() for form in _FORMS if (match := form.fullmatch(text))), None)


def _date_or_none(year: str | None, month: str | int | None, day: str | None) -> date | None:
    try:
        return date(int(year or ""), int(month or ""), int(day or ""))
    except ValueError:
        return None


def _by_order(parts: Parts) -> dict[str, date]:
    year, first, other = parts["year"], parts["first"], parts["other"]
    found = {"dmy": _date_or_none(year, other, first), "mdy": _date_or_none(year, first, other)}
    return {order: day for order, day in found.items() if day}


def _date_of(parts: Parts, locale: Locale) -> date:
    if len(parts["year"] or "") < 4:
        raise CellError("has a year of two digits, which could be in any century. Write all four.")
    if "first" in parts:
        day = _choose_date(_by_order(parts), locale)
    else:
        month = (parts["month"] or "").lower()
        if not month.isdigit() and month not in _MONTH_NUMBERS:
            raise CellError("does not have an English month name. Write the date as 2020-03-25.")
        day = _date_or_none(parts["year"], _MONTH_NUMBERS.get(month, month), parts["day"])
    if day is None:
        raise CellError("is not a day of the calendar. Check the day and the month.")
    if parts["weekday"] and parts["weekday"].lower() != _WEEKDAYS[day.weekday()]:
        raise CellError("names a day of the week that the date does not fall on. Correct one of them.")
    return day


def _choose_date(found: dict[str, date], locale: Locale) -> date | None:
    if locale.date_order is not None and locale.date_order in found:
        return found[locale.date_order]
    if found and locale.is_stated:
        raise CellError(f"is not a date in the order {locale.date_order}.", Remedy.CHANGE_DATE_ORDER)
    if len(set(found.values())) > 1:
        one, other = (f"{day.day} {MONTHS[day.month - 1]}" for day in found.values())
        raise CellError(f"could be {one} or {other}.", Remedy.SET_DATE_ORDER, "ambiguous_value")
    return next(iter(found.values()), None)


def _time_of(parts: Parts) -> time:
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
        raise CellError("is not a time of day. Write it as 14:30 or 2:30 PM.") from None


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
        raise CellError(
            "has a time zone's short name, and those are not unique. Write an offset such as -05:00, "
            "or leave it out and set timezone."
        )
    return UTC if parts["zone"] else None


def _parse_datetime(cell: Cell, locale: Locale) -> datetime:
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
        raise CellError("is not a date. Write it as 2020-03-25 or 25 March 2020.")
    return datetime.combine(_date_of(parts, locale), _time_of(parts))


def _localize(moment: datetime, zone: tzinfo) -> datetime:
    earlier, later = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    before, after = earlier.utcoffset() or timedelta(), later.utcoffset() or timedelta()
    if before < after:
        raise CellError(f"never was the time in {zone}, because the clocks went forward. Correct it.")
    if before > after:
        remedy = f"Add its offset, such as {earlier:%z}."
        raise CellError(f"was the time twice in {zone}, because the clocks went back.", remedy, "ambiguous_value")
    return earlier


def _day_first(text: str) -> date:
    day, month, year = _date_parts(text)
    return date(int(year), int(month), int(day))


def _month_first(text: str) -> date:
    month, day, year = _date_parts(text)
    return date(int(year), int(month), int(day))


class _DateBase(ValueType):
    compatible_kinds = ("date", "datetime", "text")
    locale_option = "date_order"

    def interpretations(self, text: str) -> Mapping[str, date]:
        parts = _split(text)  # Only a form such as 03/04/2020 depends on the order.
        return _by_order(parts) if parts and "first" in parts and len(parts["year"] or "") == 4 else {}

    def uninformative_pattern(self, proved: str | None, has_ambiguous: bool) -> str:
        # A date that fits the proved order may also be the first that needed the proof.
        known = {None: "", "dmy": f"{DAY_FIRST}|", "mdy": f"{MONTH_FIRST}|"}[proved if has_ambiguous else None]
        return known + _YEAR_FIRST


class Date(_DateBase):
    kind, native = "date", date

    def parse(self, cell: Cell, locale: Locale) -> date:
        moment = _parse_datetime(cell, locale)
        if moment.time() != time():
            raise CellError("has a time of day, and this column holds only the date. Remove the time.")
        return moment.date()

    def fast_parsers(self, locale: Locale) -> list[FastParser]:
        in_order = {None: [], "dmy": [(DAY_FIRST, _day_first)], "mdy": [(MONTH_FIRST, _month_first)]}
        return [(_ISO_DATE, date.fromisoformat), *in_order[locale.date_order]]

    def packed_pattern(self, locale: Locale) -> str:
        return _ISO_DATE

    def parse_sheet_column(self, cells: Sequence[Any]) -> list[date]:
        if type(cells[0]) is not datetime or set(map(datetime.time, cells)) != {time()}:
            raise ValueError
        return list(map(datetime.date, cells))


@dataclass(frozen=True)
class DateTime(_DateBase):
    """Parses a date with a time. An aware value is in UTC; a naive one is the local time in the file's zone."""

    kind = "datetime"

    clock_zone: tzinfo = UTC
    """For an aware type, the zone of the values that are stored without one."""

    def parse(self, cell: Cell, locale: Locale) -> datetime:
        moment = _parse_datetime(cell, locale)
        try:
            if not self.aware:
                return moment.astimezone(locale.zone).replace(tzinfo=None) if moment.tzinfo else moment
            return (moment if moment.tzinfo else _localize(moment, locale.zone)).astimezone(UTC)
        except OverflowError:
            raise CellError("lies outside the years 1 to 9999.") from None

    def fast_parsers(self, locale: Locale) -> list[FastParser]:
        return [] if self.aware else [(_ISO_DATETIME, datetime.fromisoformat)]

    def coerce(self, value: Any, locale: Locale) -> Any:
        if isinstance(cell := to_cell(value), datetime) and cell.tzinfo and not self.aware:
            return cell.replace(tzinfo=None)
        return super().coerce(cell, locale)

    def to_schema(self, value: Any) -> Any:
        is_clock_time = self.aware and isinstance(value, datetime) and value.tzinfo is None
        return value.replace(tzinfo=self.clock_zone) if is_clock_time else value

    def to_cell(self, value: Any) -> Cell:
        return to_cell(self.to_schema(value))


class Time(ValueType):
    kind, compatible_kinds = "time", ("text", "duration")

    def parse(self, cell: Cell, locale: Locale) -> time:
        if isinstance(cell, float) and 0 <= cell < 1:
            cell = serial_to_timedelta(cell)
        if isinstance(cell, timedelta) and cell.days == 0:
            cell = (datetime.min + cell).time()
        if isinstance(cell, str) and (match := _TIME.fullmatch(" ".join(cell.split()))):
            cell = _time_of(match.groupdict())
        if not isinstance(cell, time):
            raise CellError("is not a time of day. Write it as 14:30 or 2:30 PM.")
        if cell.tzinfo is not None and not self.aware:
            raise CellError("has a time zone, and this column holds none. Remove it.")
        if cell.tzinfo is None and self.aware:
            if (offset := locale.zone.utcoffset(None)) is None:
                raise CellError(f"needs an offset such as +01:00, because that of {locale.zone} depends on the date.")
            return cell.replace(tzinfo=timezone(offset))
        return cell


class Duration(ValueType):
    kind, native, compatible_kinds = "duration", timedelta, ("text", "time")

    def parse(self, cell: Cell, locale: Locale) -> timedelta:
        if isinstance(cell, timedelta):
            return cell
        if isinstance(cell, time) and cell.tzinfo is None:
            return datetime.combine(date.min, cell) - datetime.min
        if isinstance(cell, str) and (match := _DURATION.fullmatch(cell)):
            days, sign, hours, minutes, seconds = match.groups()
            clock = timedelta(hours=int(hours), minutes=int(minutes), microseconds=int(Decimal(seconds) * 10**6))
            return timedelta(days=int(days or 0)) + (-clock if sign else clock)
        raise CellError("is not a length of time. Write hours, minutes and seconds, as in 26:30:00.")


def to_clock_time(moment: datetime, zone: tzinfo) -> datetime:
    """Converts an aware time to the naive local time in `zone`, for a column that stores local times."""
    clock = moment.astimezone(zone)
    if clock.fold:
        raise CellError(f"was the time twice in {zone}, and this column can hold only the first. Correct it.")
    return clock.replace(tzinfo=None)
