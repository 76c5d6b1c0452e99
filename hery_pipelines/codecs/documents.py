"""Converts a validated value to the JSON that is stored: all of its data, in a form that the schema can read again.

A model's own dump is meant for API responses. It masks secrets, leaves out excluded fields, and renames others.
"""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from hery_pipelines.codecs.annotations import SECRETS, input_key

_MASK = "**********"


def to_document(value: Any) -> Any:
    return _restore(value, to_jsonable_python(value, by_alias=False, round_trip=True, fallback=str))


def _restore(value: Any, dumped: Any) -> Any:
    """Puts back into pydantic's dump of a value what the dump masked, left out or renamed."""
    if value == dumped:
        return dumped
    if isinstance(value, SECRETS):  # The model may have a serializer of its own for it, such as one that encrypts.
        return to_document(value.get_secret_value()) if dumped in (str(value), _MASK) else dumped
    if isinstance(value, RootModel):
        return _restore(value.root, dumped)
    infos = type(value).model_fields if isinstance(value, BaseModel) else getattr(value, "__pydantic_fields__", None)
    if infos is not None and isinstance(dumped, dict):
        return _restore_model(value, infos, dumped)
    if isinstance(value, Mapping) and isinstance(dumped, dict) and len(value) == len(dumped):
        return dict(zip(dumped, map(_restore, value.values(), dumped.values()), strict=True))
    if isinstance(value, Collection) and isinstance(dumped, list) and len(value) == len(dumped):
        return list(map(_restore, value, dumped))
    if hasattr(value, "__dataclass_fields__") and isinstance(dumped, dict):
        return {name: _restore(getattr(value, name, None), each) for name, each in dumped.items()}
    return dumped


def _restore_model(model: Any, infos: Mapping[str, Any], dumped: dict[str, Any]) -> dict[str, Any]:
    if model.__pydantic_decorators__.model_serializers:
        dumped = {}  # Its shape need not be the one that the model reads.
    config = getattr(model, "model_config", {})
    document = {}
    for name, info in infos.items():
        key, value = _stored_key(name, info, config), getattr(model, name)
        document[key] = _restore(value, dumped[name]) if name in dumped else to_document(value)
    document.update(to_document(getattr(model, "__pydantic_extra__", None) or {}))
    if config.get("extra") != "forbid":  # Or it would not read its own document.
        for name in model.__pydantic_decorators__.computed_fields:
            document[name] = to_document(getattr(model, name))
    return document


def _stored_key(name: str, info: Any, config: Mapping[str, Any]) -> str:
    """Returns the key of the model's own dump if the model accepts it as input, or else its input key."""
    dump_key = (info.serialization_alias if config.get("serialize_by_alias") else None) or name
    input_keys = [input_key(name, info), *getattr(info.validation_alias, "choices", ())]
    takes_names = config.get("validate_by_name", config.get("populate_by_name"))
    is_accepted = dump_key in input_keys or (dump_key == name and takes_names)
    return dump_key if is_accepted else str(input_keys[0])
