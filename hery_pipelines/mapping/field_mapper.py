"""Decides for each field of a schema where it is stored, and how its cells are read."""

import dataclasses
import re
from dataclasses import dataclass, replace
from typing import Any

from pydantic import AliasChoices
from pydantic.fields import FieldInfo

from hery_pipelines.codecs.annotations import allows_none, has_validators, holds_secret, item_annotation, nested_model
from hery_pipelines.codecs.codec import Codec
from hery_pipelines.codecs.select import select_codec, select_id_codec, type_mismatch, with_field_traits
from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.columns import has_insert_default, is_nullable
from hery_pipelines.mapping.declared import Declared
from hery_pipelines.mapping.fields import (
    AttributeField,
    ColumnField,
    Field,
    Link,
    LinkedField,
    ListField,
    LookupField,
    NarrowingField,
)
from hery_pipelines.mapping.lookup import Lookup
from hery_pipelines.mapping.model_code import descriptor_of, has_setter
from hery_pipelines.mapping.relationships import LinkFinder
from hery_pipelines.mapping.tables import ModelTables
from hery_pipelines.messages import suggestion
from hery_pipelines.sql_types import Column

_CONFIDENTIAL_NAME = re.compile(
    r"pass(?:word|wd|phrase|code)|secret|token|credential|api_?key|(?<![a-z])(?:pwd?|pin)(?![a-z])"
)


def looks_confidential(name: str) -> bool:
    return _CONFIDENTIAL_NAME.search(name.lower()) is not None


