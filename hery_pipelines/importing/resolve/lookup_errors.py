"""Why a row cannot be written with one of its names."""

from collections.abc import Mapping
from typing import Any

from hery_pipelines.codecs.cells import value_text
from hery_pipelines.importing.batch import Fault, Faults
from hery_pipelines.importing.resolve.lookup_cache import Match
from hery_pipelines.mapping.fields import LinkedField
from hery_pipelines.messages import quoted


def lookup_fault(field: LinkedField, match: Match) -> Fault | None:
    """None if the row can be written with this match."""
    if match.state in ("found", "pending") or (match.state == "missing" and field.link.create):
        return None
    return not_written(field, match) if match.state == "missing" else _unusable(field, match)


def _unusable(field: LinkedField, match: Match) -> Fault:
    table, name = field.link.target.table.name, value_text(match.name)
    if match.state == "ambiguous":
        message = f"{quoted(name)} fits more than one record in {table}. Spell it exactly, or have one of them renamed."
        return Fault(field.name, "ambiguous_match", message, name)
    message = f"{quoted(name)} could not be looked up, because {table} could not be read. Import this row again later."
    return Fault(field.name, "lookup_failed", message, name)


def not_written(field: LinkedField, match: Match) -> Fault:
    name = value_text(match.name)
    if match.state == "pending":
        reason = "is a row of this file that was itself rejected. Mend that row, and import both again."
    else:
        reason = f"is not in {field.link.target.table.name}. Check the spelling, or add it there first."
    return Fault(field.name, "not_found", f"{quoted(name)} {reason}", name)


def add_lookup_faults(
    field: LinkedField, values: Mapping[int, Any], matches: Mapping[Any, Match], faults: Faults
) -> None:
    wrong = {name: fault for name, match in matches.items() if (fault := lookup_fault(field, match))}
    if not wrong:
        return
    for n, value in values.items():
        if found := [wrong[name] for name in field.names_in([value]) if name in wrong]:
            faults[n] = [*faults.get(n, ()), *found]
