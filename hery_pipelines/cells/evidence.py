"""What a whole file shows of its date order and decimal marks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from pydantic import BaseModel

from hery_pipelines.cells import dates, numbers
from hery_pipelines.cells.problem import quoted
from hery_pipelines.fields import Field
from hery_pipelines.formats.base import Cell
from hery_pipelines.kinds import DATES, NUMBERS

# Searched in a column's cells joined by NUL, to pass quickly over those that show nothing.
_DAY_OR_MONTH_FIRST = re.compile(r"\0(?![0-9]{4})([^\0]+)")
_PLAIN_DECIMALS = re.compile(r"(?:\0-?[0-9]*(?:\.[0-9]+)?)*+")
_LIKE_THOUSANDS = re.compile(r"\0(-?[1-9][0-9]{0,2}\.[0-9]{3})(?![0-9])")


class Notation(BaseModel):
    """The settled reading of a file. The ledger keeps it for a file that amends this one."""

    date_order: str | None = None
    marks: dict[str, str] = {}
    stated: set[str] = set()
    """The fields whose mark or order was given, not inferred."""
    doubtful: set[str] = set()
    """The number fields in which even 1.234 is ambiguous."""


@dataclass
class _Signs:
    """One cell for each reading that the column proves, and one that needs such proof."""

    proofs: dict[str, str] = field(default_factory=dict)
    ambiguous: str | None = None

    def note(self, text: str, found: Mapping[str, object]) -> None:
        if len(found) == 1:
            self.proofs.setdefault(next(iter(found)), text)
        elif len(set(found.values())) > 1:
            self.ambiguous = self.ambiguous or text


class Evidence:
    def __init__(self, fields: Sequence[Field], null_values: Sequence[str]) -> None:
        self._fields = {each.name: each for each in fields if each.cell_type.kind in (*DATES, *NUMBERS)}
        self._signs = {name: _Signs() for name in self._fields}
        self._null_values = set(null_values)

    def gather(self, cells: Mapping[str, Sequence[Cell]]) -> None:
        for name, each in self._fields.items():
            texts = cast("Sequence[str]", cells[name])
            if self._null_values or set(map(type, texts)) != {str}:
                texts = [cell for cell in texts if isinstance(cell, str) and cell not in self._null_values]
            joined, signs = "\0" + "\0".join(texts), self._signs[name]
            if each.cell_type.kind in DATES:
                for text in dict.fromkeys(_DAY_OR_MONTH_FIRST.findall(joined)):
                    signs.note(text, dates.readings(text))
            elif "." in joined or "," in joined or not joined.isascii():
                if "." in signs.proofs and _PLAIN_DECIMALS.fullmatch(joined):
                    texts = _LIKE_THOUSANDS.findall(joined)[:1]
                for text in dict.fromkeys(texts):
                    signs.note(text, numbers.readings(text))

    def settle(
        self, date_order: str | None, decimal_mark: str | None, delimiter: str | None, amended: Notation
    ) -> tuple[Notation, list[str]]:
        """The notation, and a warning for each inference that a cell depends on."""
        notation, warnings = Notation(), []
        dated = [name for name, each in self._fields.items() if each.cell_type.kind in DATES]
        numbered = [name for name in self._fields if name not in dated]

        orders = self._proofs(dated)
        notation.date_order = date_order or amended.date_order
        if notation.date_order:
            notation.stated.update(dated)
        elif len(orders) == 1:
            ((notation.date_order, proof),) = orders.items()
            if any(self._signs[name].ambiguous for name in dated):
                first = "day" if notation.date_order == "dmy" else "month"
                warnings.append(f"Dates were read with the {first} first, as in {proof}. If not, set date_order.")

        for name in numbered:
            marks = self._proofs([name]) or self._proofs(numbered)
            if given := decimal_mark or amended.marks.get(name):
                notation.marks[name] = given
                notation.stated.add(name)
            elif len(marks) == 1:
                ((notation.marks[name], proof),) = marks.items()
                if self._signs[name].ambiguous:
                    warnings.append(
                        f'Numbers in {self._fields[name].heading} were read with "{notation.marks[name]}" as the '
                        f"decimal mark, as in {proof}. If not, set decimal_mark."
                    )
            elif marks or delimiter == ";" or name in amended.doubtful:
                notation.doubtful.add(name)
        return notation, warnings

    def _proofs(self, names: Sequence[str]) -> dict[str, str]:
        return {
            reading: self._fields[name].heading if self._fields[name].secret else quoted(text)
            for name in reversed(names)
            for reading, text in self._signs[name].proofs.items()
        }
