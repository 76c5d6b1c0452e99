"""Converts a field's values between cells, the schema and storage. `codecs.column` applies the column's limits."""

import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from hery_pipelines.codecs.base import ANY, CellError, CellErrors, Locale, ValueType
from hery_pipelines.codecs.cells import in_utc, to_cell, value_text
from hery_pipelines.codecs.documents import to_document
from hery_pipelines.codecs.lists import list_text, split_list
from hery_pipelines.codecs.parsing import ColumnParser, non_matching
from hery_pipelines.codecs.types.choice import Choice
from hery_pipelines.codecs.types.json import Json
from hery_pipelines.codecs.types.numeric import ExactDecimal, Number
from hery_pipelines.codecs.types.scalar import Boolean
from hery_pipelines.codecs.types.text import Text, joined_by
from hery_pipelines.formats.base import BadCell, Cell, Heading, LinkedText
from hery_pipelines.formats.cell_text import cell_text

SAMPLE_CHARACTERS = 200
CLOCK_TOLERANCE = timedelta(minutes=10)
"""How far the clock may move between two validations of a batch."""


@dataclass
class LocaleClues:
    """Evidence of a column's locale: a cell that proves each setting, and a cell that is ambiguous without one."""

    proofs: dict[str, str] = field(default_factory=dict)
    ambiguous: str | None = None


