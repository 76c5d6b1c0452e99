"""Keeps the garbage collector from going over each batch's many small lists again and again."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ALLOCATIONS = 50_000

_lock = threading.Lock()
_usual: list[tuple[int, ...]] = []
"""The application's own thresholds, once for each import that is running."""


@contextmanager
def relaxed_collector() -> Iterator[None]:
    with _lock:
        _usual.append(_usual[0] if _usual else gc.get_threshold())
        first, *rest = _usual[0]
        gc.set_threshold(first and max(first, ALLOCATIONS), *rest)  # 0 means that it is off.
    try:
        yield
    finally:
        with _lock:
            if len(_usual) == 1:
                gc.set_threshold(*_usual[0])
            _usual.pop()
