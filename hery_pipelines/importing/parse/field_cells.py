"""Makes each field's cells from a file's columns and the options: joins, constants, edits and replacements."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from hery_pipelines.codecs.cells import fold
from hery_pipelines.codecs.codec import Codec
from hery_pipelines.codecs.damage import digits_kept
from hery_pipelines.formats.base import Cell, FileRefusal, ProtectedText
from hery_pipelines.formats.cell_text import cell_text, sheet_text, unprotect
from hery_pipelines.importing.batch import take
from hery_pipelines.importing.parse.headers import EVERY_UNKNOWN, Header, HeaderRules
from hery_pipelines.importing.parse.row_checks import is_blank
from hery_pipelines.messages import listed
from hery_pipelines.options import ImportOptions
from hery_pipelines.remedies import Remedy


class CellRules:
    """What the options put in place of a file's cells. Raises `OptionsError` if they name a field that is not there."""

    def __init__(self, rules: HeaderRules, options: ImportOptions) -> None:
        self._fields, self._null_values = rules.fields, {"", *map(str.strip, options.null_values or ())}
        self._value_maps = rules.by_field(options.value_map or {}, "value_map")
        self._loose_maps = {name: _by_folded_text(each) for name, each in self._value_maps.items()}
        edits = {row: dict(each) for row, each in (options.cell_edits or {}).items()}
        self.trimmed_rows = {row for row, each in edits.items() if each.get(EVERY_UNKNOWN) == ""}
        """The rows whose cells without a header are dropped."""
        for row in self.trimmed_rows:
            del edits[row][EVERY_UNKNOWN]
        self.edits = {row: rules.by_field(each, "cell_edits") for row, each in edits.items()}

    def check_edits(self, header: Header) -> None:
        if absent := {name for each in self.edits.values() for name in each} - set(header.fields):
            cause = f"cell_edits has a cell of {listed(sorted(absent))}, but the file has no such column."
            raise FileRefusal.with_remedy(cause, Remedy.SET_CONSTANT)

    def cells_of(
        self, name: str, header: Header, columns: Sequence[Sequence[Cell]], sheet_rows: range
    ) -> Sequence[Cell]:
        """Returns a field's cells, from the file's columns. A text from the options is meant just as it is."""
        codec, positions = self._fields[name].codec, header.columns.get(name, ())
        cells: Sequence[Cell]
        if not positions:
            cells = [_insisting(header.constants[name])] * len(sheet_rows)
        elif len(positions) == 1:
            cells = columns[positions[0]]
        else:
            cells = [self._join(codec, parts) for parts in zip(*take(columns, positions), strict=True)]
        rows = self.edits.keys() & sheet_rows if self.edits else ()
        if edited := {row: self.edits[row][name] for row in rows if name in self.edits[row]}:
            cells = [
                _insisting(edited[row]) if row in edited else cell for row, cell in zip(sheet_rows, cells, strict=True)
            ]
        if name in self._value_maps:
            replacement_of = partial(self._replacement, name)
            cells = [codec.map_cell(cell, replacement_of) for cell in cells]
        return cells

    def _join(self, codec: Codec, parts: Sequence[Cell]) -> Cell:
        filled = [part for part in parts if cell_text(part).strip() not in self._null_values]
        return codec.join(filled) if filled else next((part for part in parts if not is_blank([part])), "")

    def _replacement(self, name: str, cell: Cell) -> Cell | None:
        text, exact = sheet_text(cell).strip(), self._value_maps[name]
        texts, key = (exact, text) if text in exact else (self._loose_maps[name], fold(text))
        return _insisting(texts[key] or "") if key in texts else None


def _by_folded_text(replacements: Mapping[str, str | None]) -> dict[str, str | None]:
    """Returns the replacements by their texts without case, except where two of those differ in nothing else."""
    counts = Counter(map(fold, replacements))
    return {fold(text): new for text, new in replacements.items() if counts[fold(text)] == 1}


def _insisting(text: str) -> Cell:
    return ProtectedText(text.strip()) if digits_kept(text.strip()) else unprotect(text) if text[:2] == '="' else text
