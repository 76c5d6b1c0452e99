"""Groups an import's errors by cause, and finds the options that would settle them."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from hery_pipelines.importing.report.result_files import all_errors
from hery_pipelines.outcome import Outcome, RowError

EXAMPLES = 3
MAX_VALUES = 10
_TO_CHOOSE: dict[str, Any] = {
    "date_order": "<dmy|mdy|ymd>",
    "decimal_mark": "<.|,>",
    "delimiter": "<CHARACTER>",
    "earliest_year": "<YEAR>",
    "encoding": "<ENCODING>",
    "format": "<FORMAT>",
    "header_row": "<ROW>",
    "max_deleted": "<COUNT>",
    "percent": "<fraction|points>",
    "rounding": True,
    "sheet": "<SHEET>",
    "timezone": "<ZONE>",
}
"""What a command gives for each option that has one value. The person replaces what stands in angle brackets."""


@dataclass
class Cause:
    """The errors that have the same column, code and option."""

    count: int = 0
    examples: list[RowError] = field(default_factory=list)
    """The first error for each of the first values."""


def causes_of(outcome: Outcome) -> list[Cause]:
    """Groups all errors of an import, those of the whole file first and then the most frequent."""
    causes: dict[tuple[object, ...], Cause] = {}
    for error in all_errors(outcome):
        key = (
            error.column,
            error.code,
            error.option,
            error.message if error.row is None and not error.value else "",
        )
        cause = causes.setdefault(key, Cause())
        cause.count += 1
        if len(cause.examples) < MAX_VALUES and all(each.message != error.message for each in cause.examples):
            cause.examples.append(error)
    return sorted(causes.values(), key=lambda cause: (cause.examples[0].row is not None, -cause.count))


def settling_options(causes: Sequence[Cause], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that would settle the errors. Each adds to what `given` has under its name."""
    found: dict[str, Any] = {}
    errors = [error for cause in causes for error in cause.examples]
    for error in errors:
        name, column = error.option or "", error.column or ""
        if name in _TO_CHOOSE:
            found[name] = _TO_CHOOSE[name]
        elif name in ("ignore_columns", "null_values"):
            text = error.value if name == "null_values" or error.code == "unknown_column" else "@<LETTER>"
            found[name] = list(dict.fromkeys([*found.get(name, given.get(name, ())), text or "<TEXT>"]))
        elif name == "column_map" and error.code == "unknown_column":
            found[name] = found.get(name, given.get(name, {})) | {error.value: "<FIELD>"}
        elif name == "constants":
            found[name] = found.get(name, given.get(name, {})) | {column or "<FIELD>": "<VALUE>"}
        elif name == "value_map":
            table = found.setdefault(name, deepcopy(given.get(name, {})))
            table.setdefault(column, {})[error.value] = "<VALUE>"
    return found
