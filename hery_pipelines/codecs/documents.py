"""Turns what a schema has made into the JSON that is stored: all that it was given, in a form that it reads again.

A model's own dump is made for an API's answers. It masks secrets, leaves out excluded fields, and renames others.
"""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import RootModel
from pydantic_core import to_jsonable_python

from hery_pipelines.codecs.annotations import SECRETS, input_key

_STARS = "**********"


def to_document(value: Any) -> Any:
    return _made_whole(value, to_jsonable_python(value, by_alias=False, round_trip=True, fallback=str))


def _made_whole(value: Any, dumped: Any) -> Any:
    if value == dumped:
        return dumped
    if isinstance(value, SECRETS):  # The model may have a serializer of its own for it, such as one that encrypts.
        return to_document(value.get_secret_value()) if dumped in (str(value), _STARS) else dumped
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
    if model.__pydantic_decorators__.model_serializers:
        dumped = {}  # Its shape need not be the one that the model reads.
    config = getattr(model, "model_config", {})
    document = {}
    for name, info in infos.items():
        value = getattr(model, name)
        document[_stored_key(name, info, config)] = (
            _made_whole(value, dumped[name]) if name in dumped else to_document(value)
        )
    document.update(to_document(getattr(model, "__pydantic_extra__", None) or {}))
    if config.get("extra") != "forbid":  # Or it would not read its own document.
        document.update(
            {name: to_document(getattr(model, name)) for name in model.__pydantic_decorators__.computed_fields}
        )
    return document


def _stored_key(name: str, info: Any, config: Mapping[str, Any]) -> str:
    """The key in the model's own dump, if the model reads that."""
    own = (info.serialization_alias if config.get("serialize_by_alias") else None) or name
    read = [input_key(name, info), *getattr(info.validation_alias, "choices", ())]
    return own if own in read or (own == name and config.get("validate_by_name")) else str(read[0])
