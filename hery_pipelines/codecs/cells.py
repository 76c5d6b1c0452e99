"""Turns stored values into cells: the exported form."""

import enum
import json
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from hery_pipelines.codecs.annotations import SECRETS
from hery_pipelines.codecs.json import to_document
from hery_pipelines.formats.base import SHEET_DIGITS, Cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.mapping.model import Field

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


def field_cell(field: Field, value: Any) -> Cell:
    """The cell for what a field has stored: its column's value, its parent's name, or its list's names."""
    if value is None:
        return None
    if field.link and field.association:
        return list_text(value, field.link.separator)
    if field.cell_type.kind == "json":
        return json_text(value)
    if field.cell_type.kind == "datetime" and field.cell_type.aware and isinstance(value, datetime):
        return in_utc(value)
    if field.cell_type.kind == "decimal" and isinstance(value, float) and float(f"{value:.{SHEET_DIGITS}g}") != value:
        return Decimal(repr(value))  # As a spreadsheet's number, this field would read only 15 digits of it again.
    return to_cell(value)


def in_utc(value: datetime | time) -> datetime | time:
    """What was read from a zone-aware column."""
    if value.tzinfo is None:  # SQLite gives back without its zone the UTC that it was given.
        return value.replace(tzinfo=UTC)
    # Python holds a time in a zone's repeated hour unequal to every time in another zone.
    return value.astimezone(UTC) if isinstance(value, datetime) else value


def list_text(names: Iterable[Any], separator: str) -> str:
    def item(text: str) -> str:
        return '"' + text.replace('"', '""') + '"' if {separator, '"', "\r", "\n"} & set(text) else text

    gap = separator if separator.isspace() else separator + " "
    return gap.join(map(item, sorted(cell_text(to_cell(name)) for name in names)))


def as_imported(cell: Cell) -> str:
    """A cell's text as an import would see it."""
    return cell_text(cell).replace("\r\n", "\n").strip()
