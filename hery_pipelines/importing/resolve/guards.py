"""Refuses an import that would reject or delete too many rows."""

import math
from fractions import Fraction

from hery_pipelines.importing.options import ResolvedOptions
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.messages import counted
from hery_pipelines.remedies import Remedy


def _allowed(limit: int | str, whole: int, rounding_up: bool) -> int:
    if isinstance(limit, int):
        return limit
    return (math.ceil if rounding_up else math.floor)(Fraction(limit.removesuffix("%")) * whole / 100)


def check_max_rejected(options: ResolvedOptions, rejected: int, total: int) -> ErrorLine | None:
    cause, limit = f"{rejected:,} of {counted(total, 'row')} would be rejected", options.max_rejected
    if rejected and options.mode == "sync":
        remedy = "Mend them, and import the whole file again."
        return ErrorLine.of_file("too_many_rejected", f"{cause}, and a sync takes only a file with none.", remedy)
    if limit is not None and rejected > _allowed(limit, total, rounding_up=False):
        line = ErrorLine.of_file("too_many_rejected", f"{cause}, and the limit is {limit}.", Remedy.RAISE_MAX_REJECTED)
        return line._replace(value=str(rejected))
    return None


def check_max_deleted(options: ResolvedOptions, count: int, stored: int) -> ErrorLine | None:
    if count > _allowed(limit := options.max_deleted, stored, rounding_up=True):
        subject = "sync" if options.mode == "sync" else "import"
        cause = f"This {subject} would delete {count:,} of {counted(stored, 'stored row')}, and the limit is {limit}."
        return ErrorLine.of_file("too_many_deleted", cause, Remedy.RAISE_MAX_DELETED)._replace(value=str(count))
    return None
