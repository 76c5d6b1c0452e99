import os
import signal
import socket
from pathlib import Path

import dagster as dg
import pytest
from held_slot import HeldSlot
from orchestration import office
from orchestration.support import config, consumed, failure, write
from shop import Product, Shop, catalogue, counts

from hery_pipelines import resume_import
from hery_pipelines.orchestration import HeryDatabase, jobs, op_runner
from hery_pipelines.orchestration.in_process import run_job
from hery_pipelines.runs.submit import submit_import

STEPS = "step\na\nb\nc\n"


def table(metadata):
    return [record.data for record in metadata.records]


def reported(result):
    (event,) = [each for each in result.events_for_node("report") if each.is_successful_output]
    return event.step_output_data.metadata


def execute(deployment, declaration, run_config, on_progress):
    job = jobs.import_job(declaration, HeryDatabase(), on_progress)
    return job.execute_in_process(run_config, deployment.instance, raise_on_error=False)


def current_run(deployment):
    return deployment.instance.get_runs(limit=1)[0]


def test_rejected_rows_leave_the_run_a_success_with_counts_errors_and_files(deployment):
    result = deployment.load("products", "sku,title,stock\na,Anvil,1\nb,Bolt,[x](y)\n")
    metadata, outcome = reported(result), deployment.outcome(result)
    assert deployment.ending(result) == ("SUCCESS", "completed_with_errors")
    assert [metadata[name].value for name in ("total", "accepted", "rejected", "created")] == [2, 1, 1, 1]
    assert table(metadata["first_errors"]) == [
        {"row": "3", "column": "stock", "code": "invalid", "message": outcome.errors[0].message}
    ]
    assert table(metadata["warnings"]) == [{"warning": outcome.warnings[0]}]
    assert [metadata[name].path for name in ("errors_file", "rejected_file")] == [
        outcome.errors_file,
        outcome.rejected_file,
    ]
    assert [name for name, value in metadata.items() if isinstance(value, dg.MarkdownMetadataValue)] == []
    assert deployment.log(result) == ["The import of products completed. 2 rows: 1 created, 1 rejected."]


def test_table_of_errors_is_capped_and_comes_last(deployment):
    metadata = reported(deployment.load("products", "sku,title\n" + "".join(f"{n},x\n" for n in range(80))))
    assert (list(metadata)[-1], len(table(metadata["first_errors"])), metadata["error_count"].value) == (
        "first_errors",
        50,
        80,
    )


def test_refused_file_fails_the_run_with_its_errors(deployment, listener):
    result = deployment.load("products", "sku,title,colour\na,Anvil,red\n")
    assert deployment.ending(result) == ("FAILURE", "refused")
    assert failure(result).description.startswith(
        'The import of products was refused, and nothing was written. Column "colour" is not part of products.'
    )
    assert [row["code"] for row in table(failure(result).metadata["first_errors"])] == ["unknown_column"]
    deployment.tick("hery_recovery")
    assert (deployment.ending(result), listener.endings()) == (("FAILURE", "refused"), ["refused"])


def test_runs_are_found_by_resource_file_and_result(deployment):
    real = deployment.launch("products", config(write("in/march.csv", "sku,title\na,Anvil\n")))
    dry = deployment.launch("products", config(write("in/april.csv", "sku,title\nb,Bolt\n"), dry_run=True))
    other = deployment.launch("steps", config(write("march.csv", STEPS)))

    def found(key, value):
        return {run.run_id for run in deployment.instance.get_runs(dg.RunsFilter(tags={key: value}))}

    assert found("hery/import", "products") == {real.run_id, dry.run_id}
    assert found("hery/file", "march.csv") == found("hery/result", "completed") == {real.run_id, other.run_id}
    assert found("hery/result", "dry_run") == {dry.run_id}
    assert Shop(deployment.engine).column(Product.sku) == ["a"]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("nope.csv", {}, 'There is no file "nope.csv". Check its name, and the folder that it is in.'),
        (".", {}, '"." is a folder. Name a file in it.'),
        ("p.csv", {"max_rejected": "a few"}, "max_rejected"),
    ],
)
def test_launch_that_cannot_start_fails_with_a_short_message_and_is_announced_once(
    deployment, listener, path, options, message
):
    write("p.csv", "sku,title\n")
    result = deployment.launch("products", config(path, **options))
    deployment.tick("hery_recovery")
    assert deployment.ending(result) == ("FAILURE", "failed")
    assert failure(result).description.startswith(message)
    assert [event["errors"][0]["message"] for event in listener.events] == [failure(result).description]


