"""Finds, draws from and advances the PostgreSQL sequence behind a table's ids."""

import re
from typing import NamedTuple

import sqlalchemy as sa

from hery_pipelines.database.connection import qualified_name
from hery_pipelines.mapping.model import Column

# From the catalog, since SQLAlchemy's reflection puts the table's schema before a sequence that is in another.
_DEFAULT = """
select pg_get_expr(adbin, adrelid), attidentity <> '', pg_get_serial_sequence(:table, attname)
from pg_attribute left join pg_attrdef on adrelid = attrelid and adnum = attnum
where attrelid = cast(:table as regclass) and attname = :column
"""
_NEXT_VALUE = re.compile(r"\(*nextval\(+'((?:[^']|'')*)'(?:::text\))?::regclass\)(?:\)::\w+)?")


class IdSequence(NamedTuple):
    name: str
    """As SQL spells it."""
    is_default: bool
    """Whether a row that is given no id gets just its next number. Otherwise a trigger may use it."""
    rises: bool

    def draw(self, connection: sa.Connection, count: int) -> str:
        """Returns the next numbers, with commas between them."""
        query = sa.text("select array_agg(nextval(cast(:name as regclass)))::text from generate_series(1, :count)")
        return str(connection.execute(query, {"name": self.name, "count": count}).scalar_one()[1:-1])

    def advance(self, connection: sa.Connection, past: int) -> None:
        """Makes sure that its next number is above `past`."""
        statement = (
            "select setval(seqrelid, :past) from pg_sequence where seqrelid = cast(:name as regclass) and"
            " seqincrement > 0 and :past <= seqmax and :past > coalesce(pg_sequence_last_value(seqrelid), :next - 1)"
        )
        last = connection.exec_driver_sql(f"select last_value from {self.name}", None, {"no_parameters": True})
        connection.execute(sa.text(statement), {"name": self.name, "past": past, "next": last.scalar_one()})


def find_sequence(connection: sa.Connection, column: Column | None) -> IdSequence | None:
    """None where the ids are not a sequence's own numbers, as under a default such as `nextval(...) * 10 + 1`."""
    if column is None or connection.dialect.name != "postgresql":
        return None
    if isinstance(column.default, sa.Sequence) and not column.default.optional:
        return _named(connection, qualified_name(connection, column.default), True)  # type: ignore[arg-type]
    place = {"table": qualified_name(connection, column.table), "column": column.name}
    default, is_identity, owned = connection.execute(sa.text(_DEFAULT), place).first() or (None, False, None)
    if default is None:
        return _named(connection, owned, is_identity) if owned else None
    plain = _NEXT_VALUE.fullmatch(default)
    return _named(connection, plain[1].replace("''", "'"), True) if plain else None


def _named(connection: sa.Connection, name: str, is_default: bool) -> IdSequence:
    query = sa.text("select seqincrement > 0 and not seqcycle from pg_sequence where seqrelid = to_regclass(:name)")
    return IdSequence(name, is_default, bool(connection.scalar(query, {"name": name})))
