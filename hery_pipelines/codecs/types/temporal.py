"""Dates, times and durations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any

from hery_pipelines.codecs.base import CellError, FastParser, Locale, ValueType
from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.types.date_text import NO_TIME, TIME_OF_DAY, dates_by_order, parse_datetime, time_of
from hery_pipelines.codecs.types.text import joined_by
from hery_pipelines.formats.base import Cell, serial_to_timedelta
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.remedies import Remedy

_DURATION = re.compile(r"(?:(-?[0-9]{1,7}) days?,? )?(-?)([0-9]{1,9}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{1,6})?)")
DAY_FIRST = r"[0-9]{1,2}[-/.](?:0?[1-9]|1[0-2])[-/.][0-9]{4}"
MONTH_FIRST = r"(?:0?[1-9]|1[0-2])[-/.][0-9]{1,2}[-/.][0-9]{4}"
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_DATETIME = _ISO_DATE + r"[ T](?:[01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?"
_date_parts = re.compile("[-/.]").split
_YEAR_FIRST = r"[0-9]{4}[^\0]*+"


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
        return dates_by_order(text)

    def is_presumed(self, text: str) -> bool:
        return re.match(r"[0-9]{2}\.(?:0[1-9]|1[0-2])\.[0-9]{2}(?![0-9])", text) is not None

    def join(self, parts: Sequence[Cell]) -> Cell:
        first, second, *others = parts
        is_time_first = TIME_OF_DAY.fullmatch(cell_text(first).strip())
        return joined_by(" ", [second, first, *others] if is_time_first else parts)

    def uninformative_pattern(self, proved: str | None, has_ambiguous: bool) -> str:
        # A date that fits the proved order may also be the first that needed the proof.
        known = {"dmy": f"{DAY_FIRST}|", "mdy": f"{MONTH_FIRST}|"}.get(proved or "", "") if has_ambiguous else ""
        return known + _YEAR_FIRST


class Date(_DateBase):
    kind, native = "date", date

    def parse(self, cell: Cell, locale: Locale) -> date:
        moment = parse_datetime(cell, locale)
        if locale.rounding and moment.tzinfo:
            return DateTime().parse(moment, locale).date()
        if moment.time() != time() and not locale.rounding:
            raise CellError("has a time of day, and this column holds only the date.", Remedy.DROP_TIME)
        return moment.date()

    def fast_parsers(self, locale: Locale) -> list[FastParser]:
        in_order = {"dmy": [(DAY_FIRST, _day_first)], "mdy": [(MONTH_FIRST, _month_first)]}
        return [(_ISO_DATE, date.fromisoformat), *in_order.get(locale.date_order or "", [])]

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
        moment = parse_datetime(cell, locale)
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
        if isinstance(cell, str) and (match := TIME_OF_DAY.fullmatch(" ".join(cell.split()))):
            cell = time_of(match.groupdict())
        if not isinstance(cell, time):
            raise CellError(NO_TIME)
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
