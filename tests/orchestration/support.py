"""A listener for notifications, and ways to drive a deployment with and without Dagster's daemon."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import dagster as dg
import psutil
from orchestration import office
from places import HERY, ROOT
from waiting import until

from hery_pipelines import get_import
from hery_pipelines.dropfolder.common import SeenFile
from hery_pipelines.ledger.entries import find_entries
from hery_pipelines.orchestration import build_definitions

SETTINGS = {"HERY_RESOURCES": "orchestration.office", "HERY_SETTLE_SECONDS": "1", "PYTHONPATH": str(ROOT / "tests")}


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def consumed(folder=Path()):
    return (folder / "consumed").read_text().split() if (folder / "consumed").exists() else []


def process_at(step, folder=Path()):
    """Waits for an import of `steps` to reach this step."""
    return psutil.Process(int(until((folder / f"{step}.pid").read_text)))


@contextmanager
def hery(*arguments, **popen):
    """The command, in a process group of its own. Whatever is left of it afterwards is killed."""
    command = [HERY, *map(str, arguments)]
    with subprocess.Popen(
        command, start_new_session=True, text=True, **{"stdout": subprocess.PIPE, **popen}
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


class Listener(HTTPServer):
    """Keeps the events that it answers with a success."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.url, self.events, self.statuses, self.status = f"http://127.0.0.1:{self.server_port}/s3cret", [], [], 204

    def endings(self):
        return [event["status"] for event in self.events if event["event"] == "import.done"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(body := self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers, body))
        status = self.server.statuses.pop(0) if self.server.statuses else self.server.status
        if status < 300:
            self.server.events.append(event)
        self.send_response(status)
        self.send_header("Location", self.server.url)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def listening():
    with Listener() as listener:
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield listener
        finally:
            listener.shutdown()


def config(path, **options):
    return {"ops": {"parse": {"config": {"path": str(path), **options}}}}


class Deployment:
    """Does in this process, and one step at a time, what the daemon would."""

    def __init__(self, instance, engine):
        self.instance, self.engine, self.definitions, self.cursors = instance, engine, build_definitions(), {}

    def launch(self, name, run_config, tags=None):
        job = self.definitions.resolve_job_def(f"import_{name}")
        return job.execute_in_process(run_config, self.instance, tags=tags, raise_on_error=False)

    def load(self, name, text, **options):
        return self.launch(name, config(write(f"{name}.csv", text), **options))

    def carry_out(self, request):
        tags = {**request.tags, "dagster/run_key": request.run_key}
        return self.launch(request.job_name.removeprefix("import_"), request.run_config, tags)

    def leave_run(self, name, run_config, status, tags=None):
        """A run as Dagster records it, with no process."""
        job = self.definitions.resolve_job_def(f"import_{name}")
        tags = {**job.run_tags, **(tags or {})}
        return self.instance.create_run_for_job(job, run_config=run_config, status=status, tags=tags)

    def execute_steps(self, run_config=None, again=None):
        job = dg.reconstructable(office.steps_job)
        with dg.execute_job(job, self.instance, run_config=run_config, reexecution_options=again) as result:
            return result

    def from_failure(self, parent):
        return self.execute_steps(again=dg.ReexecutionOptions.from_failure(parent.run_id, self.instance))

    def tick(self, sensor, preview=False):
        """Returns the run requests. A preview's cursor is not kept."""
        cursor = self.cursors.get(sensor)
        given = {"definitions": self.definitions, "resources": self.definitions.resources}
        with dg.build_sensor_context(self.instance, cursor, **given) as context:
            result = self.definitions.resolve_sensor_def(sensor).evaluate_tick(context)
        if not preview:
            self.cursors[sensor] = result.cursor
        return result.run_requests

    def let_pauses_pass(self):
        with self.engine.begin() as connection:
            connection.exec_driver_sql("update hery_imports set notify_after = null")
        for path in Path(".hery/outbox").glob("*/event.json"):
            path.write_text(json.dumps(json.loads(path.read_text()) | {"not_before": 0}))

    def run(self, result):
        return self.instance.get_run_by_id(result.run_id)

    def ending(self, result):
        return self.run(result).status.value, self.run(result).tags.get("hery/result")

    def outcome(self, result):
        return get_import(self.run(result).tags["hery/import_id"], self.engine)

    def statuses(self):
        """Of every import in the ledger, oldest first."""
        return [entry.status for entry in find_entries(self.engine)]

    def reports(self, result):
        """The engine events that say how an import was interrupted, each with its metadata."""
        events = (
            each.get_dagster_event() for each in self.instance.all_logs(result.run_id, dg.DagsterEventType.ENGINE_EVENT)
        )
        found = ((each.message, each.engine_event_data.metadata) for each in events)
        return [
            (message, {name: each.value for name, each in facts.items()})
            for message, facts in found
            if "import_id" in facts
        ]

    def log(self, result):
        return [entry.user_message for entry in self.instance.all_logs(result.run_id) if not entry.is_dagster_event]


def failure(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data


class Rows:
    name, columns = "rows", ("n",)

    def __init__(self, ending=None):
        self.ending = ending

    def rows(self):
        yield (1,)
        if self.ending:
            raise self.ending


def materialise(source, suffix="csv", **config):
    key = dg.AssetKey(["exports", source.name, suffix])
    job = build_definitions([source]).resolve_implicit_global_asset_job_def()
    run_config = {"ops": {key.to_python_identifier(): {"config": config}}}
    return job.execute_in_process(run_config, asset_selection=[key], raise_on_error=False)


def facts(result):
    event = result.get_asset_materialization_events()[-1]
    return {name: each.value for name, each in event.materialization.metadata.items()}


class Crash(BaseException):
    pass


def aged(sightings):
    sightings = {path: SeenFile(*each) for path, each in sightings.items()}
    return {path: each._replace(since=each.since - 10) for path, each in sightings.items()}


def let_settle(deployment):
    deployment.tick("hery_uploads")
    deployment.cursors["hery_uploads"] = json.dumps(aged(json.loads(deployment.cursors["hery_uploads"])))


def crash_after(monkeypatch, owner, name):
    real = getattr(owner, name)

    def crash(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if owner is not Path or ".taken" in [*arguments[0].parts, *Path(arguments[-1]).parts][:-1]:
            raise Crash
        return result

    monkeypatch.setattr(owner, name, crash)
