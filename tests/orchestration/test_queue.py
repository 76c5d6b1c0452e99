import io
import json
from pathlib import Path

import dagster as dg
import pytest
from click.testing import CliRunner
from orchestration import office
from orchestration.support import config, consumed, write
from shop import Product, Shop

from hery_pipelines import ImportOptions, OptionsError, UnknownResourceError, get_import, resume_import
from hery_pipelines.cli import main
from hery_pipelines.ledger.entries import get_entry
from hery_pipelines.orchestration import HeryDatabase, jobs, queue_import
from hery_pipelines.runs import control


def queue_steps(**options):
    return queue_import("steps", io.BytesIO(b"step\na\nb\n"), ImportOptions(**options))


def test_queued_import_waits_and_then_runs_from_its_stored_file(deployment, listener):
    source = write("march.csv", "sku,title\na,Anvil\n")
    import_id = queue_import("products", source, requested_by="ann")
    source.unlink()
    waiting = get_import(import_id, deployment.engine)
    assert (waiting.status, waiting.progress.stage) == ("queued", "waiting")

    deployment.tick("hery_recovery")
    (request,) = deployment.tick("hery_uploads")
    stored = Path(".hery", "imports", import_id, "upload").resolve()
    assert (request.run_key, request.run_config) == (import_id, config(stored, format="csv"))
    assert (request.tags["hery/file"], request.tags["hery/result"]) == ("march.csv", "waiting")

    deployment.carry_out(request)
    assert [(each["id"], each["created"], each["requested_by"]) for each in listener.events] == [(import_id, 1, "ann")]
    assert deployment.tick("hery_uploads") == []


def test_options_of_every_shape_travel_through_the_queue(deployment):
    options = ImportOptions(
        scope={"tenant": 7},
        mode="create",
        max_rejected="5%",
        max_deleted=3,
        column_map={"Ref": "code"},
        ignore_columns=["*"],
        null_values=["-"],
        delimiter=";",
        timezone="Europe/Paris",
        dry_run=False,
        batch_size=1,
        skip_rows=[3],
        cell_edits={2: {"code": "w"}},
        value_map={"code": {"w": "x", "z": None}},
    )
    import_id = queue_import("notes", io.BytesIO(b"Ref;Other\nv;y\nskipped;y\n"), options)
    deployment.carry_out(*deployment.tick("hery_uploads"))
    assert get_import(import_id, deployment.engine).status == "completed"
    assert Shop(deployment.engine).sql("select tenant, code from notes") == [(7, "x")]


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [("product", UnknownResourceError, 'Did you mean "products"'), ("notes", OptionsError, "tenant")],
)
def test_what_cannot_run_raises_before_it_is_queued(deployment, name, error, message):
    with pytest.raises(error, match=message):
        queue_import(name, io.BytesIO(b"code\na\n"))
    assert deployment.statuses() == []


def test_command_queues_and_returns(deployment):
    write("p.csv", "sku,title\na,Anvil\n")
    result = CliRunner().invoke(main, ["import", "products", "p.csv", "--queue", "--json"])
    printed = json.loads(result.stdout)
    assert (result.exit_code, printed["status"], Shop(deployment.engine).column(Product.sku)) == (0, "queued", [])
    assert [request.run_key for request in deployment.tick("hery_uploads")] == [printed["id"]]


def test_request_that_is_launched_twice_imports_once(deployment, listener):
    queue_steps()
    (request,) = deployment.tick("hery_uploads")
    runs = [deployment.carry_out(request), deployment.carry_out(request)]
    deployment.tick("hery_recovery")
    assert [deployment.ending(run)[1] for run in runs] == ["completed", "cancelled"]
    assert (consumed(), listener.endings()) == (["a", "b"], ["completed"])


def test_import_resumed_by_hand_while_its_run_waits_is_not_repeated(deployment):
    import_id = queue_steps()
    (request,) = deployment.tick("hery_uploads")
    resume_import(office.steps, import_id, deployment.engine)
    deployment.carry_out(request)
    assert (consumed(), deployment.statuses()) == (["a", "b"], ["completed"])


def test_copy_of_a_waiting_run_with_other_options_is_an_import_of_its_own(deployment):
    queue_steps()
    (request,) = deployment.tick("hery_uploads")
    request.run_config["ops"]["parse"]["config"]["dry_run"] = True
    copy = deployment.carry_out(request)
    assert (deployment.ending(copy), consumed()) == (("SUCCESS", "dry_run"), [])
    assert deployment.statuses() == ["queued", "completed"]


def test_cancelling_an_edited_copy_leaves_the_original_in_the_queue(deployment):
    queue_steps()
    (request,) = deployment.tick("hery_uploads")
    deployment.leave_run("steps", config("other.csv"), dg.DagsterRunStatus.CANCELED, request.tags)
    deployment.tick("hery_recovery")
    assert deployment.statuses() == ["queued", "cancelled"]


def test_import_cancelled_in_the_ledger_is_not_imported_by_its_run(deployment, listener):
    import_id = queue_steps()
    (request,) = deployment.tick("hery_uploads")
    control.cancel(deployment.engine, get_entry(deployment.engine, import_id))
    run = deployment.carry_out(request)
    deployment.tick("hery_recovery")
    assert (deployment.ending(run), consumed(), listener.endings()) == (("CANCELED", "cancelled"), [], ["cancelled"])


def test_running_import_cancelled_in_the_ledger_is_a_cancelled_run(deployment):
    def cancel(progress):
        control.cancel(deployment.engine, get_entry(deployment.engine, progress.import_id))

    job = jobs.import_job(office.steps, HeryDatabase(), cancel)
    run = job.execute_in_process(config(write("s.csv", "step\na\n")), deployment.instance, raise_on_error=False)
    assert (deployment.ending(run), deployment.statuses()) == (("CANCELED", "cancelled"), ["cancelled"])


def test_import_put_back_in_the_queue_gets_a_new_run_and_carries_on(deployment):
    fault, import_id = write("b.fail"), queue_steps(batch_size=1)
    deployment.carry_out(*deployment.tick("hery_uploads"))
    fault.unlink()
    control.queue_again(deployment.engine, get_entry(deployment.engine, import_id))
    deployment.tick("hery_recovery")
    (request,) = deployment.tick("hery_uploads")
    deployment.carry_out(request)
    assert (request.run_key, consumed(), deployment.statuses()) == (f"{import_id}-1", ["a", "b"], ["completed"])
