import math
import signal

import dagster as dg
import pytest
from orchestration.object_storage import bucket, endpoint, outage
from orchestration.support import SETTINGS, Deployment, aged, listening

from hery_pipelines.database.engines import open_engine
from hery_pipelines.dropfolder.local import open_drop_folder
from hery_pipelines.ledger.entries import find_entries
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.orchestration.instance import open_instance
from hery_pipelines.registry import load_registry

__all__ = ["bucket", "endpoint", "outage"]


@pytest.fixture(autouse=True)
def settings(own_folder, interruptible, monkeypatch):
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    earlier = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, earlier)  # Dagster leaves its own handler behind.


@pytest.fixture
def listener(settings, monkeypatch):
    with listening() as listener:
        monkeypatch.setenv("HERY_NOTIFY_URL", listener.url)
        yield listener


@pytest.fixture
def embedded(settings):
    """The engine of the database in HERY_HOME."""
    with open_engine(load_registry()) as engine:
        ensure_ledger(engine)
        yield engine


@pytest.fixture
def deployment(embedded):
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        yield Deployment(instance, embedded)


@pytest.fixture
def shared(embedded):
    """With the run history in HERY_HOME, which other processes see too."""
    with open_instance() as instance:
        yield Deployment(instance, embedded)


@pytest.fixture
def sweep(embedded):
    """Each sweep comes ten seconds after the one before, which is ten times the settling time."""
    sightings = {}

    def once(times=1):
        nonlocal sightings
        for _ in range(times):
            sightings = aged(open_drop_folder(load_registry(), embedded).sweep(sightings, math.inf))
        return [(each.request.file_name, ImportFolder(each.id).upload.read_text()) for each in find_entries(embedded)]

    return once
