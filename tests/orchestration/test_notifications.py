import logging
import shutil
import socket
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest
import sqlalchemy as sa
from orchestration.office import steps
from orchestration.support import Rows, config, materialise, write
from pydantic import BaseModel, Field
from shop import Shop

from hery_pipelines import Consumed, Resource, RowError, webhook
from hery_pipelines.errors import OptionsError
from hery_pipelines.formats import csv_reader
from hery_pipelines.ledger.entries import find_entries, utc_now
from hery_pipelines.orchestration import build_definitions
from hery_pipelines.runs import notify
from hery_pipelines.runs.api import resume_import
from hery_pipelines.settings import load_settings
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
    assert (post_event("msg_1", {"event": "export.done"}), listener.events) == (True, [{"event": "export.done"}])


def test_event_for_a_listener_that_was_down_is_delivered_later_and_once(deployment, listener, caplog):
    listener.status = 503
    result = deployment.load("products", GOOD)
    deployment.tick("hery_recovery")
    assert (result.success, listener.events) == (True, [])
    assert "import.done could not be delivered. hery_recovery will try again." in deployment.log(result)
    assert "HTTP 503" in caplog.text
    listener.status = 204
    deployment.let_pauses_pass()
    deployment.tick("hery_recovery")
    deployment.tick("hery_recovery")
    assert listener.endings() == ["completed"]


def test_redirect_is_not_a_delivery(listener):
    listener.statuses = [302]
    assert (post_event("msg_1", {"event": "export.done"}, attempts=1), listener.events) == (False, [])


@pytest.mark.parametrize(
    ("url", "cause"),
    [("http://ann:s3cret@127.0.0.1:{port}/s3cret", "ConnectionError"), ("s3cret", "MissingSchema")],
)
def test_log_of_an_undelivered_event_leaves_out_the_url(monkeypatch, caplog, url, cause):
    with socket.socket() as deaf, caplog.at_level(logging.INFO):
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HERY_NOTIFY_URL", url.format(port=deaf.getsockname()[1]))
        assert post_event("msg_1", {"event": "import.done"}, attempts=1) is False
    assert caplog.messages == [f"import.done could not be delivered to HERY_NOTIFY_URL: {cause}."]


def test_listener_that_always_refuses_gets_ever_rarer_repeats_of_one_event_and_then_none(deployment, listener):
    listener.status, pauses = 413, []
    deployment.load("products", GOOD)
    while (entry := find_entries(deployment.engine)[0]).unannounced:
        pauses.append(entry.notify_after - utc_now())
        deployment.tick("hery_recovery")
        assert len(listener.requests) == len(pauses)
        deployment.let_pauses_pass()
        deployment.tick("hery_recovery")
    assert pauses == sorted(pauses) and 2 < sum(pauses, timedelta()) / timedelta(days=1) < 4
    assert len({headers["webhook-id"] for headers, _ in listener.requests}) == 1


def test_each_ending_of_one_import_is_an_event_of_its_own(deployment, listener):
    write("a.fail")
    import_id = deployment.outcome(deployment.load("steps", "step\na\n")).id
    Path("a.fail").unlink()
    resume_import(steps, import_id, deployment.engine)
    assert len({headers["webhook-id"] for headers, _ in listener.requests}) == 2


def test_signature_is_that_of_standard_webhooks(listener, monkeypatch):
    """The key, the message and the signature are the example in the specification's own test suites."""
    monkeypatch.setenv("HERY_NOTIFY_SECRET", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    monkeypatch.setattr(webhook, "time", SimpleNamespace(time=lambda: 1614265330))
    assert post_event("msg_p5jXN8AQM9LWM0D4loKWxJek", {"test": 2432232314})
    ((headers, _),) = listener.requests
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_secret_that_is_no_key_is_refused_without_being_quoted(monkeypatch):
    monkeypatch.setenv("HERY_NOTIFY_SECRET", "hunter2")
    with pytest.raises(OptionsError, match=r"HERY_NOTIFY_SECRET.*Base64") as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


def test_export_event_for_a_listener_that_was_down_is_delivered_later_and_once(deployment, listener):
    listener.status = 404
    assert materialise(Rows()).success
    listener.status = 204
    deployment.tick("hery_recovery")
    assert listener.events == []
    deployment.let_pauses_pass()
    deployment.tick("hery_recovery")
    deployment.tick("hery_recovery")
    assert [(each["event"], each["status"], each["rows"]) for each in listener.events] == [
        ("export.done", "completed", 1)
    ]


def test_export_whose_process_died_is_told_as_failed(deployment, listener):
    class Dying(Rows):
        def rows(self):
            shutil.copytree(".hery/outbox", "at-death")
            yield (1,)

    run = deployment.leave_run("steps", config("x.csv"), dg.DagsterRunStatus.STARTED)
    materialise(Dying())
    (path,) = shutil.copytree(Path("at-death"), Path(".hery/outbox"), dirs_exist_ok=True).glob("*/event.json")
    path.write_text(path.read_text().replace(listener.events.pop()["run_id"], run.run_id))
    deployment.tick("hery_recovery")
    assert listener.events == []
    deployment.instance.report_run_failed(run)
    deployment.tick("hery_recovery")
    assert [each["status"] for each in listener.events if each["event"] == "export.done"] == ["failed"]


def test_run_leaves_the_queue_s_limit_before_it_calls_the_listener(deployment, listener, monkeypatch):
    seen = []
    monkeypatch.setattr(notify, "post_event", lambda *_: seen.append(deployment.instance.get_runs()[0].tags) or True)
    deployment.load("products", GOOD)
    assert [each["hery/slot"] for each in seen] == ["none"]
