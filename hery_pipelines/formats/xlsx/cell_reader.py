"""Converts a cell's stored text to a value, according to the cell's type and style."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from math import isfinite, nan

from hery_pipelines.formats.base import BadCell, Cell
from hery_pipelines.formats.number_formats import BOOLEAN, number_class, temporal_kind
from hery_pipelines.formats.serial_dates import from_iso, from_serial
from hery_pipelines.formats.sheets import bad_cell, error_cell, no_date, no_number, typed_text
from hery_pipelines.formats.xlsx.styles import TEXT
from hery_pipelines.formats.xlsx.text import decode_escapes
from hery_pipelines.formats.xlsx.workbook import Workbook
from hery_pipelines.messages import replace_surrogates

Converter = Callable[[str], Cell]
"""Converts a cell's text, which must not be empty. Raises ValueError for a damaged cell, or `CellTooLong`."""

_NO_BOOLEAN = "is stored as TRUE or FALSE, but is neither. Type the value again."
_MAX_STYLE_LENGTH = 20
_BOOLEANS = {"1": True, "true": True, "0": False, "false": False}
# A whole day from 1927 on, which needs neither rounding nor Excel's rules for 1900.
_is_usual_day = re.compile("[1-9][0-9]{4}").fullmatch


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


class Converters(dict[tuple[str, str], Converter]):
    """Maps a cell's attributes t and s to its converter, made on first use. Raises ValueError for unknown ones."""

    def __init__(self, workbook: Workbook, shared_string: Converter, max_length: int, any_protected: bool) -> None:
        """`any_protected` says whether some shared string may be digits after an apostrophe."""
        self._workbook = workbook
        self._max_length, self._any_protected = max_length, any_protected
        self._by_type = {"s": shared_string, "str": self._text, "inlineStr": self._text, "b": _boolean, "e": error_cell}
        self._by_format: dict[tuple[bool, str], Converter] = {}

    def __missing__(self, key: tuple[str, str]) -> Converter:
        cell_type, style = key
        if cell_type == "inlineStr" or (cell_type == "s" and self._any_protected):
            convert = self._by_type[cell_type]
            return lambda text: self._unprotected(convert(text), style)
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

    def inline(self, text: str, style: str) -> Cell:
        """Converts an inline string whose escapes are decoded."""
        return self._unprotected(text_cell(text, self._max_length), style)

    def _unprotected(self, cell: Cell, style: str) -> Cell:
        if not (isinstance(cell, str) and cell.startswith("'")):
            return cell
        index = int(style[:_MAX_STYLE_LENGTH] or 0)
        return cell if self._workbook.number_formats[index : index + 1] == [TEXT] else typed_text(cell)

    def _text(self, text: str) -> Cell:
        return text_cell(decode_escapes(text), self._max_length)

    def _number_converter(self, code: str) -> Converter:
        if code == BOOLEAN:
            # LibreOffice may save a boolean as a number in this format.
            return lambda text: _BOOLEANS[text] if text in ("0", "1") else _number(float, text)
        epoch = self._workbook.epoch
        if kind := temporal_kind(code):

            def temporal(text: str) -> Cell:
                if kind == "date" and _is_usual_day(text):
                    return epoch + timedelta(int(text))
                number = _number(float, text)
                if not isinstance(number, float):
                    return number
                value = from_serial(number, kind, epoch)
                return no_date(text) if value is None else value

            return temporal
        return partial(_number, number_class(code))


def _number(cls: type[float], text: str) -> Cell:
    try:
        number = cls(text)
    except ValueError:
        number = nan
    if isfinite(number) and "_" not in text:
        return number
    return no_number(text)


def _boolean(text: str) -> Cell:
    value = _BOOLEANS.get(text.strip().lower())
    return bad_cell(text, _NO_BOOLEAN) if value is None else value


def _iso_converter(code: str) -> Converter:
    kind = temporal_kind(code)

    def convert(text: str) -> Cell:
        value = from_iso(text.strip(), kind)
        return no_date(text) if value is None else value

    return convert
