"""Gives the schema the id, or the whole record, that a lookup's name stands for."""

from collections.abc import Collection
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from hery_pipelines.database.orm import load_instances, open_session
from hery_pipelines.database.select import fetch
from hery_pipelines.mapping.columns import constant_default
from hery_pipelines.mapping.fields import Link
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.scope import Scope


def schema_inputs(connection: sa.Connection, link: Link, ids: Collection[Any], scope: Scope) -> dict[Any, Any]:
    """Returns what the schema sees for each stored record: its id, or the nested model that is made from it."""
    if link.nested is None:
        return {each: link.id_codec.to_schema(each) for each in ids}
    keys = list(zip(ids))
    if link.model.mapper is None:
        query = sa.select(link.referred.label(None), *link.model.columns.values()).where(*link.model.rows_in(scope))
        found = {
            row[0]: dict(zip(link.model.columns, row[1:], strict=True))
            for row in fetch(connection, query, [link.referred], keys)
        }
        return {
            each: _nested(link.nested, SimpleNamespace(**found.get(each, {link.id_attribute: each}))) for each in ids
        }
    with open_session(connection, autoflush=False) as session:
        records = zip(ids, load_instances(session, link.model, [link.referred], keys, scope), strict=True)
        return {
            each: _nested(link.nested, SimpleNamespace(**{link.id_attribute: each}) if record is None else record)
            for each, record in records
        }


def stand_in(link: Link, placeholder: Any, name: Any, scope: Scope) -> Any:
    """Returns what the schema sees for a record that is yet to be created."""
    if link.nested is None:
        return placeholder
    columns = link.model.columns.values()
    values = {column: default for column in columns if (default := constant_default(column)) is not None}
    values |= {**link.records.new_values(scope), link.referred: placeholder, link.target: name}
    return _nested(
        link.nested, SimpleNamespace(**{link.model.attributes[each]: value for each, value in values.items()})
    )


def _nested(schema: type[BaseModel], record: object) -> BaseModel:
    """Makes the nested model. A record that it would reject is no fault of the row, and is passed on as it is."""
    with suppress(ValueError):
        return schema.model_validate(record, from_attributes=True)
    return schema.model_construct(
        **{name: getattr(record, name) for name in schema.model_fields if hasattr(record, name)}
    )


def scope_inputs(connection: sa.Connection, mapping: TableMapping, scope: Scope) -> dict[str, Any]:
    """Returns what the schema sees in the fields that the scope fills."""
    inputs = {}
    for name, (column, link) in mapping.scope_fields.items():
        value = scope[column.name]
        inputs[name] = schema_inputs(connection, link, [value], {})[value] if link else value
    return inputs
