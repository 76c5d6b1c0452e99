"""Changes to the whole process, which only the commands and Dagster's runs may make."""

import gc
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

ALLOCATIONS = 50_000

_lock = threading.Lock()
_usual: list[tuple[int, ...]] = []
"""The application's own garbage collector thresholds, once for each import that is running."""


@contextmanager
def relaxed_collector() -> Iterator[None]:
    """Keeps the garbage collector from going over each batch's many small lists again and again."""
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


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Delays one Ctrl-C or cancellation until the end of the block. A second one takes effect at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signals = signal.SIGINT, signal.SIGTERM
    handlers = {each: handler for each in signals if callable(handler := signal.getsignal(each))}
    held: list[tuple[int, FrameType | None]] = []

    def hold(number: int, frame: FrameType | None) -> None:
        held.append((number, frame))
        if len(held) > 1:
            handlers[signal.Signals(number)](number, frame)

    for each in handlers:
        signal.signal(each, hold)
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
    for number, frame in held[:1]:
        handlers[signal.Signals(number)](number, frame)
