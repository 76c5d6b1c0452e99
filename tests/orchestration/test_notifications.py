import logging
import socket

import pytest
import sqlalchemy as sa
from pydantic import BaseModel, Field
from shop import Shop

from hery_pipelines import Consumed, Resource, RowError
from hery_pipelines.formats import csv_reader
from hery_pipelines.orchestration import build_definitions
from hery_pipelines.webhook import post_event

GOOD = "sku,title\na,Anvil\n"


def test_event_is_the_outcome(deployment, listener):
    outcome = deployment.outcome(deployment.load("products", GOOD + "b,x\n"))
    assert listener.events == [{"event": "import.done", "file_name": "products.csv", **outcome.model_dump(mode="json")}]


def test_event_holds_every_error_past_the_first_thousand(embedded, listener):
    outcome = Shop(embedded).load("sku,title,stock\n" + "".join(f'{n},Thing,"=A{n}\né"\n' for n in range(1200)))
    (event,) = listener.events
    assert [error["row"] for error in event["errors"]] == list(range(1, 1201))
    assert event["errors"][:1000] == [error.model_dump() for error in outcome.errors]


def test_event_of_a_failure_holds_its_cause_and_the_errors_of_every_committed_batch(deployment, listener):
    class Fussy:
        name, columns = "fussy", ("n",)

        def consume(self, rows):
            if rows[0].row > 1100:
                raise RuntimeError("enough")
            return Consumed(0, len(rows), [RowError(row.row, "n", "invalid", "No.") for row in rows])

    deployment.definitions = build_definitions([Fussy()])
    deployment.load("fussy", "n\n" + "1\n" * 1200, batch_size=1100)
    (event,) = listener.events
    assert [(error["row"], error["code"]) for error in event["errors"]] == [
        (None, "failed"),
        *((row, "invalid") for row in range(1, 1101)),
    ]


def test_error_longer_than_the_csv_modules_limit_is_delivered(embedded, listener):
    class Wordy:
        name, columns = "wordy", ("n",)

        def consume(self, rows):
            csv_reader._module.field_size_limit(131_072)  # As in a process that has read no upload.
            return Consumed(0, 1, [RowError(1, "n", "invalid", "x" * length) for length in [1] * 1000 + [200_000]])

    Shop(embedded).load("n\n1\n", Wordy())
    assert len(listener.events[0]["errors"][-1]["message"]) == 200_000


class LoginIn(BaseModel):
    login: str
    name: str
    password: str = Field(min_length=8)


def check_password(row):
    if "leaked" in row.password:
        raise ValueError(f"{row.password} has leaked")
    if "fatal" in row.password:
        raise KeyError(row.password)
    return {"length": len(row.password)}


logins = Resource(
    sa.Table(
        "logins",
        sa.MetaData(),
        sa.Column("login", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("length", sa.Integer, sa.CheckConstraint("length < 20")),
    ),
    LoginIn,
    key="login",
    prepare=check_password,
)


@pytest.mark.parametrize("more", [0, 1001], ids=["from the outcome", "from the list of errors"])
def test_input_only_values_never_reach_a_notification(deployment, listener, more):
    deployment.definitions = build_definitions([logins])
    header = "login,name,password\n"
    faulty = [
        "bob,Bob,xyzzy",
        "cy,Cy,xyzzy-leaked",
        "ann,Ann,xyzzy-again",
        "di,Di,xyzzy-with,xyzzy-comma",
        "ed,Ed,xyzzy-that-the-database-refuses",
        *(f"u{number},U,xyzzy" for number in range(more)),
    ]
    deployment.load("logins", header + "ann,Ann,xyzzy-first\n")
    deployment.load("logins", header + "ann,Anne,xyzzy-second\n" + "\n".join(faulty))
    deployment.load("logins", header + "flo,Flo,xyzzy-fatal\n")
    deployment.load("logins", header + 'gus,Gus,"xyzzy-unclosed\n')
    _, mixed, _, _ = listener.events
    assert listener.endings() == ["completed", "completed", "failed", "refused"]
    assert [error["code"] for error in mixed["errors"]] == [
        *("invalid", "invalid", "duplicate_key", "extra_cells", "constraint"),
        *["invalid"] * more,
    ]
    assert [(change["column"], change["new"]) for change in mixed["changes"]][:1] == [("name", "Anne")]
    assert "xyzzy" not in str(listener.events).lower()


def test_listener_that_stumbles_once_gets_the_event_at_once(listener):
    listener.statuses = [503]
    assert (post_event({"event": "export.done"}), listener.events) == (True, [{"event": "export.done"}])


def test_event_for_a_listener_that_was_down_is_delivered_later_and_once(deployment, listener, caplog):
    listener.status = 503
    result = deployment.load("products", GOOD)
    deployment.tick("hery_recovery")
    assert (result.success, listener.events) == (True, [])
    assert "import.done could not be delivered. hery_recovery will try again." in deployment.log(result)
    assert "HTTP 503" in caplog.text
    listener.status = 204
    deployment.tick("hery_recovery")
    deployment.tick("hery_recovery")
    assert listener.endings() == ["completed"]


def test_redirect_is_not_a_delivery(listener):
    listener.statuses = [302]
    assert (post_event({"event": "export.done"}, attempts=1), listener.events) == (False, [])


@pytest.mark.parametrize(
    ("url", "cause"),
    [("http://ann:s3cret@127.0.0.1:{port}/s3cret", "ConnectionError"), ("s3cret", "MissingSchema")],
)
def test_log_of_an_undelivered_event_leaves_out_the_url(monkeypatch, caplog, url, cause):
    with socket.socket() as deaf, caplog.at_level(logging.INFO):
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HERY_NOTIFY_URL", url.format(port=deaf.getsockname()[1]))
        assert post_event({"event": "import.done"}, attempts=1) is False
    assert caplog.messages == [f"import.done could not be delivered to HERY_NOTIFY_URL: {cause}."]
