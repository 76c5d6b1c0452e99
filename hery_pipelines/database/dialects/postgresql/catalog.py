"""Reads from PostgreSQL's catalog what SQLAlchemy's reflection leaves out."""

import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import DOMAIN, INTERVAL, TIME, TIMESTAMP
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.database.catalog import Reference, ReflectedTable
from hery_pipelines.database.dialects.postgresql.sequences import find_sequence
from hery_pipelines.database.dialects.postgresql.session_settings import narrow_encoding
from hery_pipelines.database.names import query_catalog

_BASES = """
with recursive layers (name, type, modifier, in_domain) as (
    select attname, atttypid, atttypmod, false from pg_attribute where attrelid = cast(:name as regclass) and attnum > 0
    union all
    select name, typbasetype, typtypmod, true from layers join pg_type on oid = type where typtype = 'd'
)
select name, format_type(type, modifier) from layers join pg_type on oid = type where typtype <> 'd' and in_domain
"""
_TABLE = """
select relkind in ('r', 'p') and not relhasrules and not relrowsecurity, row_security_active(oid),
    relkind = 'p' or exists (select from pg_trigger where tgrelid = pg_class.oid and not tgisinternal),
    array(select attname::text from pg_attribute join pg_index on indrelid = attrelid
          where attrelid = pg_class.oid and (indisunique or indisexclusion) and (attnum = any(indkey) or exists (
              select from pg_depend where objid = indexrelid and refobjid = attrelid and refobjsubid = attnum)))
from pg_class where oid = cast(:name as regclass)
"""
_REFERENCES = """
select nspname, relname, pg_table_is_visible(conrelid), row_security_active(conrelid),
    array(select attname::text from unnest(conkey) with ordinality k(n, place)
          join pg_attribute on attrelid = conrelid and attnum = n order by place),
    array(select attname::text from unnest(confkey) with ordinality k(n, place)
          join pg_attribute on attrelid = confrelid and attnum = n order by place)
from pg_constraint join pg_class on pg_class.oid = conrelid join pg_namespace on pg_namespace.oid = relnamespace
where contype = 'f' and conparentid = 0 and confrelid = cast(:name as regclass)
"""
_MAY_READ = """
select bool_and(has_schema_privilege(relnamespace, 'usage') and has_column_privilege(attrelid, attnum, 'select'))
from pg_attribute join pg_class on pg_class.oid = attrelid join pg_namespace on pg_namespace.oid = relnamespace
where relname = :table and attname = any(:columns) and coalesce(nspname = :schema, pg_table_is_visible(attrelid))
"""
_CALLS = re.compile(r'([\w"]+)\(')
_ORDERLESS_CALLS = {"now", "timezone", "gen_random_uuid", "uuid_generate_v4"}


def describe_table(connection: sa.Connection, table: sa.Table, live: ReflectedTable, has_copy: bool) -> ReflectedTable:
    # COPY bypasses rules, and refuses views and tables with row security. A partition may have triggers of its own.
    is_plain, row_security, may_have_triggers, exclusive = query_catalog(connection, _TABLE, table).one()
    return replace(
        live,
        takes_copy=has_copy and is_plain,
        depends_on_order=not (has_copy and is_plain) or may_have_triggers or _has_ordered_default(table, live),
        exclusive=frozenset(exclusive),
        bases=_base_types(connection, table, live.columns),
        sequence=find_sequence(connection, table.autoincrement_column),
        encoding=narrow_encoding(connection),
        row_security=row_security,
    )


def _has_ordered_default(table: sa.Table, live: ReflectedTable) -> bool:
    serial = table.autoincrement_column  # Its numbers are drawn beforehand, in order.
    others = [column for name, column in live.columns.items() if serial is None or name != serial.name]
    return any("identity" in each or set(_CALLS.findall(each["default"] or "")) - _ORDERLESS_CALLS for each in others)


def references_to(connection: sa.Connection, table: sa.Table) -> Iterator[tuple[Reference, bool]]:
    for schema, name, visible, has_policies, columns, referred in query_catalog(connection, _REFERENCES, table):
        schema = None if visible and connection.schema_for_object(table) is None else schema
        yield Reference(schema, name, tuple(columns), tuple(referred)), has_policies


def may_read(connection: sa.Connection, reference: Reference) -> bool:
    parameters = {"schema": reference.schema, "table": reference.table, "columns": list(reference.columns)}
    return bool(connection.scalar(sa.text(_MAY_READ), parameters))


def _base_types(
    connection: sa.Connection, table: sa.Table, columns: Mapping[str, ReflectedColumn]
) -> dict[str, TypeEngine[Any]]:
    """Returns the base type of each column whose type is a domain, with its length, places and zone."""
    return {name: _base(columns[name]["type"], text) for name, text in query_catalog(connection, _BASES, table)}


def _base(reflected: TypeEngine[Any], type_sql: str) -> TypeEngine[Any]:
    while isinstance(reflected, DOMAIN):
        reflected = reflected.data_type
    base = copy.copy(reflected)
    first, second, *_ = *map(int, re.findall(r"(?<=[(,])-?[0-9]+", type_sql)), None, None
    if isinstance(base, sa.Numeric):
        base.precision, base.scale = first, second
    elif isinstance(base, sa.String) and not isinstance(base, sa.Enum):
        base.length = first
    elif isinstance(base, TIME | TIMESTAMP):
        base.precision, base.timezone = first, "with time zone" in type_sql
    elif isinstance(base, INTERVAL):
        base.precision, base.fields = first, type_sql.partition("(")[0].removeprefix("interval").strip() or None
    return base
