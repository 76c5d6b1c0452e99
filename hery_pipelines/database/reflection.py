"""Tables as the database has them, which may not be as they are declared."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.cells import in_utc
from hery_pipelines.codecs.select import undecorated
from hery_pipelines.database.connection import has_copy, qualified_name
from hery_pipelines.database.dialects.postgresql.catalog import base_types
from hery_pipelines.database.dialects.postgresql.sequences import IdSequence, find_sequence
from hery_pipelines.database.dialects.postgresql.session_settings import narrow_encoding
from hery_pipelines.mapping.model import Column

_CALLS = re.compile(r'([\w"]+)\(')
_ORDERLESS_CALLS = {"now", "timezone", "gen_random_uuid", "uuid_generate_v4"}


@dataclass(frozen=True)
class ReflectedTable:
    columns: dict[str, ReflectedColumn]
    unique: list[tuple[str | None, list[str]]]
    """The name and columns of each unique index that covers every row, the primary key's among them."""
    indexed: set[str]
    """The columns of all indexes."""
    constrained: dict[str, list[str]]
    """The columns of each named key and index."""
    takes_copy: bool
    heeds_order: bool
    """Whether a trigger or a default might act otherwise if two batches were written at once."""
    exclusive: frozenset[str] = frozenset()
    """On PostgreSQL, the columns in which one row's value can rule out another's."""
    counts_writes: bool = True
    """Whether a statement tells how many rows it wrote. On SQLite, one that goes through a view says none."""
    bases: Mapping[str, TypeEngine[Any]] = field(default_factory=dict)
    """What lies beneath each column that is of a domain."""
    partly_unique: list[list[str]] = field(default_factory=list)
    """The columns of each unique index that covers only some rows."""
    sequence: IdSequence | None = None
    encoding: str | None = None
    """The database's, if it cannot hold every character."""
    row_security: bool = False
    """Whether policies apply to this role."""

    def pads(self, column: Column) -> bool:
        """Whether the column may give back a text with more spaces at its end than it was given."""
        return isinstance(self.type_of(column), sa.CHAR)

    def normaliser(self, columns: Sequence[Column]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
        """Gives a key of these columns one form, whether it is as it was written or as it is read back."""
        padded = list(map(self.pads, columns))
        if not any(padded) and not any(isinstance(undecorated(each.type), sa.DateTime | sa.Time) for each in columns):
            return tuple
        return lambda key: tuple(map(normal_form, key, padded))

    def type_of(self, column: Column) -> TypeEngine[Any] | None:
        return self.bases.get(column.name, self.columns[column.name]["type"]) if column.name in self.columns else None

    def is_unique(self, columns: Collection[Column]) -> bool:
        return any({column.name for column in columns} >= set(names) for _, names in self.unique)

    def is_partly_unique(self, columns: Collection[Column]) -> bool:
        return any({column.name for column in columns} >= set(names) for names in self.partly_unique)


def unpadded(value: Any) -> Any:
    return value.rstrip(" ") if type(value) is str else value


def normal_form(part: Any, padded: bool = False) -> Any:
    return in_utc(part) if isinstance(part, datetime | time) else unpadded(part) if padded else part


def reflect_table(connection: sa.Connection, table: sa.Table, with_keys: bool = True) -> ReflectedTable | None:
    inspector, place = sa.inspect(connection), (table.name, connection.schema_for_object(table))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sa.exc.SAWarning)  # About types and indexes that it does not know.
        try:
            columns = {column["name"]: column for column in inspector.get_columns(*place)}
        except sa.exc.NoSuchTableError:
            return None
        bases = base_types(connection, table, columns)
        takes_copy, sequence = _takes_copy(connection, table), find_sequence(connection, table.autoincrement_column)
        live = ReflectedTable(columns, [], set(), {}, takes_copy, heeds_order=True, bases=bases, sequence=sequence)
        live = replace(live, encoding=narrow_encoding(connection), row_security=_has_row_security(connection, table))
        if not with_keys:
            return live
        primary, foreign = inspector.get_pk_constraint(*place), inspector.get_foreign_keys(*place)
        indexes = inspector.get_indexes(*place, include_auto_indexes=True)
    keys = [(primary["name"], primary["constrained_columns"])] if primary["constrained_columns"] else []
    unique, partly_unique = list(keys), []
    for index in indexes:
        names = [name for name in index["column_names"] if name]
        partial = any(option.endswith("_where") for option in index.get("dialect_options", {}))
        if names and len(names) == len(index["column_names"]):
            keys.append((index["name"], names))
            unique += [keys[-1]] if index["unique"] and not partial else []
            partly_unique += [names] if index["unique"] and partial else []
    constrained = {name: names for name, names in keys if name}
    constrained |= {key["name"]: key["constrained_columns"] for key in foreign if key["name"]}
    indexed = {name for _, names in keys for name in names}
    return replace(
        live,
        unique=unique,
        partly_unique=partly_unique,
        indexed=indexed,
        constrained=constrained,
        heeds_order=not takes_copy or _heeds_order(connection, table, columns),
        exclusive=_exclusive(connection, table) if has_copy(connection) else frozenset(),
        counts_writes=connection.dialect.name != "sqlite" or table.name not in inspector.get_view_names(place[1]),
    )


def _has_row_security(connection: sa.Connection, table: sa.Table) -> bool:
    query = sa.select(sa.func.row_security_active(qualified_name(connection, table)))
    return connection.dialect.name == "postgresql" and bool(connection.scalar(query))


def _exclusive(connection: sa.Connection, table: sa.Table) -> frozenset[str]:
    query = (
        "select attname from pg_attribute join pg_index on indrelid = attrelid"
        " where attrelid = cast(:name as regclass) and (indisunique or indisexclusion) and (attnum = any(indkey)"
        " or exists (select from pg_depend where objid = indexrelid and refobjid = attrelid and refobjsubid = attnum))"
    )
    return frozenset(connection.scalars(sa.text(query), {"name": qualified_name(connection, table)}))


def _takes_copy(connection: sa.Connection, table: sa.Table) -> bool:
    """COPY passes by rules, and refuses views and tables with row security."""
    query = (
        "select relkind in ('r', 'p') and not relhasrules and not relrowsecurity"
        " from pg_class where oid = cast(:name as regclass)"
    )
    return has_copy(connection) and bool(connection.scalar(sa.text(query), {"name": qualified_name(connection, table)}))


def _heeds_order(connection: sa.Connection, table: sa.Table, columns: dict[str, ReflectedColumn]) -> bool:
    serial = table.autoincrement_column  # Its numbers are drawn beforehand, in order.
    others = [column for name, column in columns.items() if serial is None or name != serial.name]
    if any("identity" in each or set(_CALLS.findall(each["default"] or "")) - _ORDERLESS_CALLS for each in others):
        return True
    # A partition may have triggers of its own.
    query = (
        "select relkind = 'p' or exists (select from pg_trigger where tgrelid = pg_class.oid and not tgisinternal)"
        " from pg_class where oid = cast(:name as regclass)"
    )
    return bool(connection.scalar(sa.text(query), {"name": qualified_name(connection, table)}))
