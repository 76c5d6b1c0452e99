"""Ends the Dagster runs and ledger entries whose process died before it could end them."""

import random
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import dagster as dg
import sqlalchemy as sa
from filelock import BaseFileLock

from hery_pipelines.errors import HeryError
from hery_pipelines.exporting.notify import due_events, saved_event
from hery_pipelines.ledger import entries
from hery_pipelines.ledger.entries import LedgerEntry, entry_of_run, find_entry, get_entry, utc_now
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.lease import holder_of, lease
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.orchestration import liveness, run_identity, tags
from hery_pipelines.orchestration.launcher import may_await_worker
from hery_pipelines.orchestration.liveness import home_lock
from hery_pipelines.orchestration.metadata import log_interruption
from hery_pipelines.outcome import INTERRUPTED, UNFINISHED, Status
from hery_pipelines.runs.notify import send_notifications
from hery_pipelines.runs.runner import ABANDONED, CANCELLED, end_if_abandoned
from hery_pipelines.settings import load_settings
from hery_pipelines.undo.queue import BROKE_OFF, end_unless_running

SILENCE_SECONDS = 180
"""How long a started run that holds no lock and no lease may go without an event. It takes them within seconds."""
LAUNCH_TIMEOUT = timedelta(minutes=10)
OVERLAP_SECONDS = 30

_Status = dg.DagsterRunStatus


def recovery_lock() -> BaseFileLock:
    """Returns the lock to hold while deciding what happens to runs that have lost their process."""
    return home_lock("recovery")


