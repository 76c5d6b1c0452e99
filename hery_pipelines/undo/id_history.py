"""Follows generated ids through the deletions of syncs and the undos that brought the rows back.

SQLite gives a deleted row's id to the next new row. So an id in a journal means the row that had it at that time.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from hery_pipelines.storage.disk_dict import DiskDict, Scratch

GONE = object()
"""Stands for the id of a row that a sync has deleted, and that has not come back."""


class Deletion(NamedTuple):
    """One row's deletion, and its return if it has come back. Times are in seconds since 1970."""

    old_id: int
    deleted_at: float
    new_id: int | None = None
    returned_at: float = math.inf


class IdHistory:
    """The deletions from one table."""

    def __init__(self, scratch: Scratch) -> None:
        self._by_old: DiskDict[int, dict[float, Deletion]] = scratch.dictionary()
        self._by_new: DiskDict[int, dict[float, Deletion]] = scratch.dictionary()
        self.highest_id = 0

    def __bool__(self) -> bool:
        return bool(self._by_old)

    @property
    def has_moves(self) -> bool:
        """Whether any row has come back under another id."""
        return bool(self._by_new)

    def add(self, deletions: Iterable[Deletion]) -> None:
        """Adds deletions, and replaces any that is already known."""
        deletions = list(deletions)
        moves = [(each.new_id, each) for each in deletions if each.new_id is not None and each.new_id != each.old_id]
        for index, items in ((self._by_old, [(each.old_id, each) for each in deletions]), (self._by_new, moves)):
            known = index.get_many(key for key, _ in items)
            for key, deletion in items:
                known.setdefault(key, {})[deletion.deleted_at] = deletion
            index.update(known.items())
        self.highest_id = max([self.highest_id, *(each.old_id for each in deletions)])

    def current(self, row_id: Any, moment: float) -> Any:
        """Returns the current id of the row that had this id at `moment`, or `GONE`."""
        while type(row_id) is int:
            later = [each for each in (self._by_old.get(row_id) or {}).values() if each.deleted_at >= moment]
            if not later:
                break
            deletion = min(later, key=lambda each: each.deleted_at)
            if deletion.new_id is None:
                return GONE
            row_id, moment = deletion.new_id, math.nextafter(max(deletion.returned_at, deletion.deleted_at), math.inf)
        return row_id

    def former(self, row_id: Any, moment: float) -> Any:
        """Returns the id that the row with this id had at `moment`."""
        before = math.inf
        while type(row_id) is int:
            moves = [each for each in (self._by_new.get(row_id) or {}).values() if moment <= each.deleted_at < before]
            if not moves:
                break
            row_id, before, *_ = max(moves, key=lambda each: each.returned_at)
        return row_id
