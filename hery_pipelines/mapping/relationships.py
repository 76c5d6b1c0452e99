"""Finds the foreign key or the association table that a lookup uses."""

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.orm import RelationshipProperty
from sqlalchemy.sql import visitors

from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.columns import needs_value, referred_column, refers_to, table_column
from hery_pipelines.mapping.declared import Declared
from hery_pipelines.mapping.fields import Association, Link
from hery_pipelines.mapping.lookup import Lookup
from hery_pipelines.mapping.model_code import Constructor
from hery_pipelines.mapping.record_filter import RecordFilter
from hery_pipelines.mapping.soft_delete import SoftDelete, usual_soft_delete
from hery_pipelines.mapping.tables import ModelTables, tables_of
from hery_pipelines.messages import listed
from hery_pipelines.sql_types import Column


@dataclass(frozen=True)
class LinkFinder:
    """Finds the `Link` for each lookup of a resource. Each method raises `DeclarationError` for an invalid lookup."""

    declared: Declared
    soft_delete: SoftDelete | None

    @property
    def _model(self) -> ModelTables:
        return self.declared.model

    @property
    def _scope(self) -> set[str]:
        """The scope columns' names in the database."""
        return {column.name for column in self.declared.confining_columns.values()}

    def for_record(self, name: str, lookup: Lookup) -> tuple[Column, Link]:
        target, parent = self._target(name, lookup)
        columns = self._model.columns
        attribute, own = self.declared.attribute_of(name), set(columns.values())
        matches = {
            each: id_ for table in self._model.tables for each, id_ in self._references(table, parent) if each in own
        }
        if lookup.via is not None:
            via = columns.get(lookup.via) if isinstance(lookup.via, str) else table_column(lookup.via)
            named = [via] if via is not None else self._related_columns(getattr(lookup.via, "key", lookup.via))
        else:
            named = [columns[each] for each in (attribute, f"{attribute}_id") if each in columns]
            named += self._related_columns(attribute)
        chosen = [column for column in named if column in matches]
        # A name that the model gives to some other relation does not mean the only key that fits.
        is_taken = self._relationship(attribute, lookup) is not None or f"{attribute}_id" in columns
        if not chosen and lookup.via is None and len(matches) == 1 and not is_taken:
            chosen = list(matches)
        if not chosen:
            keys = " or ".join(f'via="{key}"' for key, column in columns.items() if column in matches)
            remedy = f"Give it {keys}." if keys else f"{self._model.table.name} has none."
            raise DeclarationError(f'The lookup "{name}" needs one foreign key to {target.table.name}. {remedy}')
        link = self._link(name, lookup, target, parent, matches[chosen[0]])
        sees_id = columns.get(attribute) is chosen[0] and link.referred is not target
        return chosen[0], replace(link, schema_sees_id=sees_id)

    def for_list(self, name: str, lookup: Lookup) -> Link:
        target, parent = self._target(name, lookup)
        if len(lookup.separator) != 1 or lookup.separator in '" \r':
            raise DeclarationError(f'The separator of "{name}" must be one character, and no quote or space.')
        relationship = self._relationship(self.declared.attribute_of(name), lookup)
        matches = [
            (Association(table, owner, owner_referred, item), referred)
            for table in self._model.table.metadata.tables.values()
            if table not in (*self._model.tables, *parent.tables)
            for owner, owner_referred in self._references(table, self._model)
            for item, referred in self._references(table, parent)
            if item is not owner
        ]
        if lookup.via is not None:
            via = table_column(lookup.via)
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
                f'The list "{name}" needs one table that links {self._model.table.name} to '
                f"{target.table.name}. {remedy}"
            )
        association, referred = matches[0]
        if unfilled := self._unfilled(association.table.columns, {association.owner, association.item}):
            raise DeclarationError(f'The list "{name}" cannot fill {unfilled}. Import that table as a resource.')
        link = self._link(name, lookup, target, parent, referred)
        return replace(link, association=association, separator=lookup.separator)

    def for_narrowing(self, name: str, lookup: Lookup, holding: Column) -> Link:
        """Returns the link of a lookup whose id is in a column of another lookup's record."""
        target, parent = self._target(name, lookup)
        if (referred := dict(self._references(holding.table, parent)).get(holding)) is None:
            raise DeclarationError(f'The lookup "{name}" needs {holding} to be a foreign key to {target.table.name}.')
        return self._link(name, lookup, target, parent, referred)

    def has_key_for(self, name: str, lookup: Lookup) -> bool:
        _, parent = self._target(name, lookup)
        return any(True for table in self._model.tables for _ in self._references(table, parent))

    def by_id(self, column: Column) -> Link | None:
        """Returns a lookup of the id itself, for a plain foreign key that the database cannot check alone.

        In a scoped table, the id may be another tenant's. In the resource's own table, it may be that of a later row.
        """
        for key in column.foreign_keys:
            referred = referred_column(key)
            if referred is None and self._scope:
                raise DeclarationError(
                    f'The column "{column.name}" refers to {key.target_fullname}, which is not declared, so it cannot '
                    "be kept within the scope. Import that table's model first."
                )
            if referred is not None and (link := self._exact_link(referred)).records.is_scoped:
                return link
        referred = dict(self._references(column.table, self._model)).get(column)
        in_schema = set(map(self.declared.attribute_of, self.declared.schema.model_fields))
        if referred is not None and self._model.attributes.get(referred) in in_schema:
            return self._exact_link(referred)
        return None

    def _exact_link(self, referred: Column) -> Link:
        referred = self._model.same_in(self._model.table, referred)
        return Link(referred, self._filter(ModelTables(referred.table), referred), create=False, exact=True)

    def _filter(self, parent: ModelTables, referred: Column) -> RecordFilter:
        return RecordFilter(parent, referred, self.declared.confining_columns)

    def _link(self, name: str, lookup: Lookup, target: Column, parent: ModelTables, referred: Column) -> Link:
        in_scope = {column for column in parent.columns.values() if column.name in self._scope}
        soft_delete = self.soft_delete if parent.table is self._model.table else usual_soft_delete(parent, in_scope)
        records = self._filter(parent, parent.same_in(target.table, referred))
        records = replace(records, where=lookup.where, soft_delete=soft_delete)
        if records.id_column.table is not target.table:
            raise DeclarationError(f'The lookup "{name}" must name a column of {referred.table.name}.')
        within = {field: table_column(column) for field, column in (lookup.within or {}).items()}
        if any(column is None or column.table is not target.table for column in within.values()):
            raise DeclarationError(f'The within of "{name}" must map fields to columns of {target.table.name}.')
        if within and self._model.is_kind_of(parent):
            raise DeclarationError(f'The lookup "{name}" names rows of its own table, so it cannot have within.')
        columns = cast("dict[str, Column]", within)
        filled = {target, *records.filled_columns(), *columns.values()}
        if lookup.create and (reason := self._why_not_created(records, filled)):
            raise DeclarationError(
                f'The lookup "{name}" cannot create a missing record, because {reason}. Give it create=False.'
            )
        return Link(target, records, lookup.create, within=columns)

    def _why_not_created(self, records: RecordFilter, filled: set[Column]) -> str | None:
        parent, through_orm = records.model, self.declared.orm is not False
        if parent.extensions and not through_orm:
            return f"{parent.name} is stored in several tables, and orm is False"
        if (
            parent.mapper
            and through_orm
            and (needed := Constructor(parent.mapper).required - set(parent.mapper.class_manager))
        ):
            return f"the constructor of {parent.name} needs {listed(sorted(needed))}"
        needed_columns: Iterable[Column] = parent.columns.values()
        if self.declared.model_fills_columns(parent):  # But its code cannot know a tenant, nor another record.
            needed_columns = [column for column in needed_columns if column.foreign_keys]
        filled = {*filled, *parent.defaults}
        if through_orm and parent.version_column is not None:
            filled.add(parent.version_column)
        unfilled = self._unfilled(needed_columns, filled)
        return f"nothing fills {unfilled}" if unfilled else None

    def _target(self, name: str, lookup: Lookup) -> tuple[Column, ModelTables]:
        target = table_column(lookup.target) if isinstance(lookup, Lookup) else None
        if target is None:
            raise DeclarationError(f'The lookup "{name}" must be given a column, as in Lookup(Group.name).')
        return target, tables_of(getattr(lookup.target, "class_", None)) or ModelTables(target.table)

    def _references(self, table: sa.Table, parent: ModelTables) -> Iterator[tuple[Column, Column]]:
        """Yields each column of `table` that refers to `parent`, alone or with the scope, and the referred column."""
        for constraint in sorted(table.foreign_key_constraints, key=lambda each: list(each.column_keys)):
            own = [key for key in constraint.elements if key.parent.name not in self._scope]
            if len(own) == 1 and any(refers_to(own[0], each) for each in parent.tables):
                yield own[0].parent, own[0].column

    def _relationship(self, name: str, lookup: Lookup) -> RelationshipProperty[Any] | None:
        """Returns the relationship of this name, or None if there is none or `via` is given."""
        mapper = self._model.mapper
        if mapper is None or lookup.via is not None or name not in mapper.relationships:
            return None
        if filters := filter_columns(relationship := mapper.relationships[name], self._scope):
            raise DeclarationError(
                f'The relationship "{name}" is filtered by {listed(filters)}, which a lookup does not heed: it would '
                "read and replace what the filter hides. Name its key or its table with via, and give the lookup the "
                "filter as where."
            )
        return relationship

    def _unfilled(self, columns: Iterable[Column], filled: Container[Column]) -> str:
        """Names those of the columns that need a value and would get none."""
        required = (column for column in columns if needs_value(column) and column.name not in self._scope)
        return ", ".join(f"{column.table.name}.{column.name}" for column in required if column not in filled)

    def _related_columns(self, name: object) -> list[Column]:
        mapper = self._model.mapper
        if mapper is None or not isinstance(name, str) or name not in mapper.relationships:
            return []
        local = mapper.relationships[name].local_columns
        return [column for column in self._model.columns.values() if column in local]


def filter_columns(relationship: RelationshipProperty[Any], scope: Collection[str]) -> list[str]:
    """Returns the columns in a relationship's joins, other than its keys and the scope."""
    pairs = [*relationship.synchronize_pairs, *(relationship.secondary_synchronize_pairs or ())]
    keys = {str(column) for pair in pairs or relationship.local_remote_pairs or () for column in pair}
    joins = (join for join in (relationship.primaryjoin, relationship.secondaryjoin) if join is not None)
    columns = (each for join in joins for each in visitors.iterate(join) if isinstance(each, sa.Column))
    return sorted({str(column) for column in columns if column.name not in scope} - keys)
