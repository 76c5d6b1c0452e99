"""Lets the schema's own validators read a cell that the importer cannot."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from hery_pipelines.codecs.base import CellError, CellErrors
from hery_pipelines.formats.base import BadCell, Cell
from hery_pipelines.formats.cell_text import sheet_text
from hery_pipelines.importing.pydantic_adapter import SchemaAdapter
from hery_pipelines.importing.validate.converter import CellConverter
from hery_pipelines.mapping.fields import Field


class OwnReading:
    """Gives the cells that a codec finds invalid to their field's `before` and `wrap` validators, as text."""

    def __init__(self, converter: CellConverter, schema: SchemaAdapter) -> None:
        self._converter, self._schema = converter, schema
        self._last_error = CellError("")
        self._readers: dict[str, tuple[Callable[[Any], Any] | None, Callable[[Any], Any] | None]] = {}

    def read(self, field: Field, cells: Sequence[Cell], inputs: list[Any], errors: CellErrors) -> None:
        """Replaces each error that the validators can settle by an input for the schema."""
        if field.name not in self._readers:
            strict = self._schema.before_validators(field.name, partial(self._by_codec, field.name))
            self._readers[field.name] = strict, self._schema.before_validators(field.name)
        strict, usual = self._readers[field.name]
        if strict is None or usual is None or field.schema_sees_id:
            return
        for position, error in list(errors.items()):
            if error.code == "invalid" and not isinstance(cells[position], BadCell):
                self._last_error = error
                try:
                    inputs[position] = _input_for(sheet_text(cells[position]), strict, usual)
                    del errors[position]
                except Exception:  # The codec's error stands, whatever the application's code raises.
                    errors[position] = self._last_error

    def _by_codec(self, name: str, made: Any) -> Any:
        """Stands in for the field's type, so that no text is read by pydantic's lax rules, which take NaN."""
        if not isinstance(made, str):
            return made
        # The file's evidence of its decimal mark did not include this text.
        locale = replace(self._converter.locales[name], assumes_point=False)
        (value,), errors = self._converter.tables.mapping.fields[name].codec.parser(locale).parse([made.strip()])
        if errors:
            self._last_error = errors[0]
            raise ValueError(errors[0].reason)
        return value


def _input_for(text: str, strict: Callable[[Any], Any], usual: Callable[[Any], Any]) -> Any:
    """Returns the input from which the schema, which runs those validators again, makes the value of a text."""
    value = strict(text)
    for candidate, reader in ((text, usual), (value, strict)):
        with suppress(Exception):
            if reader(candidate) == value:
                return candidate
    raise ValueError(text)
