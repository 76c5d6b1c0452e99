"""Processes with no common disk: each has an empty HERY_HOME, and they share PostgreSQL and an S3 server."""

import io
from contextlib import contextmanager
from datetime import timedelta
from itertools import count
from pathlib import Path

import dagster as dg
import pytest
from admin.harness import Client
from held_slot import HeldSlot
from orchestration.support import consumed, failure, hery, let_settle, process_at, write
from shop import Base, Product, Shop, catalogue, products

from hery_pipelines import ImportFailedError, ImportOptions, OptionsError, get_import, resume_import, undo_import
from hery_pipelines.admin import create_app, server, uploads
from hery_pipelines.orchestration import queue_import, recovery
from hery_pipelines.runs.prune import prune


@pytest.fixture
def embedded(postgres, bucket, monkeypatch):
    monkeypatch.setenv("HERY_DATABASE_URL", postgres.url.render_as_string(hide_password=False))
    monkeypatch.setenv("HERY_STORE_URL", f"s3://{bucket.name}/store")
    Base.metadata.create_all(postgres)
    return postgres


@pytest.fixture
def move(monkeypatch):
    """What follows a call happens on a new, empty disk."""
    numbers = count()
    return lambda: monkeypatch.setenv("HERY_HOME", f"home{next(numbers)}")


def run_queued(deployment, move):
    move()
    (request,) = deployment.tick("hery_uploads")
    move()
    result = deployment.carry_out(request)
    move()
    return result


def test_queued_import_is_killed_and_resumed_elsewhere(deployment, move, listener, monkeypatch):
    shop = Shop(deployment.engine)
    write("b.hold")
    move()
    import_id = queue_import("steps", io.BytesIO(b"step\na\nb\nc\n"), ImportOptions(batch_size=1))
    move()
    (request,) = deployment.tick("hery_uploads")
    run = deployment.leave_run("steps", request.run_config, dg.DagsterRunStatus.STARTED, request.tags)
    deployment.instance.report_engine_event("It has started.", run)
    move()
    with hery("resume", import_id):
        process = process_at("b")
        shop.sql(f"update hery_imports set run_id = '{run.run_id}'")
        move()
        monkeypatch.setattr(recovery, "SILENCE_SECONDS", -1)
        deployment.tick("hery_recovery")
        assert (get_import(import_id, shop.engine).accepted, deployment.ending(run)[0]) == (1, "STARTED")
        process.kill()
    shop.sql("update hery_imports set held_until = 0")
    deployment.tick("hery_recovery")
    assert (deployment.ending(run), listener.endings()) == (("FAILURE", "failed"), ["failed"])
    ((message, facts),) = deployment.reports(run)
    assert (f"hery resume {import_id}" in message, facts["accepted"], "first_errors" in facts) == (True, 1, True)

    Path("b.hold").unlink()
    move()
    with hery("resume", import_id) as again:
        assert again.wait() == 0
    assert (consumed(), get_import(import_id, shop.engine).status) == (["a", "b", "c"], "completed")


def test_sync_that_is_resumed_elsewhere_spares_the_rows_that_came_after_it_began(embedded, move):
    shop = Shop(embedded)
    shop.load(catalogue(20))

    def fail(progress):
        if progress.stage == "write":
            raise RuntimeError

    with pytest.raises(ImportFailedError) as raised:
        shop.load(catalogue(19), on_progress=fail, mode="sync")
    shop.load("sku,title\nlate,Latecomer\n")
    move()
    assert resume_import(products, raised.value.outcome.id, embedded).deleted == 1
    assert shop.column(Product.sku)[-2:] == ["p00018", "late"]


def test_dropped_file_is_answered_undone_and_pruned(deployment, bucket, move, monkeypatch):
    monkeypatch.setenv("HERY_UPLOAD_DIR", f"s3://{bucket.name}/in")
    bucket.put("in/products/a.csv", "sku,title\na,Kettle\nb,x\n")
    let_settle(deployment)
    outcome = deployment.outcome(run_queued(deployment, move))
    assert outcome.rejected_file == f"s3://{bucket.name}/store/imports/{outcome.id}/rejected.csv"
    (answer,) = [key for key in bucket.listing("in/") if key.endswith("rejected.csv")]
    assert b"b,x" in bucket.get(answer)
    assert undo_import(products, outcome.id, deployment.engine).removed == 1
    move()
    assert prune(deployment.engine, timedelta()).imports == 1
    assert bucket.listing("store/") == []
    assert not [path for path in Path().glob("home*/**/*") if path.name in ("upload", "rejected.csv", "errors.csv")]


