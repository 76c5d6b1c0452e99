"""PostgreSQL restarted, or the connection cut, before, during and just after a commit."""

import gc
import itertools
import os
import socket
import threading
import time

import pytest
from faults.cases import CASES, Undisturbed, case_named
from faults.children import engine_at
from faults.proxy import Proxy
from faults.size import seeded, sized
from waiting import until

from benchmarks.server import HOW_TO_GET, find_binaries, running_server
from hery_pipelines import ExportError, HeryError, ImportFailedError, export_file, get_import

# SQLAlchemy closes no cursor whose connection is gone, and psycopg then remarks on it.
pytestmark = pytest.mark.filterwarnings("ignore:<psycopg.ServerCursor.* was deleted while still open:ResourceWarning")


def before(link):
    link.cut()


def during(link):
    """The client gives up, and tries again while the server is still at its commit."""
    link.cut_client()
    time.sleep(0.5)
    link.send_commit()
    link.await_answer()


def answer_lost(link):
    link.cut_client()
    link.send_commit()
    link.await_answer()


def after(link):
    link.send_commit()
    link.await_answer()
    link.cut()


MOMENTS = [before, during, answer_lost, after]


class Strikes:
    """Strikes at the commits with these numbers, counted from the first progress or from `arm`."""

    def __init__(self, strike, numbers):
        self._strike, self._numbers, self._commits, self.count = strike, numbers, None, 0
        self._ended = []

    def arm(self, _=None):
        self._commits = self._commits or itertools.count()

    def __call__(self, link):
        if self._commits and next(self._commits) in self._numbers:
            self.count += 1
            self._ended.append(ended := threading.Event())
            try:
                self._strike(link)
            finally:
                ended.set()

    def wait_out(self):
        """A call's last commit may have its answer while the server is still coming back."""
        assert all(each.wait(60) for each in self._ended)


def strike_import_and_undo(case, database, strike, rounds, stride):
    """Strikes at every nth commit. Nobody resumes: each call must get through by itself."""
    expected, struck = Undisturbed.of(case, database), 0
    with Proxy(database.url) as proxy, engine_at(proxy.url) as engine:
        for first in seeded(case.name, strike.__name__).sample(range(stride), rounds):
            print(f"Striking at commit {first}, and at every {stride}th from there")
            case.set_up(database)
            proxy.on_commit = strikes = Strikes(strike, range(first, 10**6, stride))
            outcome = case.load(engine, strikes.arm)
            strikes.wait_out()
            expected.check_import(database, outcome)
            assert case.undo(engine, outcome.id) == expected.undo
            strikes.wait_out()
            proxy.on_commit, struck = lambda link: None, struck + strikes.count
            assert case.rows(database) == expected.before
            assert get_import(outcome.id, database).status == "undone"
    assert struck >= rounds
    return struck


@pytest.mark.parametrize(
    ("name", "moment"),
    list(sized(zip(["mixed", "appended", "plain", "synced"], MOMENTS, strict=True), itertools.product(CASES, MOMENTS))),
)
def test_connection_cut_at_a_commit_changes_nothing(postgres, name, moment, record_property):
    struck = strike_import_and_undo(case_named(name), postgres, moment, rounds=sized(1, 3), stride=sized(19, 5))
    record_property("connections cut", {moment.__name__: struck})


@pytest.fixture(scope="module")
def own_server():
    """Unlike the other tests' server, it keeps what it has committed."""
    if (binaries := find_binaries()) is None:
        pytest.skip(HOW_TO_GET)
    with running_server(binaries, "fsync=off") as server:
        yield server


@pytest.mark.parametrize("name", sized(["appended"], ["appended", "plain", "mixed"]))
@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_server_that_crashes_at_a_commit_changes_nothing(own_server, name, moment, record_property):
    one_at_a_time = threading.Lock()

    def crash(link):
        with one_at_a_time:
            if moment != "before":
                link.send_commit()
            if moment == "after":
                link.await_answer()
            own_server.stop()
            own_server.start()

    with own_server.database() as url, engine_at(url) as database:
        case, rounds = case_named(name), sized(1, 3)
        struck = strike_import_and_undo(case, database, crash, rounds, stride=sized(47, 13))
    record_property("restarts", {moment: struck})


@pytest.mark.usefixtures("little_patience")
@pytest.mark.parametrize("moment", [before, answer_lost])
def test_outage_that_outlasts_the_retries_fails_with_the_cause_and_is_carried_on(postgres, moment):
    case = case_named("appended")
    expected = Undisturbed.of(case, postgres)

    def outage(link):
        proxy.refusing = True
        moment(link)
        proxy.cut_all()

    with Proxy(postgres.url) as proxy, engine_at(proxy.url) as engine:
        proxy.on_commit = strikes = Strikes(outage, [3])
        with pytest.raises(ImportFailedError, match=r"cannot be reached.*can be resumed") as failure:
            case.load(engine, lambda progress: progress.stage == "write" and strikes.arm())
        import_id, proxy.refusing = failure.value.outcome.id, False
        settled = get_import(import_id, engine)
        assert (settled.status, settled.created) == ("failed", case.rows(postgres)["visits"].total())
        expected.check_import(postgres, case.resume(engine, import_id))

        proxy.on_commit = strikes = Strikes(outage, [12])
        strikes.arm()
        with pytest.raises(HeryError, match=r"undo of .* broke off.*cannot be reached.*Undo it again"):
            case.undo(engine, import_id)
        assert case.rows(postgres) not in (expected.before, expected.after)
        proxy.refusing = False
        expected.check_undo(engine, import_id)


def test_export_whose_connection_is_cut_leaves_no_file(postgres, tmp_path):
    case, folder = case_named("plain"), tmp_path / "out"
    folder.mkdir()
    case.set_up(postgres)
    case.load(postgres)
    with Proxy(postgres.url) as proxy, engine_at(proxy.url) as engine, postgres.begin() as blocker:
        blocker.exec_driver_sql("lock table contacts")

        def cut_the_reader():
            until(lambda: blocker.exec_driver_sql("select count(*) from pg_locks where not granted").scalar())
            proxy.cut_all()

        for name in ("contacts.csv", "contacts.xlsx"):
            cutter = threading.Timer(0.5, cut_the_reader)
            cutter.start()
            with pytest.raises(ExportError, match="could not be read from the database"):
                export_file(case.resource, folder / name, engine)
            cutter.join()
    gc.collect()
    assert list(folder.iterdir()) == []


def test_connection_that_falls_silent_is_probed_within_a_minute(postgres):
    """A cable that is pulled sends no reset, and the system would wait two hours before it asked."""
    with engine_at(postgres.url) as engine, engine.connect() as connection:
        number = connection.connection.driver_connection.fileno()
        with socket.socket(fileno=os.dup(number)) as own:
            names = socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT
            assert [own.getsockopt(socket.IPPROTO_TCP, name) for name in names] == [30, 10, 3]
