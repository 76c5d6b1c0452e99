"""The dialect of PostgreSQL."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from decimal import Decimal
from functools import cache, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import INTERVAL, MONEY
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.column_types import type_of_column
from hery_pipelines.codecs.decorated import converts_values, undecorated, variant_for
from hery_pipelines.codecs.limits import Check, digits_check, for_classes, seconds_check
from hery_pipelines.codecs.rules import TypeRules
from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.dialects.base import Condition, Dialect, GuardedDelete
from hery_pipelines.database.dialects.postgresql import grants, session_settings
from hery_pipelines.database.dialects.postgresql.cascades import CascadeGuard
from hery_pipelines.database.dialects.postgresql.catalog import describe_table, may_read, references_to
from hery_pipelines.database.dialects.postgresql.locks import lock_ledger_creation
from hery_pipelines.database.dialects.postgresql.sequences import next_ids
from hery_pipelines.database.dialects.postgresql.text_format import array_parameter, bound_array
from hery_pipelines.database.names import query_catalog
from hery_pipelines.sql_types import Column, Expression, Key

COPY_DRIVER = "psycopg"
"""The driver that the fast paths need. With any other, PostgreSQL takes the portable path."""
CONNECT_SECONDS = 10
KEEPALIVES = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
"""TCP settings that detect a vanished server, which sends no reset. The system's default is two hours."""


class PostgreSQLRules(TypeRules):
    keeps_zones = True

    def checks(self, column_type: TypeEngine[Any]) -> list[Check]:
        if isinstance(column_type, MONEY):
            return [for_classes((Decimal, float), digits_check(None, 2))]
        if isinstance(column_type, INTERVAL):
            unit = (column_type.fields or "second").split()[-1].lower()
            places = 6 if column_type.precision is None else column_type.precision
            return [for_classes(timedelta, seconds_check(places) if unit == "second" else _unit_check(unit))]
        return super().checks(column_type)

    def alters(self, declared: TypeEngine[Any], live: TypeEngine[Any]) -> bool:
        # SQLAlchemy casts what it inserts to the declared precision, and the database then widens the rounded number.
        is_widened = self.is_single_float(undecorated(declared)) and not self.is_single_float(live)
        return is_widened or super().alters(declared, live)

    def alterations(self, column: Column, live: TypeEngine[Any]) -> Iterator[str]:
        yield from super().alterations(column, live)
        # Cells are read for the plain type and sent as this database's variant of it, so both must agree.
        *declared, stored = map(type_of_column, (column.type, variant_for(column.type, self.dialect), live))
        zones = {each.aware for each in declared if each.kind == stored.kind}
        if stored.kind in ("datetime", "time") and zones - {stored.aware}:
            name = "Time" if stored.kind == "time" else "DateTime"
            yield (
                f'The column "{column.name}" has {"a" if stored.aware else "no"} time zone in the database, '
                f"unlike in the model, so its times would shift. Declare it {name}(timezone={stored.aware})."
            )


@cache
def _unit_check(unit: str) -> Check:
    def check(values: list[timedelta]) -> None:
        # No number of days is a month.
        if any(values if unit in ("month", "year") else (each % timedelta(**{f"{unit}s": 1}) for each in values)):
            raise CellError(f"is not a whole number of {unit}s, which is all that this column keeps.")

    return check


