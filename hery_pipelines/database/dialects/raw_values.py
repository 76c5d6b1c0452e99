"""Converts the raw values that the drivers give into JSON, and back."""

from typing import Any

from hery_pipelines.formats.cell_text import cell_text


def to_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    return value if isinstance(value, str | int | float | None) else cell_text(value)


def from_json(value: Any) -> Any:
    return bytes.fromhex(value["hex"]) if isinstance(value, dict) else value
