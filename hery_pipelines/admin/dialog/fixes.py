"""Finds the buttons that settle an error, from the option that it names."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import Any, NamedTuple

from hery_pipelines.admin import labels
from hery_pipelines.admin.dialog.controls import CONTROLS
from hery_pipelines.admin.dialog.draft import LEAVE_OUT
from hery_pipelines.importing.parse.headers import EVERY_UNKNOWN
from hery_pipelines.messages import counted, quoted
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import RowError

MAX_SKIPPED = 10_000


class Fix(NamedTuple):
    label: str
    choice: Sequence[Any] = ()
    value: str = ""
    control: str = ""
    """In place of a choice, the id of the control to go to in the step Columns."""


_ANSWERS = {
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal_mark": (".", ","),
    "percent": ("fraction", "points"),
    "on_conflict": ("keep", "overwrite"),
}
_IN_COLUMNS = ("column_map", "ignore_columns", "constants", "header_row", "sheet")


def fixes_for(error: RowError, options: ImportOptions, rows: Callable[[], list[int]] = list) -> list[Fix]:
    """Returns the buttons that settle an error. `rows` gives the sheet rows that have an error of this cause."""
    name = error.option or ""

    def answer(label: str, value: object) -> Fix:
        return Fix(label, ["option", name], str(value))

    if name in _ANSWERS:
        is_row_conflict = error.code == "conflict" and error.row is not None
        values = ("overwrite",) if name == "on_conflict" and not is_row_conflict else _ANSWERS[name]
        return [answer(labels.CHOICES[each], each) for each in values if each != getattr(options, name)]
    match name:
        case "rounding":
            return [answer("Round to fit", "true")]
        case "earliest_year":
            past = date.today().year - 99
            return [answer(f"{year} to {year + 99}", year) for year in (past, past + 50)]
        case "max_deleted" | "max_rejected" if error.value:
            verb = "deleted" if name == "max_deleted" else "rejected"
            return [answer(f"Allow {counted(int(error.value), 'row')} to be {verb}", error.value)]
        case "null_values" | "value_map" if (
            error.value and error.column and (name == "null_values" or error.code == "ambiguous_value")
        ):
            # In this column alone: in another, "NA" may be North America.
            return [Fix(f"Read {quoted(error.value)} as empty", ["value", error.column, error.value])]
        case "skip_rows" if 0 < len(skipped := rows()) <= MAX_SKIPPED:
            return [Fix(f"Skip {counted(len(skipped), 'row')}", ["skip", *skipped], "yes")]
        case "ignore_columns" if error.code == "extra_cells":
            return [Fix("Leave out the columns without a header", ["column", EVERY_UNKNOWN], LEAVE_OUT)]
    if name in _IN_COLUMNS:
        return [Fix("Go to the columns", control="columns-title")]
    if name in CONTROLS and name != "encoding":
        return [Fix(f"Set “{labels.OPTIONS[name][0]}”", control=f"option-{name}")]
    return []