@dataclass
class Recovery:
    """One tick of the recovery sensor. `actions` collects what it did, for the tick's message."""

    instance: dg.DagsterInstance
    engine: sa.Engine
    resources: list[str]
    deadline: float
    actions: list[str] = field(default_factory=list)

    def _import_runs(self, *states: dg.DagsterRunStatus, since: datetime | None = None) -> list[dg.DagsterRun]:
        if not self.resources:
            return []
        criteria = dg.RunsFilter(statuses=states, tags={tags.IMPORT: self.resources}, updated_after=since)
        records = self.instance.get_run_records(criteria, order_by="update_timestamp", ascending=True)
        return [record.dagster_run for record in records]

    def end_lost_runs(self) -> None:
        active = self._import_runs(_Status.STARTING, _Status.STARTED, _Status.CANCELING)
        marked = liveness.lost_by_run()
        timed_out = [run.run_id for run in active if run.run_id not in marked and self._has_timed_out(run)]
        for run_id in [*timed_out, *(run_id for run_id, lost in marked.items() if lost)]:
            run = self.instance.get_run_by_id(run_id)
            if run is None:  # It belongs to another instance that shares HERY_HOME.
                continue
            if not run.is_finished:
                is_cancelling = run.status == _Status.CANCELING
                end = self.instance.report_run_canceled if is_cancelling else self.instance.report_run_failed
                end(run, "The run's process is gone. An import keeps what it had committed, and can be resumed.")
                self.actions.append(f"Ended the run {run_id}.")
            liveness.remove_markers(run_id)

    def _has_timed_out(self, run: dg.DagsterRun) -> bool:
        if (has_lease := self._has_lease(run)) is not None:
            return not has_lease
        is_starting = run.status == _Status.STARTING
        limit = self.instance.run_monitoring_start_timeout_seconds if is_starting else SILENCE_SECONDS
        latest = self.instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        silence = time.time() - latest[0].timestamp if latest else 0
        # Early, so that a run which a worker has only just taken still has time to take its lock.
        if silence > limit / 3 and may_await_worker(self.instance, run):
            self.instance.report_engine_event("Waiting for a free worker.", run)
            return False
        return bool(latest) and limit != 0 and silence > limit

    def _has_lease(self, run: dg.DagsterRun) -> bool | None:
        """Whether a run on another disk still holds its import. Returns None before it begins one, and after."""
        if run.status == _Status.STARTING:
            return None
        try:
            ensure_ledger(self.engine)
            entry = entry_of_run(self.engine, run.run_id)
            if entry is None or entry.stage is None:
                return None
            if holder := holder_of(self.engine, entry.id):
                return holder.is_alive()
            return False if get_entry(self.engine, entry.id).status in UNFINISHED else None
        except (HeryError, sa.exc.DBAPIError):
            return True if load_settings().store else None  # With a store, a silent run is no sign of a dead one.

    def close_abandoned_imports(self) -> None:
        for entry in entries.entries_with_status(self.engine, UNFINISHED):
            if time.monotonic() > self.deadline:
                return
            run = self._run_of(entry)
            if run is not None:
                abandoned = run.is_finished
            else:  # A direct call, or a command that died before it reached Dagster.
                overdue = not entry.request.for_queue and utc_now() - entry.created_at > LAUNCH_TIMEOUT
                abandoned = entry.stage is not None or overdue
            if abandoned and end_if_abandoned(self.engine, entry, *_status_and_cause(run)):
                self.actions.append(f"Recorded the end of import {entry.id}.")

    def close_abandoned_undos(self) -> None:
        for entry in entries.entries_being_undone(self.engine):
            runs = (
                self.instance.get_runs(dg.RunsFilter(tags={tags.RUN_KEY: entry.undo_run.key})) if entry.undo_run else []
            )
            is_queued = entry.undo_status == "queued"
            is_due = is_queued and not any(run.is_finished for run in runs)
            if not is_due and end_unless_running(self.engine, entry, BROKE_OFF):
                for run in runs:
                    if run.status == _Status.STARTED and not is_queued:
                        self.instance.report_run_failed(run, "The run's process is gone. Undo the import again.")
                self.actions.append(f"Recorded the end of the undo of import {entry.id}.")

    def _run_of(self, entry: LedgerEntry) -> dg.DagsterRun | None:
        if entry.run_id or entry.stage:
            return self.instance.get_run_by_id(entry.run_id) if entry.run_id else None
        criteria = {tags.RUN_KEY: entry.run_key} if entry.requeues else {tags.IMPORT_ID: entry.id}
        runs = self.instance.get_runs(dg.RunsFilter(tags=criteria))
        own = [run for run in runs if run_identity.recorded_import(self.engine, self.instance, run)]
        return min(own, key=lambda run: run.is_finished, default=None)

    def record_unstarted_runs(self, cursor: float) -> float:
        """Reconciles the runs that failed or were cancelled since the time `cursor`. Returns the next cursor."""
        started = time.time()
        since = datetime.fromtimestamp(cursor - OVERLAP_SECONDS, UTC) if cursor else None
        for run in self._import_runs(_Status.FAILURE, _Status.CANCELED, since=since):
            if time.monotonic() > self.deadline:
                return cursor
            self._reconcile(run)
        return started

    def _reconcile(self, run: dg.DagsterRun) -> None:
        """Records the run in the ledger if it is missing there, and corrects its tags."""
        entry = find_entry(self.engine, run_identity.own_import_id(run)) or entry_of_run(self.engine, run.run_id)
        if entry is None and run_identity.recorded_import(self.engine, self.instance, run) is None:
            run_identity.record_unstarted(self.engine, run, *_status_and_cause(run))
            self.actions.append(f"Recorded the run {run.run_id}, which never began its import.")
            entry = get_entry(self.engine, run_identity.own_import_id(run))
        correct_tags = {tags.RESULT: str(_status_and_cause(run)[0])}
        if entry is not None:
            correct_tags[tags.IMPORT_ID] = entry.id
        # A run may be lost after its import has ended, such as while it waits for the listener.
        if entry and entry.outcome and entry.run_id == run.run_id and entry.status != "undone":
            correct_tags |= tags.of_outcome(entry.outcome)
            if run.tags.get(tags.RESULT) == correct_tags[tags.RESULT]:  # Since then it may have been amended.
                correct_tags[tags.ATTENTION] = run.tags.get(tags.ATTENTION, correct_tags[tags.ATTENTION])
            elif entry.status in INTERRUPTED:
                log_interruption(self.instance, run, entry.outcome)
        elif entry and entry.run_id == run.run_id and entry.status in UNFINISHED:
            return  # Its end is recorded first.
        if not correct_tags.items() <= run.tags.items():
            self.instance.add_run_tags(run.run_id, correct_tags)

    def resend_notifications(self) -> None:
        due = entries.entries_to_notify(self.engine)
        random.shuffle(due)  # So that one event which the listener always refuses does not hold up the rest.
        for entry in sorted(due, key=lambda each: not each.answer_due):
            if time.monotonic() > self.deadline:
                return
            if ImportFolder(entry.id).is_reachable:
                with lease(self.engine, entry.id) as leased:
                    if leased and not send_notifications(leased, entry.id, attempts=1) and not entry.answer_due:
                        return

    def resend_export_events(self) -> None:
        for event in due_events():
            run = self.instance.get_run_by_id(event.body["run_id"])
            if not event.failures and (run is None or not run.is_finished):
                continue
            current = saved_event(event.id)  # Its run may have delivered it just before it ended.
            if time.monotonic() > self.deadline or (current and not current.deliver(attempts=1)):
                return


def _status_and_cause(run: dg.DagsterRun | None) -> tuple[Status, str]:
    if run is not None and run.status == _Status.CANCELED:
        return "cancelled", CANCELLED
    return "failed", ABANDONED
