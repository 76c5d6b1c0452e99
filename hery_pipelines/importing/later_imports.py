"""Keeps a resumed import from overwriting what the imports after it have stored."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.connection import with_retry
from hery_pipelines.errors import OptionsError
from hery_pipelines.importing.keys import key_text
from hery_pipelines.ledger import checkpoints
from hery_pipelines.ledger.entries import LedgerEntry, find_entries, later_entries
from hery_pipelines.ledger.tables import IMPORTS
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.outcome import RESUMABLE
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.disk_dict import DiskDict, Scratch

EVERY_COLUMN = "*"


def key_digests(mapping: TableMapping, scope: Mapping[str, Any], keys: Iterable[Key]) -> list[str]:
    """Returns a digest of each key that is the same in every import."""
    start = repr([column.name for column in mapping.scoped_key]) + key_text(tuple(scope.values()))
    texts = ((start + key_text(key)).encode(errors="replace") for key in keys)
    return [hashlib.blake2b(text, digest_size=8).hexdigest() for text in texts]


def follows_unfinished_import(engine: sa.Engine, entry: LedgerEntry, table: sa.Table) -> bool:
    """Whether an earlier import into this table may yet be resumed, and will then need this one's keys."""
    earlier = find_entries(engine, IMPORTS.c.status.in_(RESUMABLE), IMPORTS.c.created_at < entry.created_at)
    return any(each.writes_to(table.fullname, entry.resource) and _may_overlap(each, entry) for each in earlier)


def _may_overlap(one: LedgerEntry, other: LedgerEntry) -> bool:
    return one.resource != other.resource or one.scope_key == other.scope_key


def check_not_overtaken(engine: sa.Engine, entry: LedgerEntry) -> None:
    """Raises if a later import has been pruned, since it is then unknown which rows that one wrote."""
    target = entry.request.target
    if entry.request.options.dry_run or (target and not target.key):
        return

    def overtakes(later: LedgerEntry) -> bool:
        outcome, same_table = later.outcome, later.writes_to(target.table if target else "", entry.resource)
        if outcome is None or not later.pruned or later.status == "undone" or not _may_overlap(later, entry):
            return False
        return same_table and outcome.created + outcome.updated + outcome.unchanged + outcome.deleted > 0

    if with_retry(engine, lambda connection: any(map(overtakes, later_entries(connection, entry)))):
        raise OptionsError(
            f'The import "{entry.id}" cannot be resumed: a later one has been pruned, and its rows might be '
            "overwritten. Import the file again if it is still up to date, or undo this import."
        )


class LaterImports:
    """The rows that later imports wrote, deleted or found unchanged, each with the columns in their files."""

    def __init__(self, entry: LedgerEntry, mapping: TableMapping, scope: Mapping[str, Any], scratch: Scratch) -> None:
        self._entry, self._mapping, self._scope = entry, mapping, scope
        self._columns: DiskDict[str, frozenset[str]] = scratch.dictionary()
        """The columns, by a row's raw id and by the digest of its key."""
        self._last_batch: dict[str, int] = {}
        self._finished: set[str] = set()
        self.has_sync = False
        """Whether a later sync has completed, and so has decided which rows exist."""

    def __bool__(self) -> bool:
        return self.has_sync or bool(self._columns)

    def refresh(self, connection: sa.Connection) -> None:
        """Reads the batches that are new. Call it under the table's lock, since a later import may be running."""
        for later in later_entries(connection, self._entry, without=self._finished):
            is_relevant = later.writes_to(self._mapping.table.fullname, self._entry.resource)
            for number in checkpoints.read_batch_numbers(connection, later.id) if is_relevant else ():
                if number > self._last_batch.get(later.id, 0):
                    self._read_batch(connection, later, number)
                    self._last_batch[later.id] = number
            if is_relevant and later.request.options.mode == "sync" and later.status == "completed":
                self.has_sync |= later.scope_key in (None, self._entry.scope_key)
            if not (is_relevant and later.status in RESUMABLE):
                self._finished.add(later.id)

    def _read_batch(self, connection: sa.Connection, later: LedgerEntry, number: int) -> None:
        journal = checkpoints.read_journal(connection, later.id, number)
        undo = checkpoints.undo_record(connection, later.id, number)
        created = undo.left.created if undo else range(len(journal.created.ids))
        updated = undo.left.updated if undo else range(len(journal.updated.ids))
        in_file = frozenset(journal.columns or [EVERY_COLUMN])
        self._add((repr(journal.created.ids[index]), in_file) for index in created)
        self._add((repr(journal.updated.ids[index]), in_file) for index in updated)
        if later.status != "undone" and not (undo and undo.undid_rows):
            self._add((digest, in_file) for digest in journal.key_digests)

    def _add(self, rows: Iterable[tuple[str, frozenset[str]]]) -> None:
        new = dict(rows)
        known = self._columns.get_many(new)
        self._columns.update((name, columns | known.get(name, columns)) for name, columns in new.items())

    def columns_of(self, raw_ids: Sequence[Key | None], keys: Sequence[Key | None]) -> list[frozenset[str]]:
        """Returns, for each row, the columns that later imports had for it. They are empty if none had the row."""
        digests = key_digests(self._mapping, self._scope, (key or () for key in keys))
        names = list(zip(map(repr, raw_ids), digests, strict=True))
        known, nothing = self._columns.get_many(name for pair in names for name in pair), frozenset[str]()
        return [known.get(by_id, nothing) | known.get(by_key, nothing) for by_id, by_key in names]
