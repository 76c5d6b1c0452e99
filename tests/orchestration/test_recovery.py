"""Runs that are cancelled or lost, most of them real processes of `hery import`."""

import io
import json
import signal
from pathlib import Path

import dagster as dg
import pytest
from orchestration.support import config, consumed, hery, process_at, write
from waiting import until

from hery_pipelines import get_import
from hery_pipelines.ledger.entries import find_entries
from hery_pipelines.orchestration import queue_import

Status = dg.DagsterRunStatus


@pytest.fixture
def command(listener, shared):
    """`hery import`, held in the second of its three batches."""
    write("b.hold")
    with hery("import", "steps", write("s.csv", "step\na\nb\nc\n"), "--batch-size=1", "--json") as process:
        process_at("b")
        yield process


def endings(deployment):
    return [(run.status.value, run.tags["hery/result"]) for run in reversed(deployment.instance.get_runs())]


def finish(process):
    Path("b.hold").unlink(missing_ok=True)
    return json.loads(process.communicate()[0])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_interrupted_command_finishes_its_batch_and_is_cancelled(command, shared, listener, number):
    command.send_signal(number)
    outcome = finish(command)
    assert (command.returncode, outcome["status"], outcome["accepted"], consumed()) == (1, "cancelled", 2, ["a", "b"])
    assert (endings(shared), listener.endings()) == ([("CANCELED", "cancelled")], ["cancelled"])


def test_killed_command_is_failed_announced_and_resumable(command, shared, listener):
    shared.tick("hery_recovery")
    assert endings(shared) == [("STARTED", "running")]
    command.kill()
    command.wait()
    shared.tick("hery_recovery")
    assert endings(shared) == [("FAILURE", "failed")]
    (event,) = listener.events
    assert (event["status"], event["accepted"]) == ("failed", 1)

    Path("s.csv").unlink()
    with hery("resume", event["id"], "--json") as resumed:
        assert (finish(resumed)["accepted"], resumed.returncode) == (3, 0)
    assert (consumed(), endings(shared)) == (["a", "b", "c"], [("FAILURE", "failed"), ("SUCCESS", "completed")])


def test_command_killed_while_it_was_being_cancelled_is_cancelled(command, shared, listener):
    shared.instance.report_run_canceling(*shared.instance.get_runs())
    command.kill()
    command.wait()
    shared.tick("hery_recovery")
    assert (endings(shared), listener.endings()) == ([("CANCELED", "cancelled")], ["cancelled"])


def test_second_command_waits_until_the_first_has_ended(command, shared):
    with hery("import", "steps", write("t.csv", "step\nz\n"), "--json") as second:
        until(lambda: shared.instance.get_runs(dg.RunsFilter(tags={"hery/result": "waiting"})))
        assert (shared.statuses(), consumed()) == (["running", "queued"], ["a"])
        finish(command)
        finish(second)
    assert consumed() == ["a", "b", "c", "z"]


def test_run_that_never_got_its_process_is_failed_after_a_silence(deployment, listener, monkeypatch):
    run = deployment.leave_run("steps", config("s.csv"), Status.STARTING)
    deployment.instance.report_engine_event("Launching.", run)
    deployment.tick("hery_recovery")
    assert deployment.run(run).status == Status.STARTING
    monkeypatch.setattr(dg.DagsterInstance, "run_monitoring_settings", {"start_timeout_seconds": -1})
    deployment.tick("hery_recovery")
    deployment.tick("hery_recovery")
    assert deployment.ending(run) == ("FAILURE", "failed")
    assert [(event["status"], event["file_name"]) for event in listener.events] == [("failed", "s.csv")]


@pytest.mark.parametrize(("status", "ending"), [(Status.STARTING, "queued"), (Status.CANCELED, "cancelled")])
def test_queued_import_ends_only_if_its_run_has(deployment, status, ending):
    import_id = queue_import("steps", io.BytesIO(b"step\na\n"))
    (request,) = deployment.tick("hery_uploads")
    deployment.leave_run("steps", request.run_config, status, request.tags)
    deployment.tick("hery_recovery")
    assert (get_import(import_id, deployment.engine).status, len(find_entries(deployment.engine))) == (ending, 1)


def test_run_that_is_lost_after_its_report_keeps_the_imports_result(deployment):
    result = deployment.load("steps", "step\na\n")
    deployment.instance.report_run_failed(deployment.run(result))
    deployment.tick("hery_recovery")
    assert deployment.ending(result) == ("FAILURE", "completed")
