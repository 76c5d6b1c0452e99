"""A cell that is spelled as the stored value's export is unchanged, unless this import is told to read it otherwise.

Somebody who imports a file again with `null_values` or `decimal_mark` wants to correct what the first reading stored.
The resource's own options held for that first reading too, so they correct nothing.
"""

import re
from typing import Literal

from hery_pipelines.cells.evidence import Notation
from hery_pipelines.cells.writing import as_imported, field_cell
from hery_pipelines.fields import Field
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.text import LIKE_THOUSANDS, cell_text
from hery_pipelines.options import ImportOptions, empty_texts

EITHER_NUMBER = (
    'could be the stored number, as an export writes it, or a thousand times that. Set decimal_mark to "." or ",".'
)


class ExportedForm:
    def __init__(self, options: ImportOptions, own: ImportOptions, notation: Notation) -> None:
        self._null_values = empty_texts(options) - empty_texts(own)
        # An export writes points whatever the options, so a file that proves the point may well be one.
        keeps_points = own.decimal_mark == "," == options.decimal_mark or notation.proves_point
        self._with_comma = set() if keeps_points else {name for name, mark in notation.marks.items() if mark == ","}
        self._comma_was_given = options.decimal_mark == ","

    def compare(self, field: Field, cell: Cell, stored: object) -> Literal["same", "other", "unclear"]:
        """For a cell that does not read as the stored value."""
        text = cell_text(cell)
        if text != as_imported(field_cell(field, stored)) or text in self._null_values:
            return "other"
        if field.name in self._with_comma and isinstance(cell, str) and re.fullmatch(LIKE_THOUSANDS, text):
            return "other" if self._comma_was_given else "unclear"
        return "same"
