"""A commit that lands later than its process thought, and one that does not last."""

import threading

import pytest
from faults.cases import Undisturbed, case_named
from faults.children import Child, engine_at, importing
from faults.proxy import Proxy
from waiting import until

from hery_pipelines import ImportFailedError

WRITING = "relation = 'visits'::regclass and mode = 'RowExclusiveLock'"


@pytest.mark.parametrize("then", ["undo", "resume"])
@pytest.mark.parametrize("written", [99, 598], ids=["with new parents", "with none"])
def test_commit_that_lands_after_its_process_was_killed_is_waited_for(postgres, then, written, monkeypatch):
    """As when the server waits for a slow disk or a standby."""
    case = case_named("appended")
    expected = Undisturbed.of(case, postgres)
    stalled, killed, release = (threading.Event() for _ in range(3))

    def locks(condition):
        with postgres.connect() as connection:
            query = f"select count(*) from pg_locks join pg_stat_activity using (pid) where {condition}"
            return connection.exec_driver_sql(query).scalar()

    def stall(link):
        if (
            not stalled.is_set()
            and locks(f"{WRITING} and client_port = {link.server.getsockname()[1]}")
            and case.rows(postgres)["visits"].total() >= written
        ):
            stalled.set()
            until(lambda: release.is_set() or (killed.is_set() and locks("not granted")))
            link.send_commit()
            link.await_answer()

    def land_at_the_latest(progress):
        if (progress.stage, progress.done) == ("resolve", progress.total):
            release.set()
            until(lambda: not locks(WRITING))

    with Proxy(postgres.url) as proxy, Child(importing, case, proxy.url) as child:
        try:
            proxy.on_commit = stall
            _, _, import_id = next(child.messages())
            until(stalled.is_set)
            child.kill()
            killed.set()
            monkeypatch.setenv("IMPORT_CONCURRENCY", "2")  # The stalled connection may hold a slot.
            if then == "resume":
                expected.check_import(postgres, case.resume(postgres, import_id, land_at_the_latest))
            assert case.undo(postgres, import_id)["conflicts"] == []
        finally:
            release.set()
    assert case.rows(postgres) == expected.before


@pytest.mark.parametrize("done", [600, 1200])
def test_batches_that_the_server_forgets_are_missed_and_written_again(postgres_server, done):
    """As after a failover to a standby that lags, or a crash without synchronous commits."""
    case = case_named("appended")
    with postgres_server.database() as url, engine_at(url) as engine, engine_at(postgres_server.url) as admin:
        expected = Undisturbed.of(case, engine)

        def with_nobody_connected(*statements):
            with admin.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.exec_driver_sql(
                    f"select pg_terminate_backend(pid, 60000) from pg_stat_activity where datname = '{url.database}'"
                )
                for statement in statements:
                    connection.exec_driver_sql(statement.format(url.database))

        def fail_over(progress):
            if (progress.stage, progress.done) == ("write", 200):
                with_nobody_connected("create database {0}_standby template {0}")
            if (progress.stage, progress.done) == ("write", done):
                with_nobody_connected("drop database {0} with (force)", "alter database {0}_standby rename to {0}")

        with pytest.raises(ImportFailedError, match="has lost") as failure:
            case.load(engine, fail_over)
        expected.check_import(engine, case.resume(engine, failure.value.outcome.id))