@dataclass(frozen=True)
class FieldMapper:
    """Makes the `Field` for each field of a schema. Raises `DeclarationError` for one that cannot be stored."""

    declared: Declared
    finder: LinkFinder
    _mapped: dict[str, Field] = dataclasses.field(default_factory=dict)

    def map(self, name: str) -> Field:
        if name not in self._mapped:
            self._mapped[name] = self._map(name)
        return self._mapped[name]

    def _holder(self, name: str) -> tuple[LinkedField, Column] | None:
        """Returns the lookup that has this field in its `within`, and the column that it is there."""
        for other, lookup in self.declared.lookups.items():
            if name in (getattr(lookup, "within", None) or ()) and other in self.declared.field_names:
                if not isinstance(holder := self.map(other), LookupField):
                    raise DeclarationError(f'The list "{other}" can be within "{name}" only if that has a column.')
                return holder, holder.link.within[name]
        return None

    def _map(self, name: str) -> Field:
        if name in self.declared.lookups:
            return self._lookup_field(name, self.declared.lookups[name])
        column = self._column_of(name)
        if column is None and (holder := self._holder(name)):
            codec = self._codec(name, self._annotation(name), holder[1])
            return replace(self._field(NarrowingField, name, codec), held_by=holder)
        if column is None:
            return self._field_without_column(name)
        if column.computed is not None:
            raise DeclarationError(f'The field "{name}" is computed by the database. Add it to exclude.')
        if column is self.declared.model.version_column and self.declared.orm is not False:
            raise DeclarationError(f'The field "{name}" is the version counter, which the ORM sets. Add it to exclude.')
        link = self.finder.by_id(column)
        codec = self._codec(name, self._annotation(name), link.target if link else column)
        return self._field(LookupField if link else ColumnField, name, codec, column, link)

    def _annotation(self, name: str) -> Any:
        return self.declared.schema.model_fields[name].annotation

    def _column_of(self, name: str) -> Column | None:
        """Returns the column that a field fills. A key's setter must stand for a column, by which rows are found."""
        model, attribute = self.declared.model, self.declared.attribute_of(name)
        if model.mapper is None or not hasattr_static(model.mapper.class_, attribute):
            return model.columns.get(attribute)
        is_setter = has_setter(model.mapper.class_, attribute)
        if is_setter and name not in self.declared.key:
            return None
        synonym = model.mapper.synonyms.get(attribute) if attribute not in model.columns else None
        if synonym:
            return model.columns.get(synonym.name)
        return model.columns.get(f"_{attribute}" if is_setter else attribute)

    def _lookup_field(self, name: str, lookup: Lookup) -> Field:
        annotation, column, holder = self._annotation(name), None, None
        if (item := item_annotation(annotation)) is not None:
            link, annotation = self.finder.for_list(name, lookup), item
            link = replace(link, schema_sees_id=name.endswith("_ids") and link.referred is not link.target)
            heading = name.removesuffix("_ids") + "s" if link.schema_sees_id else name
        elif not self.finder.has_key_for(name, lookup) and (holder := self._holder(name)):
            link, heading = self.finder.for_narrowing(name, lookup, holder[1]), name
        else:
            column, link = self.finder.for_record(name, lookup)
            heading = name.removesuffix("_id") if link.schema_sees_id else name
        if nested := nested_model(annotation):
            id_field = nested.model_fields.get(link.id_attribute)
            link = replace(link, schema_sees_id=True, nested=nested)
            annotation = id_field.annotation if id_field else Any
        link = replace(link, id_codec=select_id_codec(annotation, link.referred))
        separator = link.separator if link.association else None
        codec = self._codec(name, Any if link.schema_sees_id else annotation, link.target, separator)
        if not codec.can_be_key:
            raise DeclarationError(f'The lookup "{name}" must name a plain column, and no JSON value or hash.')
        made = self._field(ListField if link.association else LookupField, name, codec, column, link)
        # A column headed team_id holds ids, which are not names.
        aliases = () if link.schema_sees_id and not nested else made.aliases
        return replace(made, heading=heading, held_by=holder, aliases=aliases)

    def _field_without_column(self, name: str) -> Field:
        declared, attribute = self.declared, self.declared.attribute_of(name)
        cls = declared.model.mapper and declared.model.mapper.class_
        codec = select_codec(self._annotation(name), None)
        field = self._field(Field, name, codec)
        is_confidential = field.confidential or looks_confidential(name)
        field = replace(field, secret=True, confidential=is_confidential, attribute="")
        if cls and has_setter(cls, attribute):
            if declared.orm is False:
                raise DeclarationError(f'The field "{name}" has a setter, which needs the ORM. Remove orm=False.')
            if is_confidential or getattr(descriptor_of(cls, attribute), "fget", None) is None:
                return replace(field, attribute=attribute)
            return self._field(AttributeField, name, codec)
        if declared.constructor and attribute in declared.constructor.parameters and not self._is_mapped(attribute):
            return replace(field, argument=attribute)
        if cls and hasattr_static(cls, attribute):
            raise DeclarationError(unwritable_attribute(name, attribute, declared.model))
        if name in declared.attributes or not (declared.has_prepare or declared.has_build):
            raise DeclarationError(
                f'The field "{name}" is not a column of {declared.model.table.name}.'
                f"{suggestion(attribute, declared.model.columns)} "
                "Name its column in attributes, give it a Lookup, use it in prepare or build, or add it to exclude."
            )
        return field

    def _is_mapped(self, attribute: str) -> bool:
        return self.declared.model.mapper is not None and self.declared.model.mapper.has_property(attribute)

    def _codec(self, name: str, annotation: Any, column: Column, separator: str | None = None) -> Codec:
        codec, declared = select_codec(annotation, column, separator), self.declared
        converts = declared.has_prepare or declared.has_build or has_validators(declared.schema, name)
        if (reason := type_mismatch(codec)) and not converts:
            raise DeclarationError(f'The field "{name}" {reason}. Give both one type, or convert in a TypeDecorator.')
        return codec

    def _field(
        self, kind: type[Field], name: str, codec: Codec, column: Column | None = None, link: Link | None = None
    ) -> Field:
        info = self.declared.schema.model_fields[name]
        has_default = not info.is_required()
        if column is not None and not is_nullable(column) and allows_none(info.annotation):
            is_filled = has_default and (info.default is not None or self.declared.code_fills_columns)
            has_default = is_filled or has_insert_default(column, self.declared.model.defaults)
        # The secrets of a related record are not in the cell that names it.
        is_secret = codec.is_one_way or (not (link and link.nested) and holds_secret(info.annotation))
        return kind(
            name=name,
            heading=name,
            codec=with_field_traits(codec, name, info),
            aliases=_aliases(info),
            column=column,
            link=link,
            attribute=self.declared.attribute_of(name),
            nullable=allows_none(info.annotation) and (column is None or is_nullable(column)),
            has_default=has_default,
            secret=is_secret,
            confidential=is_secret,
            title=info.title,
            description=info.description,
        )


def hasattr_static(cls: type, name: str) -> bool:
    """Whether a class has an attribute, without running a hybrid property's expression."""
    return any(name in vars(each) for each in cls.__mro__)


def unwritable_attribute(name: str, attribute: str, model: ModelTables) -> str:
    """Says why a field cannot be named after an attribute of the model that is no column and has no setter."""
    if model.mapper is not None and attribute in model.mapper.relationships:
        return f'The field "{name}" is a relationship of {model.name}. Give it a Lookup, or add it to exclude.'
    return (
        f'The field "{name}" is an attribute of {model.name} that cannot be stored. '
        "Name its column in attributes, give it a Lookup, or add it to exclude."
    )


def _aliases(info: FieldInfo) -> tuple[str, ...]:
    choices = info.validation_alias.choices if isinstance(info.validation_alias, AliasChoices) else []
    names = [info.alias, info.validation_alias, *choices, info.serialization_alias, info.title]
    return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))
