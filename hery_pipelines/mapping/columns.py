"""Inspects a declared column's foreign keys and defaults."""

import inspect
from collections.abc import Callable, Container, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import QueryableAttribute
from sqlalchemy.sql.schema import CallableColumnDefault, ScalarElementColumnDefault

from hery_pipelines.sql_types import Column

Defaults = Mapping[Column, Callable[[], Any]]


def referred_column(key: sa.ForeignKey) -> Column | None:
    """Returns the column that a foreign key refers to, or None if its table is not in the metadata."""
    try:
        return key.column
    except sa.exc.NoReferenceError:
        return None


def refers_to(key: sa.ForeignKey, table: sa.Table) -> bool:
    referred = referred_column(key)
    return referred is not None and referred.table is table


def is_nullable(column: Column) -> bool:
    """Whether a row may leave the column null. SQLite reflects a primary key as nullable unless it says NOT NULL."""
    is_only_key = column.primary_key and len(column.table.primary_key) == 1
    return bool(column.nullable) and not is_only_key


def has_insert_default(column: Column, defaults: Container[Column] = ()) -> bool:
    """Whether an insert that leaves the column out gives it a value."""
    generated = column.table.autoincrement_column is column
    return generated or column in defaults or column.default is not None or column.server_default is not None


def needs_value(column: Column, defaults: Container[Column] = ()) -> bool:
    """Whether an insert must give the column a value."""
    return not (is_nullable(column) or has_insert_default(column, defaults))


def constant_default(column: Column) -> Any:
    """Returns a column's default if it is a constant, or else None."""
    default = column.default or column.server_default
    value = getattr(default, "arg", None)
    return None if callable(value) or isinstance(value, sa.ClauseElement) else value


def plain_default(default: sa.schema.DefaultGenerator | None) -> Callable[[], Any] | None:
    """Returns a function that makes a column's default or `onupdate`. None if that needs SQL or the rest of the row."""
    if isinstance(default, ScalarElementColumnDefault):
        return lambda: default.arg
    if not isinstance(default, CallableColumnDefault):
        return None
    try:
        inspect.signature(default.arg).bind()  # The signature is that of the application's own function.
    except TypeError:
        return None
    except ValueError:
        pass  # A built-in, such as dict.
    return lambda: default.arg(None)  # type: ignore[arg-type]


def table_column(value: object) -> Column | None:
    """Returns the table's column for a column or a model's attribute, or None for anything else."""
    if isinstance(value, QueryableAttribute):
        value = next(iter(getattr(getattr(value, "property", None), "columns", ())), None)
    return value if isinstance(value, sa.Column) and isinstance(value.table, sa.Table) else None
