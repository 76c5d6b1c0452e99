"""Starts `hery dev`, and drives it as Dagster's UI does."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

import psutil
import requests
from orchestration.support import SETTINGS, config, consumed, hery, write
from places import ROOT
from waiting import until

from benchmarks.server import free_port
from hery_pipelines.orchestration.instance import LOCATION

RUNS = """query($tags: [ExecutionTag!]) {
    runsOrError(filter: {tags: $tags}) { ... on Runs { results { id status tags { key value } } } } }"""
LAUNCH = """mutation($run: ExecutionParams!) {
    launchRun(executionParams: $run) { __typename ... on LaunchRunSuccess { run { id } } } }"""
FROM_FAILURE = """mutation($id: String!) {
    launchRunReexecution(reexecutionParams: {parentRunId: $id, strategy: FROM_FAILURE}) { __typename } }"""
TERMINATE = "mutation($id: String!) { terminateRun(runId: $id) { __typename } }"
LOADED = "{ repositoriesOrError { ... on RepositoryConnection { nodes { name } } } }"


class Dev:
    def __init__(self, folder, listener, **settings):
        self.folder, self.listener = folder, listener
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HERY_", "IMPORT_", "DAGSTER_"))}
        self.place = {"cwd": folder, "env": inherited | SETTINGS | {"HERY_NOTIFY_URL": listener.url} | settings}
        write(folder / "dagster.yaml", (ROOT / "dagster.yaml").read_text())

    @contextmanager
    def running(self):
        self.port = free_port()
        with ExitStack() as stack:
            output = {"stdout": stack.enter_context((self.folder / "output").open("a")), "stderr": subprocess.STDOUT}
            command = hery("dev", "--port", self.port, "--admin-port", free_port(), **self.place, **output)
            self.process = stack.enter_context(command)
            until(lambda: self.process.poll() is not None or self.ask(LOADED)["repositoriesOrError"].get("nodes"))
            assert self.process.poll() is None, self.output()
            yield self

    def output(self):
        return (self.folder / "output").read_text()

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def ask(self, query, **variables):
        body = {"query": query, "variables": variables}
        return requests.post(f"http://127.0.0.1:{self.port}/graphql", json=body, timeout=60).json()["data"]

    def runs(self, value, key="hery/file"):
        """Oldest first."""
        return self.ask(RUNS, tags=[{"key": key, "value": value}])["runsOrError"]["results"][::-1]

    def states(self, file_name):
        results = [(run["status"], {tag["key"]: tag["value"] for tag in run["tags"]}) for run in self.runs(file_name)]
        return [(status, tags["hery/result"]) for status, tags in results]

    def reaches(self, file_name, *states):
        until(lambda: self.states(file_name) == list(states))

    def told(self, file_name, count):
        def events():
            return [each for each in self.listener.events if each.get("file_name") == file_name]

        until(lambda: len(events()) >= count)
        return [(event["status"], event["accepted"]) for event in events()]

    def steps(self, name):
        """A file of the steps name1, name2 and name3, of which the second waits."""
        write(self.folder / f"{name}2.hold")
        return write(self.folder / f"{name}.csv", f"step\n{name}1\n{name}2\n{name}3\n")

    def release(self, name):
        (self.folder / f"{name}2.hold").unlink()

    def consumed(self, name):
        return [step.removeprefix(name) for step in consumed(self.folder) if step.startswith(name)]

    def launch(self, path, name="steps", batch_size=1):
        self._launch({"jobName": f"import_{name}"}, config(path, batch_size=batch_size))

    def materialise(self, name):
        """Returns the run's id."""
        return self._launch({"jobName": "__ASSET_JOB", "assetSelection": [{"path": ["exports", name, "csv"]}]}, {})

    def _launch(self, job, run_config):
        selector = {"repositoryName": "__repository__", "repositoryLocationName": LOCATION, **job}
        answer = self.ask(LAUNCH, run={"selector": selector, "runConfigData": run_config})["launchRun"]
        assert answer["__typename"] == "LaunchRunSuccess"
        return answer["run"]["id"]

    def terminate(self, file_name):
        self.ask(TERMINATE, id=self.runs(file_name)[-1]["id"])


def survivors(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
