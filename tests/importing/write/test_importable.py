"""An Importable takes the rows itself, in place of a table."""

import pytest
from hooks import Sink
from shop import faults

from hery_pipelines import Consumed, ImportFailedError, RowError, resume_import


def test_importable_gets_trimmed_uncoerced_rows_and_adds_its_own_errors(shop):
    seen = []

    def consume(rows):
        seen.extend((row.row, row.sheet_row, dict(row)) for row in rows)
        return Consumed(1, 1, [RowError(rows[1].row, "note", "invalid", "A note is needed.")])

    outcome = shop.load("Note,id\n a ,01\n\n,02\nb,03,x\nc\0,04\n", Sink(consume))
    assert seen == [(1, 2, {"id": "01", "note": "a"}), (2, 4, {"id": "02", "note": None})]
    assert (outcome.accepted, faults(outcome)) == (
        1,
        [(4, "note", "invalid"), (5, None, "extra_cells"), (6, "note", "invalid")],
    )


def test_consume_that_raises_is_called_again_only_when_resumed(shop):
    calls = []

    def consume(rows):
        calls.append(rows[0]["id"])
        if calls == ["1", "2"]:
            raise ConnectionError("the service is down")
        return Consumed(len(rows))

    with pytest.raises(ImportFailedError, match="the service is down") as raised:
        shop.load("id,note\n1,a\n2,b\n3,c\n", Sink(consume), batch_size=1)
    assert (calls, raised.value.outcome.accepted) == (["1", "2"], 1)
    assert resume_import(Sink(consume), raised.value.outcome.id, shop.engine).accepted == 3
    assert calls == ["1", "2", "2", "3"]


def test_consume_whose_counts_do_not_add_up_fails_the_import(shop):
    with pytest.raises(ImportFailedError, match="add up to the 2 rows"):
        shop.load("id,note\n1,a\n2,b\n", Sink(lambda rows: Consumed(1)))
