"""Declares a lookup, and finds the foreign key or the association table that it uses."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapper, QueryableAttribute, RelationshipProperty
from sqlalchemy.sql import visitors

from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.columns import Defaults, needs_value, referred_column, refers_to
from hery_pipelines.mapping.fields import Association, Link
from hery_pipelines.messages import listed
from hery_pipelines.sql_types import Column


@dataclass(frozen=True, eq=False)
class Lookup:
    """Declares that a cell holds the related record's `target` value instead of its id.

    `via` names the foreign key column, or for a list the association table, when more than one fits.
    """

    target: Column | QueryableAttribute[Any]
    _: KW_ONLY
    create: bool = True
    via: str | Column | QueryableAttribute[Any] | sa.Table | None = None
    separator: str = ","


def _table_column(value: object) -> Column | None:
    """Returns the table's column for a column or a model's attribute, or None for anything else."""
    if isinstance(value, QueryableAttribute):
        value = next(iter(getattr(getattr(value, "property", None), "columns", ())), None)
    return value if isinstance(value, sa.Column) and isinstance(value.table, sa.Table) else None


def _target_mapper(lookup: Lookup) -> Mapper[Any] | None:
    model = sa.inspect(getattr(lookup.target, "class_", None), raiseerr=False)
    return model if isinstance(model, Mapper) else None


def _references(table: sa.Table, parent: sa.Table, scope: Collection[str]) -> Iterator[tuple[Column, Column]]:
    """Yields each column of `table` that refers to `parent`, alone or with the scope, and the referred column."""
    for constraint in sorted(table.foreign_key_constraints, key=lambda each: list(each.column_keys)):
        own = [key for key in constraint.elements if key.parent.name not in scope]
        if len(own) == 1 and refers_to(own[0], parent):
            yield own[0].parent, own[0].column


@dataclass(frozen=True)
class LinkFinder:
    """Finds the `Link` for each lookup of a resource. Each method raises `DeclarationError` for an invalid lookup."""

    table: sa.Table
    mapper: Mapper[Any] | None
    columns: Mapping[str, Column]
    scope: Collection[str]
    """The scope columns' names in the database."""
    schema_columns: Collection[Column]
    """The columns that the schema has a field for."""

    def for_record(self, name: str, lookup: Lookup) -> tuple[Column, Link]:
        target = self._target(name, lookup)
        matches = dict(_references(self.table, target.table, self.scope))
        if lookup.via is not None:
            via = self.columns.get(lookup.via) if isinstance(lookup.via, str) else _table_column(lookup.via)
            named = [via] if via is not None else self._related_columns(getattr(lookup.via, "key", lookup.via))
        else:
            named = [self.columns[each] for each in (name, f"{name}_id") if each in self.columns]
            named += self._related_columns(name)
        chosen = [column for column in named if column in matches]
        # A name that the model gives to some other relation does not mean the only key that fits.
        is_taken = self._relationship(name, lookup) is not None or f"{name}_id" in self.columns
        if not chosen and lookup.via is None and len(matches) == 1 and not is_taken:
            chosen = list(matches)
        if not chosen:
            keys = " or ".join(f'via="{key}"' for key, column in self.columns.items() if column in matches)
            remedy = f"Give it {keys}." if keys else f"{self.table.name} has none."
            raise DeclarationError(f'The lookup "{name}" needs one foreign key to {target.table.name}. {remedy}')
        column, referred = chosen[0], matches[chosen[0]]
        sees_id = self.columns.get(name) is column and referred is not target
        defaults = defaults_of(_target_mapper(lookup))
        return column, Link(target, referred, lookup.create, schema_sees_id=sees_id, defaults=defaults)

    def for_list(self, name: str, lookup: Lookup) -> Link:
        target = self._target(name, lookup)
        if len(lookup.separator) != 1 or lookup.separator in '" \r':
            raise DeclarationError(f'The separator of "{name}" must be one character, and no quote or space.')
        relationship = self._relationship(name, lookup)
        matches = [
            (Association(table, owner, owner_referred, item), referred)
            for table in self.table.metadata.tables.values()
            if table not in (self.table, target.table)
            for owner, owner_referred in _references(table, self.table, self.scope)
            for item, referred in _references(table, target.table, self.scope)
            if item is not owner
        ]
        if lookup.via is not None:
            via = _table_column(lookup.via)
            matches = [
                (each, referred)
                for each, referred in matches
                if via is each.item or lookup.via is each.table or str(lookup.via) in (each.table.name, each.item.name)
            ]
        elif relationship is not None and relationship.secondary is not None:
            items = {column for _, column in relationship.secondary_synchronize_pairs or ()}
            matches = [(each, referred) for each, referred in matches if each.item in items]
        elif relationship is not None:  # It leads to the association table, or is not many-to-many at all.
            matches = [(each, referred) for each, referred in matches if each.table is relationship.target]
        if len(matches) != 1:
            tables = " or ".join(sorted({f'via="{each.table.name}"' for each, _ in matches}))
            remedy = f"Give it {tables}, or the column that holds the items." if tables else "There is none."
            raise DeclarationError(
                f'The list "{name}" needs one table that links {self.table.name} to {target.table.name}. {remedy}'
            )
        association, referred = matches[0]
        if unfilled := self._unfilled(association.table, association.owner, association.item):
            raise DeclarationError(f'The list "{name}" cannot fill {unfilled}. Import that table as a resource.')
        defaults, separator = defaults_of(_target_mapper(lookup)), lookup.separator
        return Link(target, referred, lookup.create, association=association, separator=separator, defaults=defaults)

    def by_id(self, column: Column) -> Link | None:
        """Returns a lookup of the id itself, for a plain foreign key that the database cannot check alone.

        In a scoped table, the id may be another tenant's. In the resource's own table, it may be that of a later row.
        """
        for key in column.foreign_keys:
            referred = referred_column(key)
            if referred is None and self.scope:
                raise DeclarationError(
                    f'The column "{column.name}" refers to {key.target_fullname}, which is not declared, so it cannot '
                    "be kept within the scope. Import that table's model first."
                )
            if referred is not None and any(each.name in self.scope for each in referred.table.columns):
                return Link(referred, referred, create=False, exact=True)
        referred = dict(_references(self.table, self.table, self.scope)).get(column)
        if referred is not None and referred in self.schema_columns:
            return Link(referred, referred, create=False, exact=True)
        return None

    def _target(self, name: str, lookup: Lookup) -> Column:
        target = _table_column(lookup.target) if isinstance(lookup, Lookup) else None
        if target is None:
            raise DeclarationError(f'The lookup "{name}" must be given a column, as in Lookup(Group.name).')
        model = _target_mapper(lookup)
        if model is not None and (model.single or (model.inherits and model.local_table is not target.table)):
            raise DeclarationError(
                f'The lookup "{name}" would find every kind of record in {target.table.name}, and not only '
                f"a {model.class_.__name__}. If that will do, give it the base model's attribute."
            )
        if lookup.create and (unfilled := self._unfilled(target.table, target, *defaults_of(model))):
            raise DeclarationError(
                f'The lookup "{name}" cannot create a missing record, because nothing fills {unfilled}. '
                "Give it create=False."
            )
        return target

    def _relationship(self, name: str, lookup: Lookup) -> RelationshipProperty[Any] | None:
        """Returns the relationship that has the field's name, or None if there is none or `via` is given."""
        if self.mapper is None or lookup.via is not None or name not in self.mapper.relationships:
            return None
        if filters := _filter_columns(relationship := self.mapper.relationships[name], self.scope):
            raise DeclarationError(
                f'The relationship "{name}" is filtered by {listed(filters)}, which a lookup does not heed: it would '
                "read and replace what the filter hides. If that will do, name its key or its table with via."
            )
        return relationship

    def _unfilled(self, table: sa.Table, *filled: Column) -> str:
        """Names the columns of a table that need a value and would get none."""
        required = (column for column in table.columns if needs_value(column) and column.name not in self.scope)
        return ", ".join(f"{table.name}.{column.name}" for column in required if column not in set(filled))

    def _related_columns(self, name: object) -> list[Column]:
        if self.mapper is None or not isinstance(name, str) or name not in self.mapper.relationships:
            return []
        local = self.mapper.relationships[name].local_columns
        return [column for column in self.columns.values() if column in local]


