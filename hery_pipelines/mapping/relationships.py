"""A lookup as it is declared, and the search for its foreign key."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapper, QueryableAttribute, RelationshipProperty
from sqlalchemy.sql import visitors

from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.columns import Defaults, has_insert_default, is_nullable, referred_by, refers_to
from hery_pipelines.mapping.fields import Association, Link
from hery_pipelines.messages import listed
from hery_pipelines.sql_types import Column


@dataclass(frozen=True, eq=False)
class Lookup:
    """The cell holds the related record's `target` value, in place of its id.

    `via` names the foreign key column, or for a list the association table, when more than one fits.
    """

    target: Column | QueryableAttribute[Any]
    _: KW_ONLY
    create: bool = True
    via: str | Column | QueryableAttribute[Any] | sa.Table | None = None
    separator: str = ","


def table_column(value: object) -> Column | None:
    """The table's own column behind a column or a model's attribute."""
    if isinstance(value, QueryableAttribute):
        value = next(iter(getattr(getattr(value, "property", None), "columns", ())), None)
    return value if isinstance(value, sa.Column) and isinstance(value.table, sa.Table) else None


def _defaults(lookup: Lookup) -> Defaults:
    model = sa.inspect(getattr(lookup.target, "class_", None), raiseerr=False)
    return defaults_of(model if isinstance(model, Mapper) else None)


def references(table: sa.Table, parent: sa.Table, scope: Collection[str]) -> Iterator[tuple[Column, Column]]:
    """Each column of `table` that by itself, or with the scope, refers to `parent`; and the column that it holds."""
    for constraint in sorted(table.foreign_key_constraints, key=lambda each: list(each.column_keys)):
        own = [key for key in constraint.elements if key.parent.name not in scope]
        if len(own) == 1 and refers_to(own[0], parent):
            yield own[0].parent, own[0].column


@dataclass(frozen=True)
class LinkFinder:
    """Binds the lookups of one resource. Each method raises `DeclarationError` for one that does not fit."""

    table: sa.Table
    mapper: Mapper[Any] | None
    columns: Mapping[str, Column]
    scope: Collection[str]
    """The scope columns' names in the database."""
    given: Collection[Column]
    """The columns that the schema has a field for."""

    def single(self, name: str, lookup: Lookup) -> tuple[Column, Link]:
        target = self._target(name, lookup)
        fitting = dict(references(self.table, target.table, self.scope))
        if lookup.via is not None:
            via = self.columns.get(lookup.via) if isinstance(lookup.via, str) else table_column(lookup.via)
            named = [via] if via is not None else self._related_columns(getattr(lookup.via, "key", lookup.via))
        else:
            named = [self.columns[each] for each in (name, f"{name}_id") if each in self.columns]
            named += self._related_columns(name)
        chosen = [column for column in named if column in fitting]
        # A name that the model gives to some other relation does not mean the only key that fits.
        is_taken = self._relationship(name, lookup) is not None or f"{name}_id" in self.columns
        if not chosen and lookup.via is None and len(fitting) == 1 and not is_taken:
            chosen = list(fitting)
        if not chosen:
            keys = " or ".join(f'via="{key}"' for key, column in self.columns.items() if column in fitting)
            remedy = f"Give it {keys}." if keys else f"{self.table.name} has none."
            raise DeclarationError(f'The lookup "{name}" needs one foreign key to {target.table.name}. {remedy}')
        column, referred = chosen[0], fitting[chosen[0]]
        sees_id = self.columns.get(name) is column and referred is not target
        return column, Link(target, referred, lookup.create, schema_sees_id=sees_id, defaults=_defaults(lookup))

    def many(self, name: str, lookup: Lookup) -> Link:
        target = self._target(name, lookup)
        if len(lookup.separator) != 1 or lookup.separator in '" \r':
            raise DeclarationError(f'The separator of "{name}" must be one character, and no quote or space.')
        relationship = self._relationship(name, lookup)
        fitting = [
            (Association(table, owner, owner_referred, item), referred)
            for table in self.table.metadata.tables.values()
            if table not in (self.table, target.table)
            for owner, owner_referred in references(table, self.table, self.scope)
            for item, referred in references(table, target.table, self.scope)
            if item is not owner
        ]
        if lookup.via is not None:
            via = table_column(lookup.via)
            fitting = [
                (each, referred)
                for each, referred in fitting
                if via is each.item or lookup.via is each.table or str(lookup.via) in (each.table.name, each.item.name)
            ]
        elif relationship is not None and relationship.secondary is not None:
            items = {column for _, column in relationship.secondary_synchronize_pairs or ()}
            fitting = [(each, referred) for each, referred in fitting if each.item in items]
        elif relationship is not None:  # To the links themselves, or else no many-to-many at all.
            fitting = [(each, referred) for each, referred in fitting if each.table is relationship.target]
        if len(fitting) != 1:
            tables = " or ".join(sorted({f'via="{each.table.name}"' for each, _ in fitting}))
            remedy = f"Give it {tables}, or the column that holds the items." if tables else "There is none."
            raise DeclarationError(
                f'The list "{name}" needs one table that links {self.table.name} to {target.table.name}. {remedy}'
            )
        association, referred = fitting[0]
        if unfilled := self._unfilled(association.table, association.owner, association.item):
            raise DeclarationError(f'The list "{name}" cannot fill {unfilled}. Import that table as a resource.')
        return Link(
            target,
            referred,
            lookup.create,
            association=association,
            separator=lookup.separator,
            defaults=_defaults(lookup),
        )

    def by_id(self, column: Column) -> Link | None:
        """A lookup of the id itself, for a plain foreign key that the database alone cannot be left to check.

        In a scoped table the id may be another tenant's. In the resource's own, it may be that of a later row.
        """
        for key in column.foreign_keys:
            referred = referred_by(key)
            if referred is None and self.scope:
                raise DeclarationError(
                    f'The column "{column.name}" refers to {key.target_fullname}, which is not declared, so it cannot '
                    "be kept within the scope. Import that table's model first."
                )
            if referred is not None and any(each.name in self.scope for each in referred.table.columns):
                return Link(referred, referred, create=False, exact=True)
        referred = dict(references(self.table, self.table, self.scope)).get(column)
        if referred is not None and referred in self.given:
            return Link(referred, referred, create=False, exact=True)
        return None

    def _target(self, name: str, lookup: Lookup) -> Column:
        target = table_column(lookup.target) if isinstance(lookup, Lookup) else None
        if target is None:
            raise DeclarationError(f'The lookup "{name}" must be given a column, as in Lookup(Group.name).')
        model = sa.inspect(getattr(lookup.target, "class_", None), raiseerr=False)
        if isinstance(model, Mapper) and (model.single or (model.inherits and model.local_table is not target.table)):
            raise DeclarationError(
                f'The lookup "{name}" would find every kind of record in {target.table.name}, and not only '
                f"a {model.class_.__name__}. If that will do, give it the base model's attribute."
            )
        if lookup.create and (unfilled := self._unfilled(target.table, target, *_defaults(lookup))):
            raise DeclarationError(
                f'The lookup "{name}" cannot create a missing record, because nothing fills {unfilled}. '
                "Give it create=False."
            )
        return target

    def _relationship(self, name: str, lookup: Lookup) -> RelationshipProperty[Any] | None:
        """The one that the field is named after, unless `via` says what is meant."""
        if self.mapper is None or lookup.via is not None or name not in self.mapper.relationships:
            return None
        if filters := filters_of(relationship := self.mapper.relationships[name], self.scope):
            raise DeclarationError(
                f'The relationship "{name}" is filtered by {listed(filters)}, which a lookup does not heed: it would '
                "read and replace what the filter hides. If that will do, name its key or its table with via."
            )
        return relationship

    def _unfilled(self, table: sa.Table, *filled: Column) -> str:
        return ", ".join(
            f"{table.name}.{column.name}"
            for column in table.columns
            if not (
                is_nullable(column) or has_insert_default(column) or column in set(filled) or column.name in self.scope
            )
        )

    def _related_columns(self, name: object) -> list[Column]:
        if self.mapper is None or not isinstance(name, str) or name not in self.mapper.relationships:
            return []
        local = self.mapper.relationships[name].local_columns
        return [column for column in self.columns.values() if column in local]


