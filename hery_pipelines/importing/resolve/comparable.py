"""Stored values in the forms that a comparison and a schema need."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from hery_pipelines.codecs.cells import json_text, to_cell
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.resolve.lookup_cache import Match
from hery_pipelines.mapping.model import Field

UNKNOWN = object()
"""The id of a name that has none."""


def comparable(field: Field, values: Sequence[Any], matches: Mapping[Any, Match] | None = None) -> list[Any]:
    """Values in a form that is equal only where storing one over the other would change nothing."""
    if matches is not None:
        ids = {name: match.id if match.state == "found" else UNKNOWN for name, match in matches.items()}
        if field.association:
            return [frozenset(map(ids.get, names or ())) for names in values]
        return list(map(ids.get, values))
    if field.cell_type.kind == "json":
        return [json_text(value, sort_keys=True) for value in values]  # Python holds true equal to 1.
    return list(values)


def schema_input(field: Field, stored: Any, shown: Any) -> Any:
    """A stored value as the schema would take it."""
    if field.schema_sees_id:
        return list(stored) if field.association else stored
    if field.association or shown is None:
        return shown
    if field.cell_type.kind == "json":
        return copy.deepcopy(shown)  # A validator may change it in place.
    if field.cell_type.kind == "text":
        return cell_text(to_cell(shown))
    return to_cell(shown) if field.cell_type.kind == "choice" and shown not in field.cell_type.choices else shown
