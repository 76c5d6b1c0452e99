"""Groups a file's rows into records of a parent and its children."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, groupby, repeat
from typing import Any

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.cells import fold
from hery_pipelines.formats.base import Cell, over_limit
from hery_pipelines.formats.cell_text import TOTAL_LABEL, cell_text
from hery_pipelines.importing.batch import Batch, Columns, Fault, Faults, Members, positions_of, take
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.keys import key_text, may_be_blank
from hery_pipelines.importing.row_errors import cell_fault
from hery_pipelines.importing.validate.validator import RowValidator
from hery_pipelines.mapping.fields import StoredField
from hery_pipelines.mapping.model import ChildMapping
from hery_pipelines.settings import load_settings
from hery_pipelines.storage.disk_dict import DiskDict
from hery_pipelines.storage.spool import Spool

_NO_KEY = "\0"
"""Begins the name of a record that is one row with no key."""


class TooManyChildren(Exception):
    def __init__(self, sheet_row: int) -> None:
        limit = load_settings().max_children
        cause = f"The record of row {sheet_row} has more than {limit:,} rows"
        self.refusal = over_limit(cause, "Check its key", "HERY_MAX_CHILDREN")


@dataclass
class IncompleteRecords:
    """The records that may lack a child which the file names in some other row. None of their children is deleted."""

    first_rows: DiskDict[int, None]
    is_any: bool = False
    """Whether that may be any record."""


def has_child_key(children: ChildMapping, batch: Batch, n: int) -> bool:
    names = (children.prefix + each.name for each in children.mapping.key)
    texts = (cell_text(batch.cells[name][n]) for name in names if name in batch.cells)
    return any(text and not TOTAL_LABEL.fullmatch(text) for text in texts)


class RecordGrouper:
    """Gathers the rows that have one parent key into a record, wherever they are in the file."""

    def __init__(
        self, context: StageContext, validator: RowValidator, children: ChildMapping, incomplete: IncompleteRecords
    ) -> None:
        self._children, self.incomplete = children, incomplete
        self._context, self._validator, self._prefix = context, validator, children.prefix
        self._mapping, self._converter = validator.mapping, validator.converter
        self._limit = load_settings().max_children + 1
        self._records: DiskDict[str, int] = context.workspace.scratch.dictionary()
        """By its key, each record's first row times `_limit`, plus its number of rows. A pair would be slower."""
        self._last_key: str | None = None
        self._above: dict[str, Cell] = {}
        self._blanked = context.options.without_nulls

    def group(self, source: Iterable[Batch], skipped: Iterable[Batch]) -> Iterator[Batch]:
        """Yields batches of whole records, in the order of their first rows. Raises `TooManyChildren`."""
        workspace = self._context.workspace
        keyed: Spool[tuple[Batch, list[int]]] = workspace.spool("keyed")
        lengths = []
        for batch in source:
            keyed.append((batch, self._first_rows(batch)))
            lengths.append(len(batch))
        for batch in skipped:
            self._note_skipped(batch)
        # A batch other than the last is short only if its rows are large.
        room = min(lengths[:-1], default=self._context.options.batch_size)
        numbers, pieces = self._batch_numbers(room), workspace.spool("records")
        order: DiskDict[str, int] = workspace.scratch.dictionary()
        for batch, first_rows in keyed:
            number_at = take(numbers.get_many(set(first_rows)), first_rows).__getitem__
            for number, group in groupby(sorted(range(len(batch)), key=number_at), number_at):
                positions = list(group)
                order.update([(f"{number:012} {len(pieces):012}", len(pieces))])
                pieces.append((batch.take(positions), take(first_rows, positions)))
        keyed.discard()
        for _, indexes in groupby(order.items(), lambda item: item[0][:12]):
            parts = [pieces[index] for _, index in indexes]
            yield self._to_records(Batch.join([rows for rows, _ in parts]), [n for _, each in parts for n in each])
        pieces.discard()

    def _first_rows(self, batch: Batch) -> list[int]:
        """Returns for each row the number of its record's first row, and counts it."""
        keys = self._keys(batch)
        for n in positions_of(None, keys):
            if n:
                self._above = self._parent_cells(batch, n - 1)
            keys[n] = self._without_key(batch, n, keys[n - 1] if n else self._last_key)
        self._last_key, self._above = keys[-1], self._parent_cells(batch, len(batch) - 1)
        sizes, limit = Counter(keys), self._limit
        known = self._records.get_many(sizes)
        first_rows = dict(zip(keys[::-1], batch.rows[::-1], strict=True))
        for key, size in sizes.items():
            first_rows[key], earlier = divmod(known[key], limit) if key in known else (first_rows[key], 0)
            known[key] = first_rows[key] * limit + earlier + size
            if earlier + size >= limit:
                raise TooManyChildren(batch.sheet_rows[keys.index(key)])
        self._records.update(known.items())
        return take(first_rows, keys)

    def _keys(self, batch: Batch) -> list[Any]:
        """Returns a text that is equal for equal keys, or None for an empty one."""
        names = [each.name for each in self._mapping.key]
        written = list(zip(*take(batch.cells, names), strict=True))
        distinct = list(dict.fromkeys(written))
        parts = [
            self._key_part(each, column)
            for each, column in zip(self._mapping.key, zip(*distinct, strict=True), strict=True)
        ]
        texts = (
            key_text(key) if any(part is not None for part in key) else None
            for key in map(self._converter.tables.spelling.usual, zip(*parts, strict=True))
        )
        return take(dict(zip(distinct, texts, strict=True)), written)

    def _key_part(self, field: StoredField, cells: Sequence[Cell]) -> list[Any]:
        values, errors = self._converter.parse(field.name, cells)
        if field.link:
            return [cell_text(cells[n]) if n in errors else each and fold(each) for n, each in enumerate(values)]
        made, refused = self._validator.schema.column(
            field.name, values, {n for n, each in enumerate(values) if each is None}
        )
        stored, _ = self._converter.coerce(field.value_column, made)
        # A key that is not valid still keeps its rows together.
        return [
            cell_text(cells[n]) if n in errors or n in refused else each if each is not None else values[n]
            for n, each in enumerate(stored)
        ]

    def _without_key(self, batch: Batch, n: int, above: str | None) -> str:
        """Returns the record of a row with no key. One that may continue the row above takes that record with it."""
        own = self._parent_cells(batch, n)
        is_new = bool(own) and may_be_blank(self._mapping)
        self.incomplete.is_any |= not is_new and has_child_key(self._children, batch, n)
        if above is None or is_new or any(self._above.get(name, cell) != cell for name, cell in own.items()):
            return f"{_NO_KEY}{batch.rows[n]}"
        key = self._mapping.key[0]
        message = f"This row needs a value for {key.heading}. If it belongs to the row above, repeat that one's."
        batch.broken.setdefault(n, [Fault(key.name, "required", message)])
        return above

    def _parent_cells(self, batch: Batch, n: int) -> dict[str, Cell]:
        """Returns a row's filled cells in the parent's columns."""
        cells = {name: self._blanked([batch.cells[name][n]])[0] for name in self._mapping.fields if name in batch.cells}
        return {name: cell for name, cell in cells.items() if cell != ""}

    def _note_skipped(self, batch: Batch) -> None:
        keys = self._keys(batch)
        self.incomplete.is_any |= any(has_child_key(self._children, batch, n) for n in positions_of(None, keys))
        records = self._records.get_many(filter(None, keys)).values()
        self.incomplete.first_rows.update((each // self._limit, None) for each in records)

    def _batch_numbers(self, room: int) -> DiskDict[int, int]:
        """Returns the number of each record's batch, by its first row."""
        scratch = self._context.workspace.scratch
        sizes, numbers = scratch.dictionary(), scratch.dictionary()
        sizes.update(divmod(each, self._limit) for each in self._records.values())

        def numbered() -> Iterator[tuple[int, int]]:
            number, filled = 0, 0
            for first_row, size in sizes.items():
                number, filled = (number + 1, size) if filled + size > room else (number, filled + size)
                yield first_row, number

        numbers.update(numbered())
        return numbers

    def _to_records(self, rows: Batch, first_rows: list[int]) -> Batch:
        if first_rows != sorted(first_rows):
            rows = rows.take(sorted(range(len(rows)), key=first_rows.__getitem__))
        sizes = [count for _, count in sorted(Counter(first_rows).items())]
        own, child = self._split(rows.cells)
        written, child_written = self._split(rows.untrimmed)
        blank_child, child_rows = ("",) * len(child), zip(*map(self._blanked, child.values()), strict=True)
        has_child = list(map(blank_child.__ne__, child_rows)) if child else [False] * len(rows)
        children = Batch(rows.rows, rows.sheet_rows, child, child_written, rows.broken)
        members = Members(children, own, has_child, sizes)
        starts = [0, *accumulate(sizes)][:-1]
        cells = Columns({name: self._agreed(name, members, starts) for name in own})
        broken: Faults = {members.record_of(n): [] for n in children.broken}
        return Batch(
            take(rows.rows, starts), take(rows.sheet_rows, starts), cells, written.take(starts), broken, members=members
        )

    def _split(self, columns: Columns) -> tuple[Columns, Columns]:
        own = {name: columns[name] for name in columns if not name.startswith(self._prefix)}
        child = {name.removeprefix(self._prefix): columns[name] for name in columns if name not in own}
        return Columns(own), Columns(child)

    def _agreed(self, name: str, members: Members, starts: list[int]) -> list[Cell]:
        """Returns each record's cell in a parent's column. A row that has another one is broken."""
        field, column = self._mapping.fields[name], self._blanked(members.parent_cells[name])
        agreed = take(members.parent_cells[name], starts)
        if field in self._mapping.key or list(chain.from_iterable(map(repeat, agreed, members.sizes))) == column:
            return agreed
        for record in range(len(starts)):
            first, *others = [n for n in members.of(record) if column[n] != ""] or [starts[record]]
            agreed[record] = members.parent_cells[name][first]
            for n in (n for n in others if column[n] != column[first]):
                (one, other), errors = self._converter.parse(name, [column[first], column[n]])
                if errors or not field.codec.are_equal(one, other):
                    cause = f"differs from row {members.children.sheet_rows[first]}, which is of the same record."
                    fault = cell_fault(field, column[n], CellError(cause, "Make the two equal, or empty one."))
                    members.children.broken.setdefault(n, []).append(fault)
        return agreed
