"""Splits the work on stored rows so that no piece reads too many bytes of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from hery_pipelines.database.existing_rows import ExistingRows
from hery_pipelines.database.raw.sizes import row_sizes
from hery_pipelines.importing.batch import Batch, take
from hery_pipelines.importing.context import StageContext
from hery_pipelines.importing.resolve.planner import Planner
from hery_pipelines.sql_types import Key
from hery_pipelines.storage.chunking import sized_batches
from hery_pipelines.storage.spool import Spool


def split_large_batches(context: StageContext, planner: Planner, batches: Spool[Batch]) -> None:
    """Splits each batch whose keys match more than `BATCH_BYTES` of stored rows."""
    tables = planner.tables
    finder = replace(planner, stored=ExistingRows(tables.mapping, tables.reflected, tables.scope, only_keys=True))

    def sizes_in(batch: Batch, connection: sa.Connection) -> dict[int, int]:
        matches = finder.match(connection, batch)
        sizes = _sizes(planner, matches.stored.identities, connection)
        return {n: sizes[index] for n, index in matches.indexes.items()}

    def parts_of(batch: Batch) -> list[Batch]:
        sizes = context.read(partial(sizes_in, batch))
        parts = list(sized_batches(range(len(batch)), len(batch), lambda n: sizes.get(n, 0)))
        return list(map(batch.take, parts)) if len(parts) > 1 else [batch]

    batches.split_each(parts_of)


def in_readable_pieces(
    context: StageContext, planner: Planner, pieces: Iterable[list[tuple[Key, Key]]]
) -> Iterator[list[tuple[Key, Key]]]:
    """Splits lists of stored rows, each given as its identity and its key."""
    for rows in pieces:
        sizes = context.read(partial(_sizes, planner, [identity for identity, _ in rows]))
        for part in sized_batches(range(len(rows)), len(rows), sizes.__getitem__):
            yield take(rows, part)


def _sizes(planner: Planner, identities: Sequence[Key], connection: sa.Connection) -> list[int]:
    ids = planner.raw.own.to_raw(connection, identities)
    return take(row_sizes(connection, planner.raw.owned, list(filter(None, ids)), planner.tables.read_columns), ids)
