"""The plan for a batch's rows, and the record that is made from it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from hery_pipelines.codecs.codec import Codec
from hery_pipelines.database.existing_rows import ExistingColumns, StoredChild
from hery_pipelines.formats.cell_text import cell_text
from hery_pipelines.importing.batch import Batch, Columns, Faults, take
from hery_pipelines.importing.row_errors import LONGEST_VALUE
from hery_pipelines.mapping.fields import LinkedField
from hery_pipelines.sql_types import Key

Changes = dict[str, tuple[str | None, str | None]]
"""The old and the new text of each change to a row, by its heading."""
HIDDEN = "***", "***"
"""The change of a secret."""


@dataclass
class Update:
    identity: Key
    values: dict[str, Any]
    """The fields that change, with a lookup's name in place of its id."""
    changes: Changes
    index: int = 0
    """The row's index in its plan's `stored`."""


@dataclass
class Plan:
    """The rows of a batch to create, update or reject, by position. The others are unchanged."""

    positions: list[int]
    """The rows that this plan is for: all, unless some were written before the import was resumed."""
    creates: list[int] = field(default_factory=list)
    updates: dict[int, Update] = field(default_factory=dict)
    faults: Faults = field(default_factory=dict)
    values: Columns | None = None
    """Replaces the batch's own values if new rows had to be validated again."""
    prepared: dict[int, dict[str, Any]] = field(default_factory=dict)
    instances: dict[int, BaseModel] = field(default_factory=dict)
    """The written rows as the schema made them, if `build` or a setter needs that."""
    inputs: dict[int, list[str]] = field(default_factory=dict)
    """For an updated row, the input-only fields whose values go to the model's setters."""
    passed_over: set[str] = field(default_factory=set)
    """The input-only fields that some stored row has filled, and that only a new row can use."""
    kept: list[Key] = field(default_factory=list)
    """Unchanged rows whose key is repeated in the file, or was changed by the model."""
    stored: Columns = field(default_factory=Columns)
    """The rows to be updated, as `resolve` saw them."""
    key_digests: dict[int, str] = field(default_factory=dict)
    """The digests of the rows' keys, for the journal. Set only if an earlier import may yet be resumed."""

    children: "ChildPlan | None" = None
    as_made: dict[int, dict[str, str | None]] = field(default_factory=dict)
    """In a dry run, the texts of the values that the model's own code has given the first new rows."""
    left_as_stored: dict[int, Changes] = field(default_factory=dict)
    """The cells of an edited export in which the application's later change stands."""

    resaved: int = 0
    """The number of its cells that a spreadsheet has changed, and nobody else."""

    def count_resaved(self) -> int:
        return self.resaved + (self.children.rows.resaved if self.children else 0)

    def keep_stored(self, stored: ExistingColumns, indexes: Mapping[int, int]) -> None:
        """Sorts the updates and keeps their stored rows, so that `write` can detect a later edit."""
        self.updates = dict(sorted(self.updates.items()))
        self.stored = Columns(stored.values).take(take(indexes, self.updates))
        for index, update in enumerate(self.updates.values()):
            update.index = index

    def new_values(self, batch: Batch) -> Columns:
        return batch.values if self.values is None else self.values

    def written_values(self, batch: Batch, name: str) -> dict[int, Any]:
        """Returns one field's new values by position, for the new rows and the rows in which it changes."""
        new = self.new_values(batch)[name] if self.creates else ()
        values = dict(zip(self.creates, take(new, self.creates), strict=True))
        return values | {n: update.values[name] for n, update in self.updates.items() if name in update.values}

    def written_names(self, batch: Batch, field: LinkedField) -> list[Any]:
        """Returns the distinct names among a lookup's new values."""
        new = field.names_in(self.new_values(batch).part(field.name, self.creates)) if self.creates else []
        return list({*new, *field.names_in(update.values.get(field.name) for update in self.updates.values())})

    @property
    def written(self) -> list[int]:
        """The rows that are created or changed, in order."""
        return sorted([*self.creates, *self.updates])

    def part(self, positions: Sequence[int]) -> Self:
        """Returns the plan of some of the written rows."""
        if len(positions) == len(self.creates) + len(self.updates):
            return self
        updates = {n: self.updates[n] for n in positions if n in self.updates}
        return replace(self, creates=[n for n in positions if n not in updates], updates=updates)

    def reject(self, faults: Faults) -> None:
        if faults:
            self.faults.update(faults)
            self.creates = [position for position in self.creates if position not in faults]
            self.updates = {position: update for position, update in self.updates.items() if position not in faults}


class DeletedChild(NamedTuple):
    identity: Key
    key: Key
    shown: str


@dataclass
class ChildPlan:
    """What happens to the children of a batch's records."""

    rows: Plan
    """The plan of the children in the file, by their positions among the batch's members."""
    prefix: str = ""
    heading: str = ""
    """The heading of the children's key."""
    deleted: dict[int, list[DeletedChild]] = field(default_factory=dict)
    """By record, the stored children that are to be deleted."""
    spared: int = 0
    faults: Faults = field(default_factory=dict)
    """By record, the faults that are of no row of the file."""
    changed: set[int] = field(default_factory=set)
    """The records in which some child is created, changed or deleted."""

    lists: dict[int, list[BaseModel]] = field(default_factory=dict)
    """Each record's children as they would be, and `stored_lists` as they are, if the parent's schema judges them."""
    stored_lists: dict[int, list[BaseModel]] = field(default_factory=dict)
    sources: dict[int, list[int | StoredChild]] = field(default_factory=dict)
    """For each item of `lists`, its position if it is written, and else the stored child."""

    def of_records(self, batch: Batch, records: Collection[int]) -> Plan:
        """Returns the plan of the children that these records write."""
        assert batch.members is not None
        if len(records) == len(batch):
            return self.rows
        written = {*self.rows.creates, *self.rows.updates}
        return self.rows.part(list(filter(written.__contains__, batch.members.children_of(records))))


def change_text(codec: Codec, value: Any) -> str | None:
    return cell_text(codec.to_cell(value))[:LONGEST_VALUE] or None
