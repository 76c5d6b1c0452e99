"""Finds the stored row that has each row's key."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from itertools import product
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.packed import same_text
from hery_pipelines.codecs.traits import holds_text
from hery_pipelines.database.existing_rows import ExistingColumns, ExistingRows
from hery_pipelines.formats.base import ShownNumber
from hery_pipelines.importing.batch import Batch, positions_of
from hery_pipelines.importing.export_base import ExportedRow
from hery_pipelines.importing.keys import Unwritten
from hery_pipelines.importing.resolve.lookup.fields import Lookups
from hery_pipelines.mapping.fields import Field
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.sql_types import Column, Key


@dataclasses.dataclass
class Matches:
    """The stored rows that a batch's rows match."""

    stored: ExistingColumns
    indexes: dict[int, int]
    """For each position that matches exactly one stored row, that row's index in `stored`."""
    ambiguous: set[int]
    unchanged: Set[int] = frozenset()
    """The rows that are known to equal their stored rows, which were therefore not read."""
    equal_columns: Set[Column] = frozenset()
    """Columns in which no row differs from the stored one."""
    exported: dict[int, ExportedRow] = dataclasses.field(default_factory=dict)
    """If the file is merged, what its export had in the rows that it had."""

    def identity(self, position: int) -> Key:
        return self.stored.identities[self.indexes[position]]


def read_stored(
    connection: sa.Connection,
    mapping: TableMapping,
    rows: ExistingRows,
    keys: Mapping[int, Key | None],
    literal: Mapping[int, list[Key]],
    twins: Mapping[int, list[Key]],
) -> Matches:
    """Reads the stored rows that have these keys. A row's `literal` keys are tried first, and its `twins` last."""
    usable = {n: key for n, key in keys.items() if key is not None}
    if mapping.key_has_lookup:
        usable = {n: key for n, key in usable.items() if Unwritten not in map(type, key)}
    wanted = set(usable.values()).union(*literal.values(), *twins.values()) if literal or twins else usable.values()
    stored = rows.by_key(connection, wanted)
    index_of = {key: index for index, key in enumerate(stored.keys)}
    if not index_of:
        return Matches(stored, {}, set())
    for position, spellings in literal.items():
        if found := next((key for key in spellings if key in index_of), None):
            usable[position] = found
    ambiguous: set[int] = set()
    for position, spellings in twins.items():
        if usable[position] not in index_of and (stored_twins := [key for key in spellings if key in index_of]):
            usable[position] = stored_twins[0]
            ambiguous.update([position] * (len(stored_twins) > 1))
    indexes = {position: index_of[key] for position, key in usable.items() if key in index_of}
    if len(index_of) < len(stored.keys):
        # A row may have been read twice, for two spellings that the database holds equal.
        distinct = dict(zip(stored.identities, stored.keys, strict=True)).values()
        counts = Counter(distinct if mapping.table.primary_key else stored.keys)
        ambiguous |= {position for position in indexes if counts[usable[position]] > 1}
    return Matches(stored, {n: index for n, index in indexes.items() if n not in ambiguous}, ambiguous)


def literal_keys(
    connection: sa.Connection, mapping: TableMapping, batch: Batch, keys: Sequence[Key | None], lookups: Lookups
) -> dict[int, list[Key]]:
    """Returns keys as the file spells them, where trimming or the schema changed them, in the order to try.

    A stored key may have outer spaces, capitals or an empty text that no import would give it. Its export must still
    find it.
    """
    texts = [(index, field) for index, field in enumerate(mapping.key) if holds_text(field.value_column)]
    spellings: dict[int, dict[int, list[Any]]] = {}
    for index, field in texts:
        variants = _padded_parent_ids(connection, field, batch, lookups) if field.link else _spellings(field, batch)
        for position, parts in variants.items():
            spellings.setdefault(position, {})[index] = parts
        if len(mapping.key) > 1 and not field.link:
            for position in positions_of(None, batch.values[field.name]):
                spellings.setdefault(position, {}).setdefault(index, [None, ""])
    literal: dict[int, list[Key]] = {}
    for position in spellings.keys() - batch.broken.keys():
        if key := keys[position] or ((None,) if len(mapping.key) == 1 else None):
            choices = product(*(spellings[position].get(index, [part]) for index, part in enumerate(key)))
            literal[position] = [each for each in choices if Unwritten not in map(type, each)]
    return literal


def _spellings(field: Field, batch: Batch) -> dict[int, list[Any]]:
    """Returns the cell as written, the trimmed cell and the value, for each row whose cell is not its value."""
    if field.name not in batch.untrimmed or same_text(
        batch.untrimmed.packed(field.name), batch.values.packed(field.name)
    ):
        return {}
    written, values = batch.untrimmed[field.name], batch.values[field.name]
    changed = (n for n, cell in enumerate(written) if cell != values[n] and cell and isinstance(cell, str))
    # A workbook may show the stored 4101 as 4,101.
    grouped = (n for n, cell in enumerate(written) if isinstance(cell, ShownNumber) and "," in str(values[n]))
    spellings = {n: [values[n], values[n].replace(",", "")] for n in grouped}
    return spellings | {n: [written[n], *filter(None, [batch.cells[field.name][n], values[n]])] for n in changed}


def _padded_parent_ids(connection: sa.Connection, field: Field, batch: Batch, lookups: Lookups) -> dict[int, list[Any]]:
    """Returns the ids of the records whose names have the same outer spaces as the cell."""
    padded = {n: parts[0] for n, parts in _spellings(field, batch).items() if parts[0] != parts[0].strip()}
    ids = lookups.cache[field.name].ids_named(connection, set(padded.values())) if padded else {}
    return {n: ids[name] for n, name in padded.items() if name in ids}
