"""Runs the application's pydantic schema: on whole columns where its fields are independent, else on rows."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails, PydanticUndefined, SchemaValidator, ValidationError, core_schema

from hery_pipelines.codecs.annotations import input_key
from hery_pipelines.importing.batch import positions_of, take
from hery_pipelines.importing.email_shortcut import with_email_shortcut
from hery_pipelines.storage.disk_dict import pickle_by_number

PIECE_ROWS = 100
"""How many rows go to pydantic at once. A validator that crashes has them validated one by one."""
UNSET: Any = PydanticUndefined
"""The input that asks for the field's default."""

_FAILED = object()
_PLAIN = ("default", "nullable", "str", "int", "decimal", "date")
_READERS = ("function-before", "function-wrap")
_WRAPPERS = ("default", "nullable", "function-after", "definition-ref")
_NOT_SCHEMAS = ("metadata", "serialization", "default", "cls", "members", "expected")
RowErrors = list[tuple[str | None, ErrorDetails]]


class SchemaAdapter:
    def __init__(self, schema: type[BaseModel]) -> None:
        self._schema = schema
        root: Any = schema.__pydantic_core_schema__
        self._definitions = {each["ref"]: each for each in root.get("definitions", ())}
        layers = list(self._layers(root))
        self._model = next(layer for layer in layers if layer["type"] == "model")
        self._fields = {name: with_email_shortcut(field["schema"]) for name, field in layers[-1]["fields"].items()}
        self.by_column = (
            not any(layer["type"].startswith("function") for layer in layers)
            and not (_has_own_init(schema) or self._model.get("post_init"))
            and not any(map(_sees_other_fields, _nodes([*self._fields.values(), *self._definitions.values()])))
        )
        self._input_keys = {name: input_key(name, info) for name, info in schema.model_fields.items()}
        self._names = {name: name for name in self._fields} | {key: name for name, key in self._input_keys.items()}
        # Where one field's alias is another's name, its value would fill both.
        self._by_name = all(key == name or key not in self._fields for name, key in self._input_keys.items())
        self._validate = self._row_validator()
        self._validate_many = self._rows_validator(layers)
        pickle_by_number(type(schema))
        self._validators: dict[str, tuple[SchemaValidator, SchemaValidator]] = {}

    def _row_validator(self) -> partial[BaseModel]:
        schema = self._schema
        if "by_name" in inspect.signature(schema.model_validate).parameters:
            return partial(schema.model_validate, strict=False, by_alias=True, by_name=self._by_name)
        return partial(schema.model_validate, strict=False)  # That of SQLModel, and of pydantic before 2.11.

    def _rows_validator(self, layers: list[Any]) -> Callable[[list[dict[str, Any]]], list[Any]] | None:
        """Returns a function that validates many rows in one call, unless the schema has a way of its own.

        Pydantic may use the class's own validator in place of this copy. The results are the same, without short cuts.
        """
        schema, (*outer, node) = self._schema, layers
        has_own_validate = inspect.getattr_static(schema, "model_validate") is not vars(BaseModel)["model_validate"]
        if _has_own_init(schema) or has_own_validate:
            return None
        node = {
            **node,
            "fields": {name: {**each, "schema": self._fields[name]} for name, each in node["fields"].items()},
        }
        for layer in (each for each in reversed(outer) if not each["type"].startswith("definition")):
            node = {name: value for name, value in layer.items() if name != "ref"} | {"schema": node}
        lenient = core_schema.with_default_schema(node, default=_FAILED, on_error="default", validate_default=False)
        whole = core_schema.definitions_schema(core_schema.list_schema(lenient), list(self._definitions.values()))
        return partial(SchemaValidator(whole, self._model.get("config")).validate_python, **self._validate.keywords)

    def _layers(self, node: Any) -> Iterator[Any]:
        """Yields the core schemas from the model's outermost validator down to its fields."""
        yield node
        if node["type"] != "model-fields":
            reference = node.get("schema_ref")
            yield from self._layers(self._definitions[reference] if reference else node["schema"])

    def is_plain(self, name: str) -> bool:
        """Whether the field has one plain type, which pydantic validates without the application's code."""
        return self.by_column and all(node.get("type") in _PLAIN for node in _nodes(self._fields[name]))

    def accepts_unchanged(self, name: str, inputs: list[Any]) -> bool:
        """Whether a plain field takes every input, and changes none."""
        many, _ = self._validators.get(name) or self._build(name)
        return bool(many.validate_python(inputs, strict=False) == inputs)

    def column(
        self, name: str, inputs: Sequence[Any], skip: set[int]
    ) -> tuple[list[Any], dict[int, list[ErrorDetails]]]:
        """Validates inputs by one field's own rules. Returns the values, with None for invalid ones, and the errors."""
        many, one = self._validators.get(name) or self._build(name)
        try:
            outputs = many.validate_python(inputs, strict=False)
        except Exception:
            outputs = [_FAILED] * len(inputs)
        errors: dict[int, list[ErrorDetails]] = {}
        if outputs == inputs:
            return outputs, errors
        for position in positions_of(_FAILED, outputs):
            outputs[position] = None
            if position not in skip:
                try:
                    outputs[position] = one.validate_python(inputs[position], strict=False)
                except Exception as error:
                    errors[position] = _details(error)
        return outputs, errors

    def _build(self, name: str) -> tuple[SchemaValidator, SchemaValidator]:
        field, shared = self._fields[name], list(self._definitions.values())
        lenient = core_schema.with_default_schema(field, default=_FAILED, on_error="default", validate_default=False)
        many, one = (
            SchemaValidator(core_schema.definitions_schema(each, shared), self._model.get("config"))
            for each in (core_schema.list_schema(lenient), field)
        )
        self._validators[name] = many, one
        return many, one

    def before_validators(self, name: str, inner: Callable[[Any], Any] | None = None) -> Callable[[Any], Any] | None:
        """Returns a function that runs only a field's `before` and `wrap` validators, or None if it has none.

        They are given `inner` in place of the field's type, or without one that type itself.
        """
        node, layers = self._fields[name], []
        while node["type"] in (*_READERS, *_WRAPPERS):
            layers += [node] if node["type"] in _READERS else []
            node = self._definitions[node["schema_ref"]] if node["type"] == "definition-ref" else node["schema"]
        if not layers:
            return None
        node = core_schema.no_info_plain_validator_function(inner) if inner else node
        for layer in reversed(layers):
            node = {"type": layer["type"], "function": layer["function"], "schema": core_schema.nullable_schema(node)}
        whole = core_schema.definitions_schema(node, list(self._definitions.values()))
        return partial(SchemaValidator(whole, self._model.get("config")).validate_python, strict=False)

    def rows(self, columns: Mapping[str, Sequence[Any]]) -> Iterator[BaseModel | RowErrors]:
        """Validates rows that are given by column, with the same results as `row`.

        Few instances exist at a time unless the caller keeps them, which spares the garbage collector much work.
        """
        classes = set().union(*(map(type, column) for column in columns.values()))
        # A row that fails is validated again, so the first time must not have changed its values.
        is_repeatable = not any(each.__hash__ is None or issubclass(each, BaseModel) for each in classes)
        for start in range(0, max(map(len, columns.values()), default=0), PIECE_ROWS):
            piece = {name: column[start : start + PIECE_ROWS] for name, column in columns.items()}
            rows = self._input_rows(piece)
            results: list[Any] = self._try_many(rows) if is_repeatable else [_FAILED] * len(rows)
            for position in positions_of(_FAILED, results):  # From the columns, since a validator may change its row.
                results[position] = self.row({name: column[position] for name, column in piece.items()})
            yield from results

    def _input_rows(self, columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
        """Fills the rows column by column, which is faster than making each from its values."""
        rows: list[dict[str, Any]] = [{} for _ in next(iter(columns.values()))]
        for key, column in zip(take(self._input_keys, columns), columns.values(), strict=True):
            for row, value in zip(rows, column, strict=True):
                if value is not UNSET:
                    row[key] = value
        return rows

    def _try_many(self, rows: list[dict[str, Any]]) -> list[Any]:
        with suppress(Exception):
            if self._validate_many is not None:
                return self._validate_many(rows)
        return [_FAILED] * len(rows)

    def row(self, inputs: Mapping[str, Any]) -> BaseModel | RowErrors:
        """Validates one row. Returns the instance, or the errors with the field of each."""
        # By alias, as the application's API would give them to a validator of the whole model.
        given = {self._input_keys[name]: value for name, value in inputs.items() if value is not UNSET}
        try:
            return self._validate(given)
        except Exception as error:
            return [(self._names.get(str(each["loc"][0])) if each["loc"] else None, each) for each in _details(error)]


def _has_own_init(schema: type[BaseModel]) -> bool:
    return schema.__init__.__module__.partition(".")[0] not in ("pydantic", "sqlmodel", "sqlalchemy")


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        is_schema = isinstance(schema.get("type"), str)  # Else its keys are the names of a nested model's fields.
        schema = [value for key, value in schema.items() if not (is_schema and key in _NOT_SCHEMAS)]
    for child in schema if isinstance(schema, list | tuple) else ():
        yield from _nodes(child)


def _sees_other_fields(node: dict[str, Any]) -> bool:
    return node.get("type") == "with-info" or node.get("default_factory_takes_data") is True


def _details(error: Exception) -> list[ErrorDetails]:
    if isinstance(error, ValidationError):
        return error.errors(include_url=False)
    # A validator that breaks on one row, as on a None that the API never sends, costs that row alone.
    return [ErrorDetails(type="crash", loc=(), msg=f"{type(error).__name__}: {error}", input=None)]
