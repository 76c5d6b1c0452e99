"""Each row's key, and the stored row that has it."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import product
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.packed import same_text
from hery_pipelines.codecs.traits import holds_text
from hery_pipelines.database.existing_rows import ExistingColumns, ExistingRows
from hery_pipelines.importing.batch import Batch, positions_of
from hery_pipelines.importing.keys import Unwritten
from hery_pipelines.importing.resolve.lookups import Lookups
from hery_pipelines.mapping.fields import Field
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.sql_types import Column, Key


@dataclass
class Matches:
    stored: ExistingColumns
    places: dict[int, int]
    """For each position that has one stored row, that row's place in `stored`."""
    ambiguous: set[int]
    same: Set[int] = frozenset()
    """Rows that are known to be stored just as they are, and so were not read."""
    alike: Set[Column] = frozenset()
    """Columns in which no row differs from the stored one."""


def find_stored(
    connection: sa.Connection,
    mapping: TableMapping,
    rows: ExistingRows,
    batch: Batch,
    keys: Sequence[Key | None],
    lookups: Lookups,
) -> Matches:
    literal = literal_keys(connection, mapping, batch, keys, lookups)
    return read_stored(connection, mapping, rows, dict(enumerate(keys)), literal)


def read_stored(
    connection: sa.Connection,
    mapping: TableMapping,
    rows: ExistingRows,
    keys: Mapping[int, Key | None],
    literal: Mapping[int, list[Key]],
) -> Matches:
    usable = {n: key for n, key in keys.items() if key is not None}
    if mapping.key_has_lookup:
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
        counts = Counter(distinct if mapping.table.primary_key else stored.keys)
        ambiguous = {position for position in places if counts[usable[position]] > 1}
    return Matches(stored, {n: place for n, place in places.items() if n not in ambiguous}, ambiguous)


def literal_keys(
    connection: sa.Connection, mapping: TableMapping, batch: Batch, keys: Sequence[Key | None], lookups: Lookups
) -> dict[int, list[Key]]:
    """Keys as the file spells them, where trimming or the schema has changed them, in the order to try them in.

    A stored key may have outer spaces, capitals or an empty text that no import would give it. Its export must still
    find it.
    """
    texts = [(place, field) for place, field in enumerate(mapping.key) if holds_text(field.holder)]
    spellings: dict[int, dict[int, list[Any]]] = {}
    for place, field in texts:
        spelled = _padded_parents(connection, field, batch, lookups) if field.link else _respelled(field, batch)
        for position, parts in spelled.items():
            spellings.setdefault(position, {})[place] = parts
        if len(mapping.key) > 1 and not field.link:
            for position in positions_of(None, batch.values[field.name]):
                spellings.setdefault(position, {}).setdefault(place, [None, ""])
    literal: dict[int, list[Key]] = {}
    for position in spellings.keys() - batch.broken.keys():
        if key := keys[position] or ((None,) if len(mapping.key) == 1 else None):
            choices = product(*(spellings[position].get(place, [part]) for place, part in enumerate(key)))
            literal[position] = [each for each in choices if Unwritten not in map(type, each)]
    return literal


def _respelled(field: Field, batch: Batch) -> dict[int, list[Any]]:
    """The cell as it was written, trimmed, and as its value, where the first is not the last."""
    if field.name not in batch.untrimmed or same_text(
        batch.untrimmed.unread(field.name), batch.values.unread(field.name)
    ):
        return {}
    written, values = batch.untrimmed[field.name], batch.values[field.name]
    changed = (n for n, cell in enumerate(written) if cell != values[n] and cell and isinstance(cell, str))
    return {n: [written[n], *filter(None, [batch.cells[field.name][n], values[n]])] for n in changed}


def _padded_parents(connection: sa.Connection, field: Field, batch: Batch, lookups: Lookups) -> dict[int, list[Any]]:
    """The ids of the records whose names have the very spaces that a cell has around it."""
    padded = {n: parts[0] for n, parts in _respelled(field, batch).items() if parts[0] != parts[0].strip()}
    ids = lookups.cache[field.name].ids_named(connection, set(padded.values())) if padded else {}
    return {n: ids[name] for n, name in padded.items() if name in ids}
