"""Fits a validated value to its column, or says why the column could only hold it altered."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from types import NoneType
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.annotations import SECRETS
from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.cells import to_cell
from hery_pipelines.codecs.decorated import round_trip
from hery_pipelines.codecs.json import to_document
from hery_pipelines.codecs.limits import WHOLE_IN_FLOAT, checks_for, checks_on_the_way, encoding_check
from hery_pipelines.codecs.numeric import DecimalMark
from hery_pipelines.codecs.parsing import CellErrors, cell_reader
from hery_pipelines.codecs.select import Kind, converts_values, type_of_column, undecorated
from hery_pipelines.codecs.temporal import Calendar
from hery_pipelines.formats.base import Cell
from hery_pipelines.formats.cell_text import cell_text

_NATIVE: dict[Kind, str] = {
    "text": "str", "integer": "int", "decimal": "Decimal", "float": "float", "boolean": "bool", "date": "date",
    "duration": "timedelta", "uuid": "UUID", "binary": "bytes",
}  # fmt: skip


class ColumnFit:
    """Applies the limits of a column as it is declared, and as the database has it."""

    def __init__(
        self,
        declared: TypeEngine[Any],
        live: TypeEngine[Any] | None,
        dialect: sa.Dialect,
        calendar: Calendar,
        is_key: bool = False,
        encoding: str | None = None,
    ) -> None:
        self._type, self._plain, self._dialect = type_of_column(declared), undecorated(declared), dialect
        self._read = cell_reader(self._type, calendar, DecimalMark(".", stated=True))
        self._decorator = declared if isinstance(declared, sa.TypeDecorator) and converts_values(declared) else None
        as_text = isinstance(self._plain, sa.Uuid) and not self._plain.as_uuid
        as_float = isinstance(self._plain, sa.Numeric) and not self._plain.asdecimal
        as_decimal = isinstance(self._plain, sa.Float) and self._plain.asdecimal
        self._finish: Callable[[Any], Any] | None = None
        if self._decorator is None and (as_text or as_float or as_decimal):
            self._finish = str if as_text else float if as_float else lambda value: Decimal(repr(value))
        elif self._decorator and is_key:
            self._finish = self._as_read_back
        variant = undecorated(declared.dialect_impl(dialect))
        types = [] if self._type.kind == "choice" else [variant, live]
        self._items = None
        if isinstance(array := self._plain if isinstance(self._plain, sa.ARRAY) else variant, sa.ARRAY):
            self._items = ColumnFit(
                array.item_type, getattr(live, "item_type", None), dialect, calendar, False, encoding
            )
        checks = [check for each in types if each is not None for check in checks_for(each, dialect)]
        checks += checks_on_the_way(self._plain, live) + ([encoding_check(encoding)] if encoding else [])
        self._checks = list(dict.fromkeys(checks))  # Most often the database has just what is declared.

    def fit(self, values: Sequence[Any]) -> tuple[list[Any], CellErrors]:
        """The values as SQLAlchemy takes and returns them for this column; None where there is a problem."""
        fitted, problems = list(values), CellErrors()
        kinds = set(map(type, values))
        present = [value for value in values if value is not None] if NoneType in kinds else fitted
        if {each.__name__ for each in kinds - {NoneType}} - {_NATIVE.get(self._type.kind)}:
            self._each(fitted, problems, self._convert)
            present = [value for value in fitted if value is not None]
        try:
            self._check(present)
        except CellError:
            self._each(fitted, problems, lambda value: self._check([value])[0])
        if self._finish:
            self._each(fitted, problems, self._finish)
        return fitted, problems

    def takes(self, cls: type, values: list[Any]) -> bool:
        """Whether `fit` would find no problem in these values of one class, and change none."""
        if self._finish or cls.__name__ != _NATIVE.get(self._type.kind):
            return False
        try:
            self._check(values)
        except CellError:
            return False
        return True

    @staticmethod
    def _each(values: list[Any], problems: CellErrors, change: Callable[[Any], Any]) -> None:
        for position, value in enumerate(values):
            try:
                values[position] = None if value is None else change(value)
            except CellError as problem:
                values[position], problems[position] = None, problem.with_traceback(None)

    def _convert(self, value: Any) -> Any:
        kind = self._type.kind
        if isinstance(value, SECRETS) and self._takes_bare(bare := value.get_secret_value()):
            value = bare
        if kind == "json":
            return self._array(value) if self._items else to_document(value)
        if kind == "any":
            return value
        if kind == "choice" and value in self._type.choices:
            return self._type.choices[self._type.choices.index(value)]
        cell: Cell = to_cell(value)
        if kind == "text":
            return cell_text(cell)
        if isinstance(cell, bool) and kind == "integer":
            return int(cell)
        if isinstance(cell, float) and kind == "integer" and abs(cell) > WHOLE_IN_FLOAT:
            raise CellError("has more digits than the schema's float keeps.")
        if isinstance(cell, datetime) and cell.tzinfo and kind == "datetime" and not self._type.aware:
            return cell.astimezone(UTC).replace(tzinfo=None)
        return self._read(Decimal(repr(cell)) if isinstance(cell, float) else cell)

    def _as_read_back(self, value: Any) -> Any:
        """A key is found again in the form that its type decorator gives it, such as in lower case."""
        assert self._decorator is not None
        with suppress(Exception):
            back = round_trip(self._decorator, value, self._dialect)
            if type(back) is type(value) and round_trip(self._decorator, back, self._dialect) == back:
                return back
        return value

    def _takes_bare(self, value: Any) -> bool:
        """A secret's text is a row of stars, so only a type decorator that needs the wrapper is given it."""
        try:
            if self._decorator:
                self._processed(value)
        except CellError:
            return False
        return True

    def _array(self, items: Any) -> list[Any]:
        assert self._items is not None
        if not isinstance(items, list | tuple | set | frozenset):
            raise CellError('is not a list. Write it as ["a", "b"].')
        if any(isinstance(item, list) for item in items) and self._items._type.kind != "json":
            return [self._array(row) for row in items]
        fitted, problems = self._items.fit(list(items))
        if problems:
            raise CellError("holds an item that " + next(iter(problems.values())).reason)
        return fitted

    def _check(self, values: list[Any]) -> list[Any]:
        stored = [each for each in map(self._processed, values) if each is not None] if self._decorator else values
        for check in self._checks if stored else ():
            check(stored)
        return values

    def _processed(self, value: Any) -> Any:
        """What a type decorator hands on to the type beneath it, if that is of the kind that the limits know."""
        assert self._decorator is not None
        try:
            processed = self._decorator.process_bind_param(value, self._dialect)
        except NotImplementedError:
            return None
        except Exception as error:
            raise CellError(f"cannot be stored in this column: {error}") from None
        native = _NATIVE.get(type_of_column(self._plain).kind)
        if native == "Decimal" and isinstance(processed, int | float):
            return Decimal(repr(processed))
        return processed if type(processed).__name__ == native else None
