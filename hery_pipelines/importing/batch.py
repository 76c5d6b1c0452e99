"""A batch of rows, held column by column, and the files in which batches pass from stage to stage."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, count, repeat
from operator import is_
from typing import Any, NamedTuple, TypeVar

from hery_pipelines.codecs.packed import PackedColumn, concatenate, pack_cells, pack_column
from hery_pipelines.storage.disk_dict import pickle_value

T = TypeVar("T")


class Fault(NamedTuple):
    """What is wrong with a row. `field` is None where no one field is to blame."""

    field: str | None
    code: str
    message: str
    value: str | None = None
    option: str | None = None


Faults = dict[int, list[Fault]]
"""By position in the batch."""


Packed = PackedColumn | bytes
"""A column on disk: plain values as their text, or anything else."""


class Columns(Mapping[str, Sequence[Any]]):
    """Columns by name. Read from a file, each is unpacked only if a stage looks at it."""

    def __init__(self, columns: Mapping[str, Sequence[Any]] | None = None, packed: Mapping[str, Packed] | None = None):
        self._open, self._packed = dict(columns or {}), dict(packed or {})
        self._names = [*self._open, *self._packed]

    def __getitem__(self, name: str) -> Sequence[Any]:
        if name not in self._open:
            packed = self._packed[name]
            self._open[name] = packed.values if isinstance(packed, PackedColumn) else pickle.loads(packed)
        return self._open[name]

    def __contains__(self, name: object) -> bool:
        return name in self._open or name in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        fresh = {name: pack_column(self[name]) or pickle_value(self[name]) for name in self if name not in self._packed}
        return Columns, (None, {name: fresh[name] if name in fresh else self._packed[name] for name in self})

    def add(self, name: str, column: Sequence[Any]) -> None:
        self._names.append(name)
        if isinstance(column, PackedColumn):
            self._packed[name] = column
        else:
            self._open[name] = column

    def pack_texts(self) -> None:
        """Those columns that are all text. Far fewer objects then outlive their piece of the file."""
        for name in list(self._open):
            if (cells := pack_cells(self._open[name])) is not None:
                self._packed[name] = cells
                del self._open[name]

    def unread(self, name: str) -> Sequence[Any]:
        """The column, still as its text if it is packed so."""
        packed = self._packed.get(name)
        return packed if isinstance(packed, PackedColumn) else self[name]

    def part(self, name: str, positions: Sequence[int]) -> Sequence[Any]:
        """Some of a column's values, in rising order of position; still as text if it is packed so."""
        column = self.unread(name)
        if len(positions) == len(column):
            return column
        return column.take(positions) if isinstance(column, PackedColumn) else take(column, positions)

    def take(self, positions: Sequence[int]) -> "Columns":
        parts = {name: self.unread(name) for name in self}
        return Columns(
            {
                name: each.take(positions).values if isinstance(each, PackedColumn) else take(each, positions)
                for name, each in parts.items()
            }
        )

    @staticmethod
    def join(parts: Sequence["Columns"]) -> "Columns":
        joined = Columns()
        for name in parts[0]:
            whole = concatenate([part.unread(name) for part in parts])
            joined.add(name, list(chain.from_iterable(part[name] for part in parts)) if whole is None else whole)
        return joined


def take(column: Sequence[T] | Mapping[Any, T], positions: Iterable[Any]) -> list[T]:
    return list(map(column.__getitem__, positions))


def positions_of(marker: object, column: Iterable[Any]) -> list[int]:
    """By identity, since a value's own equality may be slow, or strange."""
    return list(compress(count(), map(is_, column, repeat(marker))))


@dataclass
class Batch:
    rows: list[int]
    sheet_rows: list[int]
    cells: Columns
    """Trimmed, for the fields that the file has."""
    untrimmed: Columns
    """The key's text cells as they were written."""
    broken: Faults
    """Faults that hold whatever is stored."""
    values: Columns = field(default_factory=Columns)
    """From `validate` on: what a new row would store, with a lookup's name in place of its id."""
    faults: Faults = field(default_factory=dict)
    """From `validate` on: what is wrong with each row as a new one."""
    levels: list[int] | None = None
    """Only for rows that were put off: a row is written after those of a lower level."""

    def __len__(self) -> int:
        return len(self.rows)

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
        return batch
