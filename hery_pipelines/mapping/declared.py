"""Holds a resource's arguments while its mapping is built."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from pydantic import BaseModel

from hery_pipelines.codecs.annotations import nested_model
from hery_pipelines.mapping.fields import Link
from hery_pipelines.mapping.lookup import Lookup
from hery_pipelines.mapping.model_code import Constructor, filling_code
from hery_pipelines.mapping.record_filter import RecordFilter
from hery_pipelines.mapping.tables import ModelTables, tables_of
from hery_pipelines.sql_types import Column


@dataclass(frozen=True)
class Declared:
    """The arguments of a `Resource`, as far as they decide its mapping."""

    model: ModelTables
    schema: type[BaseModel]
    key: Sequence[str]
    lookups: Mapping[str, Lookup]
    scope: Sequence[str]
    exclude: Sequence[str]
    attributes: Mapping[str, str]
    orm: bool | None
    soft_delete: object
    has_prepare: bool
    has_build: bool
    children: Mapping[str, Any] = field(default_factory=dict)
    excluded_of_children: Collection[str] = ()
    owner_columns: Sequence[Column] = ()
    """For children, the column that refers to their parent."""
    parents_scope: Mapping[str, Column] = field(default_factory=dict)

    @property
    def confining_columns(self) -> Mapping[str, Column]:
        """The scope columns that confine the lookups. A child's table need not have them."""
        return self.parents_scope or self.scope_columns

    def attribute_of(self, name: str) -> str:
        """Returns the model's attribute for a field of the schema."""
        return self.attributes.get(name, name)

    @cached_property
    def scope_columns(self) -> dict[str, Column]:
        return {name: self.model.columns[name] for name in self.scope if name in self.model.columns}

    @property
    def field_names(self) -> list[str]:
        """The schema's fields that a file may have."""
        names = (name for name in self.schema.model_fields if name not in (*self.exclude, *self.children))
        return [name for name in names if self.attribute_of(name) not in self.scope and name not in self.scope_records]

    @cached_property
    def scope_records(self) -> dict[str, tuple[Column, Link]]:
        """The fields that ask for the record which a scope column refers to, such as `project` for `project_id`."""
        if (mapper := self.model.mapper) is None or not self.scope:
            return {}
        found = {}
        for name, info in self.schema.model_fields.items():
            attribute, nested = self.attribute_of(name), nested_model(info.annotation)
            if nested and name not in (*self.exclude, *self.lookups) and attribute in mapper.relationships:
                pairs = mapper.relationships[attribute].synchronize_pairs
                parent = tables_of(mapper.relationships[attribute].mapper)
                if parent and len(pairs) == 1 and pairs[0][1] in set(self.scope_columns.values()):
                    column, own = cast("tuple[Column, Column]", pairs[0])
                    found[name] = own, Link(column, RecordFilter(parent, column, {}), create=False, nested=nested)
        return found

    @cached_property
    def constructor(self) -> Constructor | None:
        """The constructor that makes new rows, if they may go through the ORM and `build` does not replace it."""
        mapper = self.model.mapper
        return Constructor(mapper) if mapper and self.orm is not False and not self.has_build else None

    @cached_property
    def code_fills_columns(self) -> bool:
        """Whether the application's code may give a value to a column for which the file has none."""
        return self.has_prepare or self.has_build or self.model_fills_columns(self.model)

    def model_fills_columns(self, model: ModelTables) -> bool:
        if model.mapper is None or self.orm is False:
            return False
        may_add_listeners = hasattr(model.mapper.class_, "__declare_last__") and not model.mapper.configured
        return bool(self.orm or may_add_listeners or filling_code(model.mapper))
