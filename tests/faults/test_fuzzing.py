"""Whatever a file holds, it ends in an outcome that agrees with the database, within a cap on time and memory."""

from collections import Counter

import pytest
from faults import garbling
from faults.capped import Capped
from faults.size import seeded, sized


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
    record_property(f"garbled {make.__name__}", seen)
    assert seen["rows accepted"] and seen["rows rejected"]
