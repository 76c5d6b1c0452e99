"""Classifies and describes the errors of the database drivers."""

import re
import sqlite3

import sqlalchemy as sa

from hery_pipelines.errors import DatabaseUnavailableError

_TRANSIENT_STATES = ("08", "40001", "40P01", "53300", "55P03", "57P0")
_TRANSIENT_MYSQL_CODES = (1205, 1213, 2002, 2003, 2006, 2013)


class SkippedRowError(Exception):
    """A trigger, a policy or a conflict clause skipped a row without an error."""


class LockedRowError(Exception):
    """The application has kept a row locked for so long that it is given up."""


class RefusedRowError(Exception):
    """The application's own code refused a row."""


def first_line(error: BaseException) -> str:
    """Returns a driver's message without the statement, its parameters or the row that PostgreSQL adds as detail."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")


def describe_database_error(error: sa.exc.DBAPIError) -> str:
    return f"The database said: {first_line(error)}."


def sql_state(error: sa.exc.DBAPIError) -> str:
    return str(getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None) or "")


def error_number(error: sa.exc.DBAPIError) -> object:
    return next(iter(getattr(error.orig, "args", ())), None)


def is_transient(error: BaseException) -> bool:
    """Whether a retry may succeed, as after a lost connection, a deadlock or a locked file."""
    if isinstance(error, DatabaseUnavailableError):
        return isinstance(error.__cause__, sa.exc.DBAPIError)
    if not isinstance(error, sa.exc.DBAPIError):
        return False
    return (
        error.connection_invalidated
        or sql_state(error).startswith(_TRANSIENT_STATES)
        or error_number(error) in _TRANSIENT_MYSQL_CODES
        or getattr(error.orig, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    )


def is_lock_timeout(error: BaseException) -> bool:
    return isinstance(error, sa.exc.DBAPIError) and sql_state(error) == "55P03"


def is_out_of_connections(error: DatabaseUnavailableError) -> bool:
    """Whether the server is up but has no free connection. This error has no code, only a message."""
    return bool(re.search("too many (clients|connections)|connection slots", str(error.__cause__), re.IGNORECASE))


def is_out_of_space(error: sa.exc.DBAPIError) -> bool:
    sqlite_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    return sql_state(error) == "53100" or sqlite_code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class CascadeError(SkippedRowError):
    """A deletion cascaded to rows of this table."""

    def __init__(self, table: str) -> None:
        super().__init__(table)
        self.table = table
