"""The exit statuses."""

from enum import IntEnum

from hery_pipelines.outcome import BROKEN_OFF, Outcome


class Status(IntEnum):
    ACCEPTED = 0
    FAILED = 1
    WRONG_USAGE = 2
    REJECTED_ROWS = 3
    REFUSED = 4


def status_of(outcome: Outcome) -> Status:
    if outcome.status in BROKEN_OFF:
        return Status.FAILED
    if outcome.status == "refused":
        return Status.REFUSED
    return Status.REJECTED_ROWS if outcome.rejected or outcome.error_count else Status.ACCEPTED
