"""The engine's names, in the words of the person with the spreadsheet. A name that is not listed is shown as it is."""

import re

from hery_pipelines.outcome import Outcome, RowError
from hery_pipelines.runs.runner import REMEDY

KINDS = {
    "required": "Empty",
    "invalid": "Not valid",
    "ambiguous_value": "Ambiguous",
    "duplicate_key": "Repeated",
    "ambiguous_match": "Several matches",
    "already_exists": "Already there",
    "constraint": "Refused by the database",
    "cycle": "Circular",
    "conflict": "In a later import",
}

OPTIONS = {
    "mode": ("What to do with the rows", ""),
    "format": ("Read the file as", ""),
    "max_rejected": ("Most rejected rows", "Past this count or share, such as 5%, nothing is imported."),
    "max_deleted": ("Most deleted rows", "A count or a share of the stored rows. Usually 10%."),
    "on_duplicate": ("Of repeated rows, keep", ""),
    "encoding": ("Text encoding", "Usually UTF-8."),
    "delimiter": ("Between cells", "One character, or the word tab. Usually found from the header."),
    "date_order": ("Date order", ""),
    "decimal_mark": ("Decimal mark", ""),
    "timezone": ("Time zone", "Of times that name none, such as Europe/Paris. Usually UTC."),
    "null_values": ("Texts that mean empty", "With commas between them, such as NULL, n/a."),
    "batch_size": ("Rows saved at a time", "Usually 5,000."),
}
"""A label and a hint."""

CHOICES = {
    "upsert": "Add and update",
    "create": "Only add new rows",
    "update": "Only update existing rows",
    "sync": "Add, update, and delete what the file lacks",
    "keep_first": "The first",
    "keep_last": "The last",
    "dmy": "Day first",
    "mdy": "Month first",
    ".": "Point, as in 1,234.50",
    ",": "Comma, as in 1.234,50",
    "cp1252": "Western European",
    "cp1250": "Central European",
    "cp1251": "Cyrillic",
    "mac_roman": "Older Mac",
    "utf-16": "Unicode Text",
}

_REMEDIES = {
    r"Set date_order to dmy or mdy\.": "Choose the date order, or write it as 2020-03-25.",
    r'Set decimal_mark to "\." or ","\.': "Choose the decimal mark.",
    r"or change date_order\.": "or choose another date order.",
    r"If not, set date_order\.": "If not, choose the date order before importing.",
    r"If not, set decimal_mark\.": "If not, choose the decimal mark before importing.",
    r"Set sheet to read another\.": "Each sheet is imported by itself.",
    r"or set encoding: cp1252 .*": "or choose its encoding.",
    r"Set format to one of them\.": "Save the table in one of them.",
    r"or set format to csv\.": "or have it read as CSV under More options.",
    r"What it had committed is kept, and it can be resumed\.": "The rows saved so far are kept, and it can be resumed.",
    r'max_deleted allows ([^"]*)raise max_deleted\.': r'the limit is \1raise "Most deleted rows" under More options.',
    r'max_rejected allows ([^"]*)': r'"Most rejected rows" allows \1',
    r"rename it or set column_map\.": "choose its field.",
    r"Rename the column, or set column_map\.": "Choose its field, or leave it out.",
}


def plainly(message: str) -> str:
    """A message that names the dialog's controls, not the options. A cell that it quotes is left alone."""
    for ending, words in _REMEDIES.items():
        message = re.sub(ending + "$", words, message)
    if (option := message.partition(" cannot be used: ")[0]) in OPTIONS:
        return f'"{OPTIONS[option][0]}"{message.removeprefix(option)}'
    return message


def doubt(error: RowError) -> str:
    """Without its remedy, for which there are buttons."""
    return str(error).rpartition(" Set ")[0]


def without_resuming(message: str) -> str:
    """A preview has committed nothing, and is never resumed."""
    return message.removesuffix(REMEDY)


def label(name: str) -> str:
    words = name.replace("_", " ")
    return words[:1].upper() + words[1:]


def kind(code: str) -> str:
    return KINDS.get(code) or label(code)


def badge(outcome: Outcome) -> tuple[str, str]:
    """A few words for its state, and their tone."""
    if outcome.status == "completed":
        if outcome.dry_run:
            return "Dry run", "plain"
        if outcome.rejected and not outcome.accepted:
            return "All rejected", "bad"
        return ("Partly imported", "warn") if outcome.error_count else ("Imported", "good")
    tones = {"queued": "busy", "running": "busy", "refused": "bad", "failed": "bad", "cancelled": "warn"}
    return "Waiting" if outcome.status == "queued" else label(outcome.status), tones.get(outcome.status, "plain")
