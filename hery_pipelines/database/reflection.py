"""Reads a table's columns, keys and indexes from the database."""

import re
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import sqlalchemy as sa

from hery_pipelines.database.catalog import Reference, ReflectedTable
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.sql_types import Column


def reflect_table(connection: sa.Connection, table: sa.Table, with_keys: bool = True) -> ReflectedTable | None:
    """Reads a table's definition, or returns None if it does not exist. Without keys it needs half the queries."""
    inspector, location = sa.inspect(connection), (table.name, connection.schema_for_object(table))
    with _without_reflection_warnings():
        try:
            live = ReflectedTable({column["name"]: column for column in inspector.get_columns(*location)})
        except sa.exc.NoSuchTableError:
            return None
        if with_keys:
            live = _with_keys(live, inspector, *location)
    return dialect_of(connection).describe(connection, table, live)


def _with_keys(live: ReflectedTable, inspector: sa.Inspector, name: str, schema: str | None) -> ReflectedTable:
    primary = inspector.get_pk_constraint(name, schema)
    keys = [(primary["name"], primary["constrained_columns"])] if primary["constrained_columns"] else []
    unique, partly_unique = list(keys), []
    for index in inspector.get_indexes(name, schema, include_auto_indexes=True):
        names = [each for each in index["column_names"] if each]
        partial = any(option.endswith("_where") for option in index.get("dialect_options", {}))
        if names and len(names) == len(index["column_names"]):
            keys.append((index["name"], names))
            unique += [keys[-1]] if index["unique"] and not partial else []
            partly_unique += [names] if index["unique"] and partial else []
    foreign = [(key["name"], key["constrained_columns"]) for key in inspector.get_foreign_keys(name, schema)]
    by_name = {key: names for key, names in keys + foreign if key}
    indexed = {each for _, names in keys for each in names}
    return replace(live, unique=unique, partly_unique=partly_unique, indexed=indexed, constraint_columns=by_name)


def is_indexed(connection: sa.Connection, reference: Reference) -> bool:
    """Whether an index begins with a foreign key's columns, or with its last. The others are most often a tenant's."""
    inspector, columns = sa.inspect(connection), reference.columns
    with _without_reflection_warnings():
        indexes = inspector.get_indexes(reference.table, reference.schema, include_auto_indexes=True)
        primary = inspector.get_pk_constraint(reference.table, reference.schema)["constrained_columns"]
    keys: list[Sequence[str | None]] = [primary, *(each["column_names"] for each in indexes)]
    return any(set(names[: len(columns)]) == set(columns) or columns[-1] in names[:1] for names in keys)


def _without_reflection_warnings() -> AbstractContextManager[object]:
    """Silences SQLAlchemy's warnings about types and indexes that it does not know."""
    return warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning)


def is_caseless(connection: sa.Connection, column: Column) -> bool:
    """Whether the database takes texts that differ only in case as one, by a collation or a unique index."""
    # In a union, the text gets the column's type and collation.
    both = sa.union_all(sa.select(column.label("text")).where(sa.false()), sa.select(sa.literal_column("'a'")))
    if connection.scalar(sa.select(both.subquery().c.text == sa.literal_column("'A'"))):
        return True
    name = rf"[\"`[]?{re.escape(column.name)}[\"`\]]?"
    folded = re.compile(rf"(?:lower|upper)\s*\([\s(]*{name}\s*\)|(?<!\w){name}\s+collate\s+\W?nocase", re.IGNORECASE)
    return any(map(folded.search, dialect_of(connection).unique_index_sql(connection, column.table)))
