"""Finds the rows that a database refuses, and says why in plain words."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from hery_pipelines.database.catalog import ReflectedTable
from hery_pipelines.database.connection import with_retry
from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.errors import (
    LockedRowError,
    RefusedRowError,
    SkippedRowError,
    error_number,
    first_line,
    is_lock_timeout,
    is_transient,
    sql_state,
)

T = TypeVar("T")
R = TypeVar("R")

GIVES_UP = "hery_gives_up_locked_rows"
"""The key in a connection's `info` that makes a lock timeout the fault of a row."""
PIECES = 12
"""How many pieces a failed batch is split into, unless the error names a row. Halves would rewrite too many rows."""

# Bad data, a broken constraint, a view's check, a value too large for its index, and an exception from a trigger.
_ROW_STATES = ("22", "23", "44", "54000", "P0")
_ROW_MYSQL_CODES = (1364, 1366, 1644, 3819, 4025)
_BY_STATE = {"23505": "unique", "23503": "foreign", "23502": "not null", "23514": "check", "23P01": "check"}
_BY_MYSQL_CODE: dict[object, str] = {1062: "unique", 1451: "foreign", 1452: "foreign", 3819: "check", 4025: "check"}
_COPY_LINE = re.compile(r"^COPY [^,]*, \D*(\d{1,9})", re.MULTILINE)
_MYSQL_KEY = re.compile(r"for key \\?'(?:[^'.]*\.)?([^'\\]+)\\?'\W*$")
_MYSQL_CHECK = re.compile(r"constraint [`']([^`']+)", re.IGNORECASE)
_SQLITE_MESSAGE = re.compile(r"(UNIQUE|FOREIGN|NOT NULL|CHECK)(?: KEY)? constraint failed(?:: (.*))?")


class Violation(NamedTuple):
    """The reason why the database refused a row."""

    columns: list[str]
    """The database's names of the columns involved, if it reports them."""
    message: str
    is_null: bool = False
    """Whether a required value is missing."""


def is_row_error(error: BaseException) -> bool:
    if isinstance(error, sa.exc.DBAPIError):
        return not is_transient(error) and (
            isinstance(error, sa.exc.IntegrityError | sa.exc.DataError)
            or sql_state(error).startswith(_ROW_STATES)
            or error_number(error) in _ROW_MYSQL_CODES
            or _violates_policy(error)
        )
    # A column's type or default raised an exception over a value, or the driver could not encode it.
    return isinstance(error, SkippedRowError | RefusedRowError | sa.exc.StatementError | UnicodeEncodeError)


def _violates_policy(error: sa.exc.DBAPIError) -> bool:
    """Whether a row security policy refused the row.

    A missing privilege has the same code, and is not the row's fault. The message is no help, since it may be
    translated.
    """
    return sql_state(error) == "42501" and _diagnostic(error, "source_function") == "ExecWithCheckOptions"


def _diagnostic(error: Exception, name: str) -> str | None:
    """Returns a field of the report that PostgreSQL sends with an error."""
    return getattr(getattr(getattr(error, "orig", None), "diag", None), name, None)


def commit_isolating(engine: sa.Engine, work: Callable[[sa.Connection], R]) -> R:
    """Runs `work`, which uses `isolate_bad_rows`, in a transaction.

    SQLite cannot be told to check a deferred foreign key at once. If one fails the commit, the work is done again
    with a search for broken references after each piece.
    """
    try:
        return with_retry(engine, work, writing=True)
    except sa.exc.IntegrityError:
        if not dialect_of(engine).defers_foreign_keys:
            raise
        return with_retry(engine.execution_options(hery_searches_references=True), work, writing=True)


def gives_up_locked_rows(connection: sa.Connection) -> bool:
    return bool(connection.info.get(GIVES_UP))


def _broken_references(connection: sa.Connection) -> int:
    if not connection.get_execution_options().get("hery_searches_references"):
        return 0
    return dialect_of(connection).count_broken_references(connection)


