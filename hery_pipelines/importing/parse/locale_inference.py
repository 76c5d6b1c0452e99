"""What a whole file shows of its date order and decimal marks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from hery_pipelines.codecs import fast_parse, numeric, temporal
from hery_pipelines.codecs.base import FileLocale
from hery_pipelines.codecs.packed import PackedCells
from hery_pipelines.codecs.select import DATES, NUMBERS, Kind
from hery_pipelines.formats.base import Cell
from hery_pipelines.mapping.model import Field
from hery_pipelines.messages import quoted

FIRST_CHARACTERS = 200

_YEAR_FIRST = r"[0-9]{4}[^\0]*+"
_NO_MARK = r"[^\0.,\uff0c\uff0e]*+"
_TELLING = {
    ("date", None): fast_parse.all_but(_YEAR_FIRST),
    ("date", "dmy"): fast_parse.all_but(f"{fast_parse.DAY_FIRST}|{_YEAR_FIRST}"),
    ("date", "mdy"): fast_parse.all_but(f"{fast_parse.MONTH_FIRST}|{_YEAR_FIRST}"),
    ("number", None): fast_parse.all_but(_NO_MARK),
    ("number", "."): fast_parse.all_but(f"{fast_parse.WITH_POINT}|{fast_parse.GROUPED_WITH_POINT}|{_NO_MARK}"),
    ("number", ","): fast_parse.all_but(f"{fast_parse.WITH_COMMA}|{_NO_MARK}"),
}
"""By what a column has proved so far, finds the cells that may yet show something else."""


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


def _is_fraction(number: object) -> bool:
    return isinstance(number, Decimal) and number != number.to_integral_value()


class LocaleEvidence:
    def __init__(self, fields: Sequence[Field], null_values: Collection[str]) -> None:
        self._fields = {each.name: each for each in fields if each.meant_type.kind in (*DATES, *NUMBERS)}
        self._signs = {name: _Signs() for name in self._fields}
        self._null_values = null_values

    def gather(self, cells: Mapping[str, Sequence[Cell]]) -> None:
        for name, each in self._fields.items():
            joined, signs = "\0" + self._joined_texts(cells[name]), self._signs[name]
            # A column most often proves its reading at once, and then few of its other cells need a look.
            for piece in (joined[: joined.rfind("\0", 0, FIRST_CHARACTERS)], joined):
                self._note(each.meant_type.kind, signs, piece)

    def _joined_texts(self, cells: Sequence[Cell]) -> str:
        if isinstance(cells, PackedCells) and not self._null_values:
            return cells.joined
        return "\0".join([cell for cell in cells if isinstance(cell, str) and cell not in self._null_values])

    @staticmethod
    def _note(kind: Kind, signs: _Signs, joined: str) -> None:
        readings: Callable[[str], Mapping[str, object]]
        proved = next(iter(signs.proofs), None)
        if kind in DATES:
            # A date that fits the proved order may also be the first that needed the proof.
            telling, readings = _TELLING["date", proved if signs.ambiguous else None], temporal.readings
        else:
            telling, readings = _TELLING["number", proved], numeric.readings
        for text in dict.fromkeys(telling(joined)):
            found = readings(text)
            # A fraction in a column of whole numbers is a slip, which proves nothing.
            if kind != "integer" or not all(map(_is_fraction, found.values())):
                signs.note(text, found)

    def settle(
        self, date_order: str | None, decimal_mark: str | None, delimiter: str | None, amended: FileLocale
    ) -> tuple[FileLocale, list[str]]:
        """The notation, and a warning for each inference that a cell depends on."""
        notation, warnings = FileLocale(), []
        dated = [name for name, each in self._fields.items() if each.meant_type.kind in DATES]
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

        notation.proved = set(self._proofs(numbered))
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
