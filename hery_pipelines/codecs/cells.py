"""Converts a value of any class into a cell or a text, whatever its field."""

import enum
import json
import unicodedata
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from hery_pipelines.codecs.annotations import SECRETS
from hery_pipelines.codecs.documents import to_document
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import cell_text

ALREADY_CELLS = {str, int, float, bool, Decimal, date, time, timedelta, type(None)}


def to_cell(value: Any) -> Cell:
    if type(value) in ALREADY_CELLS:
        return value  # type: ignore[no-any-return]
    match value:
        case enum.Enum():
            return to_cell(value.value)
        case datetime():
            return value.astimezone(UTC) if value.tzinfo else value
        case int() | float() | Decimal() | date():
            return value
        case _ if isinstance(value, SECRETS):
            return to_cell(value.get_secret_value())
        case bytes() | bytearray() | memoryview():
            return "\\x" + value.hex()
        case dict() | list() | tuple() | set() | frozenset() | BaseModel():
            return json_text(value)
        case _:
            return str(value)


def json_text(value: Any, sort_keys: bool = False) -> str:
    return json.dumps(to_document(value), ensure_ascii=False, sort_keys=sort_keys)


def in_utc(value: datetime | time) -> datetime | time:
    """Normalises a value read from a zone-aware column. A naive one is taken as UTC, and a datetime is moved to UTC."""
    if value.tzinfo is None:  # SQLite returns a stored UTC time without its zone.
        return value.replace(tzinfo=UTC)
    # In Python, a time in a zone's repeated hour never equals a time in another zone.
    return value.astimezone(UTC) if isinstance(value, datetime) else value


def list_text(names: Iterable[Any], separator: str) -> str:
    """Joins the sorted names into one cell, and quotes those that need it."""

    def quote(text: str) -> str:
        return '"' + text.replace('"', '""') + '"' if {separator, '"', "\r", "\n"} & set(text) else text

    gap = separator if separator.isspace() else separator + " "
    return gap.join(map(quote, sorted(cell_text(to_cell(name)) for name in names)))


def as_imported(cell: Cell) -> str:
    """Returns a cell's text as an import would see it."""
    return cell_text(cell).replace("\r\n", "\n").strip()


def value_text(value: Any) -> str:
    """Returns a text that is the same for equal values, such as 1.5 and 1.50."""
    text = cell_text(to_cell(value))
    return text.rstrip("0").rstrip(".") if isinstance(value, Decimal) and "." in text else text


def fold(name: Any) -> str:
    """Returns a key that is the same for names that differ only in case, runs of spaces or Unicode form."""
    if not isinstance(name, str):
        return value_text(name)
    if not name.isascii():
        name = unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())
    return " ".join(name.lower().split())
