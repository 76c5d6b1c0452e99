"""Describes each option by the kind of command-line flag or form field that it needs."""

from typing import Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel

from hery_pipelines.codecs.annotations import alternatives

Shape = Literal["flag", "choice", "number", "text", "limit", "list", "mapping"]


class Option(NamedTuple):
    name: str
    shape: Shape
    description: str
    choices: tuple[str, ...]


def options_of(model: type[BaseModel]) -> list[Option]:
    by_class: dict[object, Shape] = {
        bool: "flag",
        Literal: "choice",
        int: "number",
        str: "text",
        list: "list",
        dict: "mapping",
    }
    options = []
    for name, info in model.model_fields.items():
        types = [each for each in alternatives(info.annotation) if each is not type(None)]
        shape = by_class[get_origin(types[0]) or types[0]] if len(types) == 1 else "limit"
        options.append(Option(name, shape, info.description or "", get_args(types[0]) if shape == "choice" else ()))
    return options
