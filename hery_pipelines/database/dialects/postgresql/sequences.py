"""Finds, draws from and advances the PostgreSQL sequence behind a table's ids."""

import re

import sqlalchemy as sa

from hery_pipelines.codecs.packed import PackedColumn
from hery_pipelines.database.catalog import IdSequence
from hery_pipelines.database.names import qualified_name
from hery_pipelines.sql_types import Column

# From the catalog, since SQLAlchemy's reflection puts the table's schema before a sequence that is in another.
_DEFAULT = """
select pg_get_expr(adbin, adrelid), attidentity <> '', pg_get_serial_sequence(:table, attname)
from pg_attribute left join pg_attrdef on adrelid = attrelid and adnum = attnum
where attrelid = cast(:table as regclass) and attname = :column
"""
_NEXT_VALUE = re.compile(r"\(*nextval\(+'((?:[^']|'')*)'(?:::text\))?::regclass\)(?:\)::\w+)?")


def find_sequence(connection: sa.Connection, column: Column | None) -> IdSequence | None:
    """Finds a column's sequence. Returns None if the ids are not its own numbers, as with `nextval(...) * 10 + 1`."""
    if column is None:
        return None
    if isinstance(column.default, sa.Sequence) and not column.default.optional:
        return _read_sequence(connection, qualified_name(connection, column.default), True)  # type: ignore[arg-type]
    parameters = {"table": qualified_name(connection, column.table), "column": column.name}
    default, is_identity, owned = connection.execute(sa.text(_DEFAULT), parameters).first() or (None, False, None)
    if default is None:
        return _read_sequence(connection, owned, is_identity) if owned else None
    plain = _NEXT_VALUE.fullmatch(default)
    return _read_sequence(connection, plain[1].replace("''", "'"), True) if plain else None


def _read_sequence(connection: sa.Connection, name: str, is_default: bool) -> IdSequence:
    query = sa.text("select seqincrement > 0 and not seqcycle from pg_sequence where seqrelid = to_regclass(:name)")
    return IdSequence(name, is_default, bool(connection.scalar(query, {"name": name})))


def next_ids(connection: sa.Connection, sequence: IdSequence, count: int) -> PackedColumn:
    """Takes the next numbers of a sequence."""
    query = sa.text("select array_agg(nextval(cast(:name as regclass)))::text from generate_series(1, :count)")
    numbers = connection.execute(query, {"name": sequence.name, "count": count}).scalar_one()
    return PackedColumn(int, numbers[1:-1].replace(",", "\0"), count)


def advance_sequence(connection: sa.Connection, sequence: IdSequence, past: int) -> None:
    """Makes sure that the sequence's next number is above `past`."""
    statement = (
        "select setval(seqrelid, :past) from pg_sequence where seqrelid = cast(:name as regclass) and"
        " seqincrement > 0 and :past <= seqmax and :past > coalesce(pg_sequence_last_value(seqrelid), :next - 1)"
    )
    last = connection.exec_driver_sql(f"select last_value from {sequence.name}", None, {"no_parameters": True})
    connection.execute(sa.text(statement), {"name": sequence.name, "past": past, "next": last.scalar_one()})
