"""Converts a cell's stored text to a value, according to the cell's type and style."""

from collections.abc import Callable
from math import isfinite, nan

from hery_pipelines.formats.base import BadCell, Cell, PaddedNumber
from hery_pipelines.formats.xlsx.dates import from_iso, from_serial
from hery_pipelines.formats.xlsx.number_formats import temporal_kind, zero_padder
from hery_pipelines.formats.xlsx.styles import BOOLEAN
from hery_pipelines.formats.xlsx.text import decode_escapes
from hery_pipelines.formats.xlsx.workbook import Workbook
from hery_pipelines.messages import replace_surrogates

Converter = Callable[[str], Cell]
"""Converts a cell's text, which must not be empty. Raises ValueError for a damaged cell, or `CellTooLong`."""

_NO_DATE = "is formatted as a date, but there is no such date. Type the date again."
_NO_BOOLEAN = "is stored as TRUE or FALSE, but is neither. Type the value again."
_MAX_STYLE_LENGTH = 20
_BOOLEANS = {"1": True, "true": True, "0": False, "false": False}


class CellTooLong(ValueError):
    """A cell's text is longer than the limit."""


def text_cell(text: str, max_length: int) -> str | BadCell:
    """Checks the length and the characters of a text, and returns its cell. Decode its escapes first."""
    if len(text) > max_length:
        raise CellTooLong
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return BadCell(replace_surrogates(text), "has a broken character. Type it again.")
    return text


def uncalculated_cell(formula: str, programs: str) -> BadCell:
    return BadCell(
        f"={formula[:255]}",
        f"is a formula that has not been calculated. Open the workbook in {programs} and save it, or type the value.",
    )


class Converters(dict[tuple[str, str], Converter]):
    """Maps a cell's attributes t and s to its converter, made on first use. Raises ValueError for unknown ones."""

    def __init__(self, workbook: Workbook, shared_string: Converter, max_length: int) -> None:
        self._workbook = workbook
        self._max_length = max_length
        self._by_type = {"s": shared_string, "str": self._text, "inlineStr": self._text, "b": _boolean, "e": _error}
        self._by_format: dict[tuple[bool, str], Converter] = {}

    def __missing__(self, key: tuple[str, str]) -> Converter:
        cell_type, style = key
        if cell_type in self._by_type:
            return self._by_type[cell_type]
        # Without its style, a date looks the same as a number.
        if cell_type not in ("", "n", "d") or len(style) > _MAX_STYLE_LENGTH:
            raise ValueError(key)
        if not 0 <= (index := int(style or 0)) < len(self._workbook.number_formats):
            raise ValueError(key)
        is_iso, code = cell_type == "d", self._workbook.number_formats[index]
        if (is_iso, code) not in self._by_format:
            self._by_format[is_iso, code] = _iso_converter(code) if is_iso else self._number_converter(code)
        if style in ("", str(index)):  # Other forms, such as 007, could fill the cache without limit.
            self[key] = self._by_format[is_iso, code]
        return self._by_format[is_iso, code]

    def _text(self, text: str) -> Cell:
        return text_cell(decode_escapes(text), self._max_length)

    def _number_converter(self, code: str) -> Converter:
        if code == BOOLEAN:
            # LibreOffice may save a boolean as a number in this format.
            return lambda text: _BOOLEANS[text] if text in ("0", "1") else _number(text)
        epoch = self._workbook.epoch
        if kind := temporal_kind(code):

            def temporal(text: str) -> Cell:
                number = _number(text)
                if not isinstance(number, float):
                    return number
                value = from_serial(number, kind, epoch)
                return _bad_cell(text, _NO_DATE) if value is None else value

            return temporal
        if pad := zero_padder(code):

            def padded(text: str) -> Cell:
                number = _number(text)
                if isinstance(number, float) and (shown := pad(number)):
                    return PaddedNumber(number, shown)
                return number

            return padded
        return _number


def _bad_cell(text: str, reason: str) -> Cell:
    """Returns a `BadCell` with the start of the text, which is enough to find it. Blank text is an empty cell."""
    return BadCell(text.strip()[:255], reason) if text.strip() else ""


def _number(text: str) -> Cell:
    try:
        number = float(text)
    except ValueError:
        number = nan
    if isfinite(number) and "_" not in text:
        return number
    return _bad_cell(text, "is stored as a number, but is none. Type the value again.")


def _boolean(text: str) -> Cell:
    value = _BOOLEANS.get(text.strip().lower())
    return _bad_cell(text, _NO_BOOLEAN) if value is None else value


def _error(text: str) -> Cell:
    return _bad_cell(text, "is an error in the spreadsheet. Mend the formula or type the value.")


def _iso_converter(code: str) -> Converter:
    kind = temporal_kind(code)

    def convert(text: str) -> Cell:
        value = from_iso(text.strip(), kind)
        return _bad_cell(text, _NO_DATE) if value is None else value

    return convert