def test_progress_is_logged_while_it_runs(deployment, monkeypatch):
    monkeypatch.setattr(op_runner, "LOG_SECONDS", -1)
    result = deployment.load("products", catalogue(4), batch_size=2)
    written = [line for line in deployment.log(result) if line.startswith("write")]
    assert written == ["write: 0 of 4 rows", "write: 2 of 4 rows", "write: 4 of 4 rows"]


def test_run_that_finds_the_slot_taken_is_shown_as_waiting(deployment):
    slot, seen = HeldSlot(deployment.engine), []

    def watch(progress):
        seen.append((current_run(deployment).tags["hery/result"], deployment.statuses()[-1]))
        if len(seen) == 2:
            slot.release()

    result = execute(deployment, office.steps, config(write("s.csv", STEPS)), watch)
    assert (seen[1], seen[-1]) == (("waiting", "queued"), ("running", "running"))
    assert deployment.log(result)[:2] == ["Waiting for another import to end.", "The wait is over."]


@pytest.fixture
def broken(deployment):
    """A run that failed at its second batch. Its cause is mended, and its file is gone."""
    fault = write("b.fail")
    result = deployment.execute_steps(config(write("s.csv", STEPS), batch_size=1))
    fault.unlink()
    Path("s.csv").unlink()
    return result


def test_failure_names_its_cause_and_keeps_the_committed_batches(listener, deployment, broken):
    assert deployment.ending(broken) == ("FAILURE", "failed")
    assert "RuntimeError: b is out of order. What it had committed is kept" in failure(broken).description
    assert [(event["status"], event["accepted"]) for event in listener.events] == [("failed", 1)]
    assert [message for message, _ in deployment.reports(broken)] == [
        "The import of steps failed. 3 rows: 1 accepted, 0 rejected, 2 not reached. "
        f"To carry on, re-execute this run, or run `hery resume {listener.events[0]['id']}`."
    ]


def test_reexecution_from_failure_carries_on_from_the_stored_bytes(listener, deployment, broken):
    again = deployment.from_failure(broken)
    assert [event.step_key for event in again.get_step_success_events()] == ["write_batches", "report"]
    assert (reported(again)["total"].value, reported(again)["accepted"].value) == (3, 3)
    assert (consumed(), deployment.statuses()) == (["a", "b", "c"], ["completed"])
    assert (listener.endings(), deployment.run(again).tags["hery/file"]) == (["failed", "completed"], "s.csv")


def test_reexecution_of_a_reexecution_carries_on_too(deployment, broken):
    fault = write("c.fail")
    second = deployment.from_failure(broken)
    fault.unlink()
    third = deployment.from_failure(second)
    deployment.tick("hery_recovery")
    assert [deployment.ending(run)[1] for run in (broken, second, third)] == ["failed", "failed", "completed"]
    assert (consumed(), deployment.statuses()) == (["a", "b", "c"], ["completed"])


def test_reexecution_of_an_import_that_was_resumed_meanwhile_repeats_nothing(deployment, broken):
    import_id = resume_import(office.steps, deployment.outcome(broken).id, deployment.engine).id
    again = deployment.from_failure(broken)
    deployment.tick("hery_recovery")
    assert failure(again).description.startswith(f'The import "{import_id}" is already completed, so this run did')
    assert (consumed(), deployment.statuses()) == (["a", "b", "c"], ["completed"])


def test_reexecuting_all_of_a_success_imports_anew_only_while_the_file_is_there(deployment):
    first = deployment.execute_steps(config(source := write("s.csv", "step\na\n")))
    deployment.execute_steps(again=dg.ReexecutionOptions(first.run_id))
    assert (consumed(), deployment.statuses()) == (["a", "a"], ["completed", "completed"])
    source.unlink()
    again = deployment.execute_steps(again=dg.ReexecutionOptions(first.run_id))
    assert (failure(again).description.startswith('"s.csv" has gone since'), consumed()) == (True, ["a", "a"])


