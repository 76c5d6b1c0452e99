"""The model's defaults, for the statements that SQLAlchemy does not fill them in for."""

import inspect
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import functions
from sqlalchemy.sql.schema import CallableColumnDefault, ColumnElementColumnDefault, ScalarElementColumnDefault

from hery_pipelines.codecs.select import type_of_column
from hery_pipelines.mapping.model import Column


def plain_default(default: sa.schema.DefaultGenerator | None) -> Callable[[], Any] | None:
    """What makes a column's default or `onupdate`, if that needs neither SQL nor the rest of the row."""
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


def is_clock(column: Column, default: sa.schema.DefaultGenerator | None) -> bool:
    """Whether the column's default or `onupdate` is the transaction's own time, and so the same for every row."""
    return (
        isinstance(default, ColumnElementColumnDefault)
        and isinstance(default.arg, functions.now | functions.current_timestamp)
        and type_of_column(column.type).kind in ("date", "datetime")
    )
