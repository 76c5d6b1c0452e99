"""Whatever a file holds, it ends in an outcome that agrees with the database, within a cap on time and memory."""

from collections import Counter

import pytest
from faults import garbling
from faults.capped import Capped
from faults.size import seeded, sized
from sheets import as_csv


@pytest.mark.parametrize(
    ("make", "count"),
    [(garbling.cells, sized(12, 200)), (garbling.delimited, sized(25, 600)), (garbling.workbook, sized(25, 600))],
    ids=["cells", "delimited", "workbook"],
)
def test_garbled_file_ends_in_an_outcome(engine, make, count, record_property):
    seen = Counter()
    with Capped(engine.url) as capped:
        for number in range(count):
            data, options = make(seeded(engine.name, number))
            outcome = capped.load(data, **options)
            seen.update({outcome.status: 1, "rows accepted": outcome.accepted, "rows rejected": outcome.rejected})
    record_property(f"garbled {make.__name__}", dict(seen))
    assert seen["rows accepted"] and seen["rows rejected"]


def test_json_is_stored_exactly_or_not_at_all(engine):
    kept = ["0.10000000000000001", "120.50", "-0e5", "5e-324", r'"\ud83d\ude00"']
    lost = ["1e-400", "1e-" + "9" * 25, "9007199254740993.0", f"1.{'0' * 30}1", r'{"\ud800": 1}', r'["\u0000"]']
    with Capped(engine.url) as capped:
        outcome = capped.load(as_csv(["key", "document"], enumerate(kept + lost)))
    assert [(error.value, error.code) for error in outcome.errors] == [(text, "invalid") for text in lost]
