"""Infers a file's date order and decimal marks from all of its cells."""

import re
from collections.abc import Iterable, Mapping, Sequence

from hery_pipelines.codecs.base import FileLocale
from hery_pipelines.codecs.codec import LocaleClues
from hery_pipelines.codecs.packed import PackedCells
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import AMBIGUOUS_DECIMAL, cell_text
from hery_pipelines.importing.parse.headers import Header
from hery_pipelines.mapping.fields import Field
from hery_pipelines.messages import quoted
from hery_pipelines.remedies import Remedy


class LocaleEvidence:
    """Gathers clues from every batch, and then infers the file's locale."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = {each.name: each for each in fields if each.codec.locale_option}
        self._clues = {name: LocaleClues() for name in self._fields}
        self._uncorrected: set[str] = set()
        self._with_signs = {each.name: each for each in fields if each.codec.has_signs}
        self._signs: dict[str, set[str]] = {name: set() for name in self._with_signs}

    def gather(self, cells: Mapping[str, Sequence[Cell]]) -> None:
        for name, each in (self._fields | self._with_signs).items():
            column = cells[name]
            texts = [column.joined] if isinstance(column, PackedCells) else [c for c in column if isinstance(c, str)]
            joined = "\0" + "\0".join(texts)
            if name in self._clues:
                each.codec.gather_clues(joined, self._clues[name])
            if name in self._signs:
                self._signs[name] |= each.codec.signs_in(column, joined)

    def gather_uncorrected(self, header: Header, rows: Iterable[Sequence[Cell]]) -> None:
        """Records the fields in which a file of rejected rows still has an ambiguous number that it lists as faulty."""
        if (errors := header.errors_position) is None:
            return
        for row in rows:
            listed_errors = cell_text(row[errors]) if len(row) > errors else ""
            if Remedy.SET_DECIMAL_MARK.option not in listed_errors:
                continue
            for name, each in self._fields.items():
                text = "".join(cell_text(row[n]).strip() for n in header.columns.get(name, ()) if n < len(row))
                is_ambiguous = re.search(rf"(?<![0-9.,]){AMBIGUOUS_DECIMAL}(?![.,])", text)
                if is_ambiguous and f"{each.heading}: {quoted(text)}" in listed_errors:
                    self._uncorrected.add(name)

    def infer(
        self, date_order: str | None, decimal_mark: str | None, delimiter: str | None, amended: FileLocale
    ) -> tuple[FileLocale, list[str]]:
        """Returns the locale, and a warning for each inference that a cell depends on."""
        locale, warnings = FileLocale(date_order=date_order or amended.date_order), []
        date_fields = [name for name, each in self._fields.items() if each.codec.locale_option == "date_order"]
        number_fields = [name for name in self._fields if name not in date_fields]
        if locale.date_order:
            locale.stated.update(date_fields)
        elif len(orders := self._proofs(date_fields)) == 1:
            ((locale.date_order, proof),) = orders.items()
            if any(self._clues[name].ambiguous for name in date_fields):
                first = "day" if locale.date_order == "dmy" else "month"
                warnings.append(f"Dates were read with the {first} first, as in {proof}. {Remedy.CHECK_DATE_ORDER}")
        # The rows that are mended may have lost the ticks, beside which their empty cells mean no.
        locale.signs = amended.signs | {name: signs for name, signs in self._signs.items() if signs}
        locale.proved = set(self._proofs(number_fields))
        for name in number_fields:
            marks = self._proofs([name]) or self._proofs(number_fields)
            if given := decimal_mark or amended.marks.get(name):
                locale.marks[name] = given
                locale.stated.add(name)
            elif len(marks) == 1:
                ((locale.marks[name], proof),) = marks.items()
                if self._clues[name].ambiguous:
                    warnings.append(
                        f'Numbers in {self._fields[name].heading} were read with "{locale.marks[name]}" as the '
                        f"decimal mark, as in {proof}. {Remedy.CHECK_DECIMAL_MARK}"
                    )
            elif marks or delimiter == ";" or name in amended.doubtful | self._uncorrected:
                locale.doubtful.add(name)
        return locale, warnings

    def _proofs(self, names: Sequence[str]) -> dict[str, str]:
        """Returns each setting that these fields prove, with a cell to quote for it."""
        return {
            setting: self._fields[name].heading if self._fields[name].secret else quoted(text)
            for name in reversed(names)
            for setting, text in self._clues[name].proofs.items()
        }
