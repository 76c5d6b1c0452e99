"""Decides for each cell of an edited export whether it is written, kept, or in conflict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, Literal

import sqlalchemy as sa

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.resaved import is_resaved, originals, readings
from hery_pipelines.database.existing_rows import ExistingColumns
from hery_pipelines.formats.base import Cell
from hery_pipelines.importing.batch import Batch, Columns, Fault, take
from hery_pipelines.importing.export_base import ExportBase, ExportedRow
from hery_pipelines.importing.resolve.lookup.fields import Lookups
from hery_pipelines.importing.resolve.matching import Matches
from hery_pipelines.importing.resolve.plan import Plan, change_text
from hery_pipelines.importing.row_errors import cell_fault
from hery_pipelines.importing.validate.converter import CellConverter
from hery_pipelines.mapping.fields import LinkedField, StoredField
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.merge_base.digests import cell_digest, field_tag, merge_key, with_within
from hery_pipelines.messages import quoted
from hery_pipelines.remedies import Remedy

Verdict = Literal["write", "same", "keep"]
"""With "same" neither side has changed the cell, though a spreadsheet has respelled it."""
_GONE = "was deleted, or given another key, after this file was exported."


@dataclass(frozen=True)
class Merger:
    """Merges the rows of one table: a resource's own, or its children's."""

    converter: CellConverter
    lookups: Lookups
    base: ExportBase
    tags: Sequence[int]
    keeps_stored: bool
    """Whether the stored side wins a conflict."""
    is_delimited: bool

    @property
    def _mapping(self) -> TableMapping:
        return self.converter.tables.mapping

    @cached_property
    def _slots(self) -> dict[StoredField, int]:
        """The index of each exported field's digest in an entry."""
        tags = {each: field_tag(each) for each in self._mapping.stored_fields}
        return {each: self.tags.index(tag) for each, tag in tags.items() if tag in self.tags}

    def _as_exported(self, connection: sa.Connection, field: StoredField, stored: Sequence[Any]) -> list[Cell]:
        if isinstance(field, LinkedField):
            names = self.lookups.cache[field.name].names_of(connection, field.names_in(stored))
            stored = field.translate(stored, names or {})
        return list(map(field.codec.to_cell, stored))

    def key_digests(self, connection: sa.Connection, stored: ExistingColumns) -> list[bytes]:
        columns = (self._as_exported(connection, each, stored.values[each.name]) for each in merge_key(self._mapping))
        return self.base.digester.of_keys(columns)

    def entries(self, connection: sa.Connection, stored: ExistingColumns) -> list[bytes]:
        """Returns the entries that an export would give these stored rows now."""
        # No stored row can be shown to be unchanged in a field that the resource no longer has.
        digests = [[b""] * len(stored.keys)] * len(self.tags)
        for each, slot in self._slots.items():
            digests[slot] = self.base.digester.of_cells(self._as_exported(connection, each, stored.values[each.name]))
        return list(map(b"".join, zip(self.key_digests(connection, stored), *digests, strict=True)))

    def keys_of(
        self, connection: sa.Connection, batch: Batch, positions: Sequence[int], matches: Matches
    ) -> dict[int, list[bytes]]:
        """Returns the digests under which each row may have been exported: of its stored key, and of its own."""
        digests, empty = self.key_digests(connection, matches.stored), [""] * len(batch)
        keys = {n: [digests[matches.indexes[n]]] for n in positions if n in matches.indexes}
        cells = {each: take(batch.cells.get(each.name, empty), positions) for each in merge_key(self._mapping)}
        values = [map(each.codec.to_cell, self.converter.parse(each.name, own)[0]) for each, own in cells.items()]
        for n, *own in zip(positions, *map(self.base.digester.of_keys, (values, cells.values())), strict=True):
            keys.setdefault(n, []).extend(own)
        return keys

    def without_deleted(
        self, positions: list[int], matches: Matches, plan: Plan, key_fault: Callable[[int, str, str], Fault]
    ) -> list[int]:
        """Rejects or passes over the exported rows that are no longer stored, and returns the others."""
        marked = matches.stored.deleted_indexes()
        gone = {n for n in matches.exported if n not in matches.indexes or matches.indexes[n] in marked}
        for n in gone.intersection(positions):
            conflict = key_fault(n, "conflict", f"{_GONE} {Remedy.SETTLE_CONFLICT}")
            if self.keeps_stored:
                plan.left_as_stored[n] = {self._mapping.key[0].heading: (None, conflict.value)}
            else:
                plan.faults[n] = [conflict._replace(option=Remedy.SETTLE_CONFLICT.option)]
        return [n for n in positions if n not in gone]

    def _tied_to(self, field: StoredField) -> list[StoredField]:
        """Returns the exported fields that make one value with this one, such as a rack's site."""
        groups = (with_within(self._mapping, [each]) for each, link in self._mapping.links if link.within)
        return [
            each for group in groups if field in group for each in group if each is not field and each in self._slots
        ]

    def _is_as_exported(self, field: StoredField, stored: Any, row: ExportedRow | None) -> bool:
        digests = self.base.digester.of_cells([field.codec.to_cell(stored)])
        return bool(row and row.entry and digests == [cell_digest(row.entry, self._slots[field])])

    def verdicts(
        self, field: StoredField, cells: Sequence[Cell], stored: Columns, rows: Sequence[ExportedRow | None]
    ) -> Iterator[Verdict | Fault]:
        """Judges cells that differ from the stored rows, which have names in place of ids. A conflict is a fault."""
        if field not in self._slots:  # The column was added to the file.
            yield from repeat("write", len(cells))
            return
        (values, errors), tied = self.converter.parse(field.name, cells), self._tied_to(field)
        for n, (cell, now, row) in enumerate(zip(cells, stored[field.name], rows, strict=True)):
            meant = readings(field.codec, cell) if n in errors else [field.codec.to_cell(values[n])]
            changed = next(
                (each for each in (field, *tied) if not self._is_as_exported(each, stored[each.name][n], row)), None
            )
            if changed is not field and is_resaved(cell, meant, field.codec.to_cell(now), self.is_delimited):
                yield "same"
            elif changed is None:
                yield "write"
            elif self.keeps_stored or self._is_unedited(field, cell, meant, row):
                yield "keep"
            else:
                yield _conflict(field, cell, changed, stored[changed.name][n], row)

    def _is_unedited(self, field: StoredField, cell: Cell, meant: list[Cell], row: ExportedRow | None) -> bool:
        forms = [cell, *meant, *originals(cell, self.is_delimited and field.codec.is_text)]
        return bool(
            row and row.entry and cell_digest(row.entry, self._slots[field]) in self.base.digester.of_cells(forms)
        )


def _conflict(field: StoredField, cell: Cell, changed: StoredField, stored: Any, row: ExportedRow | None) -> Fault:
    text, subject = change_text(changed.codec, stored), "it" if changed is field else changed.heading
    now = "another value" if changed.secret else quoted(text) if text else "an empty value"
    cause = f"was changed in the file, and the application has changed {subject} to {now} since the export."
    if row is None or row.entry is None:
        cause = f"is in a row that the export did not have, and the application has {now} there."
    return cell_fault(field, cell, CellError(cause, Remedy.SETTLE_CONFLICT, "conflict"))


def exported_rows(keys: Mapping[int, list[bytes]], found: Mapping[bytes, ExportedRow]) -> dict[int, ExportedRow]:
    """Returns for each position the first of its keys' rows that the export had."""
    return {n: found[key] for n, own in keys.items() for key in reversed(own) if key in found}
