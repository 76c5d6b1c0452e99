"""Converts a value of any class into a cell or a text, whatever its field."""

import enum
import json
import re
import unicodedata
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from hery_pipelines.codecs.annotations import SECRETS
from hery_pipelines.codecs.documents import to_document
from hery_pipelines.formats.base import SHEET_DIGITS, Cell
from hery_pipelines.formats.cell_text import cell_text

ZERO_WIDTH = dict.fromkeys(
    [0xAD, *range(0x200B, 0x2010), *range(0x202A, 0x202F), 0x2060, *range(0x2066, 0x206A), 0xFEFF]
)
"""Removes, through `str.translate`, the characters that take no room: joiners, soft hyphens and marks of direction."""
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


def as_imported(cell: Cell) -> str:
    """Returns a cell's text as an import would see it."""
    return cell_text(cell).replace("\r\n", "\n").strip()


def value_text(value: Any) -> str:
    """Returns a text that is the same for equal values, such as 1.5 and 1.50."""
    if type(value) is str:
        return value
    text = cell_text(to_cell(value))
    return text.rstrip("0").rstrip(".") if isinstance(value, Decimal) and "." in text else text


def fold(name: Any) -> str:
    """Returns a key that is the same for names that differ only in case, spaces, unseen characters or Unicode form."""
    if not isinstance(name, str):
        return value_text(name)
    if not name.isascii():
        name = unicodedata.normalize("NFD", unicodedata.normalize("NFD", name.translate(ZERO_WIDTH)).casefold())
    return " ".join(name.lower().split())


def usual_spelling(key: Any, ignores_case: bool) -> Any:
    """Returns a part of a key without zero-width characters, with plain spaces and in one Unicode form."""
    if not isinstance(key, str):
        return key
    if not key.isascii():
        key = unicodedata.normalize("NFC", re.sub(r"[^\S\0-\x7f]", " ", key.translate(ZERO_WIDTH))).strip(" ")
    return key.lower() if ignores_case else key


def canonical_text(cell: Cell) -> str:
    """Returns a text that is the same for a cell as it was exported, and as a spreadsheet holds it."""
    if isinstance(cell, str):
        return as_imported(cell)
    if isinstance(cell, float):
        cell = Decimal(f"{cell:.{SHEET_DIGITS}g}")
    return "0" if isinstance(cell, Decimal) and not cell else value_text(cell)
