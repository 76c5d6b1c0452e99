"""A private copy of the standard library's CSV reader, so that the host's `csv.field_size_limit` is not changed."""

import importlib.util
from collections.abc import Callable
from typing import Any


def _load_private_copy() -> Any:
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


_module = _load_private_copy()

csv_reader: Callable[..., Any] = _module.reader
CsvError: type[Exception] = _module.Error


def raise_field_size_limit(length: int) -> None:
    """Increases the reader's limit on a cell's length. Other imports share it, so it is never lowered."""
    _module.field_size_limit(max(_module.field_size_limit(), length))
