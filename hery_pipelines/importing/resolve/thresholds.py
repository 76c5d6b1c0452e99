"""The limits on how much of a file may be rejected, and how many stored rows a sync may delete."""

import math
from fractions import Fraction

from hery_pipelines.importing.options import ResolvedOptions
from hery_pipelines.importing.resolve.deletions import DeletionPlan
from hery_pipelines.ledger.checkpoints import ErrorLine
from hery_pipelines.messages import counted
from hery_pipelines.remedies import Remedy


def _allowed(limit: int | str, whole: int, rounding_up: bool) -> int:
    if isinstance(limit, int):
        return limit
    return (math.ceil if rounding_up else math.floor)(Fraction(limit.removesuffix("%")) * whole / 100)


def too_many_rejected(options: ResolvedOptions, rejected: int, total: int) -> ErrorLine | None:
    cause, limit = f"{rejected:,} of {counted(total, 'row')} would be rejected", options.max_rejected
    if rejected and options.mode == "sync":
        remedy = "Mend them, and import the whole file again."
        return ErrorLine.of_file("too_many_rejected", f"{cause}, and a sync takes only a file with none.", remedy)
    if limit is not None and rejected > _allowed(limit, total, rounding_up=False):
        return ErrorLine.of_file("too_many_rejected", f"{cause}, and the limit is {limit}.", Remedy.RAISE_MAX_REJECTED)
    return None


def too_many_deleted(options: ResolvedOptions, deletions: DeletionPlan, deleted_earlier: int) -> ErrorLine | None:
    """Counts as from before the first attempt."""
    count, stored, limit = deletions.count + deleted_earlier, deletions.baseline_count, options.max_deleted
    if deletions.count and count > _allowed(limit, stored, rounding_up=True):
        cause = f"This sync would delete {count:,} of {counted(stored, 'stored row')}, and the limit is {limit}."
        return ErrorLine.of_file("too_many_deleted", cause, Remedy.RAISE_MAX_DELETED)
    return None
