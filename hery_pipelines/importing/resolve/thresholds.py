"""The limits on how much of a file may be rejected, and how many stored rows a sync may delete."""

import math
from fractions import Fraction

from hery_pipelines.importing.context import Run
from hery_pipelines.importing.cut_files import CONTINUED, was_continued
from hery_pipelines.importing.resolve.baseline import write_rows
from hery_pipelines.importing.resolve.deletions import Sync
from hery_pipelines.messages import counted

DEFAULT_MAX_DELETED = "10%"


def _allowed(limit: int | str, whole: int, rounding_up: bool) -> int:
    if isinstance(limit, int):
        return limit
    return (math.ceil if rounding_up else math.floor)(Fraction(limit.removesuffix("%")) * whole / 100)


def guard(run: Run, rejected: int, resumed: bool) -> None:
    """Refuses the file if it passes a limit. Once rows are written it is too late, and only the deleting is dropped."""
    if run.sync and not resumed and was_continued(run.engine, run.entry, run.upload):
        run.refuse("partial_file", f"{CONTINUED}. Drop the whole file again.")
    elif rejected and not resumed:
        _guard_rejections(run, rejected)
    if run.sync and not run.refusal:
        _guard_deletions(run, run.sync, resumed)


def _guard_rejections(run: Run, rejected: int) -> None:
    limit, total = run.options.max_rejected, run.total or 0
    if run.sync or (limit is not None and rejected > _allowed(limit, total, rounding_up=False)):
        rule = "a sync takes only a file with none" if run.sync else f"max_rejected allows {limit}"
        run.refuse(
            "too_many_rejected",
            f"{rejected:,} of {counted(total, 'row')} would be rejected, and {rule}. "
            "Mend them, and import the whole file again.",
        )


def _guard_deletions(run: Run, sync: Sync, resumed: bool) -> None:
    sync.plan(run.read)
    limit = DEFAULT_MAX_DELETED if run.options.max_deleted is None else run.options.max_deleted
    # Counted as from before the first attempt.
    count, stored = sync.delete_count + run.earlier.rows["deleted"], sync.stock.count
    run.warn(*sync.warnings())
    if sync.delete_count and count > _allowed(limit, stored, rounding_up=True):
        message = (
            f"This sync would delete {count:,} of {counted(stored, 'stored row')}, and max_deleted allows {limit}. "
            "Check that the file is whole, or raise max_deleted."
        )
        if resumed:
            sync.halted = "too_many_deleted", message
        else:
            run.refuse("too_many_deleted", message)
    elif run.options.dry_run:
        going = (((row.identity, row.key) for row in rows if row.held_by is None) for rows in sync.batches)
        write_rows(run.folder.deletions, going)
        for rows in sync.batches:
            run.forecast.append(sync.record(rows))
