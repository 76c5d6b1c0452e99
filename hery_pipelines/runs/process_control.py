"""Changes to the whole process, which only the commands and Dagster's runs may make."""

import gc
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

ALLOCATIONS = 50_000

_lock = threading.Lock()
_saved_thresholds: list[tuple[int, ...]] = []
"""The application's own garbage collector thresholds, once for each import that is running."""


@contextmanager
def reduced_gc() -> Iterator[None]:
    """Keeps the garbage collector from going over each batch's many small lists again and again."""
    with _lock:
        _saved_thresholds.append(_saved_thresholds[0] if _saved_thresholds else gc.get_threshold())
        first, *rest = _saved_thresholds[0]
        gc.set_threshold(first and max(first, ALLOCATIONS), *rest)  # 0 means that it is off.
    try:
        yield
    finally:
        with _lock:
            if len(_saved_thresholds) == 1:
                gc.set_threshold(*_saved_thresholds[0])
            _saved_thresholds.pop()


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Delays one Ctrl-C or cancellation until the end of the block. A second one takes effect at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signals = signal.SIGINT, signal.SIGTERM
    handlers = {each: handler for each in signals if callable(handler := signal.getsignal(each))}
    pending: list[tuple[int, FrameType | None]] = []

    def defer(number: int, frame: FrameType | None) -> None:
        pending.append((number, frame))
        if len(pending) > 1:
            handlers[signal.Signals(number)](number, frame)

    for each in handlers:
        signal.signal(each, defer)
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
    if pending:
        number, frame = pending[0]
        handlers[signal.Signals(number)](number, frame)
