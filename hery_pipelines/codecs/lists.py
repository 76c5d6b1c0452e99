"""Splits and joins the items of a list in one cell."""

import re
from collections.abc import Iterable
from typing import Any

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.formats.base import Cell, ProtectedText
from hery_pipelines.formats.cell_text import cell_text, unprotect
from hery_pipelines.formats.csv_reader import CsvError, csv_reader
from hery_pipelines.messages import quoted
from hery_pipelines.remedies import Remedy

OTHER_SEPARATORS = {";", "|"}
"""The characters with which other programs separate the items of a list."""


def split_list(cell: Cell, separator: str) -> list[Cell]:
    """Returns the items of a cell. A line break separates items too: people list them so in one cell."""
    if not isinstance(cell, str):
        return [cell]
    lines = re.findall(r"[^\n]*\n?", cell)
    try:
        rows = csv_reader(lines, delimiter=separator.replace("\n", "\0"), skipinitialspace=True, strict=True)
        items = [item.strip() for row in rows for item in row if item.strip()]
    except CsvError:
        raise CellError('has a quotation mark (") that is not closed at the end of its item.') from None
    if len(items) == 1 or not ("'" in cell or '="' in cell):  # The reader has unwrapped a whole cell already.
        return list(items)
    return [item if _is_quoted(item, cell) else _unprotected(item) for item in items]


def check_separators(item: str, cell: str, separator: str) -> None:
    """Raises if an item may be several with another separator between them. One in quotation marks is meant."""
    others = OTHER_SEPARATORS.intersection(item)
    if others and item in cell and not _is_quoted(item, cell):
        cause = (
            f"may be several items, but only {quoted(separator)} separates them here, and not {quoted(min(others))}."
        )
        raise CellError(f"{cause} If it is one, put it in quotation marks.", Remedy.MAP_VALUE, "ambiguous_value")


def _unprotected(item: str) -> str:
    return each.text if isinstance(each := unprotect(item), ProtectedText) else item


def _is_quoted(item: str, cell: str) -> bool:
    return re.search(rf'"\s*{re.escape(item.replace(chr(34), chr(34) * 2))}\s*"', cell) is not None


def quoted_item(text: str, separator: str) -> str:
    is_plain = {separator, *OTHER_SEPARATORS, '"', "\r", "\n"}.isdisjoint(text) and not text.startswith("'")
    return text if is_plain else '"' + text.replace('"', '""') + '"'


def list_text(names: Iterable[Any], separator: str) -> str:
    """Joins the sorted names into one cell, and quotes those that need it."""
    gap = separator if separator.isspace() else separator + " "
    return gap.join(quoted_item(text, separator) for text in sorted(cell_text(to_cell(name)) for name in names))
