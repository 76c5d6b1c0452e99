"""Deleting is slow where a foreign key has no index, so an outcome names that index."""

import pytest
from firm import staff

from hery_pipelines import undo_import

WARNING = (
    "Each row that is deleted from staff makes the database read all of payslips. "
    "For a fast sync or undo, add an index on payslips (person_id)."
)


@pytest.mark.parametrize(("columns", "warnings"), [("id, person_id", [WARNING]), ("person_id, id", [])])
def test_sync_and_undo_name_the_index_only_if_they_delete(firm, columns, warnings):
    firm.sql(f"create index some_index on payslips ({columns})")
    first = firm.load("code\nann\nbob\n", staff, mode="sync")
    sync = firm.load("code\nann\n", staff, mode="sync")
    assert (sync.deleted, sync.warnings) == (1, [*first.warnings, *warnings])
    assert WARNING not in first.warnings
    assert undo_import(staff, sync.id, firm.engine).warnings == []
    assert undo_import(staff, first.id, firm.engine).warnings == warnings
