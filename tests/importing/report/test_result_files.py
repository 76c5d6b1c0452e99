"""The files that list every error, as another process reads them back."""

import pytest

from hery_pipelines import Consumed, RowError
from hery_pipelines.admin.pagination import errors_of
from hery_pipelines.formats import csv_reader
from hery_pipelines.outcome import MAX_LISTED

USUAL_FIELD_LIMIT = 128 * 1024


class Wordy:
    name, columns = "wordy", ("step",)

    def consume(self, rows):
        messages = {1: "", MAX_LISTED + 1: "=" * (USUAL_FIELD_LIMIT + 1)}
        return Consumed(0, len(rows), [RowError(r.row, None, "invalid", messages.get(r.row, "No.")) for r in rows])


@pytest.fixture
def fresh_limit():
    """Sets the csv module's limit back to what it is in a process that has read no upload."""
    before = csv_reader._module.field_size_limit()
    yield lambda: csv_reader._module.field_size_limit(USUAL_FIELD_LIMIT)
    csv_reader._module.field_size_limit(before)


def test_page_holds_an_empty_message_and_one_longer_than_csv_usually_takes(shop, fresh_limit):
    outcome = shop.load("step\n" + "a\n" * (MAX_LISTED + 1), Wordy())
    fresh_limit()
    listing = errors_of(outcome)
    assert listing.page(1).lines[0] == RowError(1, None, "invalid", "", sheet_row=2)
    assert [each.message for each in listing.page(99).lines] == ["=" * (USUAL_FIELD_LIMIT + 1)]
