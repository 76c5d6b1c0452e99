"""The standard library's CSV reader, in a copy of its own, since `csv.field_size_limit` belongs to the host."""

import importlib.util
from collections.abc import Callable
from typing import Any


def _load_own_copy() -> Any:
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


_module = _load_own_copy()

csv_reader: Callable[..., Any] = _module.reader
CsvError: type[Exception] = _module.Error


def allow_cells_of(length: int) -> None:
    """Raises the reader's limit on a cell's length. Other imports share it, so it is never lowered."""
    _module.field_size_limit(max(_module.field_size_limit(), length))
