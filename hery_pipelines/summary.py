"""An outcome in a few plain sentences."""

from hery_pipelines.outcome import Outcome, Progress
from hery_pipelines.phrases import counted

STAGES = {"parse": "Reading", "validate": "Checking", "resolve": "Comparing", "write": "Saving", "report": "Finishing"}

_HEADLINES = {
    "queued": "is waiting its turn",
    "running": "is running",
    "completed": "completed",
    "refused": "was refused, and nothing was written",
    "failed": "failed",
    "cancelled": "was cancelled",
    "undone": "was undone",
}


def summary_lines(outcome: Outcome) -> list[str]:
    lines = [f"The {'dry run' if outcome.dry_run else 'import'} of {outcome.resource} {_HEADLINES[outcome.status]}."]
    if outcome.status in ("queued", "refused"):
        return lines
    counts = {"created": outcome.created, "updated": outcome.updated, "unchanged": outcome.unchanged}
    counts = counts if sum(counts.values()) == outcome.accepted else {"accepted": outcome.accepted}
    counts |= {"rejected": outcome.rejected, "not reached": outcome.total - outcome.accepted - outcome.rejected}
    parts = [f"{count:,} {name}" for name, count in counts.items() if count > 0 or name == "rejected"]
    lines.append(f"{counted(outcome.total, 'row')}: {', '.join(parts)}.")
    if outcome.deleted:
        lines.append(f"Stored rows deleted: {outcome.deleted:,}.")
    if outcome.related_created:
        related = ", ".join(f"{count:,} for {name}" for name, count in outcome.related_created.items())
        lines.append(f"Related records created: {related}.")
    return lines


def rows_done(progress: Progress) -> str:
    return f"{progress.done:,}{'' if progress.total is None else f' of {progress.total:,}'} rows"
