"""Brings Dagster's runs and the ledger to an end where a process could not."""

import random
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import dagster as dg
import sqlalchemy as sa
from filelock import BaseFileLock, FileLock

from hery_pipelines.importing.workspace import ImportFolder
from hery_pipelines.ledger.entries import (
    LedgerEntry,
    entries_to_notify,
    entries_with_status,
    entry_of_run,
    find_entry,
    get_entry,
    utc_now,
)
from hery_pipelines.orchestration import liveness, run_identity, tags
from hery_pipelines.orchestration.launcher import may_await_worker
from hery_pipelines.outcome import UNFINISHED, Status
from hery_pipelines.runs.notify import send_notifications
from hery_pipelines.runs.runner import ABANDONED, CANCELLED, end_if_abandoned
from hery_pipelines.settings import load_settings

SILENCE_SECONDS = 180
"""How long a run that holds no lock may go without an event. A process takes its lock within seconds of starting."""
UNLAUNCHED = timedelta(minutes=10)
OVERLAP_SECONDS = 30

_State = dg.DagsterRunStatus


def recovery_lock() -> BaseFileLock:
    """Held by whoever decides what becomes of runs that have lost their process."""
    return FileLock(load_settings().home / "locks" / "recovery", timeout=0, thread_local=False)


@dataclass
class Recovery:
    instance: dg.DagsterInstance
    engine: sa.Engine
    resources: list[str]
    deadline: float
    deeds: list[str] = field(default_factory=list)

    def _import_runs(self, *states: dg.DagsterRunStatus, since: datetime | None = None) -> list[dg.RunRecord]:
        wanted = dg.RunsFilter(statuses=states, tags={tags.IMPORT: self.resources}, updated_after=since)
        return (
            list(self.instance.get_run_records(wanted, order_by="update_timestamp", ascending=True))
            if self.resources
            else []
        )

    def end_lost_runs(self) -> None:
        active = [record.dagster_run for record in self._import_runs(_State.STARTING, _State.STARTED, _State.CANCELING)]
        marked = liveness.marked_runs()
        silent = [run.run_id for run in active if run.run_id not in marked and self._is_silent(run)]
        for run_id in [*silent, *(run_id for run_id, lost in marked.items() if lost)]:
            run = self.instance.get_run_by_id(run_id)
            if run is not None and not run.is_finished:
                end = (
                    self.instance.report_run_canceled
                    if run.status == _State.CANCELING
                    else self.instance.report_run_failed
                )
                end(run, "The run's process is gone. An import keeps what it had committed, and can be resumed.")
                self.deeds.append(f"Ended the run {run_id}.")
            if run is not None:  # Else it is another instance's, which shares HERY_HOME.
                liveness.forget(run_id)

    def _is_silent(self, run: dg.DagsterRun) -> bool:
        latest = self.instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        silence = time.time() - latest[0].timestamp if latest else 0
        # Early, so that a run which a worker has only just taken still has time to take its lock.
        if silence > SILENCE_SECONDS / 3 and may_await_worker(self.instance, run):
            self.instance.report_engine_event("Waiting for a free worker.", run)
            return False
        return bool(latest) and silence > SILENCE_SECONDS

    def close_abandoned_imports(self) -> None:
        for entry in entries_with_status(self.engine, UNFINISHED):
            if time.monotonic() > self.deadline:
                return
            run = self._run_of(entry)
            if run is not None:
                abandoned = run.is_finished
            else:  # A direct call, or a command that died before it reached Dagster.
                overdue = not entry.request.for_queue and utc_now() - entry.created_at > UNLAUNCHED
                abandoned = entry.stage is not None or overdue
            if abandoned and end_if_abandoned(self.engine, entry, *_ending(run)):
                self.deeds.append(f"Recorded the end of import {entry.id}.")

    def _run_of(self, entry: LedgerEntry) -> dg.DagsterRun | None:
        if entry.run_id or entry.stage:
            return self.instance.get_run_by_id(entry.run_id) if entry.run_id else None
        wanted = {tags.RUN_KEY: entry.run_key} if entry.requeues else {tags.IMPORT_ID: entry.id}
        runs = self.instance.get_runs(dg.RunsFilter(tags=wanted))
        own = [run for run in runs if run_identity.recorded_import(self.engine, self.instance, run)]
        return min(own, key=lambda run: run.is_finished, default=None)

    def record_unstarted_runs(self, cursor: float) -> float:
        """Looks at the runs that ended badly since `cursor`, a time. Returns the next one."""
        started = time.time()
        since = datetime.fromtimestamp(cursor - OVERLAP_SECONDS, UTC) if cursor else None
        for record in self._import_runs(_State.FAILURE, _State.CANCELED, since=since):
            if time.monotonic() > self.deadline:
                return cursor
            self._account_for(record.dagster_run)
        return started

    def _account_for(self, run: dg.DagsterRun) -> None:
        entry = find_entry(self.engine, run_identity.own_import_id(run)) or entry_of_run(self.engine, run.run_id)
        if entry is None and run_identity.recorded_import(self.engine, self.instance, run) is None:
            run_identity.record_unstarted(self.engine, run, *_ending(run))
            self.deeds.append(f"Recorded the run {run.run_id}, which never began its import.")
            entry = get_entry(self.engine, run_identity.own_import_id(run))
        right: dict[str, str] = {tags.RESULT: _ending(run)[0]}
        if entry is not None:
            right[tags.IMPORT_ID] = entry.id
        # A run may be lost after its import has ended, such as while it waits for the listener.
        if entry and entry.outcome and entry.run_id == run.run_id and entry.status != "undone":
            right[tags.RESULT] = tags.result_of(entry.outcome)
        if not right.items() <= run.tags.items():
            self.instance.add_run_tags(run.run_id, right)

    def repeat_what_is_due(self) -> None:
        due = entries_to_notify(self.engine)
        random.shuffle(due)  # So that one event which the listener always refuses does not hold up the rest.
        for entry in sorted(due, key=lambda each: not each.answer_due):
            folder = ImportFolder(entry.id)
            if time.monotonic() > self.deadline:
                return
            if folder.path.exists():
                with folder.locked() as free:
                    if free and not send_notifications(self.engine, entry.id, attempts=1) and not entry.answer_due:
                        return


def _ending(run: dg.DagsterRun | None) -> tuple[Status, str]:
    if run is not None and run.status == _State.CANCELED:
        return "cancelled", CANCELLED
    return "failed", ABANDONED
