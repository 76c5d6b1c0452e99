"""Rejects what a spreadsheet has made of a stored text, such as 7 of 007, and a list with the wrong separator."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from typing import Any

import sqlalchemy as sa

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.damage import (
    damaged_numbers,
    digits_kept,
    has_saved_number,
    is_at_risk,
    is_damaged,
    may_be_at_risk,
    saved_number,
)
from hery_pipelines.codecs.lists import OTHER_SEPARATORS, check_separators
from hery_pipelines.codecs.packed import PackedColumn
from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.formats.base import SHEET_DIGITS, Cell, ProtectedText
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Batch, Faults
from hery_pipelines.importing.context import TargetTables
from hery_pipelines.importing.keys import key_text
from hery_pipelines.importing.resolve.lookup.cache import LookupCache
from hery_pipelines.importing.resolve.lookup.fields import Lookups
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.row_errors import cell_fault
from hery_pipelines.mapping.fields import Field, LinkedField
from hery_pipelines.messages import quoted
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.disk_dict import DiskDict, Scratch

Forms = DiskDict[str, Key]
"""Stored keys or names, by what a spreadsheet makes of them."""


class DamageCheck:
    """Finds the planned values that would replace or double a stored one which a spreadsheet has damaged."""

    def __init__(
        self, tables: TargetTables, lookups: Lookups, rows: ExistingRows, scratch: Scratch, is_delimited: bool
    ) -> None:
        self._tables, self._lookups, self._rows, self._scratch = tables, lookups, rows, scratch
        self._is_delimited = is_delimited
        self._texts = [each for each in tables.mapping.stored_fields if each.codec.is_text]
        self._forms: dict[tuple[LookupCache | None, int], Forms] = {}
        """By the lookup, or None for the key, and by the number of digits that were kept."""

    def faults(self, connection: sa.Connection, batch: Batch, plan: Plan, keys: Sequence[Key | None]) -> Faults:
        faults = Faults()
        changed, new_keys = self._changed_values(plan), self._new_keys(connection, batch, plan, keys)
        for position, field, text, stored in chain(changed, new_keys, self._new_names(connection, batch, plan)):
            cell = batch.cells[field.name][position] if field.name in batch.cells else ProtectedText(text)
            if not self._insists(cell, text):
                faults.setdefault(position, []).append(cell_fault(field, text, self._error(text, stored)))
        for position, field, name in self._missing(batch, plan, lists_only=True):
            try:
                if field.name in batch.cells:
                    check_separators(name, cell_text(batch.cells[field.name][position]), field.link.separator)
            except CellError as error:
                faults.setdefault(position, []).append(cell_fault(field, name, error))
        return faults

    def _insists(self, cell: Cell, text: str) -> bool:
        return isinstance(cell, ProtectedText) or (
            isinstance(cell, str) and (not self._is_delimited or f'="{text}"' in cell)
        )

    def originals(self, connection: sa.Connection, keys: Sequence[Key | None]) -> list[Key]:
        """Returns the stored keys of which these may be the damaged forms."""
        given = {n: key for n, key in enumerate(keys) if key}
        return [stored for _, stored in self._look_up(connection, None, given, self._tables.spelling.parts)]

    def _error(self, text: str, stored: str) -> CellError:
        remedy = f'If so, write ="{stored}". If not, write ="{text}".'
        remedy = remedy if self._is_delimited else "Format the cell as text, and type it as it should be."
        return CellError(f"may be the stored {quoted(stored)}, as a spreadsheet changes it.", remedy, "ambiguous_value")

    def _changed_values(self, plan: Plan) -> Iterator[tuple[int, Field, str, str]]:
        for position, update in plan.updates.items():
            for field in self._texts:
                old, new = update.changes.get(field.heading, (None, None))
                if old and new and is_damaged(new, old):
                    yield position, field, new, old

    def _new_keys(
        self, connection: sa.Connection, batch: Batch, plan: Plan, keys: Sequence[Key | None]
    ) -> Iterator[tuple[int, Field, str, str]]:
        parts = {index: field for index, (field, _) in self._tables.spelling.parts.items()}
        columns = [batch.values.packed(field.name) for field in parts.values()] if plan.creates else []
        text = "\0".join(
            each.joined if isinstance(each, PackedColumn) else "\0".join(map(str, each)) for each in columns
        )
        if not has_saved_number(text) or ("E+" not in text and not self._stored(connection, None, SHEET_DIGITS)):
            return
        new = {n: key for n in plan.creates if (key := keys[n])}
        for position, stored in self._look_up(connection, None, new, parts):
            for index, field in parts.items():
                if is_damaged(new[position][index], stored[index]):
                    yield position, field, new[position][index], stored[index]

    def _new_names(self, connection: sa.Connection, batch: Batch, plan: Plan) -> Iterator[tuple[int, Field, str, str]]:
        missing = list(self._missing(batch, plan))
        for cache in self._lookups.caches:
            names = {
                n: (name,) for n, (_, field, name) in enumerate(missing) if self._lookups.cache[field.name] is cache
            }
            for n, (stored,) in self._look_up(connection, cache, names, [0]):
                yield *missing[n], stored

    def _missing(self, batch: Batch, plan: Plan, lists_only: bool = False) -> Iterator[tuple[int, LinkedField, str]]:
        """Yields each use of a name that would be created, and that may be damaged, or in a list hold a separator."""
        for field in self._lookups.fields:
            if field.codec.is_text and field.link.create and (field.codec.separator or not lists_only):
                names = self._lookups.missing_names(field, plan.written_names(batch, field))
                if odd := set(filter(_has_other_separator if lists_only else digits_kept, names)):
                    uses = field.uses_in(plan.written_values(batch, field.name))
                    yield from ((position, field, name) for position, name in uses if name in odd)

    def _look_up(
        self, connection: sa.Connection, cache: LookupCache | None, keys: Mapping[int, Key], parts: Collection[int]
    ) -> Iterator[tuple[int, Key]]:
        """Yields the stored key or name of which each of these may be the damaged form."""
        wanted: dict[int, dict[int, str]] = {}
        for n, key in keys.items():
            if digits := min(filter(None, (digits_kept(key[index]) for index in parts)), default=None):
                form = [saved_number(part) if i in parts and digits_kept(part) else part for i, part in enumerate(key)]
                wanted.setdefault(digits, {})[n] = key_text(tuple(form))
        for digits, forms in wanted.items():
            found = self._stored(connection, cache, digits).get_many(forms.values())
            yield from ((n, found[form]) for n, form in forms.items() if form in found)

    def _stored(self, connection: sa.Connection, cache: LookupCache | None, digits: int) -> Forms:
        if (cache, digits) not in self._forms:
            forms, parts = self._scratch.dictionary(), [0] if cache else self._tables.spelling.parts
            for keys in map(zip, cache.all_names(connection)) if cache else self._stored_keys(connection, digits):
                at_risk = (key for key in keys if any(is_at_risk(key[index], digits) for index in parts))
                forms.update((form, key) for key in at_risk for form in _forms_of(key, parts, digits))
            self._forms[cache, digits] = forms
        return self._forms[cache, digits]

    def _stored_keys(self, connection: sa.Connection, digits: int) -> Iterator[Iterable[Key]]:
        columns = [field.value_column for field, _ in self._tables.spelling.parts.values()]
        return self._rows.keys_where(connection, sa.or_(*(may_be_at_risk(column, digits) for column in columns)))


def _has_other_separator(name: Any) -> bool:
    return not OTHER_SEPARATORS.isdisjoint(str(name))


def _forms_of(key: Key, parts: Container[int], digits: int) -> set[str]:
    def forms(part: Any) -> set[Any]:
        return (damaged_numbers(part, digits) | ({saved_number(part)} if digits_kept(part) else set())) or {part}

    choices = (forms(part) if n in parts else [part] for n, part in enumerate(key))
    return set(map(key_text, product(*choices)))
