"""Converts a value to a cell's XML. A value that a spreadsheet's number cannot hold exactly is written as text."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from math import isfinite
from sys import float_info
from typing import Any

from hery_pipelines.formats.base import MILLISECONDS_A_DAY, SHEET_DIGITS, BadCell, LinkedText, ShownNumber
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.formats.number_formats import BOOLEAN
from hery_pipelines.formats.serial_dates import EPOCH_1900
from hery_pipelines.formats.sheet_limits import MAX_TEXT_LENGTH
from hery_pipelines.formats.xlsx.styles import DATE, DATETIME, DURATION, GENERAL, TEXT, TIME, WHOLE
from hery_pipelines.formats.xlsx.text import element_text, excel_length

Encoded = tuple[str | None, str]
"""A cell's number format (None for the column's format), and the XML that follows its attribute s."""

_MAX_PLACES = 30
_MAX_CODES = 150  # Excel takes about 200 number formats.
_MAX_DAYS = 2_958_465  # Excel shows no time after the year 9999.
_ERRORS = ("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A")
_DAY = timedelta(days=1)


class UnwritableCell(Exception):
    """A value cannot be written to a workbook. The message continues a sentence that begins with its row and column."""


class Encoders(dict[type, Callable[[Any], Encoded]]):
    """Maps a class to its encoder. With `verbatim`, a cell that was read keeps its type, even if it displays badly."""

    def __init__(self, epoch: datetime, *, verbatim: bool) -> None:
        self._epoch = epoch
        self._verbatim = verbatim
        # Excel and LibreOffice disagree by a day on the dates before March 1900.
        self._first_day = max(epoch, datetime(1900, 1, 1) if verbatim else datetime(1900, 3, 1))
        self._codes: set[str] = set()
        self |= {
            str: _text,
            bool: _boolean,
            int: _integer,
            float: _float,
            Decimal: _decimal,
            datetime: self._datetime,
            date: self._date,
            time: _time,
            timedelta: self._duration,
            BadCell: _error,
            ShownNumber: self._shown,
            LinkedText: _link,
        }

    def __missing__(self, cls: type) -> Callable[[Any], Encoded]:
        for base in cls.__mro__:
            if base in self:
                return self[base]
        raise UnwritableCell(f"holds a value of the type {cls.__name__}, which a spreadsheet has no cell for.")

    def _serial(self, moment: datetime) -> float | None:
        if moment < self._first_day or moment.microsecond % 1000:
            return None
        span = moment - self._epoch
        if span.days < 61 and self._epoch == EPOCH_1900:
            span -= _DAY  # Excel counts a 29 February 1900.
        return span / _DAY

    def _date(self, value: date) -> Encoded:
        serial = self._serial(datetime(value.year, value.month, value.day))
        return _exact_text(value.isoformat()) if serial is None else (DATE, f"><v>{serial:.0f}</v></c>")

    def _datetime(self, value: datetime) -> Encoded:
        aware = value.utcoffset() is not None
        try:
            moment = value.astimezone(UTC).replace(tzinfo=None) if aware else value
        except OverflowError:
            return _exact_text(value.isoformat(sep=" "))
        code = DATETIME + (".000" if moment.microsecond else "") + (r'\ "UTC"' if aware else "")
        serial = self._serial(moment)
        if serial is not None:
            # The reader gives every date as a midnight.
            is_date = self._verbatim and not aware and serial.is_integer()
            return DATE if is_date else code, f"><v>{serial!r}</v></c>"
        if self._verbatim and not moment.microsecond % 1000:
            return code, f' t="d"><v>{moment.isoformat()}</v></c>'
        return _exact_text(value.isoformat(sep=" "))

    def _duration(self, value: timedelta) -> Encoded:
        # Excel shows a negative time as ##### unless the epoch is 1904.
        shown = value.days >= 0 or self._epoch != EPOCH_1900
        if not value.microseconds % 1000 and (self._verbatim or (shown and abs(value.days) < _MAX_DAYS)):
            return DURATION + (".000" if value.microseconds else ""), f"><v>{value / _DAY!r}</v></c>"
        return _exact_text(cell_text(value))

    def _shown(self, value: ShownNumber) -> Encoded:
        if len(value.code) > 255 or (value.code not in self._codes and len(self._codes) >= _MAX_CODES):
            return _exact_text(cell_text(value))
        self._codes.add(value.code)
        return value.code, f"><v>{float(value)!r}</v></c>"


def _text(value: str) -> Encoded:
    if len(value) > MAX_TEXT_LENGTH // 2 and (length := excel_length(value)) > MAX_TEXT_LENGTH:
        raise UnwritableCell(f"has {length:,} characters, and a cell of a workbook holds {MAX_TEXT_LENGTH:,}.")
    code = TEXT if value[:1] == "'" else None  # Or an import would take the apostrophe off digits.
    # Joined with +, since formatting would give the name of an enum's member and not its text.
    return code, ' t="inlineStr"><is><t xml:space="preserve">' + element_text(value) + "</t></is></c>"


def _exact_text(value: str) -> Encoded:
    """Encodes text that a spreadsheet must not turn into a number when the cell is edited."""
    return TEXT, _text(value)[1]


def _link(value: LinkedText) -> Encoded:
    return _text(value.text)


def _boolean(value: bool) -> Encoded:
    return BOOLEAN, f' t="b"><v>{value:d}</v></c>'


def _integer(value: int) -> Encoded:
    if abs(value) < 10**SHEET_DIGITS:
        return WHOLE, f"><v>{int(value)}</v></c>"
    return _decimal(Decimal(value))


def _float(value: float) -> Encoded:
    text = float.__repr__(value)
    size = abs(value)
    # Excel takes a subnormal number for zero.
    if not isfinite(value) or 0 < size < float_info.min:
        return _exact_text(text)
    return WHOLE if 1e11 <= size < 10**SHEET_DIGITS and value.is_integer() else GENERAL, f"><v>{text}</v></c>"


def _decimal(value: Decimal) -> Encoded:
    text = f"{value:f}"
    whole, _, fraction = text.lstrip("-").partition(".")
    digits = (whole + fraction.rstrip("0")).lstrip("0")
    # What stays text is too long to be taken for a number with a thousands separator, as 1.234 could be.
    if not value.is_finite() or len(digits) > SHEET_DIGITS or len(fraction) > _MAX_PLACES:
        return _exact_text(text)
    return "0." + "0" * len(fraction) if fraction else WHOLE, f"><v>{text}</v></c>"


def _time(value: time) -> Encoded:
    if value.tzinfo is not None or value.microsecond % 1000:
        return _exact_text(value.isoformat())
    milliseconds = ((value.hour * 60 + value.minute) * 60 + value.second) * 1000 + value.microsecond // 1000
    return TIME + (".000" if value.microsecond else ""), f"><v>{milliseconds / MILLISECONDS_A_DAY!r}</v></c>"


def _error(value: BadCell) -> Encoded:
    # Excel knows no other errors. A formula is not written back: it would run, and on other rows than it meant.
    return GENERAL, f' t="e"><v>{value.text if value.text in _ERRORS else "#VALUE!"}</v></c>'
