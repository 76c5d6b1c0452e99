"""Recognises a cell that is spelled as the export of its stored value.

Such a cell is unchanged, unless this import's options say to read it otherwise: somebody who imports a file again with
`null_values` or `decimal_mark` wants to correct what the first import stored. The resource's own options applied to
the first import too, so they correct nothing.
"""

import re
from typing import Literal

from hery_pipelines.codecs.base import CellError, FileLocale
from hery_pipelines.codecs.cells import as_imported
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import AMBIGUOUS_DECIMAL, cell_text
from hery_pipelines.importing.batch import Fault
from hery_pipelines.importing.options import ResolvedOptions
from hery_pipelines.importing.row_errors import cell_fault
from hery_pipelines.mapping.fields import Field
from hery_pipelines.remedies import Remedy

Comparison = Literal["same", "other", "unclear"]


class ExportedForm:
    def __init__(self, options: ResolvedOptions, locale: FileLocale) -> None:
        self._null_values = options.null_values - options.own_null_values
        self._with_comma = {name for name, mark in locale.marks.items() if mark == ","}
        self._mark_was_given = options.decimal_mark is not None
        # Under a decimal comma, an export's 1.250 reads as 1250. A file whose numbers contradict the option is unclear.
        self._thousands: Comparison = "unclear"
        if options.decimal_mark == options.own_decimal_mark == ",":
            self._thousands = "unclear" if "," in locale.proved else "same"
        elif options.decimal_mark == "," and "." not in locale.proved:
            self._thousands = "other"

    def compare(self, field: Field, cell: Cell, stored: object) -> Comparison:
        """Compares a cell with the export of the stored value. Call it if the cell parses to another value."""
        text = cell_text(cell)
        if text != as_imported(field.codec.to_cell(stored)) or text in self._null_values:
            return "other"
        if field.name in self._with_comma and isinstance(cell, str) and re.fullmatch(AMBIGUOUS_DECIMAL, text):
            return self._thousands
        return "same"

    def fault(self, field: Field, cell: Cell) -> Fault:
        """Returns the fault for a cell that `compare` finds unclear."""
        text = cell_text(cell)
        rewritten = f"Write it as {text.replace('.', ',').rstrip('0').rstrip(',')} or {text.replace('.', '')}."
        remedy = rewritten if self._mark_was_given else Remedy.SET_DECIMAL_MARK
        cause = "could be the stored number, as an export writes it, or a thousand times that."
        return cell_fault(field, cell, CellError(cause, remedy, "ambiguous_value"))
