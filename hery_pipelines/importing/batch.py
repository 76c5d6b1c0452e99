"""A batch of rows, held column by column, and the files in which batches pass from stage to stage."""

import pickle
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain, compress, count, repeat
from operator import is_
from typing import Any, NamedTuple, TypeVar

from hery_pipelines.codecs.packed import PackedColumn, concatenate, pack_cells, pack_column
from hery_pipelines.formats.cell_text import sheet_text
from hery_pipelines.storage.disk_dict import pickle_value

T = TypeVar("T")


LONGEST_KEY = 200


class Fault(NamedTuple):
    """An error in a row. `field` is None if it concerns the whole row."""

    field: str | None
    code: str
    message: str
    value: str | None = None
    option: str | None = None


Faults = dict[int, list[Fault]]
"""The faults of each row, by its position in the batch."""


Packed = PackedColumn | bytes
"""A column as it is kept on disk: plain values as text, and any others pickled."""


class Columns(Mapping[str, Sequence[Any]]):
    """Columns by name. A column that was read from a file is unpacked only when it is used."""

    def __init__(self, columns: Mapping[str, Sequence[Any]] | None = None, packed: Mapping[str, Packed] | None = None):
        self._unpacked, self._packed = dict(columns or {}), dict(packed or {})
        self._names = [*self._unpacked, *self._packed]

    def __getitem__(self, name: str) -> Sequence[Any]:
        if name not in self._unpacked:
            packed = self._packed[name]
            self._unpacked[name] = packed.values if isinstance(packed, PackedColumn) else pickle.loads(packed)
        return self._unpacked[name]

    def __contains__(self, name: object) -> bool:
        return name in self._unpacked or name in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        packed = {name: self._packed[name] if name in self._packed else _pack(self[name]) for name in self}
        return Columns, (None, packed)

    def add(self, name: str, column: Sequence[Any]) -> None:
        self._names.append(name)
        if isinstance(column, PackedColumn):
            self._packed[name] = column
        else:
            self._unpacked[name] = column

    def pack_texts(self) -> None:
        """Packs the columns that hold only text, so that far fewer objects stay in memory."""
        for name in list(self._unpacked):
            if (cells := pack_cells(self._unpacked[name])) is not None:
                self._packed[name] = cells
                del self._unpacked[name]

    def packed(self, name: str) -> Sequence[Any]:
        """Returns a column without unpacking it if it is packed as text, and otherwise its values."""
        packed = self._packed.get(name)
        return packed if isinstance(packed, PackedColumn) else self[name]

    def part(self, name: str, positions: Sequence[int]) -> Sequence[Any]:
        """Returns a column's values at these positions, which must be in rising order. Packed text stays packed."""
        column = self.packed(name)
        if len(positions) == len(column):
            return column
        return column.take(positions) if isinstance(column, PackedColumn) else take(column, positions)

    def take(self, positions: Sequence[int]) -> "Columns":
        def rows_of(column: Sequence[Any]) -> Sequence[Any]:
            return column.take(positions).values if isinstance(column, PackedColumn) else take(column, positions)

        return Columns({name: rows_of(self.packed(name)) for name in self})

    @staticmethod
    def join(parts: Sequence["Columns"]) -> "Columns":
        joined = Columns()
        for name in parts[0]:
            whole = concatenate([part.packed(name) for part in parts])
            joined.add(name, list(chain.from_iterable(part[name] for part in parts)) if whole is None else whole)
        return joined


def _pack(column: Sequence[Any]) -> Packed:
    has_floats = bool(column) and type(column[0]) is float  # They are pickled ten times as fast as they are printed.
    return (None if has_floats else pack_column(column)) or pickle_value(column)


def take(column: Sequence[T] | Mapping[Any, T], positions: Iterable[Any]) -> list[T]:
    return list(map(column.__getitem__, positions))


def positions_of(marker: object, column: Iterable[Any]) -> list[int]:
    """Returns the positions that hold `marker`. It uses `is`, since a value's `==` may be slow or unusual."""
    return list(compress(count(), map(is_, column, repeat(marker))))


