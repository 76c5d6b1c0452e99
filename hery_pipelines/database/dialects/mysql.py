"""What MariaDB and MySQL need so that they change no value in silence."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

NAMES = ("mysql", "mariadb")

_LOCK_SECONDS = 60
_STRICT = "concat(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')"
_WITHOUT_TRANSACTIONS = sa.text(
    "select engine from information_schema.tables join information_schema.engines using (engine)"
    " where table_schema = coalesce(:schema, database()) and table_name = :name and transactions = 'NO'"
)


@contextmanager
def strictly(connection: sa.Connection) -> Iterator[None]:
    """A lax server cuts what does not fit, and any takes an id of 0 for "the next one". The pool gets its mode back."""
    mode = connection.exec_driver_sql("select @@sql_mode").scalar_one()
    connection.exec_driver_sql(f"set sql_mode = {_STRICT}")
    connection.commit()
    try:
        yield
    finally:
        if not connection.invalidated:
            connection.execute(sa.text("set sql_mode = :mode"), {"mode": mode})


@contextmanager
def alone(connection: sa.Connection, name: str) -> Iterator[None]:
    """For work that creates tables, which no transaction covers here. It is committed before the next one's turn."""
    connection.execute(sa.select(sa.func.get_lock(name, _LOCK_SECONDS)))
    try:
        yield
        connection.exec_driver_sql("commit")
    finally:
        if not connection.invalidated:
            connection.execute(sa.select(sa.func.release_lock(name)))


def hazards(connection: sa.Connection, tables: Iterable[sa.Table], rows_are_distinct: bool) -> Iterator[str]:
    """Why an import could not safely write to these tables."""
    for table in tables:
        place = {"schema": connection.schema_for_object(table), "name": table.name}
        if engine := connection.scalar(_WITHOUT_TRANSACTIONS, place):
            yield f'The table "{table.name}" is kept by {engine}, which cannot roll back. Convert it to InnoDB.'
    if not rows_are_distinct:
        yield (
            "The table has no primary key, and the key no unique index. This database may hold two keys equal that "
            "differ in case or accents, and would change both rows. Add either."
        )
