"""The types beneath PostgreSQL's domains, whose lengths, places and zones SQLAlchemy's reflection leaves out."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import DOMAIN, INTERVAL, TIME, TIMESTAMP
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.database.connection import qualified_name

_BASES = """
with recursive layers (name, type, modifier) as (
    select attname, atttypid, atttypmod from pg_attribute where attrelid = cast(:name as regclass) and attnum > 0
    union all
    select name, typbasetype, typtypmod from layers join pg_type on oid = type where typtype = 'd'
)
select name, format_type(type, modifier) from layers join pg_type on oid = type where typtype <> 'd'
"""


def base_types(
    connection: sa.Connection, table: sa.Table, columns: Mapping[str, ReflectedColumn]
) -> dict[str, TypeEngine[Any]]:
    """For each column that is of a domain."""
    if not (domains := {name: each["type"] for name, each in columns.items() if isinstance(each["type"], DOMAIN)}):
        return {}
    spelled = connection.execute(sa.text(_BASES), {"name": qualified_name(connection, table)})
    return {name: _base(domains[name], text) for name, text in spelled if name in domains}


def _base(reflected: TypeEngine[Any], spelled: str) -> TypeEngine[Any]:
    while isinstance(reflected, DOMAIN):
        reflected = reflected.data_type
    base = copy.copy(reflected)
    first, second, *_ = *map(int, re.findall(r"(?<=[(,])-?[0-9]+", spelled)), None, None
    if isinstance(base, sa.Numeric):
        base.precision, base.scale = first, second
    elif isinstance(base, sa.String) and not isinstance(base, sa.Enum):
        base.length = first
    elif isinstance(base, TIME | TIMESTAMP):
        base.precision, base.timezone = first, "with time zone" in spelled
    elif isinstance(base, INTERVAL):
        base.precision, base.fields = first, spelled.partition("(")[0].removeprefix("interval").strip() or None
    return base
