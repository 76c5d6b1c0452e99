"""Validates the scope that a caller gives."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.cells import value_text
from hery_pipelines.codecs.column import ColumnCodec
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.errors import OptionsError
from hery_pipelines.messages import listed, quoted
from hery_pipelines.resource import Resource, mapping_of, scope_of


def scope_values(
    declaration: object, given: Mapping[str, Any] | None, bind: sa.Engine | sa.Connection
) -> dict[str, Any]:
    """Converts the scope's values to their columns' types. Returns them by the columns' names in the database."""
    names, name, given = scope_of(declaration), getattr(declaration, "name", "This query"), given or {}
    if unknown := [each for each in given if each not in names]:
        remedy = f"Its scope is {listed(list(names))}." if names else "It has no scope, so give none."
        raise OptionsError(f"{name} is not scoped by {listed(unknown)}. {remedy}")
    if absent := [each for each in names if given.get(each) in (None, "")]:
        raise OptionsError(f"{name} is scoped. Set scope to a value for {listed(absent)}.")
    if not isinstance(declaration, Resource):  # It has no columns, and so its values have no types.
        return dict(given)
    values = {}
    for attribute, column in mapping_of(declaration).scope.items():
        codec = ColumnCodec(column, dialect_of(bind).rules, is_search_key=True)
        coerced, errors = codec.coerce([given[attribute]])
        if errors:
            raise OptionsError(f"The scope's {attribute}, {quoted(str(given[attribute]))}, {errors[0].reason}")
        values[column.name] = codec.as_loaded(coerced[0])
    return values


def scope_key(declaration: object, scope: Mapping[str, Any] | None, engine: sa.Engine) -> str | None:
    """Returns the hash by which the ledger identifies a scope. In a numeric column, 7 and "7" give the same hash."""
    values = scope_values(declaration, scope, engine)
    values = values if isinstance(declaration, Resource) else {name: value_text(each) for name, each in values.items()}
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest() if values else None
