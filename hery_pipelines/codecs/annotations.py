"""Inspects the annotations and aliases of a pydantic schema's fields."""

import collections.abc
import types
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import pydantic
from pydantic.fields import FieldInfo

SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)


def alternatives(annotation: Any) -> list[Any]:
    """Returns the plain types that an annotation allows, without its unions, aliases and constraints."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, types.UnionType):
        return [plain for member in get_args(annotation) for plain in alternatives(member)]
    for wrapped in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if hasattr(annotation, wrapped):
            return alternatives(getattr(annotation, wrapped))
    return [types.NoneType if annotation is None else annotation]


def allows_none(annotation: Any) -> bool:
    return any(
        plain in (types.NoneType, Any) or (get_origin(plain) is Literal and None in get_args(plain))
        for plain in alternatives(annotation)
    )


def item_annotation(annotation: Any) -> Any:
    """Returns the item type of a list or set annotation, or None for any other annotation."""
    for plain in alternatives(annotation):
        if (get_origin(plain) or plain) in (list, set, frozenset, tuple, collections.abc.Sequence):
            return next(iter(get_args(plain)), Any)
    return None


def holds_secret(annotation: Any, seen: frozenset[Any] = frozenset()) -> bool:
    """Whether an annotation contains a secret type, also within a list or a nested model."""
    for plain in alternatives(annotation):
        cls = get_origin(plain) or plain
        if not isinstance(cls, type) or cls in seen:
            continue
        members = _field_annotations(cls)
        inner = (holds_secret(each, seen | {cls} if members else seen) for each in (*get_args(plain), *members))
        if issubclass(cls, SECRETS) or any(inner):
            return True
    return False


def _field_annotations(cls: type) -> list[Any]:
    if issubclass(cls, pydantic.BaseModel):
        return [info.annotation for info in cls.model_fields.values()]
    try:
        return list(get_type_hints(cls).values())  # Of a dataclass, a typed dictionary or a named tuple.
    except (NameError, TypeError):
        return []


def input_key(name: str, info: FieldInfo) -> str:
    """Returns the key under which a model accepts this field."""
    alias = info.validation_alias
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def has_validators(schema: type[pydantic.BaseModel], name: str) -> bool:
    """Whether the application's code may give a field a value of another type than its annotation."""
    decorators, info = schema.__pydantic_decorators__, schema.model_fields[name]
    validators: list[Any] = [*decorators.field_validators.values(), *decorators.validators.values()]
    of_field = any({name, "*"} & set(each.info.fields) for each in validators)
    of_model = decorators.model_validators or decorators.root_validators or schema.__pydantic_post_init__
    return bool(of_model) or of_field or "Validator(" in repr((info.metadata, info.annotation))


def nested_model(annotation: Any) -> type[pydantic.BaseModel] | None:
    """Returns the pydantic model that an annotation asks for, if it allows nothing else but None."""
    first, *others = [plain for plain in alternatives(annotation) if plain is not types.NoneType] or [None]
    return first if isinstance(first, type) and issubclass(first, pydantic.BaseModel) and not others else None


def without_wrapper(value: Any) -> Any:
    return value.get_secret_value() if isinstance(value, SECRETS) else value


def constraints_of(info: FieldInfo) -> Iterator[Any]:
    """Yields a field's constraints, also those inside an optional annotation."""

    def inner(annotation: Any) -> Iterator[Any]:
        if get_origin(annotation) is Annotated:
            for each in annotation.__metadata__:
                yield from each.metadata if isinstance(each, FieldInfo) else [each]
        if get_origin(annotation) in (Annotated, Union, types.UnionType):
            for each in get_args(annotation):
                yield from inner(each)

    yield from info.metadata
    yield from inner(info.annotation)
