"""Runs on Celery workers, with real Redis, PostgreSQL, `hery dev` and `hery worker`."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg
import psutil
import pytest
import redis
import sqlalchemy as sa
from click.testing import CliRunner
from orchestration.dev import FROM_FAILURE, Dev, survivors
from orchestration.support import config, hery, listening, process_at, write
from shop import Base, Shop
from waiting import until

from benchmarks.server import free_port
from hery_pipelines import get_import
from hery_pipelines.cli import main
from hery_pipelines.orchestration.celery_workers import QUEUE, WorkerLauncher
from hery_pipelines.orchestration.instance import open_instance

ALL_STEPS = FROM_FAILURE.replace("FROM_FAILURE", "ALL_STEPS")
FORCE = """mutation($id: String!) {
    terminateRun(runId: $id, terminatePolicy: MARK_AS_CANCELED_IMMEDIATELY) { __typename } }"""
HISTORY = "postgresql://ann@127.0.0.1:1/history"


class Redis:
    """It keeps nothing over a restart."""

    def __init__(self, folder):
        if shutil.which("redis-server") is None:
            pytest.skip("Redis is not installed: `apt-get install redis-server`, or put redis-server on PATH")
        self.folder, self.port = folder, free_port()
        self.url = f"redis://:s3cret@127.0.0.1:{self.port}/3"

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", "s3cret", "--save", ""]
        self.process = subprocess.Popen(["redis-server", *options], cwd=self.folder, stdout=subprocess.DEVNULL)
        until(lambda: socket.create_connection(("127.0.0.1", self.port)).close() is None)
        return self

    def stop(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, stop


class Cluster(Dev):
    def __init__(self, folder, listener, application, history, broker):
        urls = {"HERY_DATABASE_URL": application, "HERY_DAGSTER_DATABASE_URL": history, "HERY_BROKER_URL": broker.url}
        # An application's own Celery, which must not be taken for this one.
        others = {"CELERY_BROKER_URL": "memory://", "HERY_RESOURCES": "orchestration.depot"}
        super().__init__(folder, listener, **{name: str(url) for name, url in urls.items()}, **others)
        self.shop = Shop(sa.create_engine(application, poolclass=sa.NullPool))
        self.history, self.broker = Shop(sa.create_engine(history, poolclass=sa.NullPool)), broker
        Base.metadata.create_all(self.shop.engine)

    @contextmanager
    def worker(self, name, **settings):
        with (self.folder / "output").open("a") as output:
            place = self.place | {"env": self.place["env"] | settings, "stdout": output, "stderr": subprocess.STDOUT}
            with hery("worker", "--runs=1", f"--name={name}", **place) as process:
                yield process

    def tags(self, file_name, key):
        return [{tag["key"]: tag["value"] for tag in run["tags"]}.get(key) for run in self.runs(file_name)]

    def backlog(self):
        with redis.Redis.from_url(self.broker.url) as client:
            return client.llen(QUEUE)

    def exported(self, run_id):
        return until(lambda: [event for event in self.listener.events if event.get("run_id") == run_id])[0]


class TestCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def cluster(tmp_path_factory, postgres_server):
        folder = tmp_path_factory.mktemp("cluster")
        with ExitStack() as stack:
            broker, listener = stack.enter_context(Redis(folder)), stack.enter_context(listening())
            databases = [stack.enter_context(postgres_server.database()) for _ in range(2)]
            yield stack.enter_context(Cluster(folder, listener, *databases, broker).running())

    def test_limit_holds_across_two_workers_and_a_killed_ones_import_is_resumed_on_the_other(self, cluster):
        rows = [(f"p{n:04}", "x" if n % 250 == 0 else f"Product {n}", f"Brand {n // 400}") for n in range(1, 1001)]
        good = [row for row in rows if row[1] != "x"]
        stored = "select sku, title, name from products join brands on brands.id = brand_id order by products.id"
        source = write(cluster.folder / "large.csv", "sku,title,brand\n" + "\n".join(map(",".join, rows)))
        hold = write(cluster.folder / "products.hold")
        with cluster.worker("left") as left, cluster.worker("right") as right:
            cluster.launch(source, "products", batch_size=100)
            process = process_at("products", cluster.folder)
            (busy,), workers = cluster.tags("large.csv", "hery/worker"), {"left": left, "right": right}
            (other,) = workers.keys() - {busy}
            assert process.ppid() == workers[busy].pid

            write(cluster.folder / "uploads" / "steps" / "second.csv", "step\nsecond\n")
            cluster.reaches("second.csv", ("QUEUED", "waiting"))
            # The other worker is free: it takes an export that was queued later.
            export, committed = cluster.exported(cluster.materialise("products")), cluster.shop.sql(stored)
            assert [run["id"] for run in cluster.runs(other, "hery/worker")] == [export["run_id"]]
            assert (cluster.states("second.csv"), cluster.consumed("second")) == ([("QUEUED", "waiting")], [])
            assert 300 <= export["rows"] == len(committed) < len(good)

            family = psutil.Process(workers[busy].pid).children(recursive=True)
            os.killpg(workers[busy].pid, signal.SIGKILL)
            until(lambda: not survivors(family))
            assert cluster.told("large.csv", 1) == [("failed", len(committed))]
            cluster.reaches("second.csv", ("SUCCESS", "completed"))

            hold.unlink()
            source.unlink()
            cluster.ask(FROM_FAILURE, id=cluster.runs("large.csv")[0]["id"])
            cluster.reaches("large.csv", ("FAILURE", "failed"), ("SUCCESS", "completed_with_errors"))

        assert cluster.tags("large.csv", "hery/worker") == [busy, other]
        (import_id,) = set(cluster.tags("large.csv", "hery/import_id"))
        outcome = get_import(import_id, cluster.shop.engine)
        assert (outcome.total, outcome.created, outcome.unchanged, outcome.rejected) == (1000, 996, 0, 4)
        assert ([error.row for error in outcome.errors], outcome.related_created) == (
            [250, 500, 750, 1000],
            {"brand": 3},
        )
        assert (cluster.shop.sql(stored), cluster.consumed("second")) == (good, [""])
        # The kill came inside `after_commit`, so that one batch is told of again.
        batches = (cluster.folder / "written").read_text().splitlines()
        assert (len(batches), " ".join(dict.fromkeys(batches))) == (11, " ".join(map(str, range(1, 997))))

    def test_terminated_run_is_cancelled_whether_or_not_a_worker_has_it(self, cluster):
        cluster.launch(write(cluster.folder / "unsent.csv", "step\nunsent\n"))
        until(cluster.backlog)
        cluster.ask(FORCE, id=cluster.runs("unsent.csv")[0]["id"])  # Dagster offers no other way while it is starting.
        assert cluster.told("unsent.csv", 1) == [("cancelled", 0)]

        with cluster.worker("late"):
            cluster.launch(cluster.steps("stopped"))
            process_at("stopped2", cluster.folder)
            cluster.terminate("stopped.csv")
            cluster.release("stopped")
            cluster.reaches("stopped.csv", ("CANCELED", "cancelled"))
        assert cluster.told("stopped.csv", 1) == [("cancelled", len(cluster.consumed("stopped")))]
        assert (cluster.states("unsent.csv"), cluster.consumed("unsent")) == ([("CANCELED", "cancelled")], [])

    def test_worker_that_is_busy_leaves_runs_to_others_and_when_told_to_stop_finishes_its_own(self, cluster):
        with cluster.worker("leaving") as worker:
            cluster.launch(cluster.steps("last"))
            process_at("last2", cluster.folder)
            cluster.materialise("products")
            until(cluster.backlog)
            worker.terminate()
            cluster.release("last")
            assert (worker.wait(), cluster.backlog()) == (0, 1)
        assert (cluster.states("last.csv"), cluster.consumed("last")) == ([("SUCCESS", "completed")], ["1", "2", "3"])

    def test_ctrl_c_cancels_a_workers_import_at_a_batchs_edge(self, cluster):
        with cluster.worker("interrupted") as worker:
            cluster.launch(cluster.steps("cut"))
            process_at("cut2", cluster.folder)
            os.killpg(worker.pid, signal.SIGINT)
            cluster.release("cut")
            worker.wait()
        assert (cluster.states("cut.csv"), cluster.consumed("cut")) == ([("CANCELED", "cancelled")], ["1", "2"])
        assert cluster.told("cut.csv", 1) == [("cancelled", 2)]

    def test_worker_with_another_home_imports_nothing_and_says_why(self, cluster, tmp_path):
        with cluster.worker("stranger", HERY_HOME=str(tmp_path)):
            write(cluster.folder / "uploads" / "steps" / "astray.csv", "step\nastray\n")
            assert cluster.told("astray.csv", 1) == [("failed", 0)]
        assert cluster.consumed("astray") == []
        assert "HERY_HOME. Mount it, or set HERY_STORE_URL." in str(cluster.history.sql("select event from event_logs"))

    def test_outage_of_the_broker_fails_only_the_run_launched_in_it_and_the_worker_comes_back(self, cluster):
        with cluster.worker("patient"):
            cluster.launch(cluster.steps("through"))
            process_at("through2", cluster.folder)
            cluster.broker.stop()
            cluster.release("through")
            write(cluster.folder / "uploads" / "steps" / "during.csv", "step\nduring\n")
            assert cluster.told("through.csv", 1) == [("completed", 3)]
            assert cluster.told("during.csv", 1) == [("failed", 0)]
            cluster.broker.start()
            cluster.ask(ALL_STEPS, id=cluster.runs("during.csv")[0]["id"])
            cluster.reaches("during.csv", ("FAILURE", "failed"), ("SUCCESS", "completed"))
        assert (cluster.consumed("during"), "s3cret" in cluster.output()) == ([""], False)

    def test_brokers_password_is_in_no_log_history_file_or_command_line(self, cluster):
        with cluster.worker("discreet") as worker:
            cluster.launch(write(cluster.folder / "quiet.csv", "step\nquiet\n"))
            cluster.reaches("quiet.csv", ("SUCCESS", "completed"))
            commands = [each.cmdline() for each in survivors([*cluster.family(), psutil.Process(worker.pid)])]
        history = [cluster.history.sql(f"select * from {table}") for table in ("runs", "run_tags", "event_logs")]
        files = [path.read_bytes() for path in (cluster.folder / ".hery").rglob("*") if path.is_file()]
        everything = str([cluster.ask("{ instance { info } }"), commands, history, files, cluster.output()])
        assert "DuplicateTaskName" not in everything
        assert ("Celery task has been forwarded" in everything, "s3cret" in everything) == (True, False)


def test_run_waits_for_a_worker_as_long_as_the_broker_holds_it(deployment, monkeypatch, tmp_path):
    monkeypatch.setattr(dg.DagsterInstance, "run_monitoring_settings", {"start_timeout_seconds": -1})
    run = deployment.leave_run("steps", config("s.csv"), dg.DagsterRunStatus.STARTING)
    deployment.instance.report_engine_event("Launching.", run)

    def status_after_a_tick():
        deployment.tick("hery_recovery")
        return deployment.run(run).status.value

    with Redis(tmp_path) as broker:
        monkeypatch.setenv("HERY_BROKER_URL", broker.url)
        monkeypatch.setattr(dg.DagsterInstance, "run_launcher", launcher := WorkerLauncher(broker.url))
        launcher.celery.send_task("execute_job")
        assert status_after_a_tick() == "STARTING"
        broker.stop()
        assert status_after_a_tick() == "STARTING"
        broker.start()  # It has lost the run.
        assert status_after_a_tick() == "FAILURE"


def test_without_a_broker_runs_start_on_this_machine():
    with open_instance() as instance:
        assert type(instance.run_launcher) is dg.DefaultRunLauncher


def refusal(*command, **settings):
    result = CliRunner().invoke(main, command, env=settings)
    return result.exit_code, result.stderr.splitlines()[-1].removeprefix("Error: ")


def test_worker_without_a_broker_names_the_setting():
    assert refusal("worker") == (2, "A worker needs HERY_BROKER_URL, as in redis://:password@host:6379/0.")


def test_broker_without_history_in_postgresql_is_refused():
    message = "HERY_BROKER_URL is set, and workers need Dagster's history in PostgreSQL. Set HERY_DAGSTER_DATABASE_URL."
    settings = {"HERY_BROKER_URL": "redis://127.0.0.1:1", "HERY_DAGSTER_URL": None}
    assert refusal("worker", **settings) == (2, message)
    assert refusal("dev", f"--port={free_port()}", f"--admin-port={free_port()}", **settings) == (2, message)


def test_broker_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "dagster_celery", None)
    assert refusal("worker", HERY_BROKER_URL="redis://127.0.0.1:1", HERY_DAGSTER_DATABASE_URL=HISTORY) == (
        2,
        "HERY_BROKER_URL is set, and workers need an extra. Install hery-pipelines[celery].",
    )


@pytest.mark.parametrize(
    "url",
    [
        "s3cret",
        "amqp://ann:s3cret@127.0.0.1",
        "redis://ann:s3cret#1@127.0.0.1",
        "redis://127.0.0.1:1/s3cret@127.0.0.1",
        "redis://127.0.0.1:1?s3cret@127.0.0.1",
        "redis://127.0.0.1:1?password=s3cret",
    ],
)
def test_malformed_broker_url_is_refused_unquoted(url):
    status, message = refusal("worker", HERY_BROKER_URL=url)
    assert (status, message.startswith("HERY_BROKER_URL must be a Redis URL"), "s3cret" in message) == (2, True, False)


def test_broker_that_refuses_the_password_or_is_down_is_reported_without_it():
    with Redis(Path()) as broker:
        url = broker.url
        answers = [
            refusal("worker", HERY_BROKER_URL=url.replace("s3cret", "s3cret2"), HERY_DAGSTER_DATABASE_URL=HISTORY)
        ]
    answers.append(refusal("worker", HERY_BROKER_URL=url, HERY_DAGSTER_DATABASE_URL=HISTORY))
    for status, message in answers:
        assert message.startswith("The broker in HERY_BROKER_URL cannot be reached: ")
        assert (status, "s3cret" in message) == (1, False)
