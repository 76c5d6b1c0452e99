"""The interface of a value type, and the values that pass through it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from typing import Any, ClassVar

from pydantic import BaseModel

from hery_pipelines.codecs.cells import ALREADY_CELLS, to_cell
from hery_pipelines.formats.base import BadCell, Cell, ProtectedText
from hery_pipelines.formats.cell_text import sheet_text


class CellError(Exception):
    """Says why one cell cannot be used.

    `cause` continues a sentence that begins with the cell, so that a secret cell can be left out of the message.
    """

    def __init__(self, cause: str, remedy: str = "", code: str = "invalid") -> None:
        super().__init__(cause, remedy, code)
        self.cause, self.remedy, self.code = cause, remedy, code

    @property
    def reason(self) -> str:
        return f"{self.cause} {self.remedy}".rstrip()


CellErrors = dict[int, CellError]
"""The errors of a column, by position."""

FastParser = tuple[str, Callable[[str], Any]]
"""A pattern of unambiguous texts, and the function that converts them. It may raise ValueError, as for 30 February."""


@dataclass(frozen=True)
class Locale:
    """How one column of a file writes its dates and numbers."""

    date_order: str | None = None
    decimal_mark: str | None = None
    is_stated: bool = False
    """Whether the order or the mark was given as an option. If so, a cell that contradicts it is an error."""
    assumes_point: bool = True
    """Whether 1.234 is read as a decimal when the decimal mark is unknown."""
    zone: tzinfo = UTC
    epoch: datetime | None = None
    """The day from which a workbook's serial dates count."""
    earliest_year: int | None = None
    percent: str | None = None
    rounding: bool = False
    places: int | None = None
    """The decimal places to which `rounding` rounds a cell before the schema sees it."""
    signs: frozenset[str] = frozenset()
    """What `ValueType.signs_in` found in the whole column."""


class FileLocale(BaseModel):
    """How a whole file writes its dates and numbers. The ledger stores it by these field names."""

    date_order: str | None = None
    marks: dict[str, str] = {}
    stated: set[str] = set()
    """The fields whose mark or order was given, not inferred."""
    doubtful: set[str] = set()
    """The number fields in which even 1.234 is ambiguous."""
    proved: set[str] = set()
    """The decimal marks that some number of the file requires, whichever mark was given."""

    signs: dict[str, set[str]] = {}
    """By field, the currencies of a column of numbers, or the words of a column of yes and no."""

    def without_prefix(self, prefix: str) -> "FileLocale":
        """Returns the locale of the fields that have this prefix, under the rest of their names."""

        def own(names: Iterable[str]) -> dict[str, str]:
            return {name: name.removeprefix(prefix) for name in names if name.startswith(prefix)}

        sets = {part: set(own(getattr(self, part)).values()) for part in ("stated", "doubtful")}
        marks, signs = ({new: each[old] for old, new in own(each).items()} for each in (self.marks, self.signs))
        return self.model_copy(update={**sets, "marks": marks, "signs": signs})

    def of_field(self, name: str, base: Locale) -> Locale:
        """Returns `base`, which has the import's options, with what the file shows of one field."""
        return replace(
            base,
            date_order=self.date_order,
            decimal_mark=self.marks.get(name),
            is_stated=name in self.stated,
            assumes_point=name not in self.doubtful,
            signs=frozenset(self.signs.get(name, ())),
        )


@dataclass(frozen=True)
class ValueType:
    """How one type of value is parsed, converted, compared and exported. This base class passes any value through."""

    kind: ClassVar[str] = "any"
    native: ClassVar[type | None] = None
    """The class in which SQLAlchemy takes and returns it, if any value of that class can be stored as it is."""
    compatible_kinds: ClassVar[tuple[str, ...] | None] = None
    """The other kinds whose values a column of this type can store and return. None means all kinds."""
    exports_as_text: ClassVar[bool] = False
    locale_option: ClassVar[str | None] = None
    """The import option that decides how an ambiguous cell is read."""

    aware: bool = False
    choices: tuple[Any, ...] = ()

    def parse(self, cell: Cell, locale: Locale) -> Any:
        """Returns the value of a trimmed cell that is not empty, or raises `CellError`."""
        return cell

    def fast_parsers(self, locale: Locale) -> list[FastParser]:
        """Returns faster parsers for common texts. They give the same values as `parse`."""
        return []

    def packed_pattern(self, locale: Locale) -> str | None:
        """Returns the pattern of the cells whose text is exactly what `PackedColumn` stores for their values."""
        return None

    def parse_sheet_column(self, cells: Sequence[Any]) -> list[Any]:
        """Parses a workbook's cells of one class at once. Raises ValueError where that cannot be done."""
        raise ValueError

    def interpretations(self, text: str) -> Mapping[str, object]:
        """Returns the text's value under each setting of `locale_option` that fits it."""
        return {}

    def is_presumed(self, text: str) -> bool:
        """Whether a text has a further, unlikely reading that `interpretations` leaves out."""
        return False

    def uninformative_pattern(self, proved: str | None, has_ambiguous: bool) -> str:
        """Returns the pattern of the cells that can show nothing new about a column's locale."""
        return ".*"

    def signs_in(self, cells: Sequence[Cell], joined: str) -> set[str]:
        """Returns the few marks in some cells that change how the others are read, such as currencies."""
        return set()

    def empty_value(self, locale: Locale) -> Any:
        """Returns what an empty cell says, if the column's other cells give it a meaning."""
        return None

    def plain_cells(self, cells: Sequence[Cell]) -> Sequence[Cell]:
        """Drops from a workbook's or a protected column what this type has no use for."""
        return [cell.text if isinstance(cell, ProtectedText) else cell for cell in cells]

    def join(self, parts: Sequence[Cell]) -> Cell:
        """Makes one cell of two or more filled ones, whose columns go to the same field."""
        text = " | ".join(map(sheet_text, parts))
        return BadCell(text, "comes from several columns, and this field takes one value. Empty the others.")

    def warnings(self, cells: Sequence[Cell], joined: str, all_text: bool) -> Iterator[str]:
        """Yields signs that a spreadsheet changed values. Each continues a sentence that begins with the heading."""
        yield from ()

    def coerce(self, value: Any, locale: Locale) -> Any:
        """Converts what a schema or the application made into what a column of this type takes."""
        if self.kind == "any":
            return value
        cell = to_cell(value)
        return self.parse(Decimal(repr(cell)) if isinstance(cell, float) else cell, locale)

    def identity(self, values: Sequence[Any]) -> list[Any]:
        """Returns the values in a form that is equal only where storing one over the other would change nothing."""
        return list(values)

    def to_schema(self, value: Any) -> Any:
        """Converts a stored value, other than None, into the schema's input."""
        return value

    def to_cell(self, value: Any) -> Cell:
        """Converts a stored value, other than None, into its exported cell."""
        return to_cell(value)

    def are_cells(self, classes: set[type]) -> bool:
        """Whether `to_cell` returns values of these classes unchanged."""
        return classes <= ALREADY_CELLS


ANY = ValueType()
