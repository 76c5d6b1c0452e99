"""Follows the keys that a model's own code normalises, so that their rows are found again."""

from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from typing import Any

from hery_pipelines.importing.batch import Batch, take
from hery_pipelines.importing.keys import key_text
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.mapping.model_code import normaliser
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.disk_dict import DiskDict, Scratch

KeyParts = dict[int, Any]
"""The parts of a key that the model changes, by their indexes in it."""


class Moment(IntEnum):
    """When the model's code changed a key. Each can be seen only after those before it."""

    SETTER = 0
    CONSTRUCTOR = 1
    FLUSH = 2


class KeysChanged(Exception):
    """The model has given new rows other keys than they were planned under, so they may be stored already."""

    def __init__(self, parts: Mapping[int, KeyParts], moment: Moment) -> None:
        self.parts, self.moment = parts, moment


class KeyChanges:
    """The keys as the model stores them, for the rows in which the file spells them otherwise."""

    def __init__(self, scratch: Scratch, kept_row: DiskDict[int, int]) -> None:
        self._kept_row = kept_row
        self._by_row: DiskDict[int, tuple[KeyParts, Moment]] = scratch.dictionary()
        self._late_keys: DiskDict[str, None] = scratch.dictionary()
        self._sheet_rows: DiskDict[str, int] = scratch.dictionary()
        """The sheet row that has each key of the file. It is filled only when a key changes late."""
        self.batches: Iterable[Batch] = ()

    def apply(self, batch: Batch, keys: list[Key | None]) -> list[Key | None]:
        changed = self._by_row.get_many(batch.rows)
        for position, (row, key) in enumerate(zip(batch.rows, keys, strict=True)) if changed else ():
            if key and row in changed:
                keys[position] = tuple(changed[row][0].get(index, part) for index, part in enumerate(key))
        return keys

    def moments(self, batch: Batch) -> dict[int, Moment]:
        """Returns the positions whose keys have been changed, each with when."""
        changed = self._by_row.get_many(batch.rows)
        return {n: changed[row][1] for n, row in enumerate(batch.rows) if row in changed} if changed else {}

    def add_from_setters(self, mapping: TableMapping, batch: Batch) -> None:
        assert mapping.model.mapper is not None
        changes: dict[int, KeyParts] = {}
        for index, field in enumerate(mapping.key):
            if not field.link and (normalise := normaliser(mapping.model.mapper, field.attribute)):
                for row, value in zip(batch.rows, batch.values[field.name], strict=True):
                    if value is not None and (stored := normalise(value)) != value and type(stored) is type(value):
                        changes.setdefault(row, {})[index] = stored
        self._by_row.update((row, (parts, Moment.SETTER)) for row, parts in changes.items())

    def add_late(self, batch: Batch, change: KeysChanged, keys_of: Callable[[Batch], list[Key | None]]) -> None:
        """Records keys that changed after repeated ones were looked for. A row that repeats one is marked so now."""
        for each in () if self._sheet_rows else self.batches:
            pairs = [(key_text(key), row) for key, row in zip(keys_of(each), each.sheet_rows, strict=True) if key]
            self._sheet_rows.update(pairs)
        earlier = self._by_row.get_many(take(batch.rows, change.parts))
        for position, parts in change.parts.items():
            row = batch.rows[position]
            self._by_row.update([(row, (earlier[row][0] | parts if row in earlier else parts, change.moment))])
        keys = keys_of(batch)
        for position in sorted(change.parts):
            text, sheet_row = key_text(keys[position] or ()), batch.sheet_rows[position]
            self._late_keys.update([(text, None)])
            if (holder := self._sheet_rows.get(text)) is None:
                self._sheet_rows.update([(text, sheet_row)])
            elif holder != sheet_row:
                self._kept_row.update([(batch.rows[position], holder)])

    def is_late_key(self, key: Key) -> bool:
        """Whether a row of the file turned out to have this key, so that a sync must spare its stored row."""
        return bool(self._late_keys) and bool(self._late_keys.get_many([key_text(key)]))
