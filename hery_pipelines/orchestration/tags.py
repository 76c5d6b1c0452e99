"""The tags by which runs are limited, found and filtered."""

import dagster as dg

from hery_pipelines.outcome import INTERRUPTED, Outcome

IMPORT = "hery/import"
"""Every import run has this tag, with the resource's name."""
SLOT = "hery/slot"
"""The kind of slot that a run needs, by which the run queue limits it. It becomes "none" once the slot is free."""
ATTENTION = "hery/attention"
"""It is "yes" for as long as a person has something to do about the import."""
EXPORT = "hery/export"
PERIOD_END = "hery/period_end"
IMPORT_ID = "hery/import_id"
FILE = "hery/file"
RESULT = "hery/result"
RESUMES = "hery/resumes"
UNDOES = "hery/undoes"
WORKER = "hery/worker"
HOME = "hery/home"
RUN_KEY = "dagster/run_key"


def of_outcome(outcome: Outcome) -> dict[str, str]:
    return of_result(_result_of(outcome), outcome.dry_run)


def of_result(result: str, dry_run: bool = False) -> dict[str, str]:
    needs_attention = not dry_run and result in ("completed_with_errors", "refused", *INTERRUPTED)
    return {RESULT: result, ATTENTION: "yes" if needs_attention else "no"}


def clear_attention(instance: dg.DagsterInstance, import_id: str, but_run: str | None = None) -> None:
    for run_id in instance.get_run_ids(dg.RunsFilter(tags={IMPORT_ID: import_id, ATTENTION: "yes"})):
        if run_id != but_run:
            instance.add_run_tags(run_id, {ATTENTION: "no"})


def _result_of(outcome: Outcome) -> str:
    if outcome.status != "completed":
        return outcome.status
    if outcome.dry_run:
        return "dry_run"
    return "completed_with_errors" if outcome.error_count else "completed"
