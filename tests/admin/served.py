"""Runs a command that serves the admin, and asks the Dagster behind it."""

import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest
import requests
from admin.harness import PATIENCE, Client
from places import HERY
from waiting import until


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in listeners]
    for each in listeners:
        each.close()
    return ports


@contextmanager
def running(*arguments, admin_port, program=HERY):
    admin = Client(f"http://127.0.0.1:{admin_port}")

    def answers():
        assert process.poll() is None
        with suppress(requests.ConnectionError):
            return admin.get("/").ok

    command = [program, *map(str, arguments)]
    with subprocess.Popen(command) as process:
        try:
            until(answers)
            yield admin
        finally:
            process.send_signal(signal.SIGINT)
            status = process.wait(PATIENCE)
    assert status == 0
    with pytest.raises(requests.ConnectionError):
        admin.get("/")


def dagster_runs(port):
    """The status of each run, by its id."""
    query = {"query": "{ runsOrError { ... on Runs { results { id status } } } }"}
    with suppress(requests.ConnectionError):
        answer = Client(f"http://127.0.0.1:{port}").post("/graphql", json=query).json()
        return {run["id"]: run["status"] for run in answer["data"]["runsOrError"]["results"]}
    return {}
