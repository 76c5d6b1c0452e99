"""Tables as the database has them, which may not be as they are declared."""

import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.database import mysql
from hery_pipelines.database.connection import has_copy, persistently, qualified_name
from hery_pipelines.errors import DeclarationError
from hery_pipelines.fields import Binding, Column
from hery_pipelines.kinds import DATES, NUMBERS, type_of_column

_CALLS = re.compile(r'([\w"]+)\(')
_ORDERLESS_CALLS = {"now", "timezone", "gen_random_uuid", "uuid_generate_v4"}
_ALTERING_KINDS = {"text": (*NUMBERS, *DATES, "time", "duration"), "datetime": ("date", "time")}
"""By a column's declared kind."""


@dataclass(frozen=True)
class LiveTable:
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

    def pads(self, column: Column) -> bool:
        """Whether the column may give back a text with more spaces at its end than it was given."""
        return isinstance(self.type_of(column), sa.CHAR)

    def unpadder(self, columns: Sequence[Column]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
        """Gives a key of these columns one form, whether it is as it was written or as it is read back."""
        if not any(padded := list(map(self.pads, columns))):
            return tuple
        return lambda key: tuple(unpadded(part) if pads else part for part, pads in zip(key, padded, strict=True))

    def type_of(self, column: Column) -> TypeEngine[Any] | None:
        return self.columns[column.name]["type"] if column.name in self.columns else None

    def is_unique(self, columns: Collection[Column]) -> bool:
        return any({column.name for column in columns} >= set(names) for _, names in self.unique)


def unpadded(value: Any) -> Any:
    return value.rstrip(" ") if type(value) is str else value


def inspect_table(connection: sa.Connection, table: sa.Table, with_keys: bool = True) -> LiveTable | None:
    inspector, place = sa.inspect(connection), (table.name, connection.schema_for_object(table))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sa.exc.SAWarning)  # About types and indexes that it does not know.
        try:
            columns = {column["name"]: column for column in inspector.get_columns(*place)}
        except sa.exc.NoSuchTableError:
            return None
        if not with_keys:
            return LiveTable(columns, [], set(), {}, _takes_copy(connection, table), heeds_order=True)
        primary, foreign = inspector.get_pk_constraint(*place), inspector.get_foreign_keys(*place)
        indexes = inspector.get_indexes(*place, include_auto_indexes=True)
    keys = [(primary["name"], primary["constrained_columns"])] if primary["constrained_columns"] else []
    unique = list(keys)
    for index in indexes:
        names = [name for name in index["column_names"] if name]
        partial = any(option.endswith("_where") for option in index.get("dialect_options", {}))
        if names and len(names) == len(index["column_names"]):
            keys.append((index["name"], names))
            unique += [keys[-1]] if index["unique"] and not partial else []
    constrained = {name: names for name, names in keys if name}
    constrained |= {key["name"]: key["constrained_columns"] for key in foreign if key["name"]}
    indexed = {name for _, names in keys for name in names}
    takes_copy = _takes_copy(connection, table)
    heeds_order = not takes_copy or _heeds_order(connection, table, columns)
    exclusive = _exclusive(connection, table) if has_copy(connection) else frozenset()
    counts_writes = connection.dialect.name != "sqlite" or table.name not in inspector.get_view_names(place[1])
    return LiveTable(columns, unique, indexed, constrained, takes_copy, heeds_order, exclusive, counts_writes)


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


def inspect_tables(connection: sa.Connection, name: str, binding: Binding) -> dict[sa.Table, LiveTable]:
    """Every table that a resource touches. Raises `DeclarationError` if one, or a column in use, is not there."""
    found = {table: inspect_table(connection, table, table is binding.table) for table in binding.tables}
    live = {table: each for table, each in found.items() if each is not None}
    problems = [
        f'The database has no table "{table.name}". Run your migrations, or `hery check --create-tables`.'
        for table in found
        if table not in live
    ]
    problems += [
        f'The table "{column.table.name}" has no column "{column.name}". Run your migrations, or mend the model.'
        for column in dict.fromkeys(_used_columns(binding))
        if column.table in live and column.name not in live[column.table].columns
    ]
    problems += _altering_types(binding, live, connection.dialect)
    if connection.dialect.name == "postgresql" and binding.table in live:
        problems += _zone_mismatches(binding, live[binding.table])
    if connection.dialect.name in mysql.NAMES and binding.table in live:
        written = [*binding.written_tables, *(each.table for _, each in binding.lists)]
        distinct = bool(binding.table.primary_key) or live[binding.table].is_unique(binding.scoped_key)
        problems += mysql.hazards(connection, dict.fromkeys(written), distinct)
    if problems:
        raise DeclarationError("\n- ".join([f'The database does not fit the declaration of "{name}":', *problems]))
    return live


def _altering_types(binding: Binding, live: Mapping[sa.Table, LiveTable], dialect: sa.Dialect) -> Iterator[str]:
    """The database would read 007 as 7 and 03/04/2020 as it pleases, or drop the time from a date."""
    altering = {"text": NUMBERS} if dialect.name == "sqlite" else _ALTERING_KINDS
    for column in dict.fromkeys(field.holder for field in binding.stored_fields):
        stored = live[column.table].type_of(column) if column is not None and column.table in live else None
        if column is not None and stored is not None:
            declared = type_of_column(column.type.dialect_impl(dialect)).kind
            if type_of_column(stored).kind in altering.get(declared, ()):
                yield (
                    f'The column "{column.name}" is {column.type.compile(dialect)} in the model and '
                    f"{stored.compile(dialect)} in the database, which would alter its values. Declare it as it is."
                )


def _zone_mismatches(binding: Binding, live: LiveTable) -> Iterator[str]:
    """PostgreSQL would shift each such time by the session's zone, one way or the other."""
    for field in binding.stored_fields:
        if field.column is not None and (stored := live.type_of(field.column)) is not None:
            declared, actual = type_of_column(field.column.type), type_of_column(stored)
            if declared.kind == actual.kind == "datetime" and declared.aware != actual.aware:
                yield (
                    f'The column "{field.column.name}" has {"a" if actual.aware else "no"} time zone in the database, '
                    f"unlike in the model, so its times would shift. Declare it DateTime(timezone={actual.aware})."
                )


def _used_columns(binding: Binding) -> Iterator[Column]:
    yield from binding.table.columns
    for _, link in binding.links:
        yield from (link.target, link.referred)


def create_tables(engine: sa.Engine, bindings: Iterable[Binding]) -> None:
    """Those that are missing, of the whole metadata that these resources' tables belong to."""
    for metadata in dict.fromkeys(table.metadata for binding in bindings for table in binding.tables):
        persistently(engine, metadata.create_all, writing=True)