@contextmanager
def served(engine):
    with (
        server.listen("127.0.0.1", 0, "--port") as listener,
        server.serving(create_app([products], engine=engine), listener),
    ):
        yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}", engine, [products])


def test_each_request_of_the_admin_may_reach_another_replica(deployment, bucket, move):
    with served(deployment.engine) as admin:
        upload = admin.upload("sku,title\na,Kettle\nb,x\n")
        move()
        assert admin.preview(upload)["rejected"] == 1
        move()
        admin.through_dialog(upload)
        move()
        assert "b,x" in admin.get(f"/api/imports/{upload}/files/rejected").text
        move()
        assert admin.post(f"/dialog/imports/{upload}").status_code == 200
        cancelled = admin.queue("sku,title\nc,Cup\n")
        move()
        admin.post(f"/api/imports/{cancelled}/cancel")
        assert admin.state(cancelled)["status"] == "cancelled"
        move()
        admin.post(f"/api/imports/{cancelled}/resume")
        assert deployment.outcome(run_queued(deployment, move)).created == 1


def test_import_from_before_the_store_keeps_its_files_in_its_home(embedded, bucket, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("HERY_STORE_URL")
        outcome = Shop(embedded).load("sku,title\nb,x\n")
    with served(embedded) as admin:
        assert "b,x" in admin.get(f"/api/imports/{outcome.id}/files/rejected").text
    assert (prune(embedded, timedelta()).imports, list(Path(".hery/imports").iterdir())) == (1, [])


def test_without_a_store_a_run_that_cannot_find_its_upload_fails_with_that_cause(deployment, move, monkeypatch):
    monkeypatch.delenv("HERY_STORE_URL")
    import_id = queue_import("products", io.BytesIO(catalogue(2).encode()))
    assert "Give every process the same HERY_STORE_URL" in failure(run_queued(deployment, move)).description
    outcome = get_import(import_id, deployment.engine)
    assert (outcome.status, "HERY_STORE_URL" in outcome.errors[0].message) == ("failed", True)
    monkeypatch.delenv("HERY_HOME")
    assert resume_import(products, import_id, deployment.engine).created == 2


def test_store_that_is_down_refuses_the_file_and_records_nothing(deployment, outage):
    with pytest.raises(OptionsError, match="could not be copied to HERY_STORE_URL"):
        queue_import("products", io.BytesIO(catalogue(2).encode()))
    assert deployment.statuses() == []


def test_store_needs_postgresql(embedded, sqlite):
    with pytest.raises(OptionsError, match="HERY_STORE_URL needs PostgreSQL"):
        Shop(sqlite).load(catalogue(1))


def test_sync_that_was_taken_over_while_it_waited_publishes_no_baseline(embedded, bucket):
    shop, held = Shop(embedded), HeldSlot(embedded)

    def take_over(_):
        shop.sql("update hery_imports set holder = 'successor' where resource = 'products'")
        held.release()

    with pytest.raises(ImportFailedError, match="taken the import over"):
        shop.load(catalogue(1), on_progress=take_over, mode="sync")
    assert [Path(key).name for key in bucket.listing("store/")] == ["upload"]


def test_confirming_on_two_replicas_at_once_keeps_the_upload(deployment, move, monkeypatch):
    real, others = uploads._record, []

    def record_second(principal, staged, *rest):
        if not others:
            others.append(move())
            uploads.confirm(principal, staged.id, lambda _: ImportOptions(format="csv"))
        real(principal, staged, *rest)

    monkeypatch.setattr(uploads, "_record", record_second)
    with served(deployment.engine) as admin:
        admin.queue("sku,title\na,Kettle\n")
    assert deployment.outcome(run_queued(deployment, move)).created == 1
