"""Converts a workbook's serial numbers and ISO texts to dates, times and durations."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

from hery_pipelines.formats.base import MILLISECOND, serial_to_timedelta

EPOCH_1900 = datetime(1899, 12, 30)
EPOCH_1904 = datetime(1904, 1, 1)

Temporal = datetime | time | timedelta
TemporalKind = Literal["date", "utc", "time", "elapsed"]

_ISO_DURATION = re.compile(r"(-?)P(?=.*\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?")


def from_serial(serial: float, kind: TemporalKind, epoch: datetime) -> Temporal | None:
    """Converts a serial number to a date, time or duration. Returns None if there is no such date."""
    try:
        span = serial_to_timedelta(serial)
        if kind == "elapsed":
            return span
        if kind == "time" and 0 <= serial < 1:
            return (epoch + span).time()
        if span.days < 61 and epoch == EPOCH_1900:
            # Excel counts a 0 January and a 29 February in 1900.
            if not 1 <= span.days < 60:
                return None
            span += timedelta(days=1)
        if span.days < 0:
            return None
        return (epoch + span).replace(tzinfo=UTC) if kind == "utc" else epoch + span
    except OverflowError:
        return None


def from_iso(text: str, kind: TemporalKind | None) -> Temporal | None:
    """Parses ISO 8601 text, given the `kind` of the cell's number format. Returns None if there is no such date."""
    try:
        if match := _ISO_DURATION.fullmatch(text):
            days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[1:])
            span = timedelta(days=days, hours=hours, minutes=minutes, milliseconds=round(seconds * 1000))
            return -span if match[1] else span
        if ":" in text[:4]:
            moment = _round_to_millisecond(datetime.combine(EPOCH_1900, time.fromisoformat(text)))
            return moment.replace(tzinfo=None) - EPOCH_1900 if kind == "elapsed" else moment.timetz()
        moment = _round_to_millisecond(datetime.fromisoformat(text))
        if kind == "time" and moment.date() in (date(1899, 12, 30), date(1899, 12, 31)):
            return moment.time()
        if moment.tzinfo:
            return moment.astimezone(UTC)
        return moment.replace(tzinfo=UTC) if kind == "utc" else moment
    except (ValueError, OverflowError):
        return None


def _round_to_millisecond(moment: datetime) -> datetime:
    return moment.replace(microsecond=0) + MILLISECOND * round(moment.microsecond / 1000)
