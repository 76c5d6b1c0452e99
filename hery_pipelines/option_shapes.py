"""Describes each option by the kind of command-line flag or form field that it needs."""

from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel

from hery_pipelines.codecs.annotations import alternatives

Shape = Literal["flag", "choice", "number", "text", "limit", "list", "numbers", "mapping", "table"]
"""A table is a mapping of mappings."""


_BY_CLASS: dict[object, Shape] = {bool: "flag", Literal: "choice", int: "number", str: "text"}


class Option(NamedTuple):
    name: str
    shape: Shape
    description: str
    choices: tuple[str, ...]


def options_of(model: type[BaseModel]) -> list[Option]:
    options = []
    for name, info in model.model_fields.items():
        types = [each for each in alternatives(info.annotation) if each is not type(None)]
        shape = _shape(types[0]) if len(types) == 1 else "limit"
        options.append(Option(name, shape, info.description or "", get_args(types[0]) if shape == "choice" else ()))
    return options


def _shape(annotation: Any) -> Shape:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is list:
        return "list" if arguments == (str,) else "numbers"
    if origin is dict:
        return "table" if get_origin(arguments[1]) is dict else "mapping"
    return _BY_CLASS[origin]
