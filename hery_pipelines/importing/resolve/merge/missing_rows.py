"""Tells the rows that were deleted from an edited export from those that the application has made or changed."""

from collections.abc import Mapping, Sequence

from hery_pipelines.importing.export_base import ExportedRow
from hery_pipelines.merge_base.digests import KEY_BYTES, MODULUS, sum_of, sum_of_children


class MissingRows:
    """Judges stored rows that the file lacks.

    A row that was deleted from a CSV file took its entry with it. Such rows are known only by their sum, `lost`.
    """

    def __init__(self, lost: int | None) -> None:
        self._lost, self._unknown, self._sum = lost, 0, 0

    def add(self, entries: Sequence[bytes], exported: Mapping[bytes, ExportedRow]) -> list[bool | None]:
        """Returns for each row whether it is as it was exported, or None if only `are_unknown_exported` can tell."""
        rows = [exported.get(entry[:KEY_BYTES]) for entry in entries]
        unknown = [entry for entry, row in zip(entries, rows, strict=True) if row is None]
        self._unknown, self._sum = self._unknown + len(unknown), (self._sum + sum_of(unknown)) % MODULUS
        return [row and row.entry == entry for entry, row in zip(entries, rows, strict=True)]

    def are_unknown_exported(self) -> bool | None:
        """Whether the rows without an entry are all as they were exported, or are all new. None if it is neither."""
        if not self._unknown or self._lost == 0:
            return False
        return True if self._lost == self._sum else None


def children_of(row: ExportedRow | None) -> dict[bytes, ExportedRow]:
    return {key: ExportedRow(entry, {}) for key, entry in row.children.items()} if row else {}


def lost_children(row: ExportedRow | None) -> int | None:
    """Returns the sum of the entries that were deleted from a record with their rows."""
    if row is None:
        return 0
    known = list(filter(None, row.children.values()))
    is_clear = row.entry is not None and len(known) == len(row.children)
    return (sum_of_children(row.entry or b"") - sum_of(known)) % MODULUS if is_clear else None
