"""What one batch did to the tables, kept so that it can be undone."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from hery_pipelines.database.dialects import dialect_of
from hery_pipelines.database.dialects.raw_values import from_json, to_json
from hery_pipelines.database.raw.rows import Lists, RawRow
from hery_pipelines.sql_types import Key

_OPTIONAL = ("updated_keys", "columns", "key_digests", "parent_names", "written_at", "zone")
"""The parts of a journal that the first release did not write."""


@dataclass
class Written:
    """Rows that a batch created or changed in one table, as lists of equal length."""

    watched: list[str] = field(default_factory=list)
    """The columns that the digests cover."""
    ids: list[Key] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    sheet_rows: list[int] = field(default_factory=list)
    old: list[RawRow] = field(default_factory=list)
    old_lists: list[Lists] = field(default_factory=list)
    new_lists: list[Lists] = field(default_factory=list)
    """The links after the batch. This, `old` and `old_lists` are empty where they do not apply."""
    child_columns: list[str] = field(default_factory=list)
    child_digests: list[int] = field(default_factory=list)
    """For new rows, digests of those columns of their children. The children are then not in `new_lists`."""


@dataclass
class Deleted:
    """Rows that a batch deleted, as lists of equal length."""

    ids: list[Key] = field(default_factory=list)
    old: list[RawRow] = field(default_factory=list)
    old_lists: list[Lists] = field(default_factory=list)


@dataclass
class Journal:
    created: Written = field(default_factory=Written)
    updated: Written = field(default_factory=Written)
    deleted: Deleted = field(default_factory=Deleted)
    parents: dict[str, Written] = field(default_factory=dict)
    """The related records that were created, by the name of the field that they were created for."""
    kept: list[Key] = field(default_factory=list)
    """Rows that are done without being written: the kept one of a repeated key, and those that a sync kept."""
    updated_keys: list[str] = field(default_factory=list)
    """Each updated row's key as the file has it, by which an undo names a row that is gone."""
    columns: list[str] | None = None
    """The columns and list tables that the file has values for. None where that was not recorded."""
    key_digests: list[str] = field(default_factory=list)
    """Digests of the keys of deleted and unchanged rows, kept if an earlier import of the table may be resumed."""
    parent_names: dict[str, dict[str, str]] = field(default_factory=dict)
    """The names of the records that old values refer to, where another record may get the id. See `ParentNames`."""
    written_at: float | None = None
    zone: str | None = None
    """The session's time zone, in which raw values give their times."""

    @classmethod
    def begin(cls, connection: sa.Connection, **parts: Any) -> "Journal":
        """Starts a journal for this transaction. It records the time zone, so that an undo can use the same one."""
        return cls(written_at=time.time(), zone=dialect_of(connection).session_zone(connection), **parts)

    def to_json(self) -> dict[str, Any]:
        document = {name: _part_to_json(getattr(self, name)) for name in ("created", "updated", "deleted")}
        document["parents"] = {name: _part_to_json(part) for name, part in self.parents.items()}
        return document | {"kept": _ids_to_json(self.kept)} | {name: getattr(self, name) for name in _OPTIONAL}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Journal":
        return cls(
            Written(**_part_from_json(document["created"])),
            Written(**_part_from_json(document["updated"])),
            Deleted(**_part_from_json(document["deleted"])),
            {name: Written(**_part_from_json(part)) for name, part in document["parents"].items()},
            _ids_from_json(document["kept"]),
            **{name: document[name] for name in _OPTIONAL if name in document},
        )


def _ids_to_json(ids: Sequence[Key]) -> list[Sequence[Any]]:
    """Converts ids to JSON column by column, which is shorter than row by row."""
    # Not zip(*ids), whose iterator for each row keeps the garbage collector busy.
    parts = ([each[index] for each in ids] for index in range(max(map(len, ids), default=0)))
    return [part if set(map(type, part)) <= {int, str} else list(map(to_json, part)) for part in parts]


def _ids_from_json(parts: list[list[Any]]) -> list[Key]:
    return list(zip(*(map(from_json, part) for part in parts), strict=True))


def _convert(part: Mapping[str, Any], value_of: Any) -> dict[str, Any]:
    def row(values: RawRow) -> RawRow:
        return {name: value_of(value) for name, value in values.items()}

    converted = {**part, "old": list(map(row, part["old"]))}
    for name in {"old_lists", "new_lists"} & part.keys():
        converted[name] = [{field: list(map(row, rows)) for field, rows in lists.items()} for lists in part[name]]
    return converted


def _part_to_json(part: Written | Deleted) -> dict[str, Any]:
    return _convert(vars(part), to_json) | {"ids": _ids_to_json(part.ids)}


def _part_from_json(part: Mapping[str, Any]) -> dict[str, Any]:
    return _convert(part, from_json) | {"ids": _ids_from_json(part["ids"])}
