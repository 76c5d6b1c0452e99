"""Matches keys without regard to zero-width characters, kinds of space, Unicode form and, where it is ignored, case."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.context import TargetTables
from hery_pipelines.importing.keys import Unwritten, key_text
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.disk_dict import DiskDict, Scratch


class Twins:
    """Finds the stored rows whose keys differ from a file's only as `KeySpelling` allows."""

    def __init__(self, tables: TargetTables, rows: ExistingRows, scratch: Scratch) -> None:
        self._tables, self._spelling, self._rows = tables, tables.spelling, rows
        self._unusual: DiskDict[str, list[Key]] = scratch.dictionary()
        """The stored keys that have another spelling than the usual one, by that."""
        self._is_empty: bool | None = None
        """Whether no rows were stored, once that has been read."""

    def spellings(
        self, connection: sa.Connection, batch: Batch, keys: Sequence[Key | None], unmatched: Iterable[int]
    ) -> dict[int, list[Key]]:
        """Returns the other spellings under which these rows' keys may be stored."""
        if not self._spelling.parts:
            return {}
        if self._is_empty is None:
            self._load(connection)
        if self._is_empty or (not self._unusual and self._spelling.is_usual(batch)):
            return {}
        usual = {
            n: self._spelling.usual(key) for n in unmatched if (key := keys[n]) and Unwritten not in map(type, key)
        }
        stored = self._unusual.get_many(map(key_text, usual.values()))
        found = {
            n: [key] * (key != keys[n]) + (stored.get(key_text(key), []) if stored else []) for n, key in usual.items()
        }
        return {n: each for n, each in found.items() if each}

    def _load(self, connection: sa.Connection) -> None:
        dialect, live = dialect_of(connection), self._tables.live
        parts = self._spelling.parts.values()
        condition = sa.or_(*(dialect.has_unusual_text(field.value_column, case, live) for field, case in parts))
        self._unusual.clear()
        for keys in self._rows.keys_where(connection, condition):
            pairs = [(key_text(usual), key) for key in keys if (usual := self._spelling.usual(key)) != key]
            known = self._unusual.get_many(text for text, _ in pairs)
            for text, key in pairs:
                known[text] = [*known.get(text, [])[:1], key]  # Two already make it ambiguous.
            self._unusual.update(known.items())
        self._is_empty = self._rows.is_empty(connection)

    def distinct_keys(self, connection: sa.Connection, batch: Batch, keys: Sequence[Key | None]) -> list[Key | None]:
        """Returns keys that are equal only for rows that are one record. Twins that are both stored are two."""
        usual = self._spelling.usual_keys(batch, keys)
        unusual = [
            key
            for key, other in zip(keys, usual, strict=True)
            if key and key != other and Unwritten not in map(type, key)
        ]
        stored = set(self._rows.by_key(connection, unusual).keys) if unusual else ()
        return [key if key in stored else other for key, other in zip(keys, usual, strict=True)]