@dataclass(frozen=True)
class Codec:
    """Converts one field's values. `codecs.select` chooses it once, from the annotation and the column."""

    value_type: ValueType = ANY
    """The type as which a cell is parsed and given to the schema."""
    stored_type: ValueType = ANY
    separator: str | None = None
    """The character between items, if a cell holds a list."""
    is_one_way: bool = False
    """Whether the column returns another value than it was given, as a hash does. Its export cannot be imported."""
    percent: str | None = None
    """What the field's upper bound says that a percentage is: a fraction or points."""
    places: int | None = None
    """The most decimal places that the schema takes."""
    takes_links: bool = False
    """Whether a link's address is the value, and not its text."""
    ignores_case: bool = False
    """Whether keys that differ only in case are the same to the application, as e-mail addresses are."""

    @property
    def effective_type(self) -> ValueType:
        """The type as which a cell is finally read. A schema may take as text what is stored as a number or a date."""
        is_passed_on = isinstance(self.value_type, Text) and self.stored_type.locale_option and not self.separator
        return self.stored_type if is_passed_on else self.value_type

    @property
    def can_be_key(self) -> bool:
        return not (self.is_one_way or "json" in (self.value_type.kind, self.stored_type.kind))

    @property
    def is_number(self) -> bool:
        return isinstance(self.value_type, Number)

    @property
    def list_separator(self) -> str | None:
        """The character between the items of a cell, whether they name records or are a plain list."""
        return self.separator or ("," if isinstance(self.value_type, Json) and self.value_type.item_type else None)

    @property
    def has_signs(self) -> bool:
        return isinstance(self.effective_type, Number | Boolean)

    @property
    def is_text(self) -> bool:
        return isinstance(self.effective_type, Text)

    @property
    def rejected_kind(self) -> str:
        """The heading kind in a file of rejected rows, whose cells may be of any type."""
        return "text" if isinstance(self.value_type, Text) else "any"

    @property
    def locale_option(self) -> str | None:
        return self.effective_type.locale_option

    @property
    def choices(self) -> list[str]:
        return [cell_text(to_cell(choice)) for choice in self.value_type.choices]

    def localize(self, locale: Locale, column_places: int | None) -> Locale:
        """Completes a locale from the field. `column_places` is given if the schema passes a number on as it is."""
        places = [each for each in (self.places, column_places) if each is not None]
        rounds = locale.rounding and isinstance(self.effective_type, ExactDecimal)
        return replace(
            locale, percent=locale.percent or self.percent, places=min(places) if rounds and places else None
        )

    def join(self, parts: Sequence[Cell]) -> Cell:
        """Makes one cell of the filled cells of several columns."""
        if len(parts) < 2:
            return parts[0] if parts else ""
        for part in parts:
            if isinstance(part, BadCell):
                return part
        return joined_by("\n", parts) if self.separator else self.effective_type.join(parts)

    def map_cell(self, cell: Cell, replacement_of: Callable[[Cell], Cell | None]) -> Cell:
        """Replaces a cell, or else each item of its list, if `replacement_of` gives a replacement."""
        separator = self.list_separator
        if (whole := replacement_of(cell)) is not None or not (separator and isinstance(cell, str)):
            return cell if whole is None else whole
        with suppress(CellError):
            items = [(cell_text(item), replacement_of(item)) for item in split_list(cell, separator)]
            if any(new is not None for _, new in items) and (self.separator or not cell.lstrip().startswith("[")):
                return "\n".join(_as_written(old, cell) if new is None else cell_text(new) for old, new in items)
        return cell

    def plain_cells(self, cells: Sequence[Cell]) -> tuple[Sequence[Cell], bool]:
        """Drops what the field has no use for from a column that is not all text. Says if that was some address."""
        drops_address = False
        if LinkedText in set(map(type, cells)):
            links = {cell: self._from_link(cell) for cell in cells if isinstance(cell, LinkedText)}
            drops_address = not all(_shows_address(text, cell.address) for cell, text in links.items())
            cells = [links[cell] if isinstance(cell, LinkedText) else cell for cell in cells]
        return self.value_type.plain_cells(cells), drops_address

    def _from_link(self, cell: LinkedText) -> str:
        # A link keeps its address when its text is typed over, so an address that is seen counts for more.
        return cell.address if self.takes_links and "://" not in cell.text else cell.text

    def signs_in(self, cells: Sequence[Cell], joined: str) -> set[str]:
        return set() if self.separator else self.effective_type.signs_in(cells, joined)

    def empty_value(self, locale: Locale) -> Any:
        return self.value_type.empty_value(locale)

    def parser(self, locale: Locale) -> ColumnParser:
        return ColumnParser(self.value_type, locale, self.separator)

    def gather_clues(self, joined: str, clues: LocaleClues) -> None:
        """Adds to `clues` what these cells show of the locale. In `joined`, each cell follows a NUL."""
        # A column most often proves its locale at once, and then few of its other cells need a look.
        for piece in (joined[: joined.rfind("\0", 0, SAMPLE_CHARACTERS)], joined):
            proved = next(iter(clues.proofs), None)
            known = self.effective_type.uninformative_pattern(proved, clues.ambiguous is not None)
            for text in dict.fromkeys(non_matching(known).findall(piece)):
                if len(found := self.effective_type.interpretations(text)) == 1:
                    clues.proofs.setdefault(next(iter(found)), text)
                if len(set(found.values())) > 1 or self.effective_type.is_presumed(text):
                    clues.ambiguous = clues.ambiguous or text

    def warnings(self, cells: Sequence[Cell], joined: str, all_text: bool) -> Iterator[str]:
        return self.value_type.warnings(cells, joined, all_text)

    def from_schema(
        self, inputs: Sequence[Any], outputs: list[Any], parsed: Iterable[int], locale: Locale
    ) -> CellErrors:
        """Corrects `outputs` in place where the schema only passed a parsed cell through, and returns any new errors.

        A decimal that became a float gets its digits back. Text for a number or date column is parsed.
        """
        if isinstance(self.value_type, ExactDecimal) and float in map(type, outputs):
            # A schema that only makes a float of a number has accepted that number, with all its digits.
            for n, (given, made) in enumerate(zip(inputs, outputs, strict=True)):
                if type(made) is float and isinstance(given, Decimal) and float(given) == made:
                    outputs[n] = given
        if self.effective_type is self.value_type:
            return {}
        passed = [n for n in parsed if isinstance(inputs[n], str) and inputs[n] == outputs[n]]
        values, errors = ColumnParser(self.effective_type, locale).parse_each([inputs[n] for n in passed])
        for n, value in zip(passed, values, strict=True):
            outputs[n] = value
        return {passed[index]: error for index, error in errors.items()}

    def from_default(self, value: Any) -> Any:
        """Converts a default factory's value. A naive time is UTC: the option `timezone` applies only to the file."""
        return in_utc(value) if self.value_type.aware and isinstance(value, datetime) else value

    def identity(self, values: Sequence[Any]) -> list[Any]:
        return self.value_type.identity(values)

    def are_equal(self, one: Any, other: Any) -> bool:
        return self.identity([one]) == self.identity([other])

    def are_equal_ignoring_clock(self, one: Any, other: Any) -> bool:
        """Whether two values are equal, or are timestamps taken a short time apart."""
        if isinstance(one, datetime) and isinstance(other, datetime):
            return abs(one - other) < CLOCK_TOLERANCE
        if isinstance(one, int | float) and isinstance(other, int | float):
            return one == other or max(abs(time.time() - other), abs(one - other)) < CLOCK_TOLERANCE.seconds
        return self.are_equal(one, other)

    def is_increment(self, before: Any, after: Any) -> bool:
        """Whether a validator added one to an integer, as for a revision number. That is not a conversion."""
        return type(before) is type(after) is int and after == before + 1

    def to_schema(self, value: Any) -> Any:
        """Converts a stored value into the schema's input."""
        return value if value is None or self.separator else self.value_type.to_schema(self._as_value_type(value))

    def placeholder_id(self, digest: bytes) -> Any:
        """Makes an id from 16 bytes, for a record that is yet to be created. The schema takes it as a real one."""
        kinds = self.value_type.kind, self.stored_type.kind
        is_uuid = "uuid" in kinds or kinds == ("text", "any")
        made = uuid.UUID(bytes=digest, version=4) if is_uuid else 2**30 | (int.from_bytes(digest[:4]) >> 2)
        return self.to_schema(made)

    def cast_like(self, stored: Any, made: Any) -> Any:
        """Returns a stored text or number in the class of the schema's result. Any other value gives `made`."""
        if type(made) is type(stored) is str:
            return stored
        return type(made)(Decimal(str(stored))) if {type(made), type(stored)} <= {int, float, Decimal} else made

    def to_cell(self, value: Any) -> Cell:
        """Converts a stored value, or a list's stored names, into its exported cell."""
        if value is None:
            return None
        if self.separator:
            return list_text(value, self.separator)
        return self.value_type.to_cell(self._as_value_type(value))

    def export(self, values: Sequence[Any]) -> Sequence[Cell]:
        """Converts a column into cells. Raises ValueError for a value that an import would store as another."""
        if self._is_plain_in_json:
            if any(value is not None and self._from_document(value) is None for value in values):
                raise ValueError("its JSON is not of the field's type. Annotate the field as Any, or leave it out")
        elif self.value_type.kind == self.stored_type.kind and not self.separator:
            if self.value_type.are_cells(set(map(type, values))):
                return values
            convert = self.value_type.to_cell
            return [None if value is None else convert(value) for value in values]
        return list(map(self.to_cell, values))

    def heading(self, title: str, required: bool = False, description: str | None = None) -> Heading:
        if self.separator:
            return Heading(title, "text", required, description)
        kind = "text" if self.value_type.exports_as_text else self.value_type.kind
        return Heading(title, kind, required, description, tuple(self.choices))

    @property
    def _is_plain_in_json(self) -> bool:
        return isinstance(self.stored_type, Json) and not isinstance(self.value_type, Json)

    def _as_value_type(self, value: Any) -> Any:
        """Converts a value from the form in which a column of another type holds it."""
        if self._is_plain_in_json:
            return value if (converted := self._from_document(value)) is None else converted
        if isinstance(value, Decimal) and isinstance(self.value_type, Choice):
            return self.value_type.by_text.get(value_text(value), value)
        if isinstance(value, bool) and isinstance(self.value_type, Number | Choice):
            return value if any(value is each for each in self.value_type.choices) else int(value)
        return value

    def _from_document(self, document: Any) -> Any:
        """Returns the value of the field's type that is stored as exactly this JSON, or None."""
        try:
            value = self.value_type.coerce(document, Locale(decimal_mark=".", is_stated=True))
        except CellError:
            return None
        is_same = to_document(value) == document and isinstance(value, bool) == isinstance(document, bool)
        return value if is_same else None


def _as_written(item: str, cell: str) -> str:
    in_quotes = '"' + item.replace('"', '""') + '"'
    return in_quotes if in_quotes in cell else item


def _shows_address(text: str, address: str) -> bool:
    return re.sub(r"^[a-z]+:(//)?|/$", "", address.lower()) in text.lower()
