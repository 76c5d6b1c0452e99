"""Translates the engine's names and messages for the admin's users. A name that is not listed is shown as it is."""

import re
from functools import reduce

from hery_pipelines.errors import OptionsError
from hery_pipelines.mapping.fields import Field
from hery_pipelines.outcome import Outcome, RowError
from hery_pipelines.remedies import Remedy, reword
from hery_pipelines.resource import Exportable, Importable, Resource, fields_of
from hery_pipelines.runs.runner import RESUME_HINT

KINDS = {
    "required": "Empty",
    "invalid": "Not valid",
    "ambiguous_value": "Ambiguous",
    "duplicate_key": "Repeated",
    "ambiguous_match": "Several matches",
    "already_exists": "Already there",
    "constraint": "Refused by the database",
    "locked": "Locked by the application",
    "cycle": "Circular",
    "conflict": "Changed meanwhile",
    "with_record": "Another row of its record has an error",
}

OPTIONS = {
    "mode": ("What to do with the rows", ""),
    "format": ("Read the file as", ""),
    "max_rejected": ("Most rejected rows", "Past this count or share, such as 5%, nothing is imported."),
    "max_deleted": ("Most deleted rows", "A count or a share of the stored rows. Usually 10%."),
    "on_duplicate": ("Of repeated rows, keep", ""),
    "on_conflict": ("If an exported cell has changed here too", ""),
    "encoding": ("Text encoding", "Usually UTF-8."),
    "delimiter": ("Between cells", "One character, or the word tab. Usually found from the header."),
    "date_order": ("Date order", "As the file shows"),
    "decimal_mark": ("Decimal mark", "As the file shows"),
    "timezone": ("Time zone", "Of times that name none, such as Europe/Paris. Usually UTC."),
    "null_values": ("Texts that mean empty", "With commas between them, such as NULL, n/a."),
    "on_empty": ("An empty cell", ""),
    "earliest_year": ("First year for two digits", "With 1950, the year 49 is 2049, and 50 is 1950."),
    "percent": ("A percentage", "As the field shows"),
    "rounding": ("Values that are too exact", ""),
    "batch_size": ("Rows saved at a time", "Usually 5,000."),
    "editable": ("To edit and import again", ""),
    "header_row": ("Header row", "Its number, or 0 for none. Usually found."),
    "column_map": ("Columns", ""),
    "ignore_columns": ("Columns left out", ""),
    "constants": ("Values for every row", ""),
    "value_map": ("Replaced values", ""),
    "skip_rows": ("Skipped rows", ""),
    "cell_edits": ("Edited cells", ""),
}
"""The label of each option, and its hint. For a list of choices, the hint names the empty one."""
CHOICES = {
    "upsert": "Add and update",
    "create": "Only add new rows",
    "update": "Only update existing rows",
    "sync": "Add, update, and delete what the file lacks",
    "keep_first": "The first",
    "keep_last": "The last",
    "reject": "Reject the row",
    "clear": "Clear the stored value",
    "keep": "Keep the stored value",
    "overwrite": "Overwrite all later changes with the file",
    "dmy": "Day first",
    "mdy": "Month first",
    "ymd": "Year first",
    ".": "Point, as in 1,234.50",
    ",": "Comma, as in 1.234,50",
    "fraction": "35% is 0.35",
    "points": "35% is 35",
    "false": "Reject them",
    "true": "Round them",
    "cp1252": "Western European",
    "cp1250": "Central European",
    "cp1251": "Cyrillic",
    "cp1253": "Greek",
    "cp1254": "Turkish",
    "cp1257": "Baltic",
    "mac_roman": "Older Mac",
    "utf-16": "Unicode Text",
}


def without_resuming(message: str) -> str:
    """Removes the advice to resume, since a preview has committed nothing and is never resumed."""
    return message.removesuffix(RESUME_HINT)


def label(name: str) -> str:
    words = name.replace("_", " ")
    return words[:1].upper() + words[1:]


def kind(code: str) -> str:
    return KINDS.get(code) or label(code)


