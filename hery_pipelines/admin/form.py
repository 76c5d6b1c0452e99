"""The dialog's form: its controls are made from `ImportOptions`, and what it sends is read back into them."""

from typing import Any

from hery_pipelines.admin import uploads
from hery_pipelines.admin.access import Principal
from hery_pipelines.admin.pending_uploads import StagedFile
from hery_pipelines.admin.routing import SCOPE_PREFIX, prefixed
from hery_pipelines.importing.parse.sniff import corrected
from hery_pipelines.option_shapes import options_of
from hery_pipelines.options import ImportOptions

COLUMN_PREFIX = "column."
FIELD_PREFIX = "field."
LEAVE_OUT = "leave out"

_ASKED_OTHERWISE = ("dry_run", "scope", "amends", "column_map", "ignore_columns")
CONTROLS = [each for each in options_of(ImportOptions) if each.name not in _ASKED_OTHERWISE]


def options_from(visitor: Principal, staged: StagedFile, form: dict[str, str]) -> ImportOptions:
    given: dict[str, Any] = {"amends": form.get("amends") or None, "scope": prefixed(form, SCOPE_PREFIX) or None}
    for control in CONTROLS:
        if (text := form.get(control.name, "")).strip():
            if control.shape == "list":
                given[control.name] = [each.strip() for each in text.split(",") if each.strip()]
            else:  # A sheet's name may well end in a space.
                given[control.name] = text if control.name == "sheet" else text.strip()
    options = uploads.completed(visitor, staged, uploads.permitted(visitor, staged, given))
    choices = {
        title: None if choice == LEAVE_OUT else choice.removeprefix(FIELD_PREFIX)
        for title, choice in prefixed(form, COLUMN_PREFIX).items()
        if choice
    }
    return corrected(visitor.importable(staged.resource), options, choices)


def text_of(value: object) -> str:
    """An option's value as its control holds it."""
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else "tab" if value == "\t" else str(value)