def try_in_savepoint(connection: sa.Connection, items: Sequence[T], work: Callable[[Sequence[T]], R]) -> R | Exception:
    """Returns the result of `work`. If a row causes an error, rolls the work back and returns the error."""
    try:
        with connection.begin_nested():
            before = _broken_references(connection)
            result = work(items)
            if _broken_references(connection) > before:
                raise sa.exc.IntegrityError(None, None, sqlite3.IntegrityError("FOREIGN KEY constraint failed"))
            return result
    except Exception as error:
        if is_lock_timeout(error) and gives_up_locked_rows(connection):
            return LockedRowError()
        if not is_row_error(error):
            raise
        return _without_tracebacks(error)


def _without_tracebacks(error: Exception) -> Exception:
    """Drops an error's tracebacks. They hold the batch in a reference cycle, which only a full collection frees."""
    link: BaseException | None = error
    while link is not None:
        link.__traceback__, link = None, link.__cause__
    return error


def isolate_bad_rows(
    connection: sa.Connection, items: Sequence[T], work: Callable[[Sequence[T]], R]
) -> Iterator[tuple[Sequence[T], R | Exception]]:
    """Runs `work` on the items in order, splitting after an error. Yields each piece with its result or error."""
    if not items:
        return
    result = try_in_savepoint(connection, items, work)
    if len(items) == 1 or not isinstance(result, Exception):
        yield items, result
        return
    for start, end in pairwise(_split_points(len(items), result)):
        yield from isolate_bad_rows(connection, items[start:end], work)


def _split_points(size: int, error: Exception) -> list[int]:
    """Returns where to split a failed batch. The line at which COPY stopped is only a hint: each piece is tried."""
    if (found := _COPY_LINE.search(_diagnostic(error, "context") or "")) and 0 < (line := int(found[1])) <= size:
        return [0, line - 1, line, (line + size) // 2, size]
    return [*range(0, size, -(-size // PIECES)), size]


def referring_table(error: Exception) -> str | None:
    """Returns the table whose foreign key refused a deletion, if the database names it."""
    is_foreign_key = isinstance(error, sa.exc.DBAPIError) and sql_state(error) == "23503"
    return _diagnostic(error, "table_name") if is_foreign_key else None


def explain(error: Exception, table: sa.Table, live: ReflectedTable) -> Violation:
    if isinstance(error, SkippedRowError):
        return Violation([], "A rule in the database left this row out. Ask the application's owner about it.")
    if not isinstance(error, sa.exc.DBAPIError):
        return Violation([], f"The application could not store this row: {first_line(error)}.")
    if _violates_policy(error):
        return Violation([], "A security policy of the database does not allow this row. Ask the application's owner.")
    kind, rule, columns = _diagnose(error, table, live)
    named = f' (the rule "{rule}")' if rule else ""
    messages = {
        "unique": f"Another row already has this value, and no two may share it{named}. Change one of them.",
        "foreign": f"This row refers to a record that is not there, or another record depends on it{named}.",
        "not null": "The database needs a value that this row does not give. Fill it in.",
        "check": f"The database does not allow these values{named}. Check the row against that rule.",
    }
    return Violation(
        columns, messages.get(kind, f"The database refused this row: {first_line(error)}."), kind == "not null"
    )


def _diagnose(error: sa.exc.DBAPIError, table: sa.Table, live: ReflectedTable) -> tuple[str, str | None, list[str]]:
    if diagnosis := getattr(error.orig, "diag", None):
        rule, column = diagnosis.constraint_name, diagnosis.column_name
        columns = [column] if column else live.constraint_columns.get(rule, [])
        return _BY_STATE.get(sql_state(error), ""), rule, columns if diagnosis.table_name == table.name else []
    if match := _SQLITE_MESSAGE.fullmatch(first_line(error)):
        kind, prefix = match[1].lower(), f"{table.name}."
        columns = [each.removeprefix(prefix) for each in (match[2] or "").split(", ") if each.startswith(prefix)]
        return kind, match[2] if kind == "check" else None, [] if kind == "check" else columns
    kind = _BY_MYSQL_CODE.get(error_number(error), "")
    if kind == "unique" and (match := _MYSQL_KEY.search(str(error.orig))):
        primary = [column.name for column in table.primary_key]
        return kind, None, primary if match[1] == "PRIMARY" else live.constraint_columns.get(match[1], [])
    named = _MYSQL_CHECK.search(str(error.orig)) if kind == "check" else None
    return kind, named[1] if named else None, []
