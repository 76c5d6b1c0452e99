"""The exit statuses."""

from enum import IntEnum

from hery_pipelines.outcome import INTERRUPTED, Outcome


class ExitCode(IntEnum):
    ACCEPTED = 0
    FAILED = 1
    WRONG_USAGE = 2
    REJECTED_ROWS = 3
    REFUSED = 4


def exit_code_of(outcome: Outcome) -> ExitCode:
    if outcome.status in INTERRUPTED:
        return ExitCode.FAILED
    if outcome.status == "refused":
        return ExitCode.REFUSED
    return ExitCode.REJECTED_ROWS if outcome.rejected or outcome.error_count else ExitCode.ACCEPTED
