"""The results and progress reports that an import returns to its caller."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from hery_pipelines.messages import counted

Status = Literal["queued", "running", "completed", "refused", "failed", "cancelled", "undone"]
Stage = Literal["waiting", "parse", "validate", "resolve", "write", "locked", "report"]

UNFINISHED = ("queued", "running")
INTERRUPTED = ("failed", "cancelled")
RESUMABLE = (*UNFINISHED, *INTERRUPTED)
REPORTED = ("completed", "refused")
"""The statuses of an import that went through all five stages."""

MAX_LISTED = 1000
"""How many errors and changes an outcome lists. Its files hold them all."""


@dataclass(frozen=True)
class Progress:
    """How many rows a stage has processed. `total` is None until the file has been read once."""

    import_id: str
    stage: Stage
    done: int
    total: int | None


OnProgress = Callable[[Progress], object]


class RowError(BaseModel):
    """One error in a file. An error of the whole file has no `row`."""

    row: int | None
    column: str | None
    code: str
    message: str
    value: str | None = None
    sheet_row: int | None = None
    option: str | None = None
    """The name of the import option that would fix the error."""

    def __init__(
        self,
        row: int | None,
        column: str | None,
        code: str,
        message: str,
        value: Any = None,
        sheet_row: int | None = None,
        option: str | None = None,
    ) -> None:
        text = None if value is None else str(value)
        super().__init__(
            row=row, column=column, code=code, message=message, value=text, sheet_row=sheet_row, option=option
        )

    def __str__(self) -> str:
        if self.sheet_row is None:
            return self.message
        location = f"Row {self.sheet_row}, {self.column}" if self.column else f"Row {self.sheet_row}"
        return f"{location}: {self.message}"


def first_in_row_order(errors: list[RowError]) -> list[RowError]:
    return sorted(errors, key=lambda error: (error.row is None, error.row or 0))[:MAX_LISTED]


class Change(BaseModel):
    """A stored cell that an import replaces, or a row that it deletes. Values are as an export shows them.

    A dry run of an edited export also lists, as `keep`, each stored cell that stays though the file has another.
    """

    row: int | None
    sheet_row: int | None
    action: Literal["update", "delete", "keep"]
    column: str | None
    old: str | None
    new: str | None
    key: str | None = None
    """The key of the changed row, as the file has it."""


class Unmatched(BaseModel):
    """A value that fits none of its field's choices, or no related record."""

    column: str
    value: str
    rows: int
    created: bool = False
    """Whether a record is created for it."""
    suggestions: list[str] = []


class Outcome(BaseModel):
    """The state and the counts of one import."""

    id: str
    resource: str
    status: Status
    dry_run: bool = False
    requested_by: str | None = None
    total: int = 0
    accepted: int = 0
    rejected: int = 0
    created: int = 0
    updated: int = 0
    unchanged: int = 0
    deleted: int = 0
    related_created: dict[str, int] = {}
    error_count: int = 0
    errors: list[RowError] = []
    changes: list[Change] = []
    warnings: list[str] = []
    unmatched: list[Unmatched] = []
    progress: Progress | None = None
    errors_file: str | None = None
    rejected_file: str | None = None
    changes_file: str | None = None


class UndoOutcome(BaseModel):
    """What an undo did. The counts are of the resource's own rows; `conflicts` lists the first rows that stayed.

    Repeated undos add up their counts. `conflicts_file` is a CSV file of all conflicts, if there are any.
    """

    id: str
    restored: int = 0
    removed: int = 0
    conflict_count: int = 0
    conflicts: list[RowError] = []
    conflicts_file: str | None = None
    warnings: list[str] = []


STAGE_LABELS = {
    "parse": "Reading",
    "validate": "Checking",
    "resolve": "Comparing",
    "write": "Saving",
    "report": "Finishing",
}

LOCKED_LABEL = "Waiting for locked rows"
_NOT_YET = {"created": "to create", "updated": "to update", "deleted": "to delete"}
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
    if sum(counts.values()) != outcome.accepted:
        counts = {"accepted": outcome.accepted}
    counts |= {"rejected": outcome.rejected, "not reached": outcome.total - outcome.accepted - outcome.rejected}
    shown = {name: count for name, count in counts.items() if count > 0 or name == "rejected"}
    parts = [f"{count:,} {word_for(name, outcome)}" for name, count in shown.items()]
    lines.append(f"{counted(outcome.total, 'row')}: {', '.join(parts)}.")
    if outcome.deleted:
        lines.append(f"Stored rows {word_for('deleted', outcome)}: {outcome.deleted:,}.")
    if outcome.related_created:
        related = ", ".join(f"{count:,} for {name}" for name, count in outcome.related_created.items())
        lines.append(f"Related records {word_for('created', outcome)}: {related}.")
    return lines


def word_for(count_name: str, outcome: Outcome) -> str:
    """Returns what a count is called. A dry run has written nothing."""
    return _NOT_YET.get(count_name, count_name) if outcome.dry_run else count_name


def rows_done(progress: Progress) -> str:
    of_total = "" if progress.total is None else f" of {progress.total:,}"
    return f"{progress.done:,}{of_total} rows"
