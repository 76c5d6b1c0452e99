"""Finds the rows that refer to a table's rows, through the database's foreign keys and the declared ones."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import sqlalchemy as sa

from hery_pipelines.database.catalog import Reference
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.names import untyped
from hery_pipelines.database.raw.rows import RawTable
from hery_pipelines.database.reflection import is_indexed
from hery_pipelines.database.select import fetch
from hery_pipelines.errors import DeclarationError
from hery_pipelines.mapping.columns import referred_column, refers_to
from hery_pipelines.mapping.fields import Association
from hery_pipelines.messages import listed
from hery_pipelines.sql_types import Column, Key


class Referrers:
    """Finds references to one table's rows, except those from the rows that are part of them."""

    def __init__(
        self,
        connection: sa.Connection,
        raw: RawTable,
        owners: Collection[Column] = (),
        lists: Collection[Association] = (),
        in_order: bool = True,
    ) -> None:
        """Takes as `owners` the columns by which the parts refer to their row.

        Unless the rows are deleted `in_order`, children first, a reference among them counts like any other.
        """
        self._raw = raw
        self.inner: dict[Reference, Reference | None] = {}
        """The references between the table's own rows. One from a list's item maps to that from the list's owner."""
        self._outer: list[Reference] = []
        self._unreadable: list[Reference] = []
        """The declared references that the database does not enforce, from tables that this role may not read."""
        dialect = dialect_of(connection)
        enforced = dict(dialect.references_to(connection, raw.table))
        found = dict.fromkeys([*enforced, *_declared_references(connection, raw.table)])
        hidden = {each.table for each, has_policies in enforced.items() if has_policies}
        for reference in [each for each in found if not dialect.may_read(connection, each)]:
            hidden.add(reference.table)
            del found[reference]
            if not any(each[1:] == reference[1:] for each in enforced):
                self._unreadable.append(reference)
        self.searched = {each.table for each in enforced} - hidden
        """The referring tables in which a query finds every reference. In the others, only a deletion does."""
        from_owners = {each: reference for each in lists for reference in found if reference.is_from(each.owner)}
        for reference in found:
            if any(map(reference.is_from, owners)):
                continue
            owner = next((from_owners[each] for each in from_owners if reference.is_from(each.item)), None)
            if in_order and (owner or (reference.schema, reference.table) == (raw.clause.schema, raw.table.name)):
                self.inner[reference] = owner
            else:
                self._outer.append(reference)

    def from_other_tables(self, connection: sa.Connection, ids: Sequence[Key]) -> dict[Key, str]:
        """Returns the rows that another table refers to, each with the name of one such table."""
        referenced: dict[Key, str] = {}
        if ids and self._unreadable:
            table, columns = self._unreadable[0].table, listed(list(self._unreadable[0].columns))
            raise DeclarationError(
                f"Rows of {self._raw.table.name} cannot be deleted, because this database user may not read {table}, "
                f"which may refer to them. Grant select on its {columns}, or add its foreign key to the database."
            )
        for reference in self._outer:
            child = untyped(reference.table, reference.schema, reference.columns).alias()
            joined = self._raw.clause.join(child, _join_condition(child, reference, self._raw.clause))
            query = sa.select(*self._raw.raw_ids()).select_from(joined).distinct()
            referenced.update(dict.fromkeys(fetch(connection, query, self._raw.id_columns, ids), reference.table))
        return referenced

    def from_own_table(self, connection: sa.Connection, ids: Sequence[Key]) -> Iterator[tuple[Key, Key, Reference]]:
        """Yields each row that another row of this table refers to, with that other row and the reference."""
        size, parent = len(self._raw.identity), self._raw.clause
        for reference, owner in self.inner.items():
            child = parent.alias()
            if owner is None:
                joined = parent.join(child, _join_condition(child, reference, parent))
            else:
                links = untyped(reference.table, reference.schema, reference.columns + owner.columns).alias()
                joined = parent.join(links, _join_condition(links, reference, parent))
                joined = joined.join(child, _join_condition(links, owner, child))
            query = sa.select(*self._raw.raw_ids(), *self._raw.raw_ids(child)).select_from(joined)
            for row in fetch(connection, query, self._raw.id_columns, ids):
                if row[:size] != row[size:]:
                    yield row[:size], row[size:], reference

    def undeletable(self, connection: sa.Connection, ids: Sequence[Key]) -> dict[Key, str]:
        """Returns the rows that must stay even if all the others are deleted, each with a table that refers to it."""
        referenced, deleting = self.from_other_tables(connection, ids), set(ids)
        parents: dict[Key, list[Key]] = {}
        for parent, child, _ in self.from_own_table(connection, ids):
            parents.setdefault(child, []).append(parent)
        kept = [child for child in parents if child in referenced or child not in deleting]
        while kept:
            for parent in parents.pop(kept.pop(), ()):
                referenced.setdefault(parent, self._raw.table.name)
                kept.append(parent)
        return referenced


def _join_condition(child: sa.FromClause, reference: Reference, parent: sa.FromClause) -> sa.ColumnElement[bool]:
    pairs = zip(reference.columns, reference.referred, strict=True)
    return sa.and_(*(child.c[one] == parent.c[other] for one, other in pairs))


def _declared_references(connection: sa.Connection, table: sa.Table) -> Iterator[Reference]:
    inspector = sa.inspect(connection)
    for child in table.metadata.tables.values():
        schema = connection.schema_for_object(child)
        for key in child.foreign_key_constraints:
            if refers_to(key.elements[0], table) and inspector.has_table(child.name, schema):
                columns, referred = zip(*((each.parent.name, each.column.name) for each in key.elements), strict=True)
                yield Reference(schema, child.name, columns, referred)


def missing_indexes(connection: sa.Connection, tables: Iterable[sa.Table]) -> list[str]:
    """Returns a warning for each foreign key without an index that makes deletions from these tables slow."""
    warnings = []
    for table in tables:
        enforced = (each for each, _ in dialect_of(connection).references_to(connection, table))
        for reference in (*enforced, *_declared_references(connection, table)):
            if not is_indexed(connection, reference):
                warnings.append(
                    f"Each row that is deleted from {table.name} makes the database read all of {reference.table}. "
                    f"For a fast sync or undo, add an index on {reference.table} ({', '.join(reference.columns)})."
                )
    return list(dict.fromkeys(warnings))


def referred_columns(connection: sa.Connection, raw: RawTable) -> dict[str, tuple[str, str]]:
    """Maps each foreign key column of the table to the full name of the table, and the column, that it refers to."""
    found: dict[str, tuple[str, str]] = {}
    for key in sa.inspect(connection).get_foreign_keys(raw.table.name, raw.clause.schema):
        table = ".".join(filter(None, [key["referred_schema"], key["referred_table"]]))
        pairs = zip(key["constrained_columns"], key["referred_columns"], strict=False)
        found |= {own: (table, referred) for own, referred in pairs}
    for declared in raw.table.foreign_keys:
        if (column := referred_column(declared)) is not None:
            found[declared.parent.name] = column.table.fullname, column.name
    return found
