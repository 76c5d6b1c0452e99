"""A notification endpoint that is down, hangs or talks nonsense."""

import io
import socket
import threading
from contextlib import suppress

import pytest
from faults.cases import Undisturbed, case_named
from orchestration.support import listening

from hery_pipelines import get_import, import_file, webhook
from hery_pipelines.runs.notify import send_notifications


def hangs(client, over):
    over.wait()


def drips(client, over):
    client.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
    while not over.wait(0.05):
        client.sendall(b".")


def hangs_up(client, over):
    client.recv(10)


def talks_nonsense(client, over):
    client.sendall(b"220 \xff mail ready\r\n")
    over.wait()


@pytest.fixture
def endpoint(monkeypatch):
    """Gives a function that makes it answer in some way. Until then it is down."""
    over, threads = threading.Event(), []

    def serve(behaviour):
        with suppress(OSError):
            while True:
                with server.accept()[0] as client, suppress(OSError):
                    behaviour(client, over)

    def start(behaviour):
        server.listen()
        threads.append(threading.Thread(target=serve, args=(behaviour,)))
        threads[-1].start()

    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        start.url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        yield start
        over.set()
        for thread in threads:
            server.shutdown(socket.SHUT_RDWR)
            thread.join()


@pytest.mark.parametrize("behaviour", [None, hangs, drips, hangs_up, talks_nonsense])
def test_broken_endpoint_changes_nothing_and_is_told_once_it_is_mended(
    sqlite, endpoint, behaviour, monkeypatch, caplog
):
    case = case_named("appended")
    expected = Undisturbed.of(case, sqlite)
    if behaviour:
        endpoint(behaviour)
    with monkeypatch.context() as patch:
        patch.setenv("HERY_NOTIFY_URL", endpoint.url)
        patch.setattr(webhook, "TIMEOUT_SECONDS", 0.3)
        patch.setattr(webhook, "ATTEMPT_SECONDS", 1)
        outcome = case.load(sqlite)
    expected.check_import(sqlite, outcome)
    assert "import.done could not be delivered" in caplog.text
    with listening() as listener:
        monkeypatch.setenv("HERY_NOTIFY_URL", listener.url)
        with sqlite.begin() as connection:
            connection.exec_driver_sql("update hery_imports set notify_after = null")
        for _ in range(2):  # As `hery_recovery` does on each tick.
            send_notifications(sqlite, outcome.id)
    assert [(event["id"], event["created"]) for event in listener.events] == [(outcome.id, case.counts["created"])]


def test_endpoint_that_hangs_holds_up_neither_the_outcome_nor_the_next_import(sqlite, endpoint, monkeypatch):
    case, ids, called, answer = case_named("appended"), [], threading.Event(), threading.Event()
    case.set_up(sqlite)

    def answers_when_told(client, over):
        called.set()
        answer.wait()
        client.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
        over.wait()

    endpoint(answers_when_told)
    monkeypatch.setenv("HERY_NOTIFY_URL", endpoint.url)
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 60)
    first = threading.Thread(target=case.load, args=(sqlite, lambda progress: ids.append(progress.import_id)))
    first.start()
    try:
        assert called.wait(60)
        monkeypatch.delenv("HERY_NOTIFY_URL")
        second = import_file(case.resource, io.BytesIO(b"guest,nights,hotel\nAnn,1,Ritz\n"), sqlite)
        assert (get_import(ids[0], sqlite).status, second.created, first.is_alive()) == ("completed", 1, True)
    finally:
        answer.set()
        first.join()
