"""Turns what a schema has made into the JSON that is stored: all that it was given, in a form that it reads again.

A model's own dump is made for an API's answers. It masks secrets, leaves out excluded fields, and renames others.
"""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from hery_pipelines.kinds import SECRETS, input_key


def to_document(value: Any) -> Any:
    return _made_whole(value, to_jsonable_python(value, by_alias=False, round_trip=True, fallback=str))


def _made_whole(value: Any, dumped: Any) -> Any:
    if value == dumped:
        return dumped
    if isinstance(value, SECRETS):
        return to_document(value.get_secret_value())
    if isinstance(value, RootModel):
        return _made_whole(value.root, dumped)
    if (infos := getattr(type(value), "__pydantic_fields__", None)) is not None and isinstance(dumped, dict):
        return _whole_model(value, infos, dumped)
    if isinstance(value, Mapping) and isinstance(dumped, dict) and len(value) == len(dumped):
        return dict(zip(dumped, map(_made_whole, value.values(), dumped.values()), strict=True))
    if isinstance(value, Collection) and isinstance(dumped, list) and len(value) == len(dumped):
        return list(map(_made_whole, value, dumped))
    if hasattr(value, "__dataclass_fields__") and isinstance(dumped, dict):
        return {name: _made_whole(getattr(value, name, None), each) for name, each in dumped.items()}
    return dumped


def _whole_model(model: Any, infos: Mapping[str, Any], dumped: dict[str, Any]) -> dict[str, Any]:
    if isinstance(model, BaseModel) and model.__pydantic_decorators__.model_serializers:
        dumped = {}  # Its shape need not be the one that the model reads.
    document = {}
    for name, info in infos.items():
        value = getattr(model, name)
        document[input_key(name, info)] = _made_whole(value, dumped[name]) if name in dumped else to_document(value)
    document.update(to_document(getattr(model, "__pydantic_extra__", None) or {}))
    return document