class PostgreSQL(Dialect):
    rules_class, max_listed_keys, overriding_identity = PostgreSQLRules, 5000, "OVERRIDING SYSTEM VALUE"
    has_advisory_locks = has_sequences = can_query_while_streaming = counts_all_deletions = True

    clock = sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)
    session_zone = staticmethod(partial(session_settings.reported_setting, name="TimeZone"))
    has_default_grants = staticmethod(grants.has_default_grants)
    revoke_default_grants = staticmethod(grants.revoke_default_grants)
    references_to = staticmethod(references_to)
    may_read = staticmethod(may_read)

    @property
    def has_copy(self) -> bool:
        return self.sqlalchemy.driver == COPY_DRIVER

    @classmethod
    def connect_args(cls) -> dict[str, Any]:
        return {"connect_timeout": CONNECT_SECONDS, **KEEPALIVES}

    def snapshot(self, connection: sa.Connection) -> AbstractContextManager[object]:
        return self.begin(connection.execution_options(isolation_level="REPEATABLE READ"))

    @contextmanager
    def begin(self, connection: sa.Connection) -> Iterator[None]:
        with session_settings.without_prepared_statements(connection), connection.begin():
            session_settings.pin_settings(connection)
            yield

    @contextmanager
    def savepoint(self, connection: sa.Connection) -> Iterator[None]:
        unprepared = session_settings.without_prepared_statements(connection)
        with unprepared, connection.begin_nested(), session_settings.restoring_settings(connection):
            session_settings.pin_settings(connection)
            yield

    def recoverable(self, connection: sa.Connection) -> AbstractContextManager[object]:
        return connection.begin_nested()

    def prefer_indexes(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("select set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)")

    def check_constraints_now(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("set constraints all immediate")

    def limit_lock_waits(self, connection: sa.Connection, seconds: float) -> None:
        connection.exec_driver_sql(f"set local lock_timeout = {round(seconds * 1000)}")

    def limit_idling(self, connection: sa.Connection, seconds: int) -> None:
        connection.exec_driver_sql(f"set local idle_in_transaction_session_timeout = {seconds * 1000}")

    def read_journal_as_written(self, connection: sa.Connection, zone: str | None, was_pinned: bool) -> None:
        if zone not in (None, self.session_zone(connection)):
            connection.execute(sa.select(sa.func.set_config("timezone", zone, True)))
        if not was_pinned:
            session_settings.use_server_text_formats(connection)

    def creation_lock(self, connection: sa.Connection, name: str) -> AbstractContextManager[object]:
        lock_ledger_creation(connection)
        return nullcontext()

    def describe(self, connection: sa.Connection, table: sa.Table, live: ReflectedTable) -> ReflectedTable:
        return describe_table(connection, table, live, self.has_copy)

    def place_of(self, connection: sa.Connection, table: sa.Table) -> tuple[object, ...]:
        # The cluster's own number is the same on its replicas, and through any pooler or host name.
        may_ask = connection.scalar(sa.select(sa.func.has_function_privilege("pg_control_system()", "execute")))
        cluster = "(select system_identifier from pg_control_system())" if may_ask else "0"
        query = (
            f"select {cluster}, current_database(), nspname from pg_class join pg_namespace space"
            " on space.oid = relnamespace where pg_class.oid = cast(:name as regclass)"
        )
        return tuple(query_catalog(connection, query, table).one())

    def unique_index_sql(self, connection: sa.Connection, table: sa.Table) -> Iterable[str]:
        query = (
            "select pg_get_indexdef(indexrelid) from pg_index where indisunique and indrelid = cast(:name as regclass)"
        )
        return query_catalog(connection, query, table).scalars().all()

    def has_unusual_text(self, column: Expression, or_capitals: bool, live: ReflectedTable) -> Expression:
        text = _as_plain_text(column)
        # Counting bytes is several times faster than a pattern.
        not_ascii = self.is_unprintable(column) if live.encoding else sa.func.octet_length(text) != sa.func.length(text)
        return sa.or_(not_ascii, text != sa.func.lower(text)) if or_capitals else not_ascii

    def is_unprintable(self, column: Expression) -> Expression:
        return _as_plain_text(column).regexp_match("[^ -~]")

    def ascii_lower(self, column: Expression) -> Expression:
        return sa.func.lower(_as_plain_text(column))  # In a Turkish locale, I would not become i.

    def cascade_guard(self, connection: sa.Connection, table: sa.Table, searched: Collection[str]) -> GuardedDelete:
        return CascadeGuard(connection, table, searched).delete

    def stored_forms(
        self, connection: sa.Connection, columns: Sequence[Expression], keys: list[Key]
    ) -> tuple[Sequence[Expression], list[Key]]:
        if encoding := session_settings.narrow_encoding(connection):  # No stored key has a character outside it.
            keys = [key for key in keys if all(_is_encodable(part, encoding) for part in key)]
        return columns, keys

    def key_list_conditions(self, columns: Sequence[Expression], keys: list[Key]) -> Iterator[Condition]:
        as_arrays = self.has_copy and not any(converts_values(column.type) for column in columns)
        if as_arrays and len(columns) == 1:
            # With no type, so that the server gives it the column's own.
            condition = columns[0] == sa.any_(sa.bindparam("keys", type_=sa.types.NullType()))
            yield condition, {"keys": array_parameter(columns[0], [key[0] for key in keys], self.sqlalchemy)}
        elif as_arrays:
            parts = zip(columns, zip(*keys, strict=True), strict=True)
            unnested = (sa.func.unnest(bound_array(column, values, self.sqlalchemy)) for column, values in parts)
            yield sa.tuple_(*columns).in_(sa.select(*unnested)), {}
        else:
            yield from super().key_list_conditions(columns, keys)

    def link_conditions(self, columns: Sequence[Expression], keys: list[Key]) -> Iterator[Condition]:
        return self.key_conditions(columns, keys)

    def raw_value(self, column: Expression, live: ReflectedColumn) -> Expression:
        return super().raw_value(column, live) if isinstance(live["type"], sa.Integer) else sa.cast(column, sa.Text)

    def size_of(self, column: Expression, live: ReflectedColumn) -> Expression:
        if isinstance(live["type"], sa.LargeBinary):
            return 2 * sa.cast(sa.func.octet_length(column), sa.BigInteger)  # A journal has it in hexadecimal.
        return sa.cast(sa.func.octet_length(sa.cast(column, sa.Text)), sa.BigInteger)

    def row_digest(self, columns: Sequence[tuple[Expression, ReflectedColumn]]) -> Expression:
        values = [
            sa.func.timezone("UTC", column)  # Its text would follow the session's zone.
            if isinstance(live["type"], sa.DateTime) and live["type"].timezone
            else column
            for column, live in columns
        ]
        return sa.func.hashtextextended(sa.cast(sa.func.ROW(*values), sa.Text), 0)

    def unused_ids(
        self, connection: sa.Connection, live: ReflectedTable, column: Expression, count: int, above: int
    ) -> list[int]:
        return list(next_ids(connection, live.sequence, count)) if live.sequence and count else []


def _as_plain_text(column: Expression) -> Expression:
    return sa.cast(column, sa.Text).collate("C")


def _is_encodable(value: object, encoding: str) -> bool:
    return not isinstance(value, str) or value.encode(encoding, "replace").count(b"?") == value.count("?")
