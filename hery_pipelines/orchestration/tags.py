"""The tags by which runs are limited, found and filtered."""

from hery_pipelines.outcome import Outcome

IMPORT = "hery/import"
"""Every import run has this tag, with the resource's name. The run queue limits runs by it."""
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


def result_of(outcome: Outcome) -> str:
    if outcome.status != "completed":
        return outcome.status
    return "dry_run" if outcome.dry_run else "completed_with_errors" if outcome.error_count else "completed"