def test_reexecuting_all_is_refused_once_the_file_has_changed_and_its_remedy_works(deployment):
    first = deployment.execute_steps(config(write("s.csv", "step\na\n")))
    write("s.csv", "step\nchanged\n")
    message = failure(deployment.execute_steps(again=dg.ReexecutionOptions(first.run_id))).description
    assert (message.startswith('"s.csv" has changed since'), consumed()) == (True, ["a"])
    for path in (message.rpartition("with the path ")[2].removesuffix("."), "s.csv"):
        deployment.launch("steps", config(path), deployment.run(first).tags)
    assert consumed() == ["a", "a", "changed"]


def test_reexecuting_all_of_a_failure_does_not_resume_it_under_a_changed_file(deployment, broken):
    write("s.csv", "step\nmended\n")
    again = deployment.execute_steps(again=dg.ReexecutionOptions(broken.run_id))
    assert f"run `hery resume {deployment.outcome(broken).id}`" in failure(again).description
    assert consumed() == ["a"]


def test_reexecuting_only_the_report_imports_nothing(deployment):
    first = deployment.execute_steps(config(write("s.csv", "step\na\n")))
    again = deployment.execute_steps(again=dg.ReexecutionOptions(first.run_id, ["report"]))
    assert (again.success, consumed()) == (False, ["a"])


def test_run_marked_as_cancelling_stops_at_the_next_batch(deployment, listener, monkeypatch):
    monkeypatch.setattr(op_runner, "CANCEL_SECONDS", -1)

    def terminate(progress):
        if (progress.stage, progress.done) == ("write", 2):
            deployment.instance.report_run_canceling(current_run(deployment))

    write("p.csv", catalogue(6) + "bad,x,\n")
    result = execute(deployment, office.products, config("p.csv", batch_size=2), terminate)
    assert deployment.ending(result) == ("CANCELED", "cancelled")
    assert [(event["status"], event["created"]) for event in listener.events] == [("cancelled", 2)]
    assert counts(resume_import(office.products, deployment.outcome(result).id, deployment.engine)) == (6, 0, 0, 1)


@pytest.fixture
def after_parse(monkeypatch):
    """Has something done once `parse` has ended, before `validate` begins."""
    deeds, record = [], dg.DagsterInstance.handle_new_event

    def handle(instance, entry, **arguments):
        record(instance, entry, **arguments)
        if entry.is_dagster_event and entry.dagster_event.is_step_success and entry.step_key == "parse":
            deeds.pop()()

    monkeypatch.setattr(dg.DagsterInstance, "handle_new_event", handle)
    return deeds.append


def test_run_terminated_between_two_ops_is_a_cancelled_import(deployment, listener, after_parse):
    def terminate():
        deployment.instance.report_run_canceling(current_run(deployment))
        os.kill(os.getpid(), signal.SIGINT)

    after_parse(terminate)
    result = deployment.execute_steps(config(write("s.csv", STEPS)))
    assert (deployment.ending(result), listener.endings()) == (("CANCELED", "cancelled"), ["cancelled"])


def test_ctrl_c_between_two_ops_cancels_the_command(embedded, after_parse):
    after_parse(lambda: os.kill(os.getpid(), signal.SIGINT))
    outcome = run_job(office.steps, submit_import(office.steps, write("s.csv", STEPS), embedded, None), embedded)
    assert (outcome.status, consumed()) == ("cancelled", [])


def test_run_of_only_some_ops_leaves_a_resumable_import(deployment):
    job = deployment.definitions.resolve_job_def("import_steps")
    result = job.execute_in_process(config(write("s.csv", STEPS)), deployment.instance, op_selection=["parse"])
    assert deployment.run(result).tags["hery/result"] == "failed"
    assert resume_import(office.steps, deployment.outcome(result).id, deployment.engine).accepted == 3


def test_run_that_cannot_reach_its_database_shows_no_password(deployment, monkeypatch, capfd):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HERY_DATABASE_URL", f"postgresql://ann:s3cret@127.0.0.1:{deaf.getsockname()[1]}/app")
        result = deployment.load("products", "sku,title\na,Anvil\n")
    assert "cannot be reached" in failure(result).description
    assert "s3cret" not in repr(
        [deployment.instance.all_logs(result.run_id), deployment.run(result), capfd.readouterr()]
    )
