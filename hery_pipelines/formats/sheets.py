"""What the readers of workbooks share: the choice of a sheet, their warnings, and their special cells."""

import re
from collections.abc import Sequence

from hery_pipelines.formats.base import BASE_SHEET, Area, BadCell, Cell, FileRefusal, LinkedText, Upload, column_letters
from hery_pipelines.formats.cell_text import PROTECTED_DIGITS
from hery_pipelines.messages import suggestion
from hery_pipelines.remedies import Remedy

_MAX_NAMES_SHOWN = 20


def choose_sheet(sheets: Sequence[tuple[str, bool]], upload: Upload) -> int:
    """Returns the index of the sheet to read, given each one's name and whether it is visible. Warns of the others."""
    names, wanted = [name for name, _ in sheets], upload.options.sheet
    visible = [index for index, (name, is_visible) in enumerate(sheets) if is_visible and name != BASE_SHEET]
    upload.has_base_sheet = BASE_SHEET in names
    if not sheets:
        raise FileRefusal("The workbook has no sheet with cells. Put the rows on an ordinary sheet and save it again.")
    if wanted is None:
        matches, cause = visible[:1], "Every sheet of the workbook is hidden."
    else:
        similar = [index for index, name in enumerate(names) if name.strip().casefold() == wanted.strip().casefold()]
        matches = [index for index in similar if names[index] == wanted] or similar
        cause = f'The workbook has no sheet "{wanted}".{suggestion(wanted, names)}'
    if len(matches) > 1:
        cause = f'More than one sheet has a name like "{wanted}".'
    if len(matches) != 1:
        raise FileRefusal.with_remedy(f"{cause} The sheets are {_quoted(names)}.", Remedy.CHOOSE_SHEET)
    if (unread := [names[index] for index in visible if index != matches[0]]) and not upload.other_sheets_are_read:
        upload.warnings.append(
            f'Only the sheet "{names[matches[0]]}" was read, not {_quoted(unread)}. {Remedy.READ_OTHER_SHEET}'
        )
    return matches[0]


def _quoted(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names[:_MAX_NAMES_SHOWN]) + _and_more(len(names) - _MAX_NAMES_SHOWN)


def _and_more(count: int) -> str:
    return f" and {count:,} more" if count > 0 else ""


def warn_of_merged_cells(upload: Upload, first: str, count: int) -> None:
    if not upload.fills_merged_cells:
        upload.warnings.append(
            f"The sheet has merged cells ({first}{_and_more(count - 1)}). Only the first cell of each holds the value. "
            "If it is meant for all of them, unmerge them and fill them in."
        )


def hidden_warning(first_row: int, count: int) -> str:
    return (
        f"The sheet has hidden or filtered rows (row {first_row}{_and_more(count - 1)}). They are imported too. "
        "To leave rows out, delete them."
    )


def area_name(area: Area) -> str:
    return f"{column_letters(area.left)}{area.top}:{column_letters(area.right)}{area.bottom}"


def bad_cell(text: str, reason: str) -> Cell:
    """Returns a `BadCell` with the start of the text, which is enough to find it. Blank text is an empty cell."""
    return BadCell(text.strip()[:255], reason) if text.strip() else ""


def error_cell(text: str) -> Cell:
    return bad_cell(text, "is an error in the spreadsheet. Mend the formula or type the value.")


def no_date(text: str) -> Cell:
    return bad_cell(text, "is formatted as a date, but there is no such date. Type the date again.")


def no_number(text: str) -> Cell:
    return bad_cell(text, "is stored as a number, but is none. Type the value again.")


def uncalculated_cell(formula: str, programs: str) -> BadCell:
    return BadCell(
        f"={formula[:255]}",
        f"is a formula that has not been calculated. Open the workbook in {programs} and save it, or type the value.",
    )


def linked(cell: Cell, address: str | None) -> Cell:
    """Returns a text cell with its link's address, if it has one."""
    return LinkedText(cell, address) if address and isinstance(cell, str) and cell.strip() else cell


def address_in(formula: str) -> str | None:
    """Returns the address in a formula that only makes a link."""
    match = re.match(r'(?:of:)?=?HYPERLINK\("((?:[^"]|"")*)" *[,;)]', formula)
    return match and match[1].replace('""', '"')


def typed_text(text: str) -> Cell:
    """Reads a cell that is not formatted as text. It keeps the apostrophe of a CSV file that it was opened from."""
    return text[1:] if text[:1] == "'" and text[1:2] != "'" and re.match(PROTECTED_DIGITS, text) else text
