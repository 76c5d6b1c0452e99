"""Each row's key, and the stored row that has it."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from hery_pipelines.cells.spelled import same_text
from hery_pipelines.database.live import LiveTable
from hery_pipelines.database.selecting import Key
from hery_pipelines.database.stored import StoredColumns, StoredRows
from hery_pipelines.fields import Binding, Column, fills_itself
from hery_pipelines.importing.batch import Batch, positions_of
from hery_pipelines.importing.lookups import Lookups
from hery_pipelines.importing.name_book import fold
from hery_pipelines.kinds import type_of_column


class Unwritten(NamedTuple):
    """In a key, in place of the id of a record that is not there yet."""

    name: str


def keys_of(binding: Binding, batch: Batch, lookups: Lookups | None) -> list[Key | None]:
    """None for a row whose key is unusable, or is left for the database to fill."""
    if not binding.key:
        return [None] * len(batch)
    parts: list[Sequence[Any]] = []
    for field in binding.key:
        values = batch.values[field.name]
        if field.link and lookups:
            matches = lookups.match(field, values)
            ids = {
                name: each.id if each.state == "found" else Unwritten(fold(each.name)) for name, each in matches.items()
            }
            values = list(map(ids.get, values))
        parts.append(values)
    keys: list[Key | None] = list(zip(*parts, strict=True))
    names = {field.name for field in binding.key}
    for position, faults in batch.faults.items():
        if any(fault.field in names for fault in faults):
            keys[position] = None
    for column, values in zip(binding.key_columns, parts, strict=True):
        for position in positions_of(None, values):
            if not column.nullable or all(part[position] is None for part in parts):
                keys[position] = None
    for position in batch.broken:
        keys[position] = None
    return keys


def may_be_blank(binding: Binding) -> bool:
    """Whether a row with an empty key is a new one, whose key the database makes."""
    return any(fills_itself(column) and not column.nullable for column in binding.key_columns)


def key_is_guarded(binding: Binding, live: LiveTable) -> bool:
    """Whether the database itself refuses a second row with one key. No unique index holds two nulls alike."""
    has_null_part = len(binding.key) > 1 and any(column.nullable for column in binding.key_columns)
    return live.is_unique(binding.scoped_key) and not has_null_part


@dataclass
class Matches:
    stored: StoredColumns
    places: dict[int, int]
    """For each position that has one stored row, that row's place in `stored`."""
    ambiguous: set[int]
    same: Set[int] = frozenset()
    """Rows that are known to be stored just as they are, and so were not read."""
    alike: Set[Column] = frozenset()
    """Columns in which no row differs from the stored one."""


def find_stored(
    connection: sa.Connection, binding: Binding, rows: StoredRows, batch: Batch, keys: Sequence[Key | None]
) -> Matches:
    return read_stored(connection, binding, rows, dict(enumerate(keys)), literal_keys(binding, batch, keys))


def read_stored(
    connection: sa.Connection,
    binding: Binding,
    rows: StoredRows,
    keys: Mapping[int, Key | None],
    literal: Mapping[int, list[Key]],
) -> Matches:
    usable = {n: key for n, key in keys.items() if key is not None}
    if binding.key_has_lookup:
        usable = {n: key for n, key in usable.items() if Unwritten not in map(type, key)}
    wanted = set(usable.values()).union(*literal.values()) if literal else usable.values()
    stored = rows.by_key(connection, wanted)
    place_of = {key: place for place, key in enumerate(stored.keys)}
    if not place_of:
        return Matches(stored, {}, set())
    for position, spellings in literal.items():
        if found := next((key for key in spellings if key in place_of), None):
            usable[position] = found
    places = {position: place_of[key] for position, key in usable.items() if key in place_of}
    ambiguous: set[int] = set()
    if len(place_of) < len(stored.keys):
        # A row may have been read twice, for two spellings that the database holds equal.
        distinct = dict(zip(stored.identities, stored.keys, strict=True)).values()
        counts = Counter(distinct if binding.table.primary_key else stored.keys)
        ambiguous = {position for position in places if counts[usable[position]] > 1}
    return Matches(stored, {n: place for n, place in places.items() if n not in ambiguous}, ambiguous)


def literal_keys(binding: Binding, batch: Batch, keys: Sequence[Key | None]) -> dict[int, list[Key]]:
    """Keys as the file spells them, where trimming or the schema has changed them.

    A stored key may have outer spaces or capitals that no import would give it. Its export must still find it.
    """
    texts = [
        (place, field.name)
        for place, field in enumerate(binding.key)
        if field.name in batch.untrimmed
        and field.column is not None
        and type_of_column(field.column.type).kind == "text"
    ]
    changed: set[int] = set()
    for _, name in texts:
        if same_text(batch.untrimmed.unread(name), batch.values.unread(name)):
            continue
        cells, values = batch.untrimmed[name], batch.values[name]
        if cells != values:
            changed.update(n for n, cell in enumerate(cells) if cell != values[n] and cell and isinstance(cell, str))
    literal: dict[int, list[Key]] = {}
    for position in changed - batch.broken.keys():
        key = keys[position] or ((None,) if len(binding.key) == 1 else None)
        if key is not None and Unwritten not in map(type, key):
            literal[position] = []
            for source in (batch.untrimmed, batch.cells):
                spelled = {place: source[name][position] for place, name in texts}
                if all(cell and isinstance(cell, str) for cell in spelled.values()):
                    literal[position].append(tuple(spelled.get(place, part) for place, part in enumerate(key)))
    return literal
