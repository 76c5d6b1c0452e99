"""The dialect of MariaDB and MySQL. It sets them up so that they never change a value silently."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn
from sqlalchemy.types import TypeEngine

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.limits import Check, digits_check, single_float_check
from hery_pipelines.codecs.rules import TypeRules
from hery_pipelines.database.dialects.base import Dialect
from hery_pipelines.sql_types import Expression

_LOCK_SECONDS = 60
_STRICT = "concat(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')"
_WITHOUT_TRANSACTIONS = sa.text(
    "select engine from information_schema.tables join information_schema.engines using (engine)"
    " where table_schema = coalesce(:schema, database()) and table_name = :name and transactions = 'NO'"
)


class MySQLRules(TypeRules):
    def float_checks(self, column_type: sa.Float[Any]) -> list[Check]:
        places = getattr(column_type, "scale", None)
        checks = [] if places is None else [digits_check(column_type.precision, places)]
        return checks + ([_six_digits_check] if self.is_single_float(column_type) else [])

    def second_places(self, column_type: TypeEngine[Any]) -> int:
        return getattr(column_type, "fsp", None) or 0

    def is_single_float(self, column_type: TypeEngine[Any] | None) -> bool:
        has_places = getattr(column_type, "scale", None) is not None
        return isinstance(column_type, sa.FLOAT) and (has_places or (column_type.precision or 0) <= 24)


def _six_digits_check(values: list[Any]) -> None:
    single_float_check(values)
    if any(float(f"{value:.6g}") != value for value in map(float, values)):  # MariaDB gives back no more of a FLOAT.
        raise CellError("has more digits than this column keeps, which is 6. Round it.")


class MySQL(Dialect):
    rules_class, source_module, max_listed_keys = MySQLRules, "mysql", 5000
    creating_tables_commits = True

    @contextmanager
    def transaction(self, connection: sa.Connection, writing: bool) -> Iterator[None]:
        connection.execution_options(isolation_level="READ COMMITTED")
        with _strict_mode(connection) if writing else nullcontext():
            connection.commit()
            with connection.begin():
                yield

    @contextmanager
    def savepoint(self, connection: sa.Connection) -> Iterator[None]:
        with _strict_mode(connection), connection.begin_nested():
            yield

    def commits_each_statement(self, connection: sa.Connection) -> bool:
        return bool(connection.exec_driver_sql("select @@autocommit").scalar())

    def snapshot(self, connection: sa.Connection) -> AbstractContextManager[object]:
        return connection.execution_options(isolation_level="REPEATABLE READ").begin()

    @contextmanager
    def creation_lock(self, connection: sa.Connection, name: str) -> Iterator[None]:
        # No transaction covers the creation of tables here, so the work is committed before the lock is released.
        connection.execute(sa.select(sa.func.get_lock(name, _LOCK_SECONDS)))
        try:
            yield
            connection.exec_driver_sql("commit")
        finally:
            if not connection.invalidated:
                connection.execute(sa.select(sa.func.release_lock(name)))

    def hazards(self, connection: sa.Connection, tables: Iterable[sa.Table], rows_are_distinct: bool) -> Iterator[str]:
        for table in tables:
            parameters = {"schema": connection.schema_for_object(table), "name": table.name}
            if engine := connection.scalar(_WITHOUT_TRANSACTIONS, parameters):
                yield f'The table "{table.name}" is kept by {engine}, which cannot roll back. Convert it to InnoDB.'
        if not rows_are_distinct:
            yield (
                "The table has no primary key, and the key no unique index. This database may hold two keys equal that "
                "differ in case or accents, and would change both rows. Add either."
            )

    def size_of(self, column: Expression, live: ReflectedColumn) -> Expression:
        return sa.func.length(column)

    def raw_value(self, column: Expression, live: ReflectedColumn) -> Expression:
        if isinstance(live["type"], sa.Date | sa.DateTime | sa.Time | sa.DECIMAL):
            return sa.cast(column, sa.String)  # The driver's own object would not equal its journal's text.
        if isinstance(live["type"], sa.FLOAT):
            column = column.op("+")(sa.literal_column("0e0"))  # By itself it is sent with only six digits.
        return super().raw_value(column, live)


@contextmanager
def _strict_mode(connection: sa.Connection) -> Iterator[None]:
    """Keeps the server from truncating values, and from treating an id of 0 as "generate one"."""
    mode = connection.exec_driver_sql("select @@sql_mode").scalar_one()
    connection.exec_driver_sql(f"set sql_mode = {_STRICT}")
    try:
        yield
    finally:
        if not connection.invalidated:
            connection.execute(sa.text("set sql_mode = :mode"), {"mode": mode})