def badge(outcome: Outcome, is_being_undone: bool = False) -> tuple[str, str]:
    """Returns the text and the CSS class of an import's status badge."""
    if is_being_undone:
        return "Being undone", "busy"
    if outcome.status == "completed":
        if outcome.dry_run:
            return "Dry run", "plain"
        if outcome.rejected and not outcome.accepted:
            return "All rejected", "bad"
        return ("Partly imported", "warn") if outcome.error_count else ("Imported", "good")
    tones = {"queued": "busy", "running": "busy", "refused": "bad", "failed": "bad", "cancelled": "warn"}
    return "Waiting" if outcome.status == "queued" else label(outcome.status), tones.get(outcome.status, "plain")


_REMEDIES: dict[str, str] = {
    **{each: f"{each.by_hand}." for each in Remedy},
    Remedy.SET_DATE_ORDER: "Choose the date order, or write it as 2020-03-25.",
    Remedy.CHANGE_DATE_ORDER: "Rewrite it, or choose another date order.",
    Remedy.CHECK_DATE_ORDER: "If not, choose the date order before importing.",
    Remedy.SET_DECIMAL_MARK: "Choose the decimal mark.",
    Remedy.CHANGE_DECIMAL_MARK: "Rewrite it, or choose another decimal mark.",
    Remedy.CHECK_DECIMAL_MARK: "If not, choose the decimal mark before importing.",
    Remedy.SET_ENCODING: 'Save it as "CSV UTF-8", or choose its encoding.',
    Remedy.SET_EARLIEST_YEAR: "Choose the hundred years that it is in, or write all four digits.",
    Remedy.SET_TIMEZONE: "Choose the time zone that has it, or write an offset such as -05:00.",
    Remedy.SET_PERCENT: "Choose how a percentage is stored.",
    Remedy.SET_DELIMITER: 'Set "Between cells" under More options.',
    Remedy.MAP_VALUE: "Or choose what it stands for.",
    Remedy.SET_HEADER_ROW: "Choose the header row.",
    Remedy.CHOOSE_SHEET: "Choose one of them.",
    Remedy.IGNORE_LETTER: "Choose its field, or leave it out.",
    Remedy.IGNORE_ONE: "Leave one out, or join them.",
    Remedy.SET_CONSTANT: "Choose its column, or give all rows one value.",
    Remedy.SKIP_ROW: "Skip it, or remove it.",
    Remedy.SETTLE_CONFLICT: "Keep the stored value, or make the edit in a new export.",
    Remedy.SET_FORMAT: "Save the table in one of them.",
    Remedy.READ_AS_CSV: "End its name in .csv, or have it read as CSV under More options.",
    Remedy.READ_OTHER_SHEET: "Each sheet is imported by itself.",
    Remedy.MAP_COLUMN: "Choose its field, or leave it out.",
    Remedy.IGNORE_COLUMN: "Choose its field, or leave it out.",
    Remedy.RAISE_MAX_DELETED: 'Check that the file is whole, or raise "Most deleted rows" under More options.',
    Remedy.RAISE_MAX_REJECTED: 'Mend them and import the whole file again, or raise "Most rejected rows".',
    RESUME_HINT: " The rows saved so far are kept, and it can be resumed.",
}


_OPTION_NAME = re.compile(rf'"[^"]*"|\b({"|".join(name for name in OPTIONS if "_" in name)})\b')
"""Matches an option's name, or else a quotation, in which such a word is somebody's text."""


def reword_remedy(message: str) -> str:
    """Rewords a message so that it names the dialog's controls, and not the options."""
    return _OPTION_NAME.sub(
        lambda found: f'"{OPTIONS[found[1]][0]}"' if found[1] else found[0], reword(message, _REMEDIES)
    )


def option_error(error: OptionsError) -> str:
    """Returns the error's message, with the option's label in place of its name."""
    label = OPTIONS.get(error.option or "")
    return str(error).replace(error.option or "", f'"{label[0]}"', 1) if label else str(error)


def without_remedy(error: RowError) -> str:
    """Returns an error's message without its remedy, since the dialog shows buttons for that."""
    return reword_remedy(reduce(str.removesuffix, Remedy, error.message).rstrip())


def titles(declaration: Resource | Importable | Exportable) -> dict[str, str]:
    """Returns the name by which people know each field, by its heading."""

    def title(field: Field) -> str:
        owner, _, name = field.heading.rpartition(".") if isinstance(declaration, Resource) else ("", "", field.heading)
        return (f"{label(owner)}: " if owner else "") + (field.title or label(name))

    return {each.heading: title(each) for each in fields_of(declaration).values()}
