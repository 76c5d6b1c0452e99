"""`hery dev` itself: Dagster's webserver, daemon and queue, driven as the UI drives them."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa
from orchestration.dev import FROM_FAILURE, Dev, survivors
from orchestration.support import consumed, hery, listening, process_at, write
from waiting import until


class TestOneDeployment:
    @pytest.fixture(scope="class")
    @staticmethod
    def dev(tmp_path_factory):
        folder = tmp_path_factory.mktemp("dev")
        with listening() as listener, Dev(folder, listener, OFFICE_SCHEDULE="* * * * *").running() as dev:
            yield dev

    def test_dropped_files_and_a_queued_one_are_each_imported_once(self, dev):
        for name in ("drop1", "drop2"):
            write(dev.folder / "uploads" / "steps" / f"{name}.csv", f"step\n{name}\n")
        with hery("import", "steps", write(dev.folder / "drop3.csv", "step\ndrop3\n"), "--queue", **dev.place) as queue:
            queue.communicate()
        for name in ("drop1.csv", "drop2.csv", "drop3.csv"):
            dev.reaches(name, ("SUCCESS", "completed"))
            assert dev.told(name, 1) == [("completed", 1)]
        assert sorted(dev.consumed("drop")) == ["1", "2", "3"]
        assert len(list(dev.folder.glob("uploads/steps/results/*.json"))) == 2

    def test_imports_wait_in_the_queue_which_exports_pass_and_a_killed_run_frees(self, dev):
        dev.launch(dev.steps("killed"))
        process = process_at("killed2", dev.folder)
        assert ("forkserver" in " ".join(process.cmdline())) == (sys.platform == "linux")
        dev.launch(write(dev.folder / "next.csv", "step\nnext\n"))
        dev.launch(write(dev.folder / "withdrawn.csv", "step\nwithdrawn\n"))
        earlier = len(dev.runs("pulse", "hery/export"))
        until(lambda: "SUCCESS" in [run["status"] for run in dev.runs("pulse", "hery/export")[earlier:]])
        assert dev.states("next.csv") == dev.states("withdrawn.csv") == [("QUEUED", "waiting")]
        export = next(event for event in dev.listener.events if event["event"] == "export.done")
        assert (dev.folder / export["path"]).read_text("utf-8-sig") == "state\nalive\n"

        dev.terminate("withdrawn.csv")
        process.kill()
        dev.reaches("next.csv", ("SUCCESS", "completed"))
        dev.reaches("killed.csv", ("FAILURE", "failed"))
        dev.reaches("withdrawn.csv", ("CANCELED", "cancelled"))
        assert (dev.told("killed.csv", 1), dev.told("withdrawn.csv", 1)) == ([("failed", 1)], [("cancelled", 0)])

    def test_terminated_run_stops_at_a_batchs_edge_and_is_reexecuted_from_there(self, dev):
        source = dev.steps("launched")
        dev.launch(source)
        process_at("launched2", dev.folder)
        dev.terminate("launched.csv")
        until(lambda: dev.states("launched.csv")[0][0] == "CANCELING")
        dev.release("launched")
        dev.reaches("launched.csv", ("CANCELED", "cancelled"))
        assert dev.told("launched.csv", 1) == [("cancelled", len(dev.consumed("launched")))]

        source.unlink()
        dev.ask(FROM_FAILURE, id=dev.runs("launched.csv")[0]["id"])
        dev.reaches("launched.csv", ("CANCELED", "cancelled"), ("SUCCESS", "completed"))
        assert (dev.told("launched.csv", 2)[1], dev.consumed("launched")) == (("completed", 3), ["1", "2", "3"])

    def test_command_is_cancelled_from_the_ui(self, dev):
        endless = write(dev.folder / "command.csv", "step\n" + "command\n" * 100_000)
        with hery("import", "steps", endless, "--batch-size=10", "--json", **dev.place) as command:
            process_at("command", dev.folder)
            dev.terminate("command.csv")
            outcome = json.loads(command.communicate()[0])
        assert (outcome["status"], outcome["accepted"]) == ("cancelled", len(dev.consumed("command")))
        assert dev.states("command.csv") == [("CANCELED", "cancelled")]

    def test_failed_command_is_reexecuted_from_the_ui(self, dev):
        fault, source = write(dev.folder / "mended2.fail"), write(dev.folder / "mended.csv", "step\nmended1\nmended2\n")
        with hery("import", "steps", source, "--batch-size=1", **dev.place) as command:
            command.communicate()
        fault.unlink()
        answer = dev.ask(FROM_FAILURE, id=dev.runs("mended.csv")[0]["id"])
        assert answer["launchRunReexecution"]["__typename"] == "LaunchRunSuccess"
        dev.reaches("mended.csv", ("FAILURE", "failed"), ("SUCCESS", "completed"))
        assert dev.consumed("mended") == ["1", "2"]

    def test_terminal_gets_no_debug_lines_and_no_warning_about_dagster_yaml(self, dev):
        dev.launch(write(dev.folder / "quiet.csv", "step\nquiet\n"))
        dev.reaches("quiet.csv", ("SUCCESS", "completed"))
        assert "The import of steps completed." in dev.output()
        assert [text for text in (" DEBUG ", "dagster.yaml", "s3cret") if text in dev.output()] == []


def test_history_in_postgresql_outlasts_a_crash_and_ctrl_c_leaves_no_process(postgres_server, listener, tmp_path):
    with postgres_server.database() as application, postgres_server.database() as history:
        urls = [each.set(password="s3cret").render_as_string(hide_password=False) for each in (application, history)]
        dev = Dev(tmp_path, listener, HERY_DATABASE_URL=urls[0], HERY_DAGSTER_DATABASE_URL=urls[1])
        with dev.running():
            dev.launch(dev.steps("crashed"))
            process_at("crashed2")
            write("uploads/steps/dropped.csv", "step\ndropped\n")
            dev.reaches("dropped.csv", ("QUEUED", "waiting"))
            family = dev.family()
            assert "s3cret" not in str([dev.ask("{ instance { info } }"), *(each.cmdline() for each in family)])
            os.killpg(dev.process.pid, signal.SIGKILL)
            until(lambda: not survivors(family))

        with dev.running():
            dev.reaches("crashed.csv", ("FAILURE", "failed"))
            dev.reaches("dropped.csv", ("SUCCESS", "completed"))
            assert (dev.told("crashed.csv", 1), consumed()) == ([("failed", 1)], ["crashed1", "dropped"])
            family = dev.family()
            os.killpg(dev.process.pid, signal.SIGINT)
            assert (dev.process.wait(), survivors(family)) == (0, [])

        with sa.create_engine(history, poolclass=sa.NullPool).connect() as connection:
            assert list(connection.scalars(sa.text("select status from runs order by id"))) == ["FAILURE", "SUCCESS"]
    assert (list(tmp_path.glob(".hery/dagster/history")), "s3cret" in dev.output()) == ([], False)


def test_sigterm_leaves_the_imports_that_had_not_begun_in_the_queue(listener, tmp_path):
    dev, names = Dev(tmp_path, listener), ["q1.csv", "q2.csv", "q3.csv"]
    with dev.running():
        servers = dev.family()
        Path("q1.hold").touch()
        for name in names:
            dev.launch(write(name, f"step\n{name[:2]}\n"))
        process_at("q1")
        Path("q1.hold").rename("start.hold")
        until(lambda: dev.states("q2.csv")[0][0] == "STARTING")
        servers = survivors(servers)
        dev.process.terminate()
        until(lambda: len(survivors(servers)) < len(servers))  # The signal has been passed on.
        Path("start.hold").unlink()
        assert (dev.process.wait(), consumed()) == (0, ["q1"])
    with dev.running():
        for name in names:
            dev.reaches(name, ("SUCCESS", "completed"))
    assert (consumed(), listener.endings()) == (["q1", "q2", "q3"], ["completed"] * 3)
