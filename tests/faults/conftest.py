from collections import Counter

import pytest
from faults.size import SEED, sized

from hery_pipelines.database import connection
from hery_pipelines.database.dialects import sqlite
from hery_pipelines.ledger import slots

pytest.register_assert_rewrite("faults.cases")


@pytest.fixture
def little_patience(monkeypatch):
    """So that an outage of a second outlasts the retries, as one of minutes would."""
    monkeypatch.setattr(connection, "ATTEMPTS", 2)
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr(slots, "OUTAGE_SECONDS", 1)


def pytest_terminal_summary(terminalreporter):
    """What the tests really did, from the counts that they record."""
    totals = {}
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, counts in report.user_properties:
            if isinstance(counts, dict):
                totals.setdefault(name, Counter()).update(counts)
    for name, counts in totals.items():
        listed = ", ".join(f"{each} {count:,}" for each, count in counts.items())
        terminalreporter.write_line(f"Faults ({sized('quick', 'full')}, seed {SEED}), {name}: {listed}")