@dataclass
class Batch:
    rows: list[int]
    sheet_rows: list[int]
    cells: Columns
    """The trimmed cells of the fields that the file has."""
    untrimmed: Columns
    """The key's text cells as they were written."""
    broken: Faults
    """The faults that reject a row whatever is stored."""
    values: Columns = field(default_factory=Columns)
    """What each row would store as a new row, with a lookup's name in place of its id. Set by `validate`."""
    faults: Faults = field(default_factory=dict)
    """The faults of each row as a new row. Set by `validate`."""
    levels: list[int] | None = None
    """Set only if the rows wait for others. Each row is written after those of a lower level."""

    members: "Members | None" = None
    """Set if the resource has children. Each position is then a record, under the numbers of its first row."""

    def __len__(self) -> int:
        return len(self.rows)

    def count_rows(self, positions: Sequence[int] | None = None) -> int:
        """Returns how many of the file's rows these positions, or all, stand for."""
        positions = range(len(self)) if positions is None else positions
        return sum(take(self.members.sizes, positions)) if self.members else len(positions)

    def key_texts(self, positions: Iterable[int]) -> dict[int, str | None]:
        """Returns these rows' keys as the file has them."""
        columns = take(self.untrimmed, self.untrimmed)
        return {n: ", ".join(sheet_text(each[n]).strip() for each in columns)[:LONGEST_KEY] or None for n in positions}

    def take(self, positions: Sequence[int]) -> "Batch":
        def moved(faults: Faults) -> Faults:
            return {new: faults[old] for new, old in enumerate(positions) if old in faults}

        return Batch(
            take(self.rows, positions),
            take(self.sheet_rows, positions),
            self.cells.take(positions),
            self.untrimmed.take(positions),
            moved(self.broken),
            self.values.take(positions),
            moved(self.faults),
            members=self.members and self.members.take(positions),
        )

    @staticmethod
    def join(parts: Sequence["Batch"]) -> "Batch":
        def columns(name: str) -> Columns:
            return Columns.join([getattr(part, name) for part in parts if part])

        batch = Batch([], [], columns("cells"), columns("untrimmed"), {}, columns("values"))
        for part in parts:
            batch.broken.update((len(batch) + position, faults) for position, faults in part.broken.items())
            batch.faults.update((len(batch) + position, faults) for position, faults in part.faults.items())
            batch.rows += part.rows
            batch.sheet_rows += part.sheet_rows
        members = [part.members for part in parts if part.members]
        return replace(batch, members=Members.join(members)) if members else batch


@dataclass
class Members:
    """The rows of the file that make up a batch's records, record by record."""

    children: Batch
    """Each row as a child, whether or not it has one."""
    parent_cells: Columns
    has_child: list[bool]
    sizes: list[int]
    """The number of rows in each record."""

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self.sizes)]

    def of(self, record: int) -> range:
        return range(self._starts[record], self._starts[record + 1])

    @cached_property
    def records(self) -> list[int]:
        """The record of each row."""
        return list(chain.from_iterable(map(repeat, count(), self.sizes)))

    def rows_of(self, records: Iterable[int]) -> list[int]:
        return list(chain.from_iterable(map(self.of, records)))

    def children_of(self, records: Collection[int]) -> list[int]:
        """Returns the rows of these records that have a child. The records must be in rising order."""
        if len(records) == len(self.sizes):
            return list(compress(count(), self.has_child))
        return list(filter(self.has_child.__getitem__, self.rows_of(records)))

    def record_of(self, position: int) -> int:
        return self.records[position]

    def take(self, records: Sequence[int]) -> "Members":
        rows = self.rows_of(records)
        return Members(
            self.children.take(rows),
            self.parent_cells.take(rows),
            take(self.has_child, rows),
            take(self.sizes, records),
        )

    @staticmethod
    def join(parts: Sequence["Members"]) -> "Members":
        return Members(
            Batch.join([part.children for part in parts]),
            Columns.join([part.parent_cells for part in parts]),
            [each for part in parts for each in part.has_child],
            [each for part in parts for each in part.sizes],
        )