def defaults_of(mapper: Mapper[Any] | None) -> Defaults:
    """Returns the defaults of a model's new instance: a dataclass's `default_factory`, and the discriminator."""
    if mapper is None:
        return {}
    defaults: dict[Column, Callable[[], Any]] = {}
    for each in dataclasses.fields(mapper.class_) if dataclasses.is_dataclass(mapper.class_) else ():
        if each.default_factory is not dataclasses.MISSING and each.name in mapper.columns:
            defaults[mapper.columns[each.name]] = each.default_factory
    if isinstance(mapper.polymorphic_on, sa.Column) and mapper.polymorphic_identity is not None:
        defaults[mapper.polymorphic_on] = lambda: mapper.polymorphic_identity
    return {column: make for column, make in defaults.items() if mapper.local_table.c.contains_column(column)}


def _filter_columns(relationship: RelationshipProperty[Any], scope: Collection[str]) -> list[str]:
    """Returns the columns in a relationship's joins, other than its keys and the scope."""
    pairs = [*relationship.synchronize_pairs, *(relationship.secondary_synchronize_pairs or ())]
    keys = {str(column) for pair in pairs or relationship.local_remote_pairs or () for column in pair}
    joins = (join for join in (relationship.primaryjoin, relationship.secondaryjoin) if join is not None)
    columns = (each for join in joins for each in visitors.iterate(join) if isinstance(each, sa.Column))
    return sorted({str(column) for column in columns if column.name not in scope} - keys)
