"""Waits for what another thread or process is to bring about."""

import time
from contextlib import suppress

PATIENCE = 240
"""Seconds after which a test takes it for hung. Dagster needs a good part of them on a busy machine."""


def until(condition, timeout=PATIENCE, not_yet=(OSError,)):
    """What `condition` returns, once that is true. A file or a port that is not there yet counts as false."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < timeout:
        with suppress(*not_yet):
            if found := condition():
                return found
        time.sleep(min(0.01 + waited / 20, 0.3))
    raise AssertionError("What was waited for never came.")


def soon(condition):
    """For what needs no other process to start, so that a minute is a hang and any error is a fault."""
    return until(condition, timeout=60, not_yet=())
