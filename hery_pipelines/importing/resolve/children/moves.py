"""Finds the children that a file moves from one record to another, where the database allows only one of each."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from hery_pipelines.codecs.cells import fold
from hery_pipelines.importing.batch import Batch, take
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.resolve.children.planner import ChildPlanner
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.mapping.fields import LinkedField, StoredField
from hery_pipelines.storage.disk_dict import DiskDict
from hery_pipelines.storage.spool import Spool

UniqueFields = list[list[StoredField]]
"""The fields of each unique index."""


def find_moves(context: StageContext, planner: Planner, batches: Spool[Batch]) -> Iterator[tuple[int, int]]:
    """Yields the row of each record that takes over a child's unique value, and that of the record that has it now."""
    children = planner.children
    if not (isinstance(children, ChildPlanner) and children.deletions and (indexes := _unique_fields(children))):
        return
    takers: DiskDict[str, int] = context.workspace.scratch.dictionary()
    for batch in batches:
        takers.update(_values_in_file(children, indexes, batch))
    for batch in batches if takers else ():
        matches = context.read(partial(planner.match, batch=batch))
        givers = {
            text: batch.rows[n]
            for n, index in matches.indexes.items()
            for child in matches.stored.values[children.children.name][index]
            for number, fields in enumerate(indexes)
            if (text := _text(number, [child.values[each.name] for each in fields]))
        }
        yield from ((taker, givers[text]) for text, taker in takers.get_many(givers).items() if taker != givers[text])


def _unique_fields(planner: ChildPlanner) -> UniqueFields:
    """Returns the fields that are unique among the children of all parents."""
    mapping, live = planner.children.mapping, planner.rows.tables.live
    by_column = {each.column.name: each for each in mapping.stored_fields if each.column is not None}
    indexes = [*(names for _, names in live.unique), *live.partly_unique]
    scope = {column.name for column in mapping.scope.values()}
    unscoped = ([name for name in names if name not in scope] for names in indexes)
    # An index on the parent's id, or on any other column that no field fills, is left out.
    return [take(by_column, names) for names in unscoped if names and by_column.keys() >= set(names)]


def _values_in_file(planner: ChildPlanner, indexes: UniqueFields, batch: Batch) -> Iterator[tuple[str, int]]:
    if (members := batch.members) is None or not (values := members.children.values):
        return
    for number, fields in enumerate(indexes):
        columns = [
            planner.rows.lookups.key_parts(each, values[each.name])
            if isinstance(each, LinkedField)
            else values[each.name]
            for each in fields
        ]
        for record, *parts in zip(members.records, *columns, strict=True):
            if text := _text(number, parts):
                yield text, batch.rows[record]


def _text(index_number: int, parts: Sequence[Any]) -> str | None:
    """Returns a text that is equal at least for the values that an index holds equal. It allows repeated nulls."""
    return None if any(each is None for each in parts) else repr([index_number, *map(fold, parts)])
