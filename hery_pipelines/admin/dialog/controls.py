"""The dialog's form controls for the plain options, and their texts."""

from typing import Any

from hery_pipelines.option_shapes import options_of
from hery_pipelines.options import ImportOptions
from hery_pipelines.runs.choices import READING

GENERAL = ("mode", "format", "max_rejected", "max_deleted", "on_duplicate", "on_conflict", "batch_size")
"""The options that hold for every sheet of a file, and that are never remembered."""
CONTROLS = {each.name: each for each in options_of(ImportOptions) if each.name in (*GENERAL, *READING)}


def from_text(name: str, text: str | None) -> Any:
    """Returns the value that a control's text gives, or None if it is empty."""
    if not (text := (text or "").strip()):
        return None
    if CONTROLS[name].shape == "list":
        return [each.strip() for each in text.split(",") if each.strip()]
    return getattr(ImportOptions(**dict[str, Any]({name: text})), name)


def to_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return ", ".join(value)
    if isinstance(value, bool):
        return str(value).lower()
    return "tab" if value == "\t" else str(value)
