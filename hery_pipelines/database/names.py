"""Names tables in SQL that does not go through the model."""

from collections.abc import Iterable

import sqlalchemy as sa

from hery_pipelines.sql_types import Result


def qualified_name(connection: sa.Connection, table: sa.Table) -> str:
    """The table's name for hand-written SQL, after the engine's `schema_translate_map`."""
    preparer, schema = connection.dialect.identifier_preparer, connection.schema_for_object(table)
    prefix = preparer.quote_schema(schema) + "." if schema else ""
    return unescape_percent(prefix + preparer.quote(table.name), connection)


def query_catalog(connection: sa.Connection, sql: str, table: sa.Table) -> Result:
    """Runs a query about a table. Its parameter `:name` is the table's qualified name."""
    return connection.execute(sa.text(sql), {"name": qualified_name(connection, table)})


def unescape_percent(quoted: str, connection: sa.Connection) -> str:
    """Undoes the doubling of percent signs, which SQLAlchemy does for drivers that mark parameters with them."""
    return quoted.replace("%%", "%") if "format" in connection.dialect.paramstyle else quoted


def untyped(name: str, schema: str | None, columns: Iterable[str]) -> sa.TableClause:
    return sa.table(name, *map(sa.column, dict.fromkeys(columns)), schema=schema)
