"""Words validation errors for the person who made the spreadsheet."""

import re
from collections.abc import Iterable, Mapping, Sequence

from pydantic_core import ErrorDetails

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import cell_text, sheet_text
from hery_pipelines.importing.batch import Fault
from hery_pipelines.mapping.fields import Field
from hery_pipelines.messages import printable, quoted
from hery_pipelines.remedies import Remedy, option_of

LONGEST_VALUE = 500

_REASONS = {
    "string_too_short": "is too short. Use at least {min_length} characters.",
    "string_too_long": "is too long. Use at most {max_length} characters.",
    "string_pattern_mismatch": "is not in the form that this column takes, which is {pattern}.",
    "too_short": "is too short. Its length must be at least {min_length}.",
    "too_long": "is too long. Its length must be at most {max_length}.",
    "greater_than": "is too low. It must be above {gt}.",
    "greater_than_equal": "is too low. It must be {ge} or above.",
    "less_than": "is too high. It must be below {lt}.",
    "less_than_equal": "is too high. It must be {le} or below.",
    "multiple_of": "must be a multiple of {multiple_of}.",
    "decimal_max_digits": "has too many digits. Use at most {max_digits}.",
    "decimal_max_places": "has more than the {decimal_places} decimal places that it may have.",
    "decimal_whole_digits": "is too large. Use at most {whole_digits} digits before the decimal mark.",
    "date_past": "must lie in the past.",
    "datetime_past": "must lie in the past.",
    "date_future": "must lie in the future.",
    "datetime_future": "must lie in the future.",
    "enum": "is not one of the choices. Use {expected}.",
    "literal_error": "is not one of the choices. Use {expected}.",
    "url_parsing": "is not a web address. Write it in full, as in https://example.com.",
    "url_scheme": "must begin with {expected_schemes}.",
    "uuid_version": "must be a UUID of version {expected_version}.",
}


def reason_for(error: ErrorDetails, secrets: Iterable[str]) -> str:
    """Returns a pydantic error as the rest of a sentence that begins with the cell."""
    if error["type"] in _REASONS:
        limits = {key: cell_text(to_cell(value)) for key, value in error.get("ctx", {}).items()}
        return _REASONS[error["type"]].format_map(limits)
    message = redacted_sentence(error["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, "), secrets)
    if error["type"] == "crash":
        return f"broke one of the application's checks. Tell its owner: {message}"
    if message.startswith("value is not a valid email address"):
        return "is not an email address. " + (message.partition(": ")[2] or "Write it as name@example.com.")
    inner = ".".join(part for part in error["loc"][1:] if isinstance(part, str))
    where = f" at {inner}" if inner and not secrets else ""
    return f"is not accepted{where}: " + message.replace("Input should", "it should")


def remedy_for(error: ErrorDetails) -> str:
    remedies = {"decimal_max_places": Remedy.SET_ROUNDING, "enum": Remedy.MAP_VALUE, "literal_error": Remedy.MAP_VALUE}
    return remedies.get(error["type"], "") if len(error["loc"]) == 1 else ""


def redacted_sentence(text: str, secrets: Iterable[str]) -> str:
    """Returns the application's message as a sentence, with secrets hidden, since it may quote the row."""
    for secret in sorted(secrets, key=len, reverse=True):
        for spelling in (secret, repr(secret)[1:-1]):
            text = text.replace(spelling, "***")
    text = printable(text.strip())[:LONGEST_VALUE]
    return text if text.endswith((".", "!", "?")) else text + "."


def secret_texts(fields: Mapping[str, Field], cells: Mapping[str, Sequence[Cell]], position: int) -> list[str]:
    """Returns the texts that no message may quote: the row's secret cells, also in lower and upper case."""
    texts = (cell_text(cells[name][position]) for name in cells if fields[name].secret)
    return [spelling for text in texts if text for spelling in {text, text.lower(), text.upper()}]


def cell_fault(field: Field, cell: Cell, error: CellError, subject: str = "") -> Fault:
    """Returns a cell's error as a fault. Neither a secret nor its possible readings are quoted."""
    text, reason, option = sheet_text(cell), error.reason, option_of(error.remedy)
    if field.secret and error.code == "ambiguous_value":
        reason = f"can be read in more than one way. {error.remedy}"
    if field.confidential and error.remedy == Remedy.MAP_VALUE:
        reason, option = reason.removesuffix(error.remedy).rstrip(), None
    start = "This value" if field.secret else f"{subject}{quoted(text)}" if text else "An empty value"
    return Fault(field.name, error.code, f"{start} {reason}", shown_value(field, cell), option)


def without_cell(fault: Fault) -> Fault:
    """Cuts a fault down to its first clause. The rest may be the application's own words, which may quote the cell."""
    subject, clause = quoted(fault.value or ""), " is not accepted"
    if fault.message.startswith(subject) and fault.code != "ambiguous_value":
        clause = re.split("[.:]", fault.message.removeprefix(subject))[0]
    message = f"This value{clause}. It is not shown, since it may be a secret in the wrong column."
    return Fault(fault.field, fault.code, message)


def shown_value(field: Field, cell: Cell) -> str | None:
    return None if field.secret else sheet_text(cell)[:LONGEST_VALUE].replace("\0", "\\x00") or None


def required_fault(field: Field, in_file: bool) -> Fault:
    remedy = "Fill it in." if in_file else f'Add the column "{field.heading}".'
    return Fault(field.name, "required", f"This row needs a value for {field.heading}. {remedy}")
