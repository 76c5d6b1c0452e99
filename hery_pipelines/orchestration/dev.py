"""Runs Dagster's webserver and daemon, and leaves none of their processes behind."""

import os
import signal
import sys
import time
from contextlib import suppress

import dagster as dg
import psutil

from hery_pipelines.orchestration.instance import LOCATION, open_instance, prepare_home
from hery_pipelines.orchestration.launcher import check_broker
from hery_pipelines.orchestration.shutdown import keeping_the_queue

DEV_SERVER = "hery_pipelines.orchestration.dev_server"
NOTICE_SECONDS = 3
STOP_SECONDS = 20


def serve(port: int) -> int:
    """Blocks until Dagster ends or this process is told to stop. Returns the exit status."""
    check_broker()
    with open_instance() as instance:  # Creates the history before several processes can race to.
        return _serve(instance, port)


def _serve(instance: dg.DagsterInstance, port: int) -> int:
    stops: list[int] = []
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: stops.append(number))
    command = [sys.executable, "-W", "ignore", "-m", DEV_SERVER, "dev", "--module-name", LOCATION, "--port", str(port)]
    dagster = psutil.Popen([*command, "--log-level", "warning"], env=os.environ | {"DAGSTER_HOME": str(prepare_home())})
    family: set[psutil.Process] = {dagster}
    while not stops and dagster.poll() is None:
        with suppress(psutil.Error):
            family = {each for each in family if each.is_running()} | set(dagster.children(recursive=True))
        time.sleep(0.5)
    with keeping_the_queue(instance, since=time.time() - 1):
        _stop(family, already_told=stops[:1] == [signal.SIGINT])
    return 0 if stops else 1


def _stop(family: set[psutil.Process], already_told: bool) -> None:
    for member in list(family):
        with suppress(psutil.Error):
            family.update(member.children(recursive=True))
    # Ctrl-C reaches them all by itself, and a second signal would stop an import in the middle of a batch.
    if not (already_told and len(_wait(family, NOTICE_SECONDS)) < len(family)):
        for member in family:
            with suppress(psutil.Error):
                member.send_signal(signal.SIGINT)
    for member in _wait(family, STOP_SECONDS):
        with suppress(psutil.Error):
            member.kill()


def _wait(family: set[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Those that are still alive after so long."""
    deadline = time.monotonic() + seconds
    while (alive := list(filter(_is_alive, family))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