def defaults_of(mapper: Mapper[Any] | None) -> Defaults:
    """What a new instance is given: a dataclass's `default_factory`, and the class's discriminator."""
    if mapper is None:
        return {}
    defaults: dict[Column, Callable[[], Any]] = {}
    for each in dataclasses.fields(mapper.class_) if dataclasses.is_dataclass(mapper.class_) else ():
        if each.default_factory is not dataclasses.MISSING and each.name in mapper.columns:
            defaults[mapper.columns[each.name]] = each.default_factory
    if isinstance(mapper.polymorphic_on, sa.Column) and mapper.polymorphic_identity is not None:
        defaults[mapper.polymorphic_on] = lambda: mapper.polymorphic_identity
    return {column: make for column, make in defaults.items() if mapper.local_table.c.contains_column(column)}


def filters_of(relationship: RelationshipProperty[Any], scope: Collection[str]) -> list[str]:
    """The columns in a relationship's joins other than its keys and the scope."""
    pairs = [*relationship.synchronize_pairs, *(relationship.secondary_synchronize_pairs or ())]
    keys = {str(column) for pair in pairs or relationship.local_remote_pairs or () for column in pair}
    joins = (join for join in (relationship.primaryjoin, relationship.secondaryjoin) if join is not None)
    columns = (each for join in joins for each in visitors.iterate(join) if isinstance(each, sa.Column))
    return sorted({str(column) for column in columns if column.name not in scope} - keys)
